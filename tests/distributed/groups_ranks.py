"""Making and ending groups, and what a failure does to one."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import weft
import weft.distributed
from tests.distributed.fixtures import BOUND, DEVICE, IS_NEWEST, RANK, RANKS, assert_equal, data, everyones


def assert_sums(group, ranks):
    x = data(RANK)
    dist.all_reduce(x, group=group)
    assert_equal(x, everyones()[ranks].sum(0))


def assert_no_result(x):
    """A call that comes after the failure leaves its tensor alone."""
    assert x.isnan().all() or x.equal(data(RANK, len(x)))


@pytest.fixture
def group():
    made = dist.new_group(pg_options=weft.distributed.Options(scratch_bytes=4 << 20))
    assert_sums(made, list(range(RANKS)))
    dist.barrier()
    yield made
    dist.barrier()
    if made in dist.distributed_c10d._world.pg_map:
        dist.distributed_c10d._abort_process_group(made)


def test_a_subgroup_beside_one_of_gloo():
    ends = [0, RANKS - 1]
    ours, theirs = dist.new_group(ends, backend="weft"), dist.new_group(ends, backend="gloo")
    if RANK in ends:
        x, y = data(RANK), data(RANK).cpu()
        dist.broadcast(x, ends[1], ours), dist.broadcast(y, ends[1], theirs)
        assert_equal([x.cpu(), y], [data(ends[1]).cpu()] * 2)
        dist.destroy_process_group(ours), dist.destroy_process_group(theirs)
        with pytest.raises(weft.AbortedError, match="destroyed"):
            ours.allreduce([x]).wait()


def test_two_ranks_exchange_before_the_group_has_made_any_collective():
    group, x = dist.new_group(), data(RANK)
    if RANK == 0:
        dist.recv(x, RANKS - 1, group)
        assert_equal(x, data(RANKS - 1))
    if RANK == RANKS - 1:
        dist.send(x, 0, group)
    dist.barrier()
    dist.destroy_process_group(group)


if BOUND:

    def test_a_group_with_a_device_matches_a_batch_with_a_single_message():
        group, x = dist.new_group(device_id=BOUND), data(RANK)
        if RANK == 0:
            dist.batch_isend_irecv([dist.P2POp(dist.isend, x, 1, group)])[0].wait()
        if RANK == 1:
            dist.recv(x, 0, group)
            assert_equal(x, data(0))
        dist.barrier()
        dist.destroy_process_group(group)


def test_split():
    """Before 2.16, PyTorch splits only a group that has a device."""
    world = dist.group.WORLD
    world.bound_device_id = None if IS_NEWEST else torch.device("cuda", DEVICE.index or 0)
    try:
        halves = [[0], list(range(1, RANKS))]
        child, first = dist.split_group(split_ranks=halves), dist.split_group(split_ranks=[[0]])
    finally:
        world.bound_device_id = None
    assert_sums(child, halves[RANK > 0])
    assert isinstance(first, dist.ProcessGroup) == (RANK == 0)
    dist.destroy_process_group(child)


def test_a_time_out_names_the_rank_that_is_missing(group):
    group.set_timeout(timedelta(seconds=1))
    if RANK != 1:
        with pytest.raises(weft.TimeoutError, match="rank 1"):
            dist.all_reduce(data(RANK), group=group, async_op=True).wait(timedelta(minutes=1))


def test_a_time_out_of_the_first_call():
    group = dist.new_group(timeout=timedelta(seconds=1))
    if RANK:
        with pytest.raises(weft.TimeoutError, match="waited 1 s for the group's rank 0"):
            dist.all_reduce(data(RANK), group=group)
    dist.destroy_process_group(group)


def test_a_wait_with_a_time_out_leaves_the_group(group):
    if RANK == 0:
        with pytest.raises(weft.TimeoutError, match=r"has waited 0\.5 s"):
            dist.all_reduce(data(RANK), group=group, async_op=True).wait(timedelta(seconds=0.5))
        with pytest.raises(weft.AbortedError):
            dist.all_reduce(data(RANK), group=group)


def test_different_calls_fail_and_leave_no_number(group):
    x = data(RANK, 12 + (RANK == 1))
    with pytest.raises(weft.MismatchError, match=r"allreduce\(13 x f32"):
        dist.all_reduce(x, group=group, async_op=True).wait(timedelta(minutes=1))
    assert_no_result(x)


if DEVICE.type == "cpu":

    def test_a_future_has_the_failure(group):
        future = dist.all_reduce(data(RANK, 12 + RANK), group=group, async_op=True).get_future()
        with pytest.raises(RuntimeError, match="make the same calls"):
            future.wait()


def test_an_abort_ends_a_call_that_waits_and_spares_other_groups(group):
    x = data(RANK)
    work = dist.all_reduce(x, group=group, async_op=True) if RANK == 0 else None
    dist.barrier()
    dist.distributed_c10d._abort_process_group(group)
    if work:
        with pytest.raises(weft.Error):
            work.wait()
        assert_no_result(x)
    assert_sums(None, list(range(RANKS)))


def test_an_error_before_the_call_reaches_the_peers(group, monkeypatch):
    def no_memory(_):
        raise MemoryError("there is no room for a copy")

    if RANK == 1:
        monkeypatch.setattr(weft.distributed._operations, "_source", no_memory)
    with pytest.raises(MemoryError if RANK == 1 else weft.Error, match="no room for a copy"):
        dist.all_reduce(data(RANK), group=group, async_op=True).wait(timedelta(minutes=1))
