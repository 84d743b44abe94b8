"""Lays out files as they are installed."""

TARGET = select({Label("//tools/build:" + target): target for target in ["cpu", "cuda", "hip"]})

# What is installed, and into which folder.
CONTENTS = {
    "//:weft": "lib",
    "//:weft_algorithms": "lib",
    "//algorithms/collectives:turn_files": "include/weft/collectives",
    "//device:files": "include/weft/device",
    "//include:files": "include/weft",
    "//tools/install:cmake_package": "lib/cmake/weft",
    "//tools/install:drop_ins": "lib/weft",
    "//tools/install:weft.pc": "lib/pkgconfig",
    "//tools/install:vendor_archives": "lib/weft",
    "//tools:weft": "bin",
}

def _tree_impl(ctx):
    links = []
    for target, folder in ctx.attr.contents.items():
        for file in target.files.to_list():
            links.append(ctx.actions.declare_file("/".join([ctx.attr.root, folder, file.basename])))
            ctx.actions.symlink(output = links[-1], target_file = file)
    return [DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))]

tree = rule(_tree_impl, attrs = {
    "contents": attr.label_keyed_string_dict(allow_files = True),
    "root": attr.string(),
})

def _fill_impl(ctx):
    ctx.actions.expand_template(template = ctx.file.template, output = ctx.outputs.out, substitutions = ctx.attr.values)

fill = rule(_fill_impl, attrs = {
    "out": attr.output(),
    "template": attr.label(allow_single_file = True),
    "values": attr.string_dict(),
})
