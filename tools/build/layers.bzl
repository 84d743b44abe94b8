"""Folders as layers: each is a library, and can include only the headers of those that it names."""

load(":kernels.bzl", "weft_library")

def weft_layer(folder, deps, srcs = None, hdrs = None, kernels = [], **kwargs):
    """A weft_library that is named after `folder`, and by default has its C files."""
    weft_library(
        name = folder,
        srcs = native.glob([folder + "/*.c"], exclude = kernels) if srcs == None else srcs,
        hdrs = native.glob([folder + "/*.h"], allow_empty = True) if hdrs == None else hdrs,
        kernels = kernels,
        deps = deps,
        **kwargs
    )
