"""A plan as plain data, which the language makes and every later stage reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

INPUT, OUTPUT, FIRST_SCRATCH = 0, 1, 2
MOST_OPERANDS = 256  # of one step
MOST_RANKS = 8192
MOST_CHUNKS = 2**22  # in the inputs of all ranks together, and likewise in their outputs
MOST_STEPS = 2**22  # as written, before fusion
MOST_FILE_BYTES = 2**30
NO_LIMIT = 2**64 - 1

# The numbers are those of the file.
COLLECTIVES = {"allreduce": 0, "allgather": 1, "reduce_scatter": 2, "alltoall": 7}
TRANSPORTS = {"auto": 0, "copy": 2, "tcp": 3, "rdma": 4}
PROTOCOLS = {"bulk": 0, "packets": 1}


class Line(NamedTuple):
    """A place in the plan's source. A plan that was read from a file has only numbers."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" if self.file else f"line {self.number}"


class PlanError(ValueError):
    """The plan is wrong. `lines` are the places in its source that the message names."""

    def __init__(self, message: str, *lines: Line) -> None:
        super().__init__(f"{lines[0]}: {message}" if lines else message)
        self.lines = lines


class Chunk(NamedTuple):
    """One chunk of one rank's buffer."""

    buffer: int
    rank: int
    number: int


class BlockId(NamedTuple):
    rank: int
    number: int

    def __str__(self) -> str:
        return f"rank {self.rank} block {self.number}"


class Scratch(NamedTuple):
    chunks: int
    slots: int = 0  # if not 0, a chunk holds only this many pieces
    packets: bool = False


class Link(IntEnum):
    SEMAPHORE = 0  # from the first block to the second
    MEMORY = 1
    PORT = 2


@dataclass
class Channel:
    link: Link
    blocks: tuple[BlockId, BlockId]
    transport: str = "auto"
    credits: tuple[int, int] = (0, 0)  # the waits of each block that need no signal

    def peer_of(self, block: BlockId) -> BlockId:
        return self.blocks[self.blocks[0] == block]

    def credits_of(self, block: BlockId) -> int:
        return self.credits[self.blocks[1] == block]


class Kind(IntEnum):
    MOVE = 0  # reduces the sources, in order, into every target
    EACH = 1  # copies source i to target i
    PUT = 2  # this and the next two are on a port channel
    GET = 3
    FLUSH = 4
    SIGNAL = 5
    WAIT = 6


class Content(NamedTuple):
    """What the verifier has found a source to hold."""

    column: int  # its chunk's number within a part, on which its length depends
    origin: int | None  # the rank whose input it is, unless it has been reduced
    writer: int | None  # the rank that sent it, if it is packets


@dataclass(eq=False)
class Step:
    kind: Kind
    lines: tuple[Line, ...]  # one for each step that has been fused into it
    sources: tuple[Chunk, ...] = ()
    targets: tuple[Chunk, ...] = ()
    channels: tuple[int, ...] = ()
    pipeline: int = 0  # neighbours with the same number, if it is not 0, repeat together for each piece
    relaxed: bool = False
    from_switch: bool = False  # the source stands for that chunk of every rank of the domain
    to_switch: bool = False  # and so does the target
    barrier: bool = False  # the block's threads meet before it
    completes: bool = False  # it adds the last rank to a sum, and so divides an average
    contents: tuple[Content, ...] = ()

    def line_of(self, item: int) -> Line:
        """The line of a pair or a channel."""
        return self.lines[min(item, len(self.lines) - 1)]

    @property
    def synchronises(self) -> bool:
        """Whether the block's threads have met by the time it touches anything."""
        return self.barrier or self.kind >= Kind.PUT


@dataclass
class Program:
    name: str
    collective: str
    domains: tuple[int, ...]  # by rank, numbered in the order of their first ranks
    chunks: int  # in a part
    line: Line
    in_place: bool | None = None
    instances: int | None = None
    protocol: str = "bulk"
    threads: int | None = None
    sizes: tuple[int, int] = (0, NO_LIMIT)
    tags: dict[str, str] = field(default_factory=dict)
    piece_bytes: int = 0
    reference: bool = False
    scratch: list[Scratch] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)
    blocks: dict[BlockId, list[Step]] = field(default_factory=dict)

    @property
    def ranks(self) -> int:
        return len(self.domains)

    @property
    def reduces(self) -> bool:
        return self.collective in ("allreduce", "reduce_scatter")

    @property
    def placements(self) -> tuple[bool, ...]:
        """Whether it is in place, for each way that the plan is written to run."""
        return (False, True) if self.in_place is None else (self.in_place,)

    def has_parts(self, buffer: int) -> bool:
        return self.collective in ("alltoall", "reduce_scatter" if buffer == INPUT else "allgather")

    def length(self, buffer: int) -> int:
        if buffer >= FIRST_SCRATCH:
            return self.scratch[buffer - FIRST_SCRATCH].chunks
        return self.chunks * (self.ranks if self.has_parts(buffer) else 1)

    def is_packets(self, chunk: Chunk) -> bool:
        return chunk.buffer >= FIRST_SCRATCH and self.scratch[chunk.buffer - FIRST_SCRATCH].packets

    def slots(self, chunk: Chunk) -> int:
        return self.scratch[chunk.buffer - FIRST_SCRATCH].slots if chunk.buffer >= FIRST_SCRATCH else 0

    def domain_of(self, rank: int) -> list[int]:
        return [r for r, domain in enumerate(self.domains) if domain == self.domains[rank]]

    def spread(self, chunks: tuple[Chunk, ...], switched: bool) -> tuple[Chunk, ...]:
        """The chunks that operands stand for."""
        return tuple(chunks[0]._replace(rank=r) for r in self.domain_of(chunks[0].rank)) if switched else chunks

    def in_place_as(self, chunk: Chunk) -> Chunk:
        """One name for an input and an output chunk that are the same memory in a call that is in place."""
        smaller, larger = (INPUT, OUTPUT) if self.collective == "allgather" else (OUTPUT, INPUT)
        if chunk.buffer != smaller:
            return chunk
        own_part = chunk.rank * self.chunks if self.has_parts(larger) != self.has_parts(smaller) else 0
        return Chunk(larger, chunk.rank, own_part + chunk.number)

    def memory_of(self, chunks: tuple[Chunk, ...]) -> set[Chunk]:
        """Names that are equal wherever the chunks may be the same memory."""
        return set(chunks if self.in_place is False else map(self.in_place_as, chunks))

    def unit(self, step: Step) -> int | None:
        """Steps with the same unit give each byte of a chunk to the same thread. None is like no other."""
        if step.kind > Kind.EACH or step.from_switch or step.to_switch:
            return None
        return 8 if any(map(self.is_packets, step.sources + step.targets)) else 16

    def steps(self) -> Iterator[tuple[BlockId, Step]]:
        return ((block, step) for block, steps in self.blocks.items() for step in steps)

    def describe(self, chunk: Chunk) -> str:
        return f"{self.label(chunk)} of rank {chunk.rank}"

    def label(self, chunk: Chunk) -> str:
        if chunk.buffer < FIRST_SCRATCH:
            return f"{('input', 'output')[chunk.buffer]}[{chunk.number}]"
        kind = "packets" if self.is_packets(chunk) else "scratch"
        return f"{kind}{chunk.buffer - FIRST_SCRATCH}[{chunk.number}]"


def sections(steps: list[Step]) -> list[list[Step]]:
    """A block's steps, cut where a pipeline begins or ends. The threads meet before each, and before each piece."""
    return [list(section) for _, section in groupby(steps, lambda step: step.pipeline)]
