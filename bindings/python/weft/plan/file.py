"""The plan file, which docs/plans.md lays out and algorithms/plan/file.c reads too."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice

from .program import (
    COLLECTIVES,
    MOST_FILE_BYTES,
    PROTOCOLS,
    TRANSPORTS,
    BlockId,
    Channel,
    Chunk,
    Content,
    Kind,
    Line,
    Link,
    PlanError,
    Program,
    Scratch,
    Step,
)
from .rules import check_declarations, check_steps

MAGIC, VERSION = b"weftplan", 1
NOBODY = 2**32 - 1

_SEAL = struct.Struct("<8sIIQ")  # the magic, the version, the file's length, and the checksum of all that follows
_HEADER = struct.Struct("<32sQQ16I")
_FLAGS = ("relaxed", "from_switch", "to_switch", "barrier", "completes")
_PLACEMENTS = {False: 1, True: 2, None: 3}


def _checksum(data: bytes) -> int:
    """FNV-1a."""
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return value


def _or_nobody(rank: int | None) -> int:
    return NOBODY if rank is None else rank


def _operands(step: Step) -> Iterator[tuple[int, ...]]:
    contents = step.contents or [Content(0, None, None)] * len(step.sources)
    for chunk, (column, origin, writer) in zip(step.sources, contents, strict=True):
        yield (*chunk, column, _or_nobody(origin), _or_nobody(writer))
    for item, chunk in enumerate(step.targets):
        yield (*chunk, contents[item if step.kind == Kind.EACH else 0].column, NOBODY, NOBODY)
    for channel in step.channels:
        yield (0, 0, channel, 0, NOBODY, NOBODY)


def _step(step: Step) -> tuple[int, ...]:
    flags = sum(getattr(step, name) << bit for bit, name in enumerate(_FLAGS))
    counts = (len(step.sources), len(step.targets), len(step.channels))
    return (step.kind, flags, step.pipeline, step.lines[0].number, *counts)


def _words(records: Iterable[Iterable[int]]) -> bytes:
    words = list(chain.from_iterable(records))
    return struct.pack(f"<{len(words)}I", *words)


def body_of(program: Program) -> bytes:
    """All that follows the checksum."""
    width = 1 + max((block.number for block in program.blocks), default=0)
    width = max([width, *(block.number + 1 for channel in program.channels for block in channel.blocks)])
    blocks = [program.blocks.get(BlockId(rank, b), []) for rank in range(program.ranks) for b in range(width)]
    steps = list(chain.from_iterable(blocks))
    operands = [operand for step in steps for operand in _operands(step)]
    tags = "".join(f"{key}\0{value}\0" for key, value in sorted(program.tags.items())).encode()
    header = _HEADER.pack(
        program.name.encode(),
        *program.sizes,
        COLLECTIVES[program.collective],
        program.ranks,
        program.chunks,
        width,
        program.instances or 0,
        program.threads or 0,
        _PLACEMENTS[program.in_place],
        PROTOCOLS[program.protocol],
        program.reference,
        program.piece_bytes,
        len(program.scratch),
        len(program.channels),
        len(steps),
        len(operands),
        len(tags),
        program.line.number,
    )
    tables: tuple[Iterable[Iterable[int]], ...] = (
        [program.domains],
        program.scratch,
        ((c.link, TRANSPORTS[c.transport], *c.blocks[0], *c.blocks[1], *c.credits) for c in program.channels),
        [accumulate(map(len, blocks))],
        map(_step, steps),
        operands,
    )
    return header + b"".join(map(_words, tables)) + tags


def encode(program: Program) -> bytes:
    body = body_of(program)
    if _SEAL.size + len(body) > MOST_FILE_BYTES:
        raise PlanError(f"a plan's file has up to 1 GiB, not {len(body)} bytes; use fewer chunks", program.line)
    return _SEAL.pack(MAGIC, VERSION, _SEAL.size + len(body), _checksum(body)) + body


def _named(names: dict[str, int], number: int) -> str:
    return {value: name for name, value in names.items()}[number]


def _read_step(record: tuple[int, ...], operands: Iterator[tuple[int, ...]]) -> Step:
    kind, flags, pipeline, line, *counts = record
    sources, targets, channels = (list(islice(operands, count)) for count in counts)
    step = Step(
        Kind(kind),
        (Line("", line),),
        tuple(Chunk(*operand[:3]) for operand in sources),
        tuple(Chunk(*operand[:3]) for operand in targets),
        tuple(operand[2] for operand in channels),
        pipeline,
    )
    step.contents = tuple(Content(o[3], *(None if rank == NOBODY else rank for rank in o[4:])) for o in sources)
    for bit, name in enumerate(_FLAGS):
        setattr(step, name, bool(flags >> bit & 1))
    return step


def _read_body(body: bytes) -> Program:
    name, least, most, collective, ranks, chunks, width, instances, threads, *rest = _HEADER.unpack_from(body)
    placements, protocol, reference, piece_bytes, buffers, channels, steps, operands, _, line = rest
    at = _HEADER.size

    def table(count: int, words: int) -> Iterator[tuple[int, ...]]:
        nonlocal at
        start, at = at, at + 4 * words * count
        return struct.iter_unpack(f"<{words}I", body[start:at])

    program = Program(
        name.rstrip(b"\0").decode(),
        _named(COLLECTIVES, collective),
        tuple(domain for (domain,) in table(ranks, 1)),
        chunks,
        Line("", line),
        in_place={number: value for value, number in _PLACEMENTS.items()}[placements],
        instances=instances or None,
        protocol=_named(PROTOCOLS, protocol),
        threads=threads or None,
        sizes=(least, most),
        piece_bytes=piece_bytes,
        reference=bool(reference),
    )
    program.scratch = [Scratch(length, slots, bool(packets)) for length, slots, packets in table(buffers, 3)]
    program.channels = [
        Channel(Link(c[0]), (BlockId(*c[2:4]), BlockId(*c[4:6])), _named(TRANSPORTS, c[1]), (c[6], c[7]))
        for c in table(channels, 8)
    ]
    ends = [end for (end,) in table(ranks * width, 1)]
    records, listed = table(steps, 7), table(operands, 6)
    all_steps = [_read_step(record, listed) for record in records]
    for index, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end > start:
            program.blocks[BlockId(*divmod(index, width))] = all_steps[start:end]
    words = body[at:].decode().split("\0")[:-1]
    program.tags = dict(zip(words[::2], words[1::2], strict=True))
    return program


def decode(data: bytes) -> Program:
    if len(data) < _SEAL.size or not data.startswith(MAGIC):
        raise PlanError("this is not a plan file")
    _, version, length, checksum = _SEAL.unpack_from(data)
    if version != VERSION:
        raise PlanError(f"the plan file has version {version}, and this weft reads version {VERSION}; compile it again")
    body = data[_SEAL.size :]
    if length != len(data) or checksum != _checksum(body):
        raise PlanError("the plan file is damaged or cut short; compile it again")
    try:
        program = _read_body(body)
        check_declarations(program)
        check_steps(program)
        valid = all(c < len(program.channels) for _, step in program.steps() for c in step.channels)
    except (struct.error, LookupError, ValueError) as error:
        raise PlanError(f"the plan file is not valid: {error}") from error
    if not valid:
        raise PlanError("the plan file is not valid: a step names a channel that it lacks")
    return program
