"""Finds the CUDA and HIP toolchains, the verbs header and the GPUs of this machine. None of them has to be there."""

_BUILD = """
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["nvcc", "hipcc"])

cc_library(
    name = "cuda",
    srcs = glob(["cuda/libcudart_static.a"], allow_empty = True),
    hdrs = glob(["cuda/include/cuda*.h", "cuda/include/*_types.h", "cuda/include/crt/*", "cuda/include/nvtx3/**", "cuda/include/nccl.h"], allow_empty = True),
    includes = ["cuda/include"],
    linkopts = ["-ldl", "-lrt", "-lpthread"],
)

filegroup(
    name = "cuda_archive",
    srcs = glob(["cuda/libcudart_static.a"], allow_empty = True),
)

cc_library(
    name = "cuda_headers",
    hdrs = glob(["cuda/include/*.h", "cuda/include/*.hpp", "cuda/include/crt/*", "cuda/include/nv/**"], allow_empty = True),
    includes = ["cuda/include"],
)

cc_library(
    name = "nccl_header",
    hdrs = glob(["nccl/vendor/**"], allow_empty = True),
    includes = ["nccl", "nccl/vendor"],
    deps = [":cuda_headers"],
)

cc_library(
    name = "nvrtc",
    linkopts = {nvrtc_linkopts},
    deps = [":cuda_headers"],
)

cc_library(
    name = "hip",
    hdrs = glob(["hip/include/hip/**"], allow_empty = True),
    defines = ["__HIP_PLATFORM_AMD__"],
    includes = ["hip/include"],
    linkopts = {hip_linkopts},
)
"""

def _first_existing(ctx, paths):
    return ([ctx.path(path) for path in paths if path and ctx.path(path).exists] + [None])[0]

def _script(ctx, name, command):
    """nvcc finds its parts by the path that it was called by, so a link to it would not do."""
    ctx.file(name, "#!/bin/sh\n" + command + "\n")

def _find_nccl_header(ctx, cuda_headers):
    """Only a test needs it, to compare the drop-in's declarations with."""
    home = ctx.os.environ.get("NCCL_HOME")
    header = _first_existing(ctx, [home + "/include/nccl.h"] if home else ["%s/nccl.h" % cuda_headers, "/usr/include/nccl.h"])
    if header:
        ctx.symlink(header, "nccl/vendor/nccl.h")
        if header.dirname.get_child("nccl_device").exists:
            ctx.symlink(header.dirname.get_child("nccl_device"), "nccl/vendor/nccl_device")

def _find_cuda(ctx):
    """Returns the architectures that it can compile for, and the folder of its libraries."""
    home = ctx.os.environ.get("CUDA_HOME")
    nvcc = _first_existing(ctx, [home + "/bin/nvcc"] if home else [ctx.which("nvcc"), "/usr/local/cuda/bin/nvcc"])
    if not nvcc:
        _script(ctx, "nvcc", "echo 'No CUDA toolkit was found: install one, or set CUDA_HOME.' >&2; exit 1")
        return [], None
    root = ctx.path(home) if home else nvcc.realpath.dirname.dirname
    roots = ["%s/targets/%s-linux" % (root, arch) for arch in ["x86_64", "sbsa"]] + [str(root)]
    libraries = ["%s/%s/libcudart_static.a" % (r, lib) for r in roots for lib in ["lib", "lib64", "lib/x86_64-linux-gnu"]]
    header = _first_existing(ctx, [r + "/include/cuda_runtime_api.h" for r in roots])
    library = _first_existing(ctx, libraries)
    if header and library:
        ctx.symlink(header.dirname, "cuda/include")
        ctx.symlink(library, "cuda/libcudart_static.a")
        _find_nccl_header(ctx, header.dirname)
    _script(ctx, "nvcc", 'exec "%s" "$@"' % nvcc)
    known = ctx.execute([nvcc, "--list-gpu-arch"]).stdout.split("\n")
    return [arch for arch in ["80", "90", "100"] if "compute_" + arch in known], library and library.dirname

def _find_hip(ctx):
    root = ctx.os.environ.get("ROCM_PATH", "/opt/rocm")
    clang = _first_existing(ctx, [ctx.os.environ.get("WEFT_HIP_CLANG"), root + "/llvm/bin/clang++"])
    if not clang or not ctx.path(root + "/include/hip").exists:
        _script(ctx, "hipcc", "echo 'No ROCm was found: install it, or set ROCM_PATH.' >&2; exit 1")
        return None
    ctx.symlink(root + "/include/hip", "hip/include/hip")
    bitcode = ctx.os.environ.get("HIP_DEVICE_LIB_PATH")
    _script(ctx, "hipcc", 'exec "%s" --rocm-path="%s" %s "$@"' %
                          (clang, root, '--rocm-device-lib-path="%s"' % bitcode if bitcode else ""))
    return root

def _has_verbs(ctx):
    """Only the header is needed, of rdma-core 34 or later. It is watched, so that installing it is noticed."""
    header = ctx.path("/usr/include/infiniband/verbs.h")
    ctx.watch(header)
    return header.exists and "ibv_reg_dmabuf_mr" in ctx.read(header)

def _weft_machine_impl(ctx):
    (cuda_archs, cuda_libraries), rocm = _find_cuda(ctx), _find_hip(ctx)
    nvrtc_linkopts = ["-L%s" % cuda_libraries, "-Wl,-rpath,%s" % cuda_libraries, "-lnvrtc"]
    hip_linkopts = ["-L%s/lib" % rocm, "-Wl,-rpath,%s/lib" % rocm, "-lamdhip64"]
    ctx.file("BUILD.bazel", _BUILD.format(hip_linkopts = hip_linkopts, nvrtc_linkopts = nvrtc_linkopts))
    facts = {
        "CUDA_ARCHS": cuda_archs,
        "HAS_AMD_GPU": ctx.path("/dev/kfd").exists,
        "HAS_HIPCC": bool(rocm),
        "HAS_NVCC": bool(cuda_archs),
        "HAS_NVIDIA_GPU": ctx.path("/dev/nvidiactl").exists,
        "HAS_NVRTC": bool(cuda_libraries) and ctx.path("cuda/include/nvrtc.h").exists,
        "HAS_VERBS": _has_verbs(ctx),
        "HIP_LIBRARIES": "%s/lib" % rocm,
    }
    ctx.file("facts.bzl", "".join(["%s = %r\n" % fact for fact in facts.items()]))

weft_machine = repository_rule(
    _weft_machine_impl,
    environ = ["CUDA_HOME", "HIP_DEVICE_LIB_PATH", "NCCL_HOME", "ROCM_PATH", "WEFT_HIP_CLANG"],
    local = True,
)
