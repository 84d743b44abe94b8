"""Who knows of which accesses: the order graph, as a set of bits for each block.

A bit stands for what one block does between two of its signals, for one transfer by a port, or for the start of a
rank's call. Packets carry no bits: one shows only that its own eight bytes were written, and a short chunk has none.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .program import FIRST_SCRATCH, BlockId, Kind, Line, Link, Program, Step
from .schedule import CREDIT


class Knowledge(NamedTuple):
    published: int = 0  # through strict signals alone; these writes can be seen
    reached: int = 0  # through any; these reads are over


def _union(items: Iterable[Knowledge]) -> Knowledge:
    published = reached = 0
    for item in items:
        published |= item.published
        reached |= item.reached
    return Knowledge(published, reached)


@dataclass(eq=False, slots=True)
class Worker:
    """A block, in one call."""

    block: BlockId
    published: int
    reached: int
    bit: int | None = None
    barriers: int = 0
    unflushed: dict[int, list[Access]] = field(default_factory=dict)  # both by channel
    unsignalled: dict[int, int] = field(default_factory=dict)

    def learn(self, bits: int) -> None:
        self.published |= bits
        self.reached |= bits


class Access(NamedTuple):
    worker: Worker
    bit: int
    barriers: int
    unit: int | None
    step: Step
    line: Line
    writes: bool

    def precedes(self, worker: Worker, unit: int | None) -> bool:
        """Whether it is over before what `worker` does now, in a step of that unit."""
        if worker is self.worker and not self.step.channels:
            return self.barriers != worker.barriers or (unit is not None and unit == self.unit)
        return bool((worker.published if self.writes else worker.reached) >> self.bit & 1)

    def is_in(self, knowledge: Knowledge) -> bool:
        return bool((knowledge.published if self.writes else knowledge.reached) >> self.bit & 1)


class Order:
    """Besides a plan's own signals, it counts on two things that the executor does.

    If a plan loads or stores in peers' inputs or outputs, no step begins until the domain has begun the call. And no
    rank ends a call until its domain, and the peers of its port channels, have begun it.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.bits = program, 0
        self.ends = [Knowledge()] * program.ranks
        self.starts: list[Knowledge] = []
        self.start_bits: list[int] = []
        self.workers: dict[BlockId, Worker] = {}
        self.signals: dict[int, tuple[Knowledge, dict[int, int]]] = {}  # by event, with the puts on each channel

        # A plan of port channels alone may run on more domains than it declares, so only other links prove one.
        switched = any(step.from_switch or step.to_switch for _, step in program.steps())
        self.near = [set(program.domain_of(rank)) if switched else {rank} for rank in range(program.ranks)]
        self.far: list[set[int]] = [set() for _ in range(program.ranks)]
        for channel in program.channels:
            a, b = (block.rank for block in channel.blocks)
            if channel.link == Link.PORT:
                self.far[a].add(b)
                self.far[b].add(a)
            elif b not in self.near[a]:
                joined = self.near[a] | self.near[b]
                for rank in joined:
                    self.near[rank] = joined
        self.shakes_hands = any(
            chunk.buffer < FIRST_SCRATCH and chunk.rank != block.rank
            for block, step in program.steps()
            if not step.channels
            for chunk in program.spread(step.sources, step.from_switch) + program.spread(step.targets, step.to_switch)
        )

    def new_bit(self) -> int:
        self.bits += 1
        return self.bits - 1

    def begin_call(self) -> None:
        self.start_bits = [self.new_bit() for _ in self.ends]
        self.starts = [
            Knowledge(end.published | 1 << bit, end.reached | 1 << bit)
            for end, bit in zip(self.ends, self.start_bits, strict=True)
        ]
        self.signals = {}
        self.workers = {
            block: Worker(block, *_union(self.starts[r] for r in (self.near[block.rank] if self.shakes_hands else ())))
            for block in self.program.blocks
        }
        for block, worker in self.workers.items():
            worker.published |= self.starts[block.rank].published
            worker.reached |= self.starts[block.rank].reached

    def end_call(self) -> None:
        self.ends = [_union(self.starts[r] for r in near | far) for near, far in zip(self.near, self.far, strict=True)]
        for block, worker in self.workers.items():
            self.ends[block.rank] = _union((self.ends[block.rank], self.close_stretch(worker)))

    def close_stretch(self, worker: Worker) -> Knowledge:
        if worker.bit is not None:
            worker.learn(1 << worker.bit)
            worker.bit = None
        return Knowledge(worker.published, worker.reached)

    def access(self, worker: Worker, step: Step, line: Line, unit: int | None, writes: bool) -> Access:
        if not step.channels:
            if worker.bit is None:
                worker.bit = self.new_bit()
            return Access(worker, worker.bit, worker.barriers, unit, step, line, writes)
        access, channel = Access(worker, self.new_bit(), 0, None, step, line, writes), step.channels[0]
        if step.kind == Kind.PUT and writes:
            worker.unsignalled[channel] = worker.unsignalled.get(channel, 0) | 1 << access.bit
        else:
            worker.unflushed.setdefault(channel, []).append(access)
        return access

    def flush(self, worker: Worker, step: Step) -> None:
        for access in worker.unflushed.pop(step.channels[0], ()):
            worker.learn(1 << access.bit)

    def signal(self, worker: Worker, step: Step, event: int) -> None:
        known = self.close_stretch(worker)
        if step.relaxed:
            self.signals[event] = (Knowledge(0, known.reached), {})
        else:
            self.signals[event] = (known, {c: worker.unsignalled[c] for c in step.channels if c in worker.unsignalled})

    def wait(self, worker: Worker, step: Step, causes: list[int]) -> None:
        """A credit tells nothing: the last call, whose signal it is, may have had other instances."""
        for channel, cause in zip(step.channels, causes, strict=True):
            if cause != CREDIT:
                known, puts = self.signals[cause]
                worker.reached |= known.reached
                if not step.relaxed:
                    worker.published |= known.published
                    if puts:
                        worker.learn(puts.get(channel, 0))
