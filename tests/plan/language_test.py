"""What the language and the rules refuse, and that they say where."""

import linecache

import pytest

from weft.plan import Plan, PlanError, bundled, compile, language


def pair(collective="allreduce", **options):
    plan = Plan("test", collective, 2, **options)
    return plan, *plan.ranks


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("no spaces", "allreduce", 2), {}, "a name is"),
        (("a", "broadcast", 2), {}, "the collective is one of"),
        (("a", "allreduce", 0), {}, "1 to 8192 ranks"),
        (("a", "allreduce", 10**9), {}, "1 to 8192 ranks, not 1000000000"),
        (("a", "allreduce", 10**9), {"domains": range(10**9)}, "1 to 8192 ranks"),
        (("a", "alltoall", 8192), {"chunks": 65535}, "up to 4194304 chunks"),
        (("a", "allreduce", 2), {"domains": 1e9}, "give a whole number"),
        (("a", "allreduce", 3), {"domains": 2}, "do not make 2 equal domains"),
        (("a", "allreduce", 3), {"domains": [0, 1]}, "2 entries, for 3 ranks"),
        (("a", "allreduce", 2), {"chunks": 0}, "1 to 65535 chunks"),
        (("a", "allreduce", 2), {"instances": 0}, "instances are"),
        (("a", "allreduce", 2), {"threads": 100}, "threads are"),
        (("a", "allreduce", 2), {"protocol": "LL"}, "the protocol is one of"),
        (("a", "allreduce", 2), {"sizes": (9, 8)}, "sizes are"),
        (("a", "allreduce", 2), {"sizes": 4096}, "sizes are"),
        (("a", "allreduce", 2), {"sizes": (0, 1e6)}, "give a whole number"),
        (("a", "allreduce", 2), {"threads": 256 / 2}, "threads is 128.0"),
        (("a", "allreduce", 2), {"tags": {"": 1}}, "tags hold"),
        (("a", "allreduce", 2), {"in_place": "yes"}, "in_place is"),
    ],
)
def test_declarations_are_checked(arguments, options, words):
    with pytest.raises(PlanError, match=words):
        Plan(*arguments, **options)


def nested(p):
    with p.pipeline(128), p.pipeline(128):
        pass


MISTAKES = {
    "no chunk 1 in a buffer of 1": lambda p, a, b: a.input[1],
    "has 1 chunks, not 2": lambda p, a, b: a.input[0:2],
    "2 chunks do not fit into 1": lambda p, a, b: a.block().copy(a.output, p.scratch(2)[0]),
    "this takes chunks": lambda p, a, b: a.block().copy(a.output, 3),
    "needs its own chunk": lambda p, a, b: a.block().copy(a.output, b.input),
    "leads to rank 1, not to rank 0": lambda p, a, b: a.block().memory_channel(b.block()).put(a.output, a.input),
    "within one use a semaphore": lambda p, a, b: a.block().port_channel(a.block(1)),
    "between ranks use a channel": lambda p, a, b: p.semaphore(a.block(), b.block()),
    "this takes a block": lambda p, a, b: a.block().memory_channel(b),
    "such as rank.block": lambda p, a, b: p.barrier(p.ranks),
    "chunks is 2.0": lambda p, a, b: p.scratch(4 / 2),
    "cannot signal itself": lambda p, a, b: p.semaphore(a.block(), a.block()),
    "names a block twice": lambda p, a, b: p.barrier([a.block(), a.block()]),
    "of different plans": lambda p, a, b: a.block().memory_channel(pair()[2].block()),
    "with other credits": lambda p, a, b: [a.block().memory_channel(b.block(), credits=c) for c in (1, 2)],
    "another transport": lambda p, a, b: [a.block().port_channel(b.block(), transport=t) for t in ("tcp", "rdma")],
    "a transport is one of": lambda p, a, b: a.block().port_channel(b.block(), transport="pigeon"),
    "packets cannot have slots": lambda p, a, b: p.scratch(1, packets=True, slots=2),
    "serves only a pipeline": lambda p, a, b: a.block().copy(p.scratch(1, slots=2)[0], a.input),
    "no memory channel to rank 1": lambda p, a, b: a.block().read_reduce(a.output[0], [a.input[0], b.input[0]]),
    "needs a source": lambda p, a, b: a.block().reduce(a.output[0], []),
    "up to 256 operands": lambda p, a, b: a.block().reduce(a.output[0], p.scratch(256)[0]),
    "one plain chunk at most": lambda p, a, b: a.block().reduce(a.output[0], [*a.input, *a.output, *box(p, 0)]),
    "let the peer put them": lambda p, a, b: a.block().memory_channel(b.block()).get(a.output, box(p, 1)),
    "only of a put's plain source": lambda p, a, b: a.block().port_channel(b.block()).put(b.output, box(p, 0)),
    "a switch reduces plain chunks": lambda p, a, b: a.block().switch_channel().reduce(a.output, box(p, 0)),
}


def box(plan, rank):
    return plan.scratch(1, packets=True)[rank]


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named_with_its_line(words):
    plan, a, b = pair(protocol="packets")
    with pytest.raises(PlanError, match=words) as caught:
        MISTAKES[words](plan, a, b)
        compile(plan, cache=False)
    assert words in linecache.getline(*caught.value.lines[0])


def test_what_depends_on_the_declarations():
    plan, a, b = pair("allgather", domains=2)
    with pytest.raises(PlanError, match='protocol="packets"'):
        box(plan, 0)
    with pytest.raises(PlanError, match="between domains use a port channel"):
        a.block().memory_channel(b.block())
    with pytest.raises(PlanError, match="cannot hold another"):
        nested(plan)
    with pytest.raises(PlanError, match="one size of piece"), plan.pipeline(256):
        pass
    a.block().reduce(a.output[0], [a.input[0], a.output[1]])
    with pytest.raises(PlanError, match="allgather reduces nothing"):
        compile(plan, cache=False)


def test_a_rank_is_an_index_and_a_fraction_is_not():
    _, a, b = pair("alltoall")
    assert a.input[b] == a.input[1] and a.input[:b] == [a.input[0]]
    with pytest.raises(TypeError, match="float"):
        a.input[0.5]


def test_a_huge_size_is_refused_before_any_work():
    plan = Plan("test", "allreduce", 4096)
    with pytest.raises(PlanError, match="up to 4194304 steps"):
        plan.barrier([rank.block() for rank in plan.ranks])
    with pytest.raises(PlanError, match="takes chunks"):
        plan.ranks[0].block().copy(range(10**12), range(10**12))
    with pytest.raises(ValueError, match="at most 1024"):
        compile(bundled.allreduce_pipelined(2), cache=False).svg(pieces=10**9)


def test_steps_are_counted_as_they_come(monkeypatch):
    monkeypatch.setattr(language, "MOST_STEPS", 2)
    _, a, _ = pair(chunks=3)
    with pytest.raises(PlanError, match="steps"):
        a.block().copy(a.output, a.input)
