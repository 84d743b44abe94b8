"""A suite that runs in an emulated machine with Soft-RoCE devices."""

load("//tests/harness:suite.bzl", "needs")

WITH_RDMA = select({
    "//tools/build:with_rdma": [],
    "//conditions:default": needs(False),
})

def guest_test(name, programs, settings = {}, tags = []):
    """`programs` gives for each suite's program the pattern of the tests to run."""
    native.sh_test(
        name = name,
        srcs = ["in_guest"],
        args = ["$(rootpath %s) '%s'" % pair for pair in programs.items()],
        data = ["guest_init"] + programs.keys(),
        env = settings,
        size = "large",
        tags = tags,
        target_compatible_with = WITH_RDMA + select({
            "//tools/build:cpu": [],
            "//conditions:default": needs(False),
        }),
    )
