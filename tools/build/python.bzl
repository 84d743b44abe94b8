"""Finds a Python with its headers and pycparser, which need not be there. The extension is on the limited API, so any serves."""

_BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")

exports_files(["python"])

cc_library(
    name = "headers",
    hdrs = glob(["include/**/*.h"], allow_empty = True),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

_ASK = """
import sys, sysconfig, pycparser
assert sys.version_info >= (3, 10)
print(sys.executable, sysconfig.get_path("include"), pycparser.__path__[0], sep="\\n")
"""

def _weft_python_impl(ctx):
    asked = ctx.os.environ.get("WEFT_BUILD_PYTHON") or ctx.os.environ.get("WEFT_TEST_PYTHON") or "python3"
    python, headers, parser = ctx.execute([asked, "-c", _ASK]).stdout.splitlines() or ["false", "", ""]
    found = bool(headers) and ctx.path(headers + "/Python.h").exists
    if headers:
        ctx.watch(headers + "/Python.h")
    if found:
        ctx.symlink(headers, "include")

    # pip gives a build its packages through the environment, which Bazel's actions do not get.
    ctx.file("python", '#!/bin/sh\nPYTHONPATH="%s" exec "%s" -B "$@"\n' % (parser.rpartition("/")[0], python))
    ctx.file("BUILD.bazel", _BUILD)
    ctx.file("facts.bzl", "CAN_BUILD_PACKAGE = %r\n" % found)

weft_python = repository_rule(_weft_python_impl, environ = ["WEFT_BUILD_PYTHON", "WEFT_TEST_PYTHON"], local = True)
