"""weft.ep, its example and its benchmark, on whichever target is the default."""

import re

import pytest

import weft
from tests.python.ranks import pytest_on_each_rank, torchrun


@pytest.fixture(autouse=True)
def small_warps(monkeypatch):
    monkeypatch.setenv("WEFT_CPU_WARP_SIZE", "4")


def test_under_torchrun(capsys):
    pytest_on_each_rank(torchrun, 2, "tests/moe/ep_ranks.py", capsys)


def test_the_example_layer_matches_its_version_in_one_process():
    assert torchrun(2, "examples/moe/layer.py").count("of 2 is right") == 2


def test_the_benchmark_runs():
    sizes = "--hidden=256", "--experts=16", "--few=4", "--many=16", "--calls=1"
    output = torchrun(2 if weft.target() == "cpu" else 1, "tests/bench/moe/bench.py", *sizes)
    assert re.search(r"combine from a window +\d", output) and re.search(r"all-to-all, rows only +\d", output)
