"""Compiles a file of kernels for a target: by NVRTC for CUDA, and into a shared library for HIP and the CPU."""

import ctypes
import functools
import importlib
import itertools
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from weft import _paths
from weft._errors import CompileError, UnsupportedError
from weft._jit import cache
from weft._native.blocking import interruptibly


class Source(NamedTuple):
    text: bytes
    path: Path  # for messages, and for headers beside it; it need not exist


@functools.cache
def _nvrtc() -> ctypes.CDLL:
    try:
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc")
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"cannot find NVRTC; `pip install cuda-pathfinder nvidia-cuda-nvrtc` ({error})"
        ) from None
    return ctypes.CDLL(found.abs_path)


def _nvrtc_version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"NVRTC {major.value}.{minor.value}"


def _nvrtc_output(program: ctypes.c_void_p, kind: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    room = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{kind}")(program, room)
    return room.raw


def _run_nvrtc(source: Source, flags: Sequence[str]) -> bytes:
    nvrtc, program = _nvrtc(), ctypes.c_void_p()
    if vendor := importlib.import_module("cuda.pathfinder").find_nvidia_header_directory("cudart"):
        flags = [*flags, f"-I{vendor}"]  # NVRTC has no headers of its own, not even cuda_bf16.h
    if code := nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.text, bytes(source.path), 0, None, None):
        raise CompileError(f"NVRTC refused {source.path} with error {code}")
    try:
        words: Any = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
        failed = nvrtc.nvrtcCompileProgram(program, len(flags), words)
        cubin = b"" if failed else _nvrtc_output(program, "CUBIN")
        if not cubin:
            log = _nvrtc_output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"{source.path} did not compile to machine code:\n{log}")
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _run(command: Sequence[str], source: Source) -> bytes:
    try:
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise UnsupportedError(
            f"cannot run {command[0]} ({error.strerror}); install it, or set CXX or ROCM_PATH"
        ) from None
    if ran.returncode:
        raise CompileError(f"{source.path} did not compile:\n{ran.stderr.decode(errors='replace')}")
    return ran.stdout


def _command(target: str, architecture: str) -> tuple[list[str], list[str], list[str]]:
    """The compiler, its flags and its libraries."""
    if target == "cpu":
        runtime = str(_paths.prefix("cpu") / "lib" / "libweft_python.so")
        flags = ["-x", "c++", "-std=gnu++17", "-O2", "-g1"]
        return shlex.split(os.environ.get("CXX") or "c++"), flags, ["-x", "none", runtime]
    rocm = os.environ.get("ROCM_PATH") or "/opt/rocm"
    compiler = [os.environ.get("WEFT_HIP_CLANG") or f"{rocm}/llvm/bin/clang++"]
    flags = ["-x", "hip", "-std=c++17", "-O3", f"--rocm-path={rocm}", f"--offload-arch={architecture}"]
    return compiler, flags, [f"-L{rocm}/lib", f"-Wl,-rpath,{rocm}/lib", "-lamdhip64"]


def _include_folders(options: Sequence[str]) -> list[Path]:
    joined = [option[2:] for option in options if option.startswith("-I") and option != "-I"]
    apart = [value for flag, value in itertools.pairwise(options) if flag in ("-I", "-iquote", "-isystem")]
    return [Path(folder) for folder in joined + apart]


def _forced_includes(options: Sequence[str]) -> bytes:
    """The files that options put before the source, as lines that include them."""
    words = [word for option in options for word in option.split("=", 1)]
    named = [name for flag, name in itertools.pairwise(words) if flag in ("-include", "--pre-include")]
    return b"".join(b'#include "%s"\n' % os.fsencode(name) for name in named)


def compile_source(source: Source, target: str, architecture: str, options: Sequence[str]) -> Path:
    """Returns a file in the cache: a cubin for CUDA, and otherwise a shared library."""
    include = _paths.get_include()
    folders = [Path(include), *_include_folders(options)]
    texts = [
        *cache.with_headers(source.text, source.path.parent, folders),
        *cache.with_headers(_forced_includes(options), Path.cwd(), [source.path.parent, *folders]),
    ]
    searched = [f"-I{source.path.parent}", f"-I{include}"]
    if target == "cuda":
        flags = ["-std=c++17", f"-arch={architecture}", *options]

        def build_cubin(draft: Path) -> None:
            draft.write_bytes(interruptibly(lambda: _run_nvrtc(source, [*flags, *searched])))

        return cache.fetch([*map(os.fsencode, [_nvrtc_version(), *flags]), *texts], ".cubin", build_cubin)

    compiler, flags, libraries = _command(target, architecture)
    flags += ["-shared", "-fPIC", *options]

    def build_library(draft: Path) -> None:
        # What is compiled is the very text that was hashed, even if the file is saved again meanwhile.
        copy = draft.with_name(source.path.name)
        quoted = bytes(source.path).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        copy.write_bytes(b'#line 1 "%s"\n%s' % (quoted, source.text))
        _run([*compiler, *flags, *searched, str(copy), "-o", str(draft), *libraries], source)

    version = _run([*compiler, "--version"], source)
    return cache.fetch(
        [version, *map(os.fsencode, [platform.machine(), *compiler, *flags]), *texts], ".so", build_library
    )
