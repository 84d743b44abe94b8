"""Compiles a file of kernels for a target: by NVRTC for CUDA, and into a shared library for HIP and the CPU."""

import codecs
import ctypes
import functools
import importlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from weft import _paths
from weft._errors import CompileError, UnsupportedError
from weft._jit import cache, headers
from weft._native.blocking import interruptibly

# These steer a compiler in ways that its preprocessor does not show.
_VARIABLES = (
    "CCC_OVERRIDE_OPTIONS",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "HIP_DEVICE_LIB_PATH",
    "HIP_PATH",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
)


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
        return shlex.split(os.environ.get("CXX", "")) or ["c++"], flags, ["-x", "none", runtime]
    rocm = os.environ.get("ROCM_PATH") or "/opt/rocm"
    compiler = [_paths.setting("WEFT_HIP_CLANG") or f"{rocm}/llvm/bin/clang++"]
    flags = ["-x", "hip", "-std=c++17", "-O3", f"--rocm-path={rocm}", f"--offload-arch={architecture}"]
    return compiler, flags, [f"-L{rocm}/lib", f"-Wl,-rpath,{rocm}/lib", "-lamdhip64"]


def _stamp(path: str) -> bytes:
    """Changes when a program or a library is replaced."""
    facts = os.stat(path)
    return b"%d %d" % (facts.st_size, facts.st_mtime_ns)


def _named_files(words: Sequence[str]) -> Iterator[bytes]:
    """The stamps of objects, of libraries in the folders of -L, and of files of further options."""
    folders = [
        word[2:] or following for word, following in zip(words, [*words[1:], ""], strict=True) if word[:2] == "-L"
    ]
    folders += os.environ.get("LIBRARY_PATH", "").split(":")
    archives = [os.path.join(folder, f"lib{word[2:]}.a") for word in words if word[:2] == "-l" for folder in folders]
    named = [part for word in words for part in (word, *re.split("[,=@]", word))]
    return map(_stamp, filter(os.path.isfile, named + archives))


def _searched(source: Source) -> list[str]:
    return [f"-I{source.path.parent}", f"-I{_paths.get_include()}"]


def _compile_cubin(source: Source, architecture: str, options: Sequence[str]) -> Path:
    compiler = [_nvrtc_version().encode(), _stamp(_nvrtc()._name)]
    flags, searched = ["-std=c++17", f"-arch={architecture}", *options], _searched(source)
    if vendor := importlib.import_module("cuda.pathfinder").find_nvidia_header_directory("cudart"):
        searched.append(f"-I{vendor}")  # NVRTC has no headers of its own, not even cuda_bf16.h

    def inputs() -> list[bytes]:
        return [*compiler, *map(os.fsencode, flags), source.text, *headers.reachable(source.text, flags + searched)]

    def build(draft: Path) -> None:
        draft.write_bytes(interruptibly(lambda: _run_nvrtc(source, flags + searched)))

    return cache.fetch(inputs, ".cubin", build)


def _compile_library(source: Source, target: str, architecture: str, options: Sequence[str]) -> Path:
    compiler, flags, libraries = _command(target, architecture)
    command = [*compiler, *flags, "-fPIC", *options]
    version = _run([*compiler, "--version"], source)
    steering = [platform.machine(), *command, *(os.environ.get(name, "") for name in _VARIABLES)]
    # The compiler looks for "../header.h" from the copy first, so that must not lie where others keep files.
    with tempfile.TemporaryDirectory(dir=cache.private_folder()) as scratch:
        # What is compiled is the very text that was read, even if the file is saved again meanwhile.
        copy = Path(scratch, source.path.name)
        quoted = bytes(source.path).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        copy.write_bytes(b'#line 1 "%s"\n%s' % (quoted, source.text))
        given = [*command, *_searched(source), str(copy)]

        def inputs() -> list[bytes]:
            """The preprocessor's output has every header, by whatever way the compiler finds it."""
            stamps = _named_files([*(shutil.which(word) or word for word in compiler), *options])
            return [
                version,
                *map(os.fsencode, steering),
                *stamps,
                source.text,
                _run([*given, "-w", "-E", "-P"], source),
            ]

        def build(draft: Path) -> None:
            _run([*given, "-shared", "-o", str(draft), *libraries], source)

        return cache.fetch(inputs, ".so", build)


def compile_source(source: Source, target: str, architecture: str, options: Sequence[str]) -> Path:
    """Returns a file in the cache: a cubin for CUDA, and otherwise a shared library."""
    source = source._replace(text=source.text.removeprefix(codecs.BOM_UTF8))
    if target == "cuda":
        return _compile_cubin(source, architecture, options)
    return _compile_library(source, target, architecture, options)
