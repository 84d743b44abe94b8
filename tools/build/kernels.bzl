"""Rules for C code, and for C files that hold kernels and so go to the target's compiler."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_binary", "cc_common", "cc_library")

COPTS = ["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wshadow", "-Wstrict-prototypes", "-Wno-missing-field-initializers"]

_FlagInfo = provider("The value of a build flag.", fields = ["value"])

def _flag_impl(ctx):
    return [_FlagInfo(value = ctx.build_setting_value)]

string_flag = rule(_flag_impl, build_setting = config.string(flag = True))
list_flag = rule(_flag_impl, build_setting = config.string_list(flag = True))

def _cuda_flags(archs, assembly):
    if assembly:
        return ["-x", "cu", "-ptx", "-arch=sm_" + archs[0]]

    # Without exceptions and guarded statics, kernels need no C++ runtime.
    flags = ["-x", "cu", "-c", "-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics", "-Xfatbin=-compress-all"]
    flags += ["-gencode=arch=compute_%s,code=sm_%s" % (arch, arch) for arch in archs]
    return flags + ["-gencode=arch=compute_%s,code=compute_%s" % (arch, arch) for arch in archs[-1:]]

def _hip_flags(archs, assembly, old_hip):
    flags = ["-x", "hip", "-include", old_hip.path] + ["--offload-arch=" + arch for arch in archs]
    return flags + (["--cuda-device-only", "-S"] if assembly else ["-c", "-fPIC", "-fno-exceptions", "-fno-threadsafe-statics"])

def _gpu_compile_impl(ctx):
    cc = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]).compilation_context
    cuda = (ctx.attr.vendor or ctx.attr._target[_FlagInfo].value) == "cuda"
    assembly = bool(ctx.attr.assembly_for)
    archs = [ctx.attr.assembly_for] if assembly else (ctx.attr._cuda_archs if cuda else ctx.attr._hip_archs)[_FlagInfo].value
    outputs = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("%s/%s.%s" % (ctx.label.name, source.basename, "s" if assembly else "pic.o"))
        args = ctx.actions.args()
        args.add_all(_cuda_flags(archs, assembly) if cuda else _hip_flags(archs, assembly, ctx.file._old_hip))
        args.add_all(["-O3", "-std=c++17", source, "-o", output] + ([] if assembly else ctx.attr._copts[_FlagInfo].value))
        args.add_all(depset(transitive = [cc.quote_includes, cc.includes, cc.system_includes]), format_each = "-I%s")
        args.add_all(cc.defines, format_each = "-D%s")
        ctx.actions.run(
            executable = ctx.file._nvcc if cuda else ctx.file._hipcc,
            arguments = [args],
            inputs = depset([source, ctx.file._old_hip], transitive = [cc.headers]),
            outputs = [output],
            use_default_shell_env = True,
            mnemonic = "GpuCompile",
            progress_message = "Compiling %s for %s" % (source.short_path, ", ".join(archs)),
        )
        outputs.append(output)
    return [DefaultInfo(files = depset(outputs))]

gpu_compile = rule(_gpu_compile_impl, attrs = {
    "assembly_for": attr.string(doc = "An architecture, to get its assembly instead of objects."),
    "deps": attr.label_list(providers = [CcInfo]),
    "srcs": attr.label_list(allow_files = [".c"]),
    "vendor": attr.string(doc = "cuda or hip; by default the build's target."),
    "_copts": attr.label(default = ":gpu_copts"),
    "_cuda_archs": attr.label(default = ":cuda_archs"),
    "_hip_archs": attr.label(default = ":hip_archs"),
    "_hipcc": attr.label(default = "@weft_machine//:hipcc", allow_single_file = True),
    "_nvcc": attr.label(default = "@weft_machine//:nvcc", allow_single_file = True),
    "_old_hip": attr.label(default = ":old_hip.h", allow_single_file = True),
    "_target": attr.label(default = ":target"),
})

def weft_library(name, srcs = [], kernels = [], hdrs = [], deps = [], copts = [], **kwargs):
    """A cc_library of GNU C11. `kernels` are sources that include device headers, and also compile as C++17."""
    if kernels:
        deps = deps + [Label("//device"), Label("//runtime")]
        testonly = kwargs.get("testonly", False)
        cc_library(name = name + "_headers", hdrs = hdrs, deps = deps, testonly = testonly)
        gpu_compile(name = name + "_objects", srcs = kernels, deps = [name + "_headers"], tags = ["manual"], testonly = testonly)
        srcs = srcs + select({Label(":cpu"): kernels, "//conditions:default": [name + "_objects"]})
    cc_library(name = name, srcs = srcs, hdrs = hdrs, deps = deps, copts = COPTS + copts, linkstatic = True, **kwargs)

def weft_binary(name, srcs = [], hdrs = [], kernels = [], deps = [], testonly = False, linkopts = [], **kwargs):
    """A cc_binary, with the sources of a weft_library."""
    weft_library(name = name + "_code", srcs = srcs, hdrs = hdrs, kernels = kernels, deps = deps, testonly = testonly, alwayslink = True)
    cc_binary(name = name, deps = [name + "_code"], testonly = testonly, linkopts = linkopts, **kwargs)
