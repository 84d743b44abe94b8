"""The object files of libraries."""

load("@rules_cc//cc:defs.bzl", "CcInfo")

def _objects_impl(ctx):
    inputs = [each for dep in ctx.attr.deps for each in dep[CcInfo].linking_context.linker_inputs.to_list()]
    return [DefaultInfo(files = depset([file for each in inputs for library in each.libraries for file in library.pic_objects]))]

objects = rule(_objects_impl, attrs = {"deps": attr.label_list(providers = [CcInfo])})
