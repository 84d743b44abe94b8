"""Triton's helpers at work, and as machine code: x86 and the interpreter hide weak ordering."""

import re

import pytest

from tests.python.ranks import pytest_on_each_rank, triton_environment, weft_run

pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from examples.python.triton_peers import sum_peers
from tests.python.triton_kernels import meet, post


def compiled(kernel, types, *target, **constants):
    signature = dict(zip(kernel.arg_names, types.split(), strict=True))
    source = triton.compiler.ASTSource(kernel, signature, constants)
    return triton.compile(source, target=triton.backends.compiler.GPUTarget(*target)).asm


def test_on_two_ranks(capsys):
    pytest_on_each_rank(weft_run, 2, "tests/python/triton_ranks.py", capsys, **triton_environment())


def test_ptx_has_system_scope_and_a_clock():
    ptx = compiled(post, "*i64 *i64 i32 i32 *i64", "cuda", 90, 32)["ptx"]
    assert re.search(r"bar\.sync.*atom\.global\.sys\.release\.add\.u64", ptx, re.DOTALL)
    assert "ld.global.sys.acquire" in ptx and "st.release.sys" in ptx and "%globaltimer" in ptx
    assert "atom.global.sys.acquire" not in ptx  # host memory may be only loaded from and stored to


def test_amd_has_system_scope_and_a_clock():
    assembly = compiled(meet, "*i64 constexpr *i64", "hip", "gfx942", 64, slot=1)["amdgcn"]
    assert "buffer_wbl2 sc0 sc1" in assembly and "buffer_inv sc0 sc1" in assembly and "s_memrealtime" in assembly


def test_the_example_compiles_for_a_gpu():
    assert compiled(sum_peers, "*i64 *i64 *fp32 constexpr constexpr", "cuda", 90, 32, RANKS=4, TILE=1024)["cubin"]
