"""A suite that runs in an emulated machine with Soft-RoCE devices."""

load("//tests/harness:suite.bzl", "needs")

WITH_RDMA = select({
    "//tools/build:with_rdma": [],
    "//conditions:default": needs(False),
})

def guest_test(name, program, settings = [], tags = []):
    native.sh_test(
        name = name,
        srcs = ["in_guest"],
        args = settings + ["$(rootpath %s)" % program],
        data = ["guest_init", program],
        size = "large",
        tags = tags,
        target_compatible_with = WITH_RDMA + select({
            "//tools/build:cpu": [],
            "//conditions:default": needs(False),
        }),
    )
