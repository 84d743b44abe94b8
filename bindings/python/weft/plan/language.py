"""The language. Its calls only record steps, each with its line; `compile` judges them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from itertools import permutations
from typing import overload

from .program import (
    FIRST_SCRATCH,
    INPUT,
    MOST_CHUNKS,
    MOST_RANKS,
    MOST_STEPS,
    NO_LIMIT,
    OUTPUT,
    TRANSPORTS,
    BlockId,
    Channel,
    Chunk,
    Kind,
    Line,
    Link,
    PlanError,
    Program,
    Scratch,
    Step,
)
from .rules import RANKS_RULE, check_declarations

Chunks = Chunk | Sequence[Chunk]

_STEPS_RULE = f"a plan has up to {MOST_STEPS} steps, and as many channels"


def _caller() -> Line:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise PlanError(message, _caller())


def _require_whole(**numbers: object) -> None:
    for name, number in numbers.items():
        _require(number is None or hasattr(number, "__index__"), f"{name} is {number!r}; give a whole number")


def _require_blocks(*blocks: object) -> None:
    for block in blocks:
        _require(isinstance(block, Block), f"this takes a block, such as rank.block(), and not {block!r}")


def _listed(chunks: Chunks) -> tuple[Chunk, ...]:
    given: Sequence[object] = [chunks] if isinstance(chunks, Chunk) or not isinstance(chunks, Sequence) else chunks
    _require(all(isinstance(chunk, Chunk) for chunk in given), "this takes chunks, such as rank.input[0]")
    return tuple(chunk for chunk in given if isinstance(chunk, Chunk))


def _pairs(to: Chunks, source: Chunks) -> Iterator[tuple[Chunk, Chunk]]:
    targets, sources = _listed(to), _listed(source)
    _require(len(targets) == len(sources), f"{len(sources)} chunks do not fit into {len(targets)}")
    return zip(targets, sources, strict=True)


class Buffer(Sequence[Chunk]):
    """One rank's input, output or scratch: a sequence of chunks."""

    def __init__(self, buffer: int, rank: int, length: int) -> None:
        self._buffer, self._rank, self._length = buffer, rank, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self[:])

    @overload
    def __getitem__(self, index: int) -> Chunk: ...
    @overload
    def __getitem__(self, index: slice) -> list[Chunk]: ...
    def __getitem__(self, index: int | slice) -> Chunk | list[Chunk]:
        if isinstance(index, slice):
            stop = operator.index(index.stop or 0)
            _require(stop <= self._length, f"the buffer has {self._length} chunks, not {stop}")
            return [Chunk(self._buffer, self._rank, i) for i in range(self._length)[index]]
        index = operator.index(index)
        if not -self._length <= index < self._length:
            raise PlanError(f"there is no chunk {index} in a buffer of {self._length}", _caller())
        return Chunk(self._buffer, self._rank, index % self._length)


class Plan:
    """An algorithm for one collective on a fixed number of ranks.

    `chunks` is how many a part is cut into. `domains` is their number, if they are equal and their ranks follow each
    other, or else each rank's. With `in_place` left out, the plan must be right both in and out of place. `instances`
    copies of the blocks share each chunk. `sizes` are the least and the most bytes of a call's larger buffer.
    """

    def __init__(
        self,
        name: str,
        collective: str,
        ranks: int,
        *,
        chunks: int = 1,
        domains: int | Sequence[int] = 1,
        in_place: bool | None = None,
        instances: int | None = None,
        protocol: str = "bulk",
        threads: int | None = None,
        sizes: tuple[int, int | None] = (0, None),
        tags: Mapping[str, object] | None = None,
    ) -> None:
        _require(isinstance(sizes, Sequence) and len(sizes) == 2, "sizes are the least and then the most bytes")
        _require_whole(ranks=ranks, chunks=chunks, instances=instances, threads=threads, least=sizes[0], most=sizes[1])
        _require(ranks is not None and 0 < ranks <= MOST_RANKS, f"{RANKS_RULE}, not {ranks}")
        if not isinstance(domains, Sized):
            _require_whole(domains=domains)
            _require(domains > 0 and ranks % domains == 0, f"{ranks} ranks do not make {domains} equal domains")
            domains = [rank * domains // ranks for rank in range(ranks)]
        _require(len(domains) == ranks, f"domains has {len(domains)} entries, for {ranks} ranks")
        numbers = {domain: number for number, domain in enumerate(dict.fromkeys(domains))}
        self.program = Program(
            name,
            collective,
            tuple(numbers[domain] for domain in domains),
            chunks,
            _caller(),
            in_place=in_place,
            instances=instances,
            protocol=protocol,
            threads=threads,
            sizes=(sizes[0], NO_LIMIT if sizes[1] is None else sizes[1]),
            tags={str(key): str(value) for key, value in (tags or {}).items()},
        )
        check_declarations(self.program)
        total = ranks * max(self.program.length(INPUT), self.program.length(OUTPUT))
        _require(total <= MOST_CHUNKS, f"all ranks' inputs, or outputs, have up to {MOST_CHUNKS} chunks, not {total}")
        self.ranks = [Rank(self, index) for index in range(ranks)]
        self._channels: dict[tuple[Link, BlockId, BlockId, object], int] = {}
        self._pipelines = self._pipeline = self._steps = 0

    def scratch(self, chunks: int, *, packets: bool = False, slots: int = 0) -> list[Buffer]:
        """A buffer on each rank. Any step on one of `packets` is that step's packet form.

        With `slots` it serves a pipeline, and each chunk holds only so many pieces, which take turns.
        """
        _require_whole(chunks=chunks, slots=slots)
        _require(0 < chunks < 2**16 and 0 <= slots < 2**8, "scratch has 1 to 65535 chunks, and up to 255 slots")
        _require(not (packets and slots), "a packet is written once in a call, so packets cannot have slots")
        _require(not packets or self.program.protocol == "packets", 'packets need a plan with protocol="packets"')
        self.program.scratch.append(Scratch(chunks, slots, packets))
        buffer = FIRST_SCRATCH + len(self.program.scratch) - 1
        return [Buffer(buffer, rank, chunks) for rank in range(self.program.ranks)]

    def semaphore(self, signaller: Block, waiter: Block, *, credits: int = 0) -> Semaphore:
        """From one block to another of the same rank. The first `credits` waits need no signal."""
        _require_blocks(signaller, waiter)
        _require(signaller.id.rank == waiter.id.rank, "a semaphore is within a rank; between ranks use a channel")
        number = self._channel(Link.SEMAPHORE, signaller, waiter, object(), "auto")
        self._credit(number, waiter, credits)
        return Semaphore(number, signaller, waiter)

    def barrier(self, blocks: Sequence[Block], *, relaxed: bool = False) -> None:
        """Each of the blocks, of any ranks, waits until all have come. It makes channels of its own."""
        _require(len(blocks) <= MOST_STEPS, _STEPS_RULE)
        _require_blocks(*blocks)
        _require(len({block.id for block in blocks}) == len(blocks), "the barrier names a block twice")
        _require(self._steps + 2 * len(blocks) * (len(blocks) - 1) <= MOST_STEPS, _STEPS_RULE)
        domains, key = self.program.domains, Plan.barrier
        ways = []
        for a, b in permutations(blocks, 2):
            near = Link.SEMAPHORE if a.id.rank == b.id.rank else Link.MEMORY
            link = near if domains[a.id.rank] == domains[b.id.rank] else Link.PORT
            ways.append((a, b, self._channel(link, a, b, key, "auto")))
        for signaller, _, number in ways:
            signaller._add(Kind.SIGNAL, channel=number, relaxed=relaxed)
        for _, waiter, number in ways:
            waiter._add(Kind.WAIT, channel=number, relaxed=relaxed)

    @contextmanager
    def pipeline(self, piece_bytes: int) -> Iterator[None]:
        """Each block repeats the steps given in here for every piece of its chunks, at its own pace."""
        _require_whole(piece_bytes=piece_bytes)
        _require(not self._pipeline, "a pipeline cannot hold another")
        _require(0 < piece_bytes <= 2**30 and piece_bytes % 128 == 0, "a piece is a multiple of 128 bytes, to 1 GiB")
        _require(self.program.piece_bytes in (0, piece_bytes), "a plan's pipelines must have one size of piece")
        self.program.piece_bytes = piece_bytes
        self._pipeline = self._pipelines = self._pipelines + 1
        try:
            yield
        finally:
            self._pipeline = 0

    def _channel(self, link: Link, own: Block, peer: Block, name: object, transport: str) -> int:
        _require(own._plan is self and peer._plan is self, "the blocks are of different plans")
        _require(own.id != peer.id, "a block cannot signal itself")
        first, second = (own.id, peer.id) if link == Link.SEMAPHORE or own.id < peer.id else (peer.id, own.id)
        channels = self.program.channels
        number = self._channels.setdefault((link, first, second, name), len(channels))
        if number == len(channels):
            _require(number < MOST_STEPS, _STEPS_RULE)
            channels.append(Channel(link, (first, second), transport))
        _require(channels[number].transport == transport, "the channel was made with another transport")
        return number

    def _credit(self, number: int, waiter: Block, credits: int) -> None:
        _require_whole(credits=credits)
        if credits:
            channel = self.program.channels[number]
            _require(0 < credits < 2**8, "credits are from 0 to 255")
            _require(channel.credits_of(waiter.id) in (0, credits), "the channel was made with other credits")
            first, second = channel.credits
            channel.credits = (credits, second) if channel.blocks[0] == waiter.id else (first, credits)


class Rank:
    """It serves as an index, so `scratch[rank]` and `rank.input[peer]` work."""

    def __init__(self, plan: Plan, index: int) -> None:
        self._plan, self.index = plan, index
        self.domain = plan.program.domains[index]
        self.input = Buffer(INPUT, index, plan.program.length(INPUT))
        self.output = Buffer(OUTPUT, index, plan.program.length(OUTPUT))

    def __index__(self) -> int:
        return self.index

    def __repr__(self) -> str:
        return f"rank {self.index}"

    @property
    def peers(self) -> list[Rank]:
        """The other ranks, from the next one round to the one before."""
        return self._plan.ranks[self.index + 1 :] + self._plan.ranks[: self.index]

    def block(self, number: int = 0) -> Block:
        _require_whole(number=number)
        _require(0 <= number < 1024, "blocks are numbered from 0 to 1023")
        return Block(self._plan, BlockId(self.index, number))


class Block:
    """A block of threads, which takes its steps in the order in which they are given."""

    def __init__(self, plan: Plan, id: BlockId) -> None:
        self._plan, self.id = plan, id

    def copy(self, to: Chunks, source: Chunks) -> None:
        """Within this rank."""
        for target, chunk in _pairs(to, source):
            self._add(Kind.MOVE, self._own(chunk), self._own(target))

    def reduce(self, to: Chunk, sources: Sequence[Chunk]) -> None:
        """Accumulates this rank's sources in their order, and rounds once."""
        self._own(sources)
        self.read_reduce(to, sources)

    def read_reduce(self, to: Chunk, sources: Sequence[Chunk]) -> None:
        """The same, where sources may be on any rank to which this block has a memory channel."""
        _require(isinstance(to, Chunk), "a reduction gives one chunk")
        self._add(Kind.MOVE, _listed(sources), self._own(to))

    def memory_channel(self, peer: Block, name: str = "", *, credits: int = 0) -> MemoryChannel:
        """This block's end of a channel of loads and stores. `name` tells apart several between two blocks."""
        _require_blocks(peer)
        domains = self._plan.program.domains
        _require(domains[peer.id.rank] == domains[self.id.rank], "between domains use a port channel")
        return MemoryChannel(self, peer, self._end(Link.MEMORY, peer, name, credits, "auto"))

    def port_channel(self, peer: Block, name: str = "", *, credits: int = 0, transport: str = "auto") -> PortChannel:
        """This block's end of a channel through the proxy. By default it loads and stores if the peer is in reach."""
        _require_blocks(peer)
        _require(transport in TRANSPORTS, f"a transport is one of {', '.join(TRANSPORTS)}")
        return PortChannel(self, peer, self._end(Link.PORT, peer, name, credits, transport))

    def switch_channel(self) -> SwitchChannel:
        """The way to one chunk of every rank of this block's domain."""
        return SwitchChannel(self)

    def _end(self, link: Link, peer: Block, name: str, credits: int, transport: str) -> int:
        _require(peer.id.rank != self.id.rank, "a channel leads to another rank; within one use a semaphore")
        number = self._plan._channel(link, self, peer, name, transport)
        self._plan._credit(number, self, credits)
        return number

    def _own(self, chunks: Chunks) -> tuple[Chunk, ...]:
        listed = _listed(chunks)
        for chunk in listed:
            if chunk.rank != self.id.rank:
                raise PlanError(f"{self.id} needs its own chunk here, not one of rank {chunk.rank}", _caller())
        return listed

    def _add(
        self,
        kind: Kind,
        sources: tuple[Chunk, ...] = (),
        targets: tuple[Chunk, ...] = (),
        channel: int | None = None,
        relaxed: bool = False,
    ) -> Step:
        self._plan._steps += 1
        _require(self._plan._steps <= MOST_STEPS, _STEPS_RULE)
        channels = () if channel is None else (channel,)
        step = Step(kind, (_caller(),), sources, targets, channels, self._plan._pipeline, relaxed)
        self._plan.program.blocks.setdefault(self.id, []).append(step)
        return step


class Semaphore:
    """Wait k pairs with signal k. A strict pair orders all that came before it; a relaxed one, only the reads."""

    def __init__(self, number: int, signaller: Block, waiter: Block) -> None:
        self._number, self._signaller, self._waiter = number, signaller, waiter

    def signal(self, *, relaxed: bool = False) -> None:
        self._signaller._add(Kind.SIGNAL, channel=self._number, relaxed=relaxed)

    def wait(self, *, relaxed: bool = False) -> None:
        self._waiter._add(Kind.WAIT, channel=self._number, relaxed=relaxed)


class _End(Semaphore):
    """One block's end of a channel: it signals the peer's end, and waits for that end's signals."""

    def __init__(self, block: Block, peer: Block, number: int) -> None:
        super().__init__(number, block, block)
        self._block, self._peer = block, peer

    def _theirs(self, chunk: Chunk) -> tuple[Chunk, ...]:
        if chunk.rank != self._peer.id.rank:
            raise PlanError(f"the channel leads to rank {self._peer.id.rank}, not to rank {chunk.rank}", _caller())
        return (chunk,)


class MemoryChannel(_End):
    def put(self, to: Chunks, source: Chunks) -> None:
        for target, chunk in _pairs(to, source):
            self._block._add(Kind.MOVE, self._block._own(chunk), self._theirs(target))

    def get(self, to: Chunks, source: Chunks) -> None:
        for target, chunk in _pairs(to, source):
            self._block._add(Kind.MOVE, self._theirs(chunk), self._block._own(target))


class PortChannel(_End):
    def put(self, to: Chunks, source: Chunks) -> None:
        """It reads until the next flush, and has written once the peer has waited for the next signal."""
        for target, chunk in _pairs(to, source):
            self._block._add(Kind.PUT, self._block._own(chunk), self._theirs(target), self._number)

    def get(self, to: Chunks, source: Chunks) -> None:
        """It reads and writes until the next flush."""
        for target, chunk in _pairs(to, source):
            self._block._add(Kind.GET, self._theirs(chunk), self._block._own(target), self._number)

    def flush(self) -> None:
        self._block._add(Kind.FLUSH, channel=self._number)


class SwitchChannel:
    """Both calls take this rank's chunks."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def reduce(self, to: Chunks, source: Chunks) -> None:
        """Reduces every rank's `source` into this rank's `to`, in an order that the switch chooses."""
        for target, chunk in _pairs(to, source):
            self._block._add(Kind.MOVE, self._block._own(chunk), self._block._own(target)).from_switch = True

    def broadcast(self, to: Chunks, source: Chunks) -> None:
        """Copies this rank's `source` to every rank's `to`, its own too."""
        for target, chunk in _pairs(to, source):
            self._block._add(Kind.MOVE, self._block._own(chunk), self._block._own(target)).to_switch = True
