"""Each engine generates with a real model, from its own entry point to its workers, and then meets a fault."""

import collections
import json

import pytest

from tests.engines import engines

LAYERS = 30


@pytest.fixture(scope="module", params=engines.GROUPS)
def engine(request, tmp_path_factory):
    """How it ended, and the folder with what it did."""
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    command = engines.python(name), "tests/engines/generate.py", name, engines.needed("WEFT_TEST_MODEL")
    ran = engines.attempt(*command, **engines.environment(folder, spy=True))
    assert (folder / "fault").exists(), ran.stdout
    return ran, folder


def test_the_tokens_are_those_of_one_process(engine):
    tokens = json.loads((engine[1] / "tokens").read_text())
    assert tokens["engine"] == tokens["one process"]


def test_the_layers_norms_are_fused(engine):
    assert "Group tp:0 runs on weft" in engine[0].stdout
    calls = collections.Counter((engine[1] / "rank2").read_text().split())
    steps = calls["allgather"]
    # SGLang fuses neither the embedding's allreduce nor the last layer's.
    assert steps > 4 and calls["allreduce_rmsnorm"] >= (2 * LAYERS - 1) * steps and calls["allreduce"] <= 2 * steps


def test_a_failure_stops_it_before_a_token_leaves(engine):
    ran, folder = engine
    assert ran.returncode != 0 and not (folder / "tokens after the fault").exists()
    lines = [line for line in ran.stdout.splitlines() if "ends its process, because its comm has failed" in line]
    assert any("barrier" in line and "allgather" in line for line in lines), ran.stdout
