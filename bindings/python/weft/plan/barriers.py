"""Inserts the barriers within a block that its data dependences need."""

from __future__ import annotations

from .program import Chunk, Program, Step, sections


def _insert_into(program: Program, section: list[Step]) -> None:
    """A thread may use what it has itself read or written, so steps that divide a chunk alike need no barrier."""
    read: dict[int | None, set[Chunk]] = {}  # since the last barrier, by unit
    written: dict[int | None, set[Chunk]] = {}
    for step in section:
        unit = program.unit(step)
        reads = program.memory_of(program.spread(step.sources, step.from_switch))
        writes = program.memory_of(program.spread(step.targets, step.to_switch))
        step.barrier = not step.synchronises and any(
            (unit is None or other != unit) and (written[other] & (reads | writes) or read[other] & writes)
            for other in read
        )
        if step.synchronises:
            read, written = {}, {}
        if not step.channels:  # what a port moves is ordered by flushes and signals
            read.setdefault(unit, set()).update(reads)
            written.setdefault(unit, set()).update(writes)


def insert_barriers(program: Program) -> None:
    for steps in program.blocks.values():
        for section in sections(steps):
            _insert_into(program, section)
