"""Puts the steps of one call in an order in which they can run. If there is none, the order graph has a cycle."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from .program import BlockId, Chunk, Kind, Line, PlanError, Program, Step, sections

CREDIT = -1


class Event(NamedTuple):
    block: BlockId
    step: Step
    pieces: range  # one in a pipeline, and else all
    opens: bool  # a section or a piece, so that the block's threads have just met
    causes: list[int]  # the events that it waits for: a signal or CREDIT for each channel, or the writers of packets


class _Need(NamedTuple):
    thing: Hashable
    giver: BlockId | None
    line: Line
    what: Chunk | str


_Loop = tuple[BlockId, int]


def _loops_needed(program: Program) -> dict[_Loop, set[_Loop]]:
    """Credits let a pipeline run ahead only so far. So a long one cannot end until all that feed it have begun."""
    signalled: dict[tuple[int, BlockId], list[int]] = {}
    awaited: dict[tuple[int, BlockId], list[int]] = {}
    for block, step in program.steps():
        if step.pipeline and step.kind >= Kind.SIGNAL:
            for number in step.channels:
                (awaited if step.kind == Kind.WAIT else signalled).setdefault((number, block), []).append(step.pipeline)
    feeders: dict[_Loop, set[_Loop]] = {}
    for (number, block), pipelines in awaited.items():
        peer = program.channels[number].peer_of(block)
        for own, theirs in zip(pipelines, signalled[number, peer], strict=True):
            feeders.setdefault((block, own), set()).add((peer, theirs))
    writers = {  # a loop that reads packets keeps step with the loop that writes them
        chunk: (block, step.pipeline)
        for block, step in program.steps()
        for chunk in program.spread(step.targets, step.to_switch)
        if step.pipeline and program.is_packets(chunk)
    }
    for block, step in program.steps():
        if step.pipeline:
            feeders.setdefault((block, step.pipeline), set()).update(writers[c] for c in step.sources if c in writers)
    needed = {}
    for loop in feeders:
        found, fresh = {loop}, {loop}
        while fresh:
            fresh = set().union(*(feeders.get(other, ()) for other in fresh)) - found
            found |= fresh
        needed[loop] = found
    return needed


class _Scheduler:
    def __init__(self, program: Program, pieces: int) -> None:
        self.program, self.pieces = program, pieces
        self.events: list[Event] = []
        self.given: dict[Hashable, int] = {}  # signals, packets and the starts of pipelines, with their events
        self.sleepers: dict[Hashable, list[BlockId]] = {}
        self.ready = deque(sorted(program.blocks))
        self.loops_needed = _loops_needed(program)
        self.writers = {
            chunk: block
            for block, step in program.steps()
            for chunk in program.spread(step.targets, step.to_switch)
            if program.is_packets(chunk)
        }

    def give(self, thing: Hashable) -> None:
        self.given.setdefault(thing, len(self.events))
        self.ready.extend(self.sleepers.pop(thing, ()))

    def take(self, block: BlockId, step: Step, pieces: range, opens: bool, counts: dict[int, int]) -> Iterator[_Need]:
        program, causes = self.program, []
        for item, number in enumerate(step.channels if step.kind == Kind.WAIT else ()):
            channel = program.channels[number]
            count = counts[~number] = counts.get(~number, -channel.credits_of(block)) + 1
            signal = (number, block, count)
            if count > 0 and signal not in self.given:
                yield _Need(signal, channel.peer_of(block), step.line_of(item), "a signal")
            causes.append(self.given[signal] if count > 0 else CREDIT)
        for item, chunk in enumerate(step.sources):
            for piece in pieces if program.is_packets(chunk) else ():
                if (chunk, piece) not in self.given:
                    line = step.line_of(item if step.kind == Kind.EACH else 0)
                    yield _Need((chunk, piece), self.writers.get(chunk), line, chunk)
                causes.append(self.given[chunk, piece])

        for number in step.channels if step.kind == Kind.SIGNAL else ():
            count = counts[number] = counts.get(number, 0) + 1
            self.give((number, program.channels[number].peer_of(block), count))
        for chunk in program.spread(step.targets, step.to_switch):
            for piece in pieces if program.is_packets(chunk) else ():
                self.give((chunk, piece))
        self.events.append(Event(block, step, pieces, opens, causes))

    def walk(self, block: BlockId) -> Iterator[_Need]:
        counts: dict[int, int] = {}  # of signals by channel, and of waits by its complement
        for section in sections(self.program.blocks[block]):
            loop = (block, section[0].pipeline)
            for pieces in [range(p, p + 1) for p in range(self.pieces)] if loop[1] else [range(self.pieces)]:
                for step in section:
                    yield from self.take(block, step, pieces, step is section[0], counts)
                self.give(("start", loop))  # only now, since packets may hold up its first piece
            for other in sorted(self.loops_needed.get(loop, ())):
                if ("start", other) not in self.given:
                    waits = (s for s in section if s.kind == Kind.WAIT or any(map(self.program.is_packets, s.sources)))
                    line = next(waits).lines[0]
                    yield _Need(("start", other), other[0], line, "credits, which a long call uses up, from a pipeline")

    def deadlock(self, stuck: dict[BlockId, _Need]) -> PlanError:
        chain: list[BlockId] = []
        block: BlockId | None = min(stuck)
        while block in stuck and block not in chain:
            chain.append(block)
            block = stuck[block].giver
        chain = chain[chain.index(block) :] if block in chain else chain[-1:]
        links = []
        for waiter in chain[:4]:
            need = stuck[waiter]
            what = need.what if isinstance(need.what, str) else self.program.label(need.what)
            giver = f" of {need.giver}" if need.giver else ", which nothing writes"
            links.append(f"{waiter} waits at {need.line} for {what}{giver}")
        more = f"; and so on through {len(chain) - 4} more blocks" if chain[4:] else ""
        return PlanError(f"deadlock: {'; '.join(links)}{more}", *(stuck[waiter].line for waiter in chain))

    def run(self) -> list[Event]:
        walks = {block: self.walk(block) for block in self.ready}
        stuck: dict[BlockId, _Need] = {}
        while self.ready:
            block = self.ready.popleft()
            stuck.pop(block, None)
            if need := next(walks[block], None):
                stuck[block] = need
                self.sleepers.setdefault(need.thing, []).append(block)
        if stuck:
            raise self.deadlock(stuck)
        return self.events


def telling_pieces(program: Program) -> int:
    """Enough to use a slot twice and to need a credit back. Further pieces repeat the pattern of these."""
    if not program.piece_bytes:
        return 1
    depths = [buffer.slots for buffer in program.scratch] + [max(channel.credits) for channel in program.channels]
    return 1 + max([1, *depths])


def telling_calls(program: Program) -> list[int]:
    """The pieces of consecutive calls. What follows a pipeline is likeliest to clash if that ends in its first slot."""
    depth = telling_pieces(program) - 1
    periods = {buffer.slots for buffer in program.scratch if buffer.slots} or {1}
    return [1, *sorted({1 + -(-depth // slots) * slots for slots in periods}), 1]


def schedule(program: Program, pieces: int) -> list[Event]:
    """For a program whose signals balance."""
    return _Scheduler(program, pieces).run()
