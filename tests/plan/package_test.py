"""Plans from the weft package, on the CPU target."""

import numpy
import pytest

import weft
from tests.python.ranks import on_ranks, small_coll
from weft.plan import bundled


def test_a_plan_is_compiled_loaded_selected_and_tuned(tmp_path):
    compiled = weft.compile(bundled.allreduce_packets(3))
    weft.compile(bundled.allreduce_direct(3)).save(tmp_path / "direct.plan")

    def body(comm):
        coll = small_coll(comm)
        coll.load_plan(compiled, scratch_bytes=1 << 20)
        coll.load_plan(tmp_path / "direct.plan", "mine", scratch_bytes=1 << 20, only_when_named=True)
        assert coll.algorithms("allreduce")[-2:] == ["allreduce_packets", "mine"]
        assert coll.choice("allreduce", 100, "f32").algorithm == "allreduce_packets"
        (cell,) = coll.tune(["allreduce"], [1024])
        assert cell.untuned.algorithm == "allreduce_packets"
        coll.select(lambda query: "mine")
        assert coll.choice("allreduce", 100, "f32").algorithm == "mine"
        for algorithm in (None, "allreduce_packets"):
            data = numpy.arange(1001, dtype="f4") + comm.rank
            coll.allreduce(data, data, algorithm=algorithm)
            assert (data == 3 * numpy.arange(1001) + 3).all()

    on_ranks(3, body)


def test_ranks_that_differ_get_an_error():
    plans = [weft.compile(bundled.allreduce_ring(2), fuse=fuse) for fuse in (False, True)]

    def body(comm):
        coll = small_coll(comm)
        with pytest.raises(weft.DTypeError, match="what weft.compile returns, not a Plan"):
            coll.load_plan(bundled.allreduce_ring(2))
        with pytest.raises(weft.MismatchError, match="load different plans"):
            coll.load_plan(plans[comm.rank])

    on_ranks(2, body)


def test_a_coll_loads_what_the_setting_names(monkeypatch):
    weft.compile(bundled.allgather_direct(2)).install()
    monkeypatch.setenv("WEFT_PLANS", "allgather_direct")
    chosen = on_ranks(2, lambda comm: small_coll(comm).choice("allgather", 8, "u8").algorithm)
    assert chosen == ["allgather_direct"] * 2
