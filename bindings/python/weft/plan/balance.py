"""Checks that each semaphore gets as many waits as signals, whatever the number of pieces."""

from __future__ import annotations

from itertools import groupby, zip_longest

from .program import BlockId, Kind, Line, PlanError, Program

_Use = tuple[int, Line]  # a pipeline's number or 0, and the step's line


def _runs(uses: list[_Use]) -> list[list[_Use]]:
    return [list(run) for _, run in groupby(uses, lambda use: use[0])]


def _count(run: list[_Use], verb: str) -> str:
    times = {0: "never", 1: "once"}.get(len(run), f"{len(run)} times")
    return f"{verb} {times}{' a piece' if run and run[0][0] else ''}"


def check_balance(program: Program) -> None:
    signals: dict[tuple[int, BlockId], list[_Use]] = {}  # both by channel and waiting block
    waits: dict[tuple[int, BlockId], list[_Use]] = {}
    for block, step in program.steps():
        for item, number in enumerate(step.channels):
            if step.kind == Kind.SIGNAL:
                waiter = program.channels[number].peer_of(block)
                signals.setdefault((number, waiter), []).append((step.pipeline, step.line_of(item)))
            elif step.kind == Kind.WAIT:
                waits.setdefault((number, block), []).append((step.pipeline, step.line_of(item)))

    nothing: list[_Use] = []
    for key in {**signals, **waits}:
        for sent, taken in zip_longest(_runs(signals.get(key, [])), _runs(waits.get(key, [])), fillvalue=nothing):
            if len(sent) == len(taken) and bool(sent[0][0]) == bool(taken[0][0]):
                continue
            number, waiter = key
            lines = [run[-1][1] for run in sorted((sent, taken), key=len, reverse=True) if run]
            raise PlanError(
                f"signals do not balance: {program.channels[number].peer_of(waiter)} {_count(sent, 'signals')}, "
                f"but {waiter} {_count(taken, 'waits')}" + (f" (see also {lines[1]})" if lines[1:] else ""),
                *lines,
            )
