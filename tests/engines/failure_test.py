"""What both plugins do when a group fails. It needs no engine."""

import sys

import pytest

from tests.engines.engines import attempt, on_each_rank

ENDS = "ends its process, because its comm has failed"


def fail(how):
    pytest.importorskip("torch")
    ranks = on_each_rank(2, lambda place: attempt(sys.executable, "tests/engines/failing_rank.py", how, **place))
    assert all("the first sum is 2.0" in ran.stdout for ran in ranks), ranks
    return ranks


def test_no_result_of_a_failed_call_is_read():
    for ran in fail("mismatch"):
        assert ran.returncode == 1 and ENDS in ran.stdout and "a token has left" not in ran.stdout
        assert "63" in ran.stdout.partition(ENDS)[2] and "64" in ran.stdout.partition(ENDS)[2]


def test_a_worker_ends_though_its_thread_has_the_gil():
    ran = fail("death")[0]
    assert ran.returncode == 1 and "rank 1" in ran.stdout.partition(ENDS)[2]


@pytest.mark.parametrize("how", ["exit", "close"])
def test_an_orderly_end_stops_no_peer(how):
    """SGLang's workers exit with their groups open. vLLM's close them, and may then skip the exit handlers."""
    for ran in fail(how):
        assert ran.returncode == 0 and "weft" not in ran.stdout, ran.stdout
