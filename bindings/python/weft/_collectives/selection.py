"""What selectors, algorithms' rules and the tuner are told, and how C calls such Python functions."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from weft._native import abi
from weft._runtime.comm import Topology, topology_of


class Site(NamedTuple):
    """What all ranks of a coll know alike about where it runs: see weft_site."""

    ranks: int
    topology: Topology
    min_domain_ranks: int
    architecture: str
    warp_size: int
    block_threads: int
    places: int
    max_blocks: int
    packet_area_bytes: int
    staging_bytes: int
    network_bytes: int
    any_order: bool
    resident_blocks: int


class Query(NamedTuple):
    """What they know alike about a call. `bytes` are those of one rank's part."""

    site: Site
    collective: str
    bytes: int
    type: str
    op: str
    accumulation: str
    uneven: bool
    wire: str
    memory: str = "unknown"
    captured: bool = False


class Choice(NamedTuple):
    """An algorithm and its grid. Zero leaves a number to weft."""

    algorithm: str
    blocks: int = 0
    threads: int = 0


class Trial(NamedTuple):
    algorithm: str
    blocks: int
    threads: int
    microseconds: float


class Tuned(NamedTuple):
    """What the tuner has found for one collective and size: see weft_tuned."""

    done: int
    total: int
    collective: str
    bytes: int
    tried: int
    untuned: Trial
    fastest: Trial
    kept: Trial


Selector: TypeAlias = Callable[[Query], Choice | str | None]


def site_of(c: abi.weft_site) -> Site:
    site = Site(*(getattr(c, name) for name in Site._fields))
    return site._replace(topology=topology_of(c.topology), architecture=c.architecture.decode())


def _tuned_of(c: abi.weft_tuned) -> Tuned:
    trials = (
        Trial((t.algorithm or b"").decode(), t.blocks, t.threads, t.microseconds)
        for t in (c.untuned, c.fastest, c.kept)
    )
    return Tuned(c.done, c.total, abi.COLLECTIVES[c.collective], c.bytes, c.tried, *trials)


@functools.cache
def _lasting(text: str) -> int:
    """The address of a C string that is never freed."""
    _strings.append(ctypes.create_string_buffer(abi.checked(text, ctypes.c_char_p, "a callback's answer")))
    return ctypes.addressof(_strings[-1])


_strings: list[Any] = []


class Callbacks:
    """C cannot pass an exception on. So it gets an answer that refuses the call, and the exception waits here."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.raised: list[BaseException] = []

    def _query(self, pointer: Any) -> Query:
        c = pointer.contents
        return Query(
            self._site,
            abi.COLLECTIVES[c.collective],
            c.bytes,
            abi.TYPES[c.how.type],
            abi.OPS[c.how.op],
            abi.ACCUMULATIONS[c.how.accumulation],
            c.uneven,
            abi.TYPES[c.wire],
            abi.MEMORY_KINDS[c.memory],
            c.captured,
        )

    def _attempt(self, function: Callable[[], Any], otherwise: Any) -> Any:
        try:
            return function()
        except BaseException as error:  # noqa: BLE001 - the call that led here raises it
            self.raised.append(error)
            return otherwise

    def selector(self, select: Selector) -> Any:
        def choose(query: Any) -> tuple[int | None, int, int]:
            choice = select(self._query(query))
            if choice is None:
                return None, 0, 0
            algorithm, *grid = Choice(choice) if isinstance(choice, str) else Choice(*choice)
            return _lasting(algorithm), *abi.array_of(ctypes.c_int, grid, "a selector's grid")

        def answer(context: object, query: Any, options: Any) -> None:
            c = options.contents
            c.algorithm, c.blocks, c.threads = self._attempt(lambda: choose(query), (_lasting("?"), 0, 0))

        return abi.weft_selector_fn(answer)

    def obstacle(self, rule: Callable[[Query], str | None]) -> Any:
        def ask(query: Any) -> int | None:
            why = rule(self._query(query))
            return None if why is None else _lasting(why)

        return abi.weft_algorithm.type_of("obstacle")(
            lambda _, query: self._attempt(lambda: ask(query), _lasting("its rule raised"))
        )

    def capacity(self, rule: Callable[[Query], int]) -> Any:
        def ask(query: Any) -> Any:
            return abi.checked(rule(self._query(query)), ctypes.c_size_t, "a capacity")

        return abi.weft_algorithm.type_of("capacity")(lambda _, query: self._attempt(lambda: ask(query), 0))

    def cost(self, rule: Callable[[Query], float]) -> Any:
        return abi.weft_algorithm.type_of("cost")(
            lambda _, query: self._attempt(lambda: float(rule(self._query(query))), math.nan)
        )

    def shape(self, rule: Callable[[Query], tuple[int, int]]) -> Any:
        def ask(query: Any) -> tuple[int, int]:
            blocks, threads = abi.array_of(ctypes.c_int, rule(self._query(query)), "a shape")
            return blocks, threads

        def answer(algorithm: object, query: Any, shape: Any) -> None:
            c, (blocks, threads) = shape.contents, self._attempt(lambda: ask(query), (0, 0))
            c.blocks, c.threads = c.blocks or blocks, c.threads or threads

        return abi.weft_algorithm.type_of("shape")(answer)

    def progress(self, cases: list[Tuned], report: Callable[[Tuned], object] | None) -> Any:
        def hear(context: object, case: Any) -> None:
            cases.append(_tuned_of(case.contents))
            if report:
                self._attempt(lambda: report(cases[-1]), None)

        return abi.weft_tuned_fn(hear)
