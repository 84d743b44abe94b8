"""The one name of Skylib that Bazel 7's own files load. They use it only to group files for documentation."""

def bzl_library(name, srcs = [], deps = [], **kwargs):
    native.filegroup(name = name, srcs = srcs + deps, **kwargs)
