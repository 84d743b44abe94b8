"""Merges a block's neighbouring steps, so that one pass of the data path does the work of several.

Two reductions are never merged, since each rounds. A put on a port channel stays a request to the proxy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .program import MOST_OPERANDS, Kind, Program, Step
from .rules import fits_one_list


def _share_a_value(program: Program, first: Step, second: Step) -> Step | None:
    """A copy of what the step before has in its registers: its result, or the one source that it copies."""
    if not (first.kind == second.kind == Kind.MOVE) or len(second.sources) > 1 or second.from_switch or first.to_switch:
        return None
    copies = len(first.sources) == 1 and not first.from_switch
    if second.sources[0] not in first.targets + (first.sources if copies else ()):
        return None
    lines = first.lines + second.lines
    if second.to_switch:  # it is a list of its own, so it must cover what the first step writes
        covers = first.targets == second.targets and not program.is_packets(second.targets[0])
        return replace(first, lines=lines, to_switch=True) if covers else None
    targets = tuple(dict.fromkeys(first.targets + second.targets))
    fits = not first.from_switch or all(c.rank == first.sources[0].rank and not program.is_packets(c) for c in targets)
    return replace(first, lines=lines, targets=targets) if fits and fits_one_list(program, targets) else None


def _side_by_side(program: Program, first: Step, second: Step) -> Step | None:
    """Independent copies of one form, whose loads then travel together."""

    def form(step: Step) -> tuple[bool, bool] | None:
        paired = step.kind == Kind.EACH or (step.kind == Kind.MOVE and len(step.sources) == len(step.targets) == 1)
        if not paired or step.from_switch or step.to_switch:
            return None
        return program.is_packets(step.sources[0]), program.is_packets(step.targets[0])

    # Packets that are passed on must not wait for others, which may be the answer to them.
    if form(first) != form(second) or form(first) in (None, (True, True)):
        return None
    written = program.memory_of(first.targets)
    if written & program.memory_of(second.sources) or program.memory_of(second.targets) & (
        written | program.memory_of(first.sources)
    ):
        return None
    sources, targets = first.sources + second.sources, first.targets + second.targets
    lines = (first.lines if first.kind == Kind.EACH else first.lines[:1]) + second.lines[:1]
    return Step(Kind.EACH, lines, sources, targets, pipeline=first.pipeline)


def _at_once(program: Program, first: Step, second: Step) -> Step | None:
    """Signals, or waits, on different channels: each gets a thread, and they share a barrier."""
    alike = first.kind == second.kind and first.relaxed == second.relaxed
    if not alike or first.kind not in (Kind.SIGNAL, Kind.WAIT) or second.channels[0] in first.channels:
        return None
    return replace(first, lines=first.lines + second.lines, channels=first.channels + second.channels)


def _merge(program: Program, steps: list[Step], rule: Callable[[Program, Step, Step], Step | None]) -> list[Step]:
    merged: list[Step] = []
    for step in steps:
        both = rule(program, merged[-1], step) if merged and merged[-1].pipeline == step.pipeline else None
        if both and len(both.sources) + len(both.targets) + len(both.channels) <= MOST_OPERANDS:
            merged[-1] = both
        else:
            merged.append(step)
    return merged


def fuse(program: Program) -> None:
    for rule in (_share_a_value, _side_by_side, _at_once):
        program.blocks = {block: _merge(program, steps, rule) for block, steps in program.blocks.items()}
