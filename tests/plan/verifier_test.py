"""Each kind of wrong plan is rejected, at the lines that are marked `# blamed`; its right counterpart is accepted."""

import linecache

import pytest

from tests.plan.features import packets_backwards, packets_then_plain
from weft.plan import Plan, PlanError, bundled, compile
from weft.plan.compiler import build
from weft.plan.verifier import verify


def accepted(plan):
    return compile(plan, cache=False)


def rejected(plan, words):
    for fuse in (True, False):
        with pytest.raises(PlanError, match=words) as caught:
            compile(plan, fuse=fuse, cache=False)
        assert str(caught.value).startswith(f"{__file__}:")
        assert all("# blamed" in linecache.getline(*line) for line in caught.value.lines), caught.value


def ends(plan, kind="memory_channel", **options):
    """Each of two ranks, with its block, its end of a channel, and its peer."""
    for rank in plan.ranks:
        (peer,) = rank.peers
        yield rank, rank.block(), getattr(rank.block(), kind)(peer.block(), **options), peer


def swap(relaxed_signal=False, relaxed_wait=False):
    plan = Plan("swap", "allreduce", 2)
    inbox = plan.scratch(1)
    for rank, block, link, peer in ends(plan):
        link.put(inbox[peer], rank.input)  # blamed
        link.signal(relaxed=relaxed_signal)
        link.wait(relaxed=relaxed_wait)
        block.reduce(rank.output[0], [rank.input[0], inbox[rank][0]])  # blamed
    return plan


def test_only_a_strict_pair_publishes():
    assert accepted(swap()).reference
    rejected(swap(relaxed_signal=True), "race: .* with a strict signal")
    rejected(swap(relaxed_wait=True), "race: .* with a strict signal")


def test_waits_that_wait_for_each_other():
    plan = Plan("stuck", "allreduce", 2)
    for _, _, link, _ in ends(plan):
        link.wait()  # blamed
        link.signal()
    rejected(plan, "deadlock: rank 0 block 0 waits .* of rank 1 block 0; rank 1 block 0 waits")


def test_packets_that_wait_for_each_other_or_never_come():
    for sends in (True, False):
        plan = Plan("stuck", "allgather", 2, protocol="packets")
        inbox = plan.scratch(1, packets=True)
        for rank, block, link, peer in ends(plan):
            block.copy(rank.output[peer.index], inbox[rank][0])  # blamed
            if sends:
                link.put(inbox[peer], rank.input)
        rejected(plan, r"deadlock: .*packets0\[0\]" + (" of rank 1" if sends else ", which nothing writes"))


def test_a_signal_too_many():
    plan = swap()
    plan.ranks[0].block().memory_channel(plan.ranks[1].block(), "other").signal()  # blamed
    rejected(plan, "do not balance: rank 0 block 0 signals once, but rank 1 block 0 waits never")


def test_a_signal_for_each_piece_and_one_wait():
    plan = Plan("loop", "allreduce", 1)
    semaphore = plan.semaphore(plan.ranks[0].block(0), plan.ranks[0].block(1))
    with plan.pipeline(128):
        semaphore.signal()  # blamed
    semaphore.wait()  # blamed
    rejected(plan, "signals once a piece, but rank 0 block 1 waits once")


def test_credits_that_only_a_long_call_uses_up():
    """Each link has credits enough for the pieces that the verifier tries, once the two are added."""
    plan = Plan("long", "allreduce", 1)
    first, second, third = map(plan.ranks[0].block, range(3))
    near, far = plan.semaphore(second, first, credits=2), plan.semaphore(third, second, credits=2)
    done = plan.semaphore(first, third)
    first.copy(plan.ranks[0].output, plan.ranks[0].input)
    done.wait()  # blamed
    with plan.pipeline(128):
        far.signal()
        far.wait()  # blamed
        near.signal()
        near.wait()  # blamed
    done.signal()
    rejected(plan, "deadlock: .*credits, which a long call uses up")


def slotted(slots, credits):
    plan = Plan("slots", "allreduce", 1)
    (rank,), ring = plan.ranks, plan.scratch(1, slots=slots)[0]
    full, empty = (
        plan.semaphore(rank.block(0), rank.block(1)),
        plan.semaphore(rank.block(1), rank.block(0), credits=credits),
    )
    with plan.pipeline(128):
        empty.wait(relaxed=True)
        rank.block(0).copy(ring, rank.input)  # blamed
        full.signal()
        full.wait()
        rank.block(1).copy(rank.output, ring)  # blamed
        empty.signal(relaxed=True)
    return plan


@pytest.mark.parametrize("slots", [1, 2, 5])
def test_more_credits_than_slots(slots):
    accepted(slotted(slots, slots))
    rejected(slotted(slots, slots + 1), r"race: .*scratch0\[0\]")


def reading(in_place):
    plan = Plan("reading", "allreduce", 2, in_place=in_place)
    for rank, block, link, _ in ends(plan):
        block.read_reduce(rank.output[0], [other.input[0] for other in plan.ranks])  # blamed
        link.signal(relaxed=True)
        link.wait(relaxed=True)
    return plan


def test_a_race_that_exists_only_in_place():
    accepted(reading(False))
    rejected(reading(None), "race: in place, ")


def test_a_rank_that_leaves_while_its_input_is_read():
    plan = Plan("leaves", "allgather", 2)
    for rank, block, link, peer in ends(plan):
        block.copy(rank.output[rank.index], rank.input[0])
        link.get(rank.output[peer.index], peer.input[0])  # blamed
    rejected(plan, r"race: rank . may end its call while rank . block 0 reads its input\[0\]")


def by_port(ready=True, flush=True, reuse=False, signal=True):
    plan = Plan("port", "allgather", 2, domains=2)
    outbox = plan.scratch(1)
    for rank, block, port, peer in ends(plan, "port_channel"):
        block.copy(outbox[rank], rank.input)
        if ready:
            port.signal()
            port.wait()
        port.put(peer.output[rank.index], outbox[rank][0])  # blamed
        if signal:
            port.signal()
            port.wait()
        if reuse:
            block.copy(outbox[rank], rank.input)  # blamed
        if flush:
            port.flush()
        block.copy(rank.output[rank.index], rank.input[0])
    return plan


def test_the_contract_of_a_port():
    accepted(by_port())
    rejected(by_port(reuse=True), "while a put of rank . block 0 reads it .* lasts until its flush")
    rejected(by_port(flush=False), "the call ends without one")
    rejected(by_port(ready=False), "may not have begun the call")
    rejected(by_port(signal=False), "may end its call while a put .* has written only when the peer has waited")


def test_a_race_with_the_call_before_last():
    """Rank 2 fetches from rank 1 what rank 0 has put there. Only packets come back, and they order nothing."""
    plan = Plan("third", "allgather", 3, domains=[0, 0, 1], in_place=False, protocol="packets")
    (a, b, c), relay, inbox = plan.ranks, plan.scratch(1), plan.scratch(3, packets=True)
    ab, ba = a.block().memory_channel(b.block()), b.block().memory_channel(a.block())
    bc, cb = b.block().port_channel(c.block()), c.block().port_channel(b.block())
    ab.put(relay[b], a.input)  # blamed
    ab.signal()
    a.block().copy(a.output[1:], inbox[a][1:])

    ba.wait()
    bc.put(inbox[c][1], b.input[0])
    bc.signal()
    bc.flush()
    ba.put(inbox[a][1:], [b.input[0], inbox[b][2]])
    b.block().copy([b.output[0], b.output[2]], [relay[b][0], inbox[b][2]])

    cb.put(inbox[b][2], c.input[0])
    cb.wait()
    cb.get(c.output[0], relay[b][0])  # blamed
    cb.flush()
    c.block().copy(c.output[1], inbox[c][1])
    for rank in plan.ranks:
        rank.block().copy(rank.output[rank.index], rank.input[0])
    rejected(plan, "race: rank 0 block 0 writes .* while a get of rank 2 block 0 reads it in an earlier call")


def test_packets_are_written_once_and_read():
    for times, words in ((2, "a call has one flag"), (1, "nothing reads")):
        plan = Plan("packets", "allreduce", 2, protocol="packets")
        inbox = plan.scratch(1, packets=True)
        for rank, block, link, peer in ends(plan):
            for _ in range(times):
                link.put(inbox[peer], rank.input)  # blamed
                block.copy(rank.output, rank.output)
                block.copy(plan.scratch(1)[rank], rank.input)
        plan.program.in_place = True
        rejected(plan, words)


def summing(terms, chunks=1):
    plan = Plan("sums", "allreduce", 2, chunks=chunks, in_place=False)  # blamed
    for rank, block, _, peer in ends(plan):
        for chunk in range(chunks):
            if to_and_sources := terms(rank, peer, chunk):
                block.read_reduce(*to_and_sources)  # blamed
    plan.barrier([rank.block() for rank in plan.ranks])
    return plan


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (
            lambda a, b, c: (a.output[c], [a.input[c]]),
            r"ends as input\[0\] of rank 0, but should be the sum .* all ranks",
        ),
        (lambda a, b, c: (a.output[c], [a.input[c], b.input[c], a.input[c]]), r"counts input\[0\] of rank 0 twice"),
        (lambda a, b, c: (a.output[c], [a.input[c], b.input[1 - c]]), r"adds input\[1\] of rank 1 to input\[0\]"),
        (lambda a, b, c: (a.output[1 - c], [a.input[c], b.input[c]]), "belongs in chunk 0"),
        (lambda a, b, c: (a.output[c], [a.output[c], b.input[c]]), "holds nothing of this call"),
        (lambda a, b, c: (a.input[c], [a.input[c]]), "must stay as it is"),
        (lambda a, b, c: None, "ends as it began"),
    ],
)
def test_wrong_results(terms, words):
    with pytest.raises(PlanError, match=words) as caught:
        accepted(summing(terms, chunks=2))
    assert "# blamed" in linecache.getline(*caught.value.lines[0])


def test_which_sums_are_the_reference():
    expected = {"allreduce_ring": False, "allreduce_switch": False}
    for name, make in bundled.BUNDLED.items():
        assert accepted(make(4)).reference == expected.get(name, True), name
    assert accepted(bundled.allreduce_ring(2)).reference  # two terms commute
    assert not accepted(packets_backwards(3)).reference
    flat = bundled.allreduce_two_nodes(4)
    flat.program.domains = (0, 0, 0, 0)
    assert not accepted(flat).reference


def test_it_does_not_trust_the_compilers_barriers():
    program = build(packets_then_plain(2).program)
    (step,) = [step for step in program.blocks[0, 0] if step.barrier]
    step.barrier = False
    with pytest.raises(PlanError, match="race: rank 0 block 0 reads scratch1.* while rank 0 block 0 writes"):
        verify(program)


def test_a_loop_that_reads_packets_needs_the_credits_of_their_writer():
    plan = Plan("starved", "allgather", 2, protocol="packets")
    inbox = plan.scratch(1, packets=True)
    with plan.pipeline(128):
        for rank in plan.ranks:
            (peer,) = rank.peers
            link = rank.block(0).memory_channel(peer.block(1), credits=2)
            link.put(inbox[peer], rank.input)
            link.wait(relaxed=True)  # blamed
            rank.block(1).copy(rank.output[peer], inbox[rank])  # blamed
    with plan.pipeline(128):
        for rank in plan.ranks:
            rank.block(1).memory_channel(rank.peers[0].block(0)).signal(relaxed=True)
    for rank in plan.ranks:
        rank.block(0).copy(rank.output[rank], rank.input)
    rejected(plan, "deadlock")


def test_a_loop_gives_no_more_credits_while_its_first_piece_waits():
    plan = Plan("starved", "allgather", 1, protocol="packets", in_place=False)
    (rank,), inbox = plan.ranks, plan.scratch(1, packets=True)
    room = plan.semaphore(rank.block(1), rank.block(0), credits=1)
    with plan.pipeline(128):
        room.wait()  # blamed
        room.signal()
        rank.block(1).copy(rank.output, inbox[0])  # blamed
    rank.block(0).copy(inbox[0], rank.input)
    rejected(plan, "deadlock")


@pytest.mark.parametrize("unrelated_slots", range(1, 6))
def test_a_second_loop_races_if_the_first_ends_in_its_first_slot(unrelated_slots):
    plan = Plan("reused", "allgather", 1, chunks=2, in_place=False)
    (rank,), shared, _ = plan.ranks, plan.scratch(1, slots=2), plan.scratch(1, slots=unrelated_slots)
    a, b = rank.block(0), rank.block(1)
    full, empty, done = plan.semaphore(a, b), plan.semaphore(b, a, credits=1), plan.semaphore(b, a)
    with plan.pipeline(128):
        a.copy(shared[0], rank.input[0])
        full.signal()
        empty.wait()
        full.wait()
        b.copy(rank.output[0], shared[0])  # blamed
        empty.signal()
        done.signal()
    with plan.pipeline(128):
        done.wait()
        a.copy(shared[0], rank.input[1])  # blamed
        a.copy(rank.output[1], shared[0])
        empty.wait()
        empty.signal()
    rejected(plan, "race")
