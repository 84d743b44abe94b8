"""The examples check their own results."""

import re

import pytest

import weft
from tests.python.ranks import torchrun, triton_environment, weft_run


def assert_right(ranks, name, *arguments, **environment):
    output = torchrun(ranks, f"examples/python/{name}.py", *arguments, **environment)
    assert sorted(re.findall(rf"rank (\d) of {ranks} is right", output)) == [str(rank) for rank in range(ranks)]


@pytest.mark.parametrize(("name", "ranks"), [("collectives", 4), ("own_allgather", 3)])
def test_example(name, ranks):
    assert_right(ranks, name)


def test_tuning(tmp_path):
    assert_right(2, "tuning", tmp_path / "table")
    assert "allreduce" in (tmp_path / "table").read_text()


def test_triton_peers():
    assert_right(3, "triton_peers", **triton_environment())


def test_the_benchmark_of_host_costs_runs():
    output = torchrun(2, "tests/bench/python_overhead.py", "--backend=gloo", "--batches=2")
    assert re.search(r"weft\.Coll\.allreduce +\d", output) and re.search(r"all_reduce \(gloo\) +\d", output)


def test_the_cells_of_the_benchmark_run_through_python(tmp_path):
    pytest.importorskip("torch")
    bench = "-m", "weft", "bench", "--seed=1", "--cells=30", "-e4K", "-n1", "-G0", "--memory=all"
    weft_run(3, *bench, "--library", weft.get_nccl(), "-J", tmp_path / "cells.json")
    output = weft_run(3, "tests/bench/cells.py", tmp_path / "cells.json")
    assert re.search(r"# all: the geometric mean is \S+ over 30 cells", output), output
