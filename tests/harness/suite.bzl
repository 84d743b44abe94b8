"""A Criterion suite."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_test")
load("@weft_machine//:facts.bzl", "HAS_AMD_GPU", "HAS_NVIDIA_GPU")
load("//tools/build:kernels.bzl", "weft_library")

def needs(available):
    """For target_compatible_with: Bazel reports a test that lacks something as skipped."""
    return [] if available else ["//tools/build:missing"]

def weft_suite(name, srcs, kernels = [], hdrs = [], deps = [], data = [], linkopts = [], compatible = [], targets = ["cpu", "cuda", "hip"], **kwargs):
    """Makes the test `name`, and `name`_program, which builds also where the target's GPU is missing."""
    built = compatible + select({"//tools/build:" + t: needs(t in targets) for t in ["cpu", "cuda", "hip"]})
    weft_library(
        name = name + "_code",
        srcs = srcs,
        kernels = kernels,
        hdrs = hdrs,
        deps = deps + ["//tests/harness"],
        linkopts = linkopts,
        alwayslink = True,
        testonly = True,
        target_compatible_with = built,
    )
    cc_binary(name = name + "_program", deps = [name + "_code"], data = data, testonly = True, tags = ["manual"], visibility = ["//tests:__subpackages__"])
    cc_test(
        name = name,
        deps = [name + "_code"],
        data = data,
        size = "medium",
        timeout = "long",
        target_compatible_with = select({
            "//tools/build:cpu": [],
            "//tools/build:cuda": needs(HAS_NVIDIA_GPU),
            "//tools/build:hip": needs(HAS_AMD_GPU),
        }),
        **kwargs
    )
