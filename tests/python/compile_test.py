"""The cache of compiled kernels, and the compilers of the GPU targets, which need no GPU."""

import ctypes
import os
import tempfile
from pathlib import Path

import numpy
import pytest

import weft
from tests.python.ranks import cubin_or_skip, run, tool, weft_run
from weft._jit import headers
from weft._jit.compilers import Source, compile_source

STORE = """
#include <weft/device/target.h>
#include "value.h"
typedef int *pointer;
WEFT_KERNEL(store, pointer, out) { *out = VALUE + EXTRA; }
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "store.cu").write_text(STORE)
    (tmp_path / "value.h").write_text("#define VALUE 1")
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def comm():
    with weft.Comm(target="cpu") as comm:
        yield comm


def test_ranks_that_compile_at_once_run_the_compiler_once(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) echo ran >>{tmp_path}/log; sleep 1; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    script = f"""
import numpy, weft
comm, x = weft.Comm(), numpy.zeros(1, "i4")
comm.bootstrap.barrier()
weft.Module(comm, "{tmp_path}/store.cu", options=["-DEXTRA=4"]).kernel("store").launch(x, threads=1)
assert x[0] == 5
"""
    weft_run(4, "-c", script, CXX=str(compiler), WEFT_TARGET="cpu")
    assert (tmp_path / "log").read_text() == "ran\n"


def test_source_headers_and_options_all_count(comm, tmp_path, cache):
    def stored(extra):
        x = numpy.zeros(1, numpy.int32)
        weft.Module(comm, tmp_path / "store.cu", options=[f"-DEXTRA={extra}"]).kernel("store").launch(x, threads=1)
        return x[0]

    assert (stored(10), stored(20), stored(10)) == (11, 21, 11)
    (tmp_path / "value.h").write_text("#define VALUE 2")
    assert stored(10) == 12
    (tmp_path / "store.cu").write_text(STORE.replace("+", "-"))
    assert stored(10) == -8
    assert len(list(cache.glob("*.so"))) == 4


def test_a_header_that_another_finds_beside_the_source_counts(comm, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "value.h").write_text('#include "inner/first.h"')
    (tmp_path / "inner/first.h").write_text('#include "inner/second.h"')
    for value in (1, 2):
        (tmp_path / "inner/second.h").write_text(f"#define VALUE {value}")
        x = numpy.zeros(1, numpy.int32)
        weft.Module(comm, tmp_path / "store.cu", options=["-DEXTRA=0"]).kernel("store").launch(x, threads=1)
        assert x[0] == value


def test_an_error_names_its_line_and_leaves_nothing_behind(comm, tmp_path, cache):
    with pytest.raises(weft.CompileError, match=f"{tmp_path}/store.cu:5:.*EXTRA"):
        weft.Module(comm, tmp_path / "store.cu")
    assert {path.suffix for path in cache.iterdir()} == {".lock"}


def test_a_missing_compiler_is_named(comm, monkeypatch):
    monkeypatch.setenv("CXX", "absent-compiler")
    with pytest.raises(weft.UnsupportedError, match="cannot run absent-compiler"):
        weft.Module.from_source(comm, "")


def source(path):
    return Source(Path(path).read_bytes(), Path(path).absolute())


def test_nvrtc_compiles_the_example_and_the_tests_kernels(tmp_path):
    example = cubin_or_skip(source("examples/python/own_allgather.cu"))
    assert " post_to_all\n" in run(tool("readelf"), "-sW", example)
    assert " swap\n" in run("readelf", "-sW", compile_source(source("tests/python/kernels.cu"), "cuda", "sm_90", []))
    with pytest.raises(weft.CompileError, match=r"store.cu\(5\).*EXTRA"):
        compile_source(source(tmp_path / "store.cu"), "cuda", "sm_90", [])


def test_nvrtc_finds_cudas_headers(tmp_path):
    if not pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart"):
        pytest.skip("needs CUDA's headers")
    compile_source(Source(b"#include <cuda_bf16.h>", tmp_path / "empty.cu"), "cuda", "sm_90", [])


def test_hip_compiles_the_example():
    if not os.path.isdir(os.environ.get("ROCM_PATH", "/opt/rocm") + "/include/hip"):
        pytest.skip("needs ROCm")
    old_hip = ["-include", os.path.abspath("tools/build/old_hip.h")]
    library = compile_source(source("examples/python/own_allgather.cu"), "hip", "gfx942", old_hip)
    assert " post_to_all\n" in run(tool("nm"), "-D", "--defined-only", library)
    assert b"amdgcn-amd-amdhsa--gfx942" in library.read_bytes()


def test_forced_includes_and_the_compilers_own_words_count(comm, tmp_path, monkeypatch):
    def stored(extra, compiler):
        x = numpy.zeros(1, numpy.int32)
        monkeypatch.setenv("CXX", compiler)
        (tmp_path / "extra.h").write_text(f"#define EXTRA {extra} + MORE")
        options = ["-include", str(tmp_path / "extra.h")]
        weft.Module(comm, tmp_path / "store.cu", options=options).kernel("store").launch(x, threads=1)
        return x[0]

    assert [stored(10, "c++ -DMORE=0"), stored(20, "c++ -DMORE=0"), stored(20, "c++ -DMORE=5")] == [11, 21, 26]


def value_in(path):
    return ctypes.c_int.in_dll(ctypes.CDLL(path), "value").value


def compiled_value(tmp_path, text, *options):
    """Without weft's headers, which take the time."""
    return value_in(compile_source(Source(text + b"\nint value = N;", tmp_path / "s.cu"), "cpu", "cpu", options))


def test_a_header_counts_however_the_compiler_finds_it(tmp_path, monkeypatch):
    text = b'\xef\xbb\xbf#define NAME "n.h"\r\n#include NAME'
    for folder in ("first", "second"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("CPATH", f"{tmp_path}/first:{tmp_path}/second")
    for value, folder in enumerate(["second", "second", "first"]):
        (tmp_path / folder / "n.h").write_text(f"#define N {value}")
        assert compiled_value(tmp_path, text) == value
    monkeypatch.setenv("CPATH", f"{tmp_path}/second")
    assert compiled_value(tmp_path, text) == 1


def test_a_header_of_the_folder_above_is_not_taken_from_the_folder_for_temporary_files(tmp_path, monkeypatch):
    for value, folder in enumerate(["project", "shared"]):
        (tmp_path / folder / "kernels").mkdir(parents=True)
        (tmp_path / folder / "common.h").write_text(f"#define N {value}")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "shared"))
    assert compiled_value(tmp_path / "project/kernels", b'#include "../common.h"') == 0


def test_another_compiler_of_the_same_name_and_version_counts(tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    monkeypatch.setenv("CXX", str(compiler))
    for flag, value in [("-fsigned-char", -1), ("-funsigned-char", 255)]:
        compiler.write_text(f'#!/bin/sh\nexec c++ {flag} "$@"\n')
        compiler.chmod(0o755)
        assert compiled_value(tmp_path, b"#define N (char)-1") == value


def test_a_header_that_is_saved_during_the_build_poisons_nothing(tmp_path, monkeypatch):
    compiler, header = tmp_path / "compiler", tmp_path / "n.h"
    save = f"[ -e {tmp_path}/next.h ] && mv {tmp_path}/next.h {header}"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) {save}; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    (tmp_path / "next.h").write_text("#define N 2")
    for value in (2, 1):
        header.write_text("#define N 1")
        assert compiled_value(tmp_path, b'#include "n.h"') == value


@pytest.mark.parametrize(
    ("text", "option"),
    [
        (b'#define NAME "n.h"\n#include NAME', "-I{}"),
        (b"# /* a comment */ include \\\n<n.h>", "--include-path={}"),
        (b"", "-include={}/n.h"),
    ],
)
def test_nvrtc_compiles_again_after_a_header_changes(tmp_path, text, option):
    (tmp_path / "inner").mkdir()
    kernel, cubins = Source(text + b"\n__device__ int value = N;", tmp_path / "s.cu"), set()
    for value in (1, 2):
        (tmp_path / "inner/n.h").write_text(f"#define N {value}")
        cubins.add(cubin_or_skip(kernel, [option.format(tmp_path / "inner")]).read_bytes())
    assert len(cubins) == 2


def test_nvrtc_does_not_compile_the_same_headers_again():
    text = b"#include <weft/device/channel.h>\n#include <cuda_bf16.h>"
    options = [f"-I{weft.get_include()}", f"-I{os.environ.get('CUDA_HOME')}/include"]
    assert list(headers.reachable(text, options)) == list(headers.reachable(text, options))
