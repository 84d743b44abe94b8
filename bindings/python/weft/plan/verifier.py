"""Runs a plan on expressions in place of numbers, and checks each access against those that it conflicts with.

Wait k pairs with signal k, so the order graph is the same in every run. If one order of its steps shows no race, there
is none in any, and all give the same values.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from .balance import check_balance
from .order import Access, Order, Worker
from .program import FIRST_SCRATCH, INPUT, OUTPUT, Chunk, Content, Kind, Line, PlanError, Program, Step
from .schedule import Event, schedule, telling_calls
from .values import Algebra, Value


@dataclass(slots=True)
class _Cell:
    """One piece of a chunk, or one slot."""

    value: Value | None = None
    call: int = -1  # this and the next say whose the value is
    piece: int = 0
    write: Access | None = None
    reads: list[Access] = field(default_factory=list)


def _verb(access: Access) -> str:
    port = {Kind.PUT: "a put of ", Kind.GET: "a get of "}.get(access.step.kind, "")
    return f"{port}{access.worker.block} {'writes' if access.writes else 'reads'}"


def _remedy(access: Access) -> str:
    if access.step.kind == Kind.PUT and access.writes:
        return "a put has written only when the peer has waited, strictly, for a signal that follows it"
    if access.step.channels:
        return "a port's transfer lasts until its flush"
    return f"order them with a {'strict ' if access.writes else ''}signal and wait"


class _Run:
    """Consecutive calls, all in place or all out of place."""

    def __init__(self, algebra: Algebra, in_place: bool, found: dict[tuple[Step, int], tuple[Value, int | None]]):
        self.program, self.algebra, self.in_place, self.found = algebra.program, algebra, in_place, found
        self.order = Order(self.program)
        self.call = 0
        self.halves: list[dict[tuple[Chunk, int], _Cell]] = [{}, {}]  # calls take turns on two copies of the scratch
        self.buffers: dict[tuple[Chunk, int], _Cell] = {}
        self.packets: dict[tuple[Chunk, int], _Cell] = {}
        self.mistake: PlanError | None = None
        self.reference = True
        self.when = "in place, " if in_place and self.program.in_place is None else ""

    def note_mistake(self, message: str, *lines: Line) -> None:
        """It is raised when the call is over, since a race that comes to light later would be its cause."""
        self.mistake = self.mistake or PlanError(self.when + message, *lines)

    def cell(self, chunk: Chunk, piece: int) -> _Cell:
        program = self.program
        if chunk.buffer < FIRST_SCRATCH:
            cells, key = self.buffers, (program.in_place_as(chunk) if self.in_place else chunk, piece)
        else:
            _, slots, packets = program.scratch[chunk.buffer - FIRST_SCRATCH]
            cells, key = (
                self.packets if packets else self.halves[self.call % 2],
                (chunk, piece % slots if slots else piece),
            )
        return cells.get(key) or cells.setdefault(key, _Cell())

    def touch(self, chunk: Chunk, cell: _Cell, access: Access) -> None:
        worker = access.worker
        if chunk.buffer < FIRST_SCRATCH and not worker.published >> self.order.start_bits[chunk.rank] & 1:
            raise PlanError(
                f"race: {_verb(access)} {self.program.describe(chunk)}, which may not have begun the call; "
                "wait for a strict signal of it first",
                access.line,
            )
        for earlier in (cell.write, *cell.reads) if access.writes else (cell.write,):
            if earlier and not earlier.precedes(worker, access.unit):
                if earlier.step is access.step and earlier.worker is worker and not access.step.channels:
                    continue  # a step reads each unit before it writes it
                call = "" if self.order.workers[earlier.worker.block] is earlier.worker else " in an earlier call"
                raise PlanError(
                    f"race: {self.when}{_verb(access)} {self.program.describe(chunk)} while {_verb(earlier)} it"
                    f"{call} at {earlier.line}; {_remedy(earlier)}",
                    access.line,
                    earlier.line,
                )
        if access.writes:
            cell.write, cell.reads = access, []
        else:
            cell.reads.append(access)

    def read(self, chunk: Chunk, piece: int, access: Access, item: int) -> Value | None:
        cell, writer = self.cell(chunk, piece), None
        if cell.write and self.program.is_packets(chunk):
            cell.reads.append(access)
            writer = cell.write.worker.block.rank
        else:
            self.touch(chunk, cell, access)
        if (cell.call, cell.piece) != (self.call, piece):
            what = "an earlier piece" if cell.call == self.call else "nothing of this call"
            self.note_mistake(f"{_verb(access)} {self.program.describe(chunk)}, which holds {what}", access.line)
            return None
        if cell.value and (usual := self.found.setdefault((access.step, item), (cell.value, writer))[0]) != cell.value:
            # Ranks choose their placement apart, and a step has one length and one weight for each source.
            self.note_mistake(
                f"{_verb(access)} {self.program.describe(chunk)}, which holds {self.algebra.describe(cell.value)} "
                f"and no longer {self.algebra.describe(usual)}",
                access.line,
                *([cell.write.line] if cell.write else []),
            )
        return cell.value

    def write(self, chunk: Chunk, piece: int, access: Access, value: Value | None) -> None:
        program, cell = self.program, self.cell(chunk, piece)
        if not program.is_packets(chunk):
            self.touch(chunk, cell, access)
        elif cell.write:
            raise PlanError(
                f"race: {program.describe(chunk)} is written here and at {cell.write.line}, but a call has one flag",
                access.line,
                cell.write.line,
            )
        cell.write, cell.value, cell.call, cell.piece = access, value, self.call, piece
        if chunk.buffer == INPUT:
            own_part = program.collective != "reduce_scatter" or chunk.number // program.chunks == chunk.rank
            if not (self.in_place and own_part):
                self.note_mistake(f"{_verb(access)} {program.describe(chunk)}, which must stay as it is", access.line)
        if value and chunk.buffer < FIRST_SCRATCH and (chunk.number - value.number) % program.chunks:
            self.note_mistake(
                f"wrong result: {program.describe(chunk)} gets {self.algebra.describe(value)}, which belongs in chunk "
                f"{value.number % program.chunks} of a part and may differ in length",
                access.line,
            )

    def move(self, worker: Worker, step: Step, pieces: range) -> None:
        program, order, unit = self.program, self.order, self.program.unit(step)
        if step.kind == Kind.EACH:
            for item, (source, target) in enumerate(zip(step.sources, step.targets, strict=True)):
                reading = order.access(worker, step, step.lines[item], unit, False)
                writing = order.access(worker, step, step.lines[item], unit, True)
                for piece in pieces:
                    self.write(target, piece, writing, self.read(source, piece, reading, item))
            return
        reading = order.access(worker, step, step.lines[0], unit, False)
        for piece in pieces:
            sources = program.spread(step.sources, step.from_switch)
            terms = [self.read(chunk, piece, reading, item) for item, chunk in enumerate(sources)]
            known = [term for term in terms if term]
            value = self.algebra.reduce(known, step.from_switch) if len(known) == len(terms) else None
            if isinstance(value, str):
                self.note_mistake(f"wrong result: {value}", step.lines[0])
                value = None
            step.completes = len(terms) > 1 and value is not None and value.ranks == self.algebra.everyone
            for item, chunk in enumerate(program.spread(step.targets, step.to_switch)):
                self.write(chunk, piece, order.access(worker, step, step.line_of(item), unit, True), value)

    def check_ends(self) -> None:
        """When a rank's call ends, its buffers are the caller's again, and no transfer may be left under way."""
        for worker in self.order.workers.values():
            for pending, *_ in worker.unflushed.values():
                raise PlanError(f"race: {_verb(pending)} until its flush, and the call ends without one", pending.line)
        for cells in (self.buffers, self.halves[self.call % 2]):
            for (chunk, _), cell in cells.items():
                for access in (cell.write, *cell.reads):
                    matters = access and (cells is self.buffers or access.step.kind == Kind.PUT)
                    if access and matters and not access.is_in(self.order.ends[chunk.rank]):
                        raise PlanError(
                            f"race: rank {chunk.rank} may end its call while {_verb(access)} its "
                            f"{self.program.label(chunk)}; {_remedy(access)}",
                            access.line,
                        )
        for (chunk, _), cell in self.packets.items():
            if cell.write and not cell.reads and cell.write.worker.block.rank != chunk.rank:
                self.note_mistake(
                    f"nothing reads {self.program.describe(chunk)}, so the packets may arrive after the call",
                    cell.write.line,
                )

    def check_outputs(self, pieces: int) -> None:
        program, describe = self.program, self.algebra.describe
        for rank in range(program.ranks):
            for number in range(program.length(OUTPUT)):
                chunk = Chunk(OUTPUT, rank, number)
                wanted = self.algebra.wanted_in(chunk)
                for piece in range(pieces):
                    cell = self.cell(chunk, piece)
                    if not cell.value or cell.value[:2] != wanted[:2]:
                        self.note_mistake(
                            f"wrong result: {program.describe(chunk)} ends as "
                            f"{describe(cell.value) if cell.value else 'it began'}, but should be {describe(wanted)}",
                            cell.write.line if cell.write else program.line,
                        )
                    self.reference &= cell.value == wanted

    def run_call(self, events: list[Event], pieces: int) -> None:
        program, order = self.program, self.order
        self.buffers, self.packets = {}, {}
        for rank in range(program.ranks):
            for number in range(program.length(INPUT)):
                for piece in range(pieces):
                    cell = self.cell(Chunk(INPUT, rank, number), piece)
                    cell.value, cell.call, cell.piece = Value(number, 1 << rank, rank), self.call, piece
        order.begin_call()
        for index, (block, step, its_pieces, opens, causes) in enumerate(events):
            worker = order.workers[block]
            worker.barriers += opens or step.synchronises
            if step.kind == Kind.SIGNAL:
                order.signal(worker, step, index)
            elif step.kind == Kind.WAIT:
                order.wait(worker, step, causes)
            elif step.kind == Kind.FLUSH:
                order.flush(worker, step)
            else:
                self.move(worker, step, its_pieces)
        order.end_call()
        self.check_ends()
        self.check_outputs(pieces)
        if self.mistake:
            raise self.mistake
        self.call += 1


def verify(program: Program) -> None:
    """Raises PlanError, or else notes in the program what each step carries and whether the sum is the reference."""
    check_balance(program)
    calls = telling_calls(program)
    orders = {pieces: schedule(program, pieces) for pieces in set(calls)}
    algebra = Algebra(program)
    found: dict[tuple[Step, int], tuple[Value, int | None]] = {}
    for in_place in program.placements:
        run = _Run(algebra, in_place, found)
        for pieces in calls:
            run.run_call(orders[pieces], pieces)
        program.reference = run.reference
    for _, step in program.steps():
        step.contents = tuple(
            Content(value.number % program.chunks, value.shape if value.shape < program.ranks else None, writer)
            for value, writer in (found[step, item] for item in range(len(step.sources)))
        )
