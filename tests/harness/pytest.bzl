"""A pytest suite."""

load("@weft_machine//:facts.bzl", "HAS_AMD_GPU", "HAS_NVIDIA_GPU")
load(":suite.bzl", "needs")

def weft_pytest(name, srcs, data = [], tags = [], targets = ["cpu", "cuda", "hip"], needs_gpu = True, **kwargs):
    """Runs `srcs` under the Python that WEFT_TEST_PYTHON names, or python3, where `import weft` finds the sources.

    A suite that needs native code has //bindings/python in its `data`. It runs in the root of its runfiles.
    """
    native.sh_test(
        name = name,
        srcs = ["//tests/harness:run_pytest"],
        args = ["$(rootpath %s)" % src for src in srcs],
        data = srcs + data + ["//bindings/python:sources", "//tests/harness:pytest_plugin.py"],
        size = "medium",
        timeout = "long",
        tags = tags + ["no_sanitizers"],
        target_compatible_with = select({
            "//tools/build:cpu": needs("cpu" in targets),
            "//tools/build:cuda": needs((HAS_NVIDIA_GPU or not needs_gpu) and "cuda" in targets),
            "//tools/build:hip": needs((HAS_AMD_GPU or not needs_gpu) and "hip" in targets),
        }),
        **kwargs
    )
