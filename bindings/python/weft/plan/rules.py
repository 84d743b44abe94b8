"""What can be told from a plan's declarations, and from each step alone."""

from __future__ import annotations

import re

from .program import (
    COLLECTIVES,
    FIRST_SCRATCH,
    MOST_OPERANDS,
    MOST_RANKS,
    NO_LIMIT,
    PROTOCOLS,
    BlockId,
    Chunk,
    Kind,
    Link,
    PlanError,
    Program,
    Step,
)

RANKS_RULE = f"a plan has 1 to {MOST_RANKS} ranks"


def check_declarations(program: Program) -> None:
    least, most = program.sizes
    threads, instances = program.threads, program.instances
    rules = {
        "a name is up to 31 letters, digits and underscores": re.fullmatch(r"[A-Za-z0-9_]{1,31}", program.name),
        f"the collective is one of {', '.join(COLLECTIVES)}": program.collective in COLLECTIVES,
        f"the protocol is one of {', '.join(PROTOCOLS)}": program.protocol in PROTOCOLS,
        RANKS_RULE: 0 < program.ranks <= MOST_RANKS,
        "a part has 1 to 65535 chunks": 0 < program.chunks < 2**16,
        "in_place is True, False or None": program.in_place is None or isinstance(program.in_place, bool),
        "instances are from 1 to 1024": instances is None or 0 < instances <= 1024,
        "threads are a multiple of 32, from 64 to 512": threads is None or threads in range(64, 513, 32),
        "sizes are the least and then the most bytes": 0 <= least <= most <= NO_LIMIT,
        "tags hold no NUL, and their keys are not empty": all(k and "\0" not in k + v for k, v in program.tags.items()),
    }
    for rule, holds in rules.items():
        if not holds:
            raise PlanError(rule, program.line)


def fits_one_list(program: Program, chunks: tuple[Chunk, ...]) -> bool:
    """The data path takes plain operands, or packets with one plain operand among them."""
    packets = sum(map(program.is_packets, chunks))
    return packets == 0 or packets >= len(chunks) - 1


def _fault_of_chunk(program: Program, step: Step, chunk: Chunk) -> str | None:
    known = chunk.buffer < FIRST_SCRATCH + len(program.scratch) and chunk.rank < program.ranks
    if not known or not 0 <= chunk.number < program.length(chunk.buffer):
        return "a chunk is not of this plan"
    if program.slots(chunk) and not step.pipeline:
        return f"{program.label(chunk)} has slots, and so serves only a pipeline"
    return None


def _fault(program: Program, block: BlockId, step: Step, in_reach: set[int]) -> str | None:
    operands = step.sources + step.targets
    for chunk in operands:
        if fault := _fault_of_chunk(program, step, chunk):
            return fault
    if len(operands) + len(step.channels) > MOST_OPERANDS:
        return f"a step has up to {MOST_OPERANDS} operands; reduce in two steps"
    if any(program.is_packets(chunk) and chunk.rank != block.rank for chunk in step.sources):
        return "packets are read by the rank that holds them; let the peer put them"
    if step.kind in (Kind.PUT, Kind.GET):
        peer = program.channels[step.channels[0]].peer_of(block).rank
        ranks = (block.rank, peer) if step.kind == Kind.PUT else (peer, block.rank)
        if tuple(chunk.rank for chunk in operands) != ranks:
            return f"the channel joins ranks {block.rank} and {peer}, but the chunks are elsewhere"
        if any(map(program.is_packets, step.sources if step.kind == Kind.PUT else operands)):
            return "a port channel makes packets only of a put's plain source; copy to plain scratch first"
    if step.kind > Kind.EACH:
        return None
    if not step.sources:
        return "a reduction needs a source"
    for chunk in operands:
        if chunk.rank != block.rank and (chunk.rank not in in_reach or step.from_switch or step.to_switch):
            return f"{block} has no memory channel to rank {chunk.rank}"
    if not (fits_one_list(program, step.sources) and fits_one_list(program, step.targets)):
        return "a step on packets takes one plain chunk at most; copy the others to packets first"
    if step.from_switch and any(map(program.is_packets, operands)):
        return "a switch reduces plain chunks into plain chunks"
    if step.kind == Kind.MOVE and (len(step.sources) > 1 or step.from_switch) and not program.reduces:
        return f"{program.collective} reduces nothing"
    return None


def check_steps(program: Program) -> None:
    in_reach: dict[BlockId, set[int]] = {block: set() for block in program.blocks}
    for channel in program.channels:
        for block in channel.blocks:
            if channel.link == Link.MEMORY and block in in_reach:
                in_reach[block].add(channel.peer_of(block).rank)
    for block, step in program.steps():
        if fault := _fault(program, block, step, in_reach[block]):
            raise PlanError(fault, *step.lines)
