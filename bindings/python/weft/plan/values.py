"""What chunks hold, as expressions over the ranks' inputs."""

from __future__ import annotations

from typing import NamedTuple

from .program import Chunk, Program

_BY_SWITCH = -1


class Value(NamedTuple):
    number: int  # of the input chunk, which is the same on all the ranks
    ranks: int  # a bit for each whose input is in it
    shape: int  # equal for equal expressions; that of a rank's own input is the rank


class Algebra:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.everyone = (1 << program.ranks) - 1
        self.shapes: dict[tuple[int, ...], int] = {}
        domains = [program.domain_of(program.domains.index(d)) for d in range(max(program.domains) + 1)]
        self.reference = self.shape_of(tuple(self.shape_of(tuple(ranks)) for ranks in domains))

    def shape_of(self, terms: tuple[int, ...]) -> int:
        if len(terms) == 1:
            return terms[0]
        if terms[0] != _BY_SWITCH:  # the first two commute, bit for bit
            terms = (*sorted(terms[:2]), *terms[2:])
        return self.shapes.setdefault(terms, self.program.ranks + len(self.shapes))

    def reduce(self, terms: list[Value], by_switch: bool) -> Value | str:
        """The sum, or what is wrong with it."""
        first, ranks = terms[0], 0
        for term in terms:
            if term.number != first.number:
                return f"it adds {self.describe(term)} to {self.describe(first)}"
            if ranks & term.ranks:
                return f"it counts {self.describe(term._replace(ranks=ranks & term.ranks))} twice"
            ranks |= term.ranks
        shapes = tuple(term.shape for term in terms)
        return Value(first.number, ranks, self.shape_of((_BY_SWITCH, *shapes) if by_switch else shapes))

    def wanted_in(self, output: Chunk) -> Value:
        program = self.program
        part, column = divmod(output.number, program.chunks)
        number = column + (output.rank * program.chunks if program.collective in ("reduce_scatter", "alltoall") else 0)
        return Value(number, self.everyone, self.reference) if program.reduces else Value(number, 1 << part, part)

    def describe(self, value: Value) -> str:
        ranks = [str(rank) for rank in range(self.program.ranks) if value.ranks >> rank & 1]
        if len(ranks) == 1:
            return f"input[{value.number}] of rank {ranks[0]}"
        whose = "all ranks" if value.ranks == self.everyone else f"ranks {', '.join(ranks)}"
        return f"the sum of input[{value.number}] of {whose}"
