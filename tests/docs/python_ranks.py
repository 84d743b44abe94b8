"""Runs each Python block of the manual on two ranks.

A block that leaves names undefined has a setting here: a generator that yields those names, gets back what the block
has made of them, and checks that.
"""

import concurrent.futures
import contextlib
import os
import pkgutil
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy
import pytest
import torch

import weft
import weft.torch
from tests.docs.manual import PAGES, blocks, prose, text
from tests.python.ranks import cubin_or_skip, free_port, small_coll
from weft._jit.compilers import Source

KERNELS = Path("tests/docs/kernels.cu").absolute()
SETTINGS = {}


def setting_of(words):
    """For the block that has these words."""
    return lambda setting: SETTINGS.setdefault(words, setting)


@pytest.fixture(scope="module")
def comm():
    with weft.Comm() as comm:
        yield comm


def channel_to_peer(comm):
    return weft.Window(comm, 2048).channels([1 - comm.rank])[0]


@setting_of("with weft.Comm()")
def first_program(comm):
    made = yield {}
    assert made["x"].eq(2).all()


@setting_of('init_process_group("weft")')
def backend(comm):
    """torchrun would set these."""
    port = comm.bootstrap.broadcast(f"{free_port():5}".encode(), 0).decode().strip()
    with mock.patch.dict(os.environ, RANK=str(comm.rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port):
        made = yield {}
    assert made["x"].eq(2).all()


@setting_of("comm.symmetric(")
def symmetric_memory(comm):
    made = yield {"weft": weft, "torch": torch, "comm": comm, "peer": 1 - comm.rank}
    made["x"].fill_(comm.rank)
    comm.bootstrap.barrier()
    assert made["theirs"].eq(1 - comm.rank).all()


@setting_of("weft.torch.MemPool(")
def memory_pool(comm):
    """PyTorch has pools only for GPUs, so a stand-in with the same methods and signatures takes the calls."""
    with mock.patch.object(weft.torch, "MemPool", autospec=True):
        made = yield {"weft": weft, "comm": comm, "coll": small_coll(comm), "layer": torch.neg, "x": torch.ones(4)}
    assert made["y"].eq(-2).all()


@setting_of("cupy.RawKernel(")
def raw_kernel(comm):
    """CuPy needs a GPU, so a stand-in takes its calls. NVRTC then gets what CuPy would have passed on."""
    cupy = mock.Mock()
    yield {"weft": weft, "cupy": cupy, "channel": channel_to_peer(comm)}
    (source, name), keywords = cupy.RawKernel.call_args
    options = [option for option in keywords["options"] if option != "-std=c++17"]  # which weft passes itself
    cubin = cubin_or_skip(Source(source.encode(), Path("raw.cu").absolute()), options)
    assert f".text.{name}\0".encode() in cubin.read_bytes()


@setting_of("weft.Module(")
def module(comm):
    shutil.copy(KERNELS, ".")
    arrays = {"part": numpy.zeros(4, numpy.int32), "whole": numpy.zeros(8, numpy.int32)}
    handles = {"comm": comm, "coll": small_coll(comm), "channel": channel_to_peer(comm)}
    yield {"weft": weft, "numpy": numpy} | handles | arrays
    assert arrays["whole"][0] == -64


@setting_of("coll.allreduce_rmsnorm(")
def fused_call(comm):
    x, residual, gamma = (torch.ones(shape, dtype=torch.bfloat16) for shape in [(2, 128), (2, 128), 128])
    outputs = {"codes": torch.empty(2, 128, dtype=torch.float8_e4m3fn), "scales": torch.empty(2)}
    yield {"coll": small_coll(comm), "x": x, "residual": residual, "gamma": gamma} | outputs
    assert residual.eq(3).all() and outputs["codes"].float().eq(448).all()


@setting_of("deep_ep.Buffer(")
def mixture_of_experts(comm):
    x = torch.ones(3, 128, dtype=torch.bfloat16)
    batch = {"x": x, "routes": torch.tensor([[0, 3]] * 3), "weights": torch.ones(3, 2), "experts": 4}
    made = yield {"group": comm, "run_experts": lambda rows, routes, weights: rows} | batch
    assert made["y"].equal(2 * x)


def losing_once(comms):
    """Stands for a program's training, which raises as after a death the first time."""

    def train(comm):
        comms.append(comm)
        if len(comms) == 1:
            raise weft.PeerLostError

    return train


@setting_of("comm.grow() if comm")
def replacing(comm):
    comms = []
    yield {"weft": weft, "train": losing_once(comms)}
    assert comms[1] is not comms[0] and comms[1].ranks == 2


@setting_of("start_worker(")
def adding(comm):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        joining = []

        def start_worker(rendezvous):
            joining.append(pool.submit(weft.Comm, rendezvous, rank=2, ranks=3))

        made = yield {"weft": weft, "comm": comm, "start_worker": start_worker}
        assert {made["larger"].ranks, *(each.result().ranks for each in joining)} == {3}


@setting_of("comm.shrink(error.ranks)")
def shrinking(comm):
    made = yield {"weft": weft, "comm": comm, "train": losing_once([])}
    assert made["comm"] is not comm


@setting_of("comm.on_failure(")
def hearing(comm):
    with comm.split(0) as child:
        yield {"comm": child}


@setting_of("comm.suspend()")
def suspending(comm):
    with comm.split(0) as child:
        x = child.symmetric(4, torch.int32).fill_(7)
        yield {"comm": child}
        assert x.eq(7).all()


@setting_of('Plan("everyone"')
def plan(comm):
    made = yield {}
    assert made["compile"] is weft.compile


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_python_runs(block, comm, tmp_path, monkeypatch):
    setting = next((setting(comm) for words, setting in SETTINGS.items() if words in block.code), None)
    code = compile("\n" * (block.line - 1) + block.code, Path(block.page).absolute(), "exec")
    monkeypatch.chdir(tmp_path)
    names = next(setting) if setting else {}
    exec(code, names)  # noqa: S102
    with contextlib.suppress(StopIteration):
        if setting:
            setting.send(names)
    comm.synchronize()


def test_every_setting_has_one_block():
    assert [words for words in SETTINGS if sum(words in block.code for block in blocks("python")) != 1] == []


def test_pythons_names_exist():
    for name in sorted({name for page in PAGES for name in re.findall(r"`(weft(?:\.\w+)+)", prose(text(page)))}):
        pkgutil.resolve_name(name)
