"""Finds the headers of a Python, which need not be there. The extension is on the limited API, so any one serves."""

_BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "headers",
    hdrs = glob(["include/**/*.h"], allow_empty = True),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

_ASK = "import sys, sysconfig; assert sys.version_info >= (3, 10); print(sysconfig.get_path('include'))"

def _weft_python_impl(ctx):
    python = ctx.os.environ.get("WEFT_BUILD_PYTHON") or ctx.os.environ.get("WEFT_TEST_PYTHON") or "python3"
    folder = ctx.execute([python, "-c", _ASK]).stdout.strip()
    found = bool(folder) and ctx.path(folder + "/Python.h").exists
    if folder:
        ctx.watch(folder + "/Python.h")
    if found:
        ctx.symlink(folder, "include")
    ctx.file("BUILD.bazel", _BUILD)
    ctx.file("facts.bzl", "HAS_PYTHON_HEADERS = %r\n" % found)

weft_python = repository_rule(_weft_python_impl, environ = ["WEFT_BUILD_PYTHON", "WEFT_TEST_PYTHON"], local = True)
