"""A coll: its making, its algorithms, and how it chooses among them."""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from weft._collectives.calls import Calls, in_turn, peer_or_unknown
from weft._collectives.options import CallOptions, extra_arguments, memory_kind, read_options
from weft._collectives.resource import CollResource
from weft._collectives.rmsnorm import Norm, read_norm
from weft._collectives.selection import Choice, Query, Selector, Site, Tuned
from weft._errors import DTypeError, Error, InvalidError, SizeError
from weft._jit.module import Kernel
from weft._native import abi
from weft._native.arrays import FORMATS, Array, Reader, element_bytes, type_name
from weft._native.blocking import interruptibly
from weft._native.resources import CommResource
from weft._native.signatures import if_unbound, refused_on_all, vote_against
from weft._runtime.comm import Comm
from weft._runtime.window import owner_of
from weft.plan import CompiledPlan

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _collective(name: str) -> int:
    return abi.number_of(name, abi.COLLECTIVES, "collective")


def _path(path: str | os.PathLike[str] | None) -> str | None:
    """Raises now what the call to C would."""
    text = None if path is None else os.fspath(path)
    abi.checked(text, ctypes.c_char_p, "a path")
    return text


def _read_scratch(comm: CommResource, scratch: Array, wanted: int | None) -> tuple[int, int]:
    """Its address, and how many of its bytes to use."""
    address, count, form, *_ = Reader(comm.library, comm.device).read(scratch, "the scratch", True)
    size = count * element_bytes(form)
    if not size or (wanted or 0) > size:
        raise SizeError(f"the scratch has only {size} bytes; give a larger array")
    return address, wanted or size


def _refuse_connect(coll: "Coll", error: Exception, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """C refuses the unknown peer at the end, and tells whichever others can be made out."""
    lists = (each if isinstance(each, Iterable) else [each] for each in (*arguments, *keywords.values()))
    peers = [*map(peer_or_unknown, itertools.chain(*lists)), -1]
    with contextlib.suppress(Error):
        coll._held().block("weft_connect", len(peers), (ctypes.c_int * len(peers))(*peers))


_votes = if_unbound(lambda coll, error, *_: vote_against(coll.comm, error))


class Coll(Calls):
    """The collectives of a comm. One thread calls at a time."""

    @refused_on_all
    def __init__(
        self,
        comm: Comm,
        *,
        scratch_bytes: int | None = None,
        max_blocks: int | None = None,
        any_order: bool | None = None,
        scratch: Array | None = None,
    ) -> None:
        """Collective, with the same options on every rank. Later calls set nothing up, so any can be captured.

        `scratch` is an array for the coll to work in, which you leave alone until every rank has closed the coll.
        """
        self.comm = comm
        held = comm._held()
        with held.voting():
            address, size = (None, scratch_bytes) if scratch is None else _read_scratch(held, scratch, scratch_bytes)
            options = abi.weft_coll_options(
                scratch=address, scratch_bytes=size, max_blocks=max_blocks, any_order=abi.switch(any_order)
            )
            held.trim()

        def create() -> CollResource:
            if scratch is not None:
                held.finish_kernels()  # the array's earlier users must not write to it after weft has cleared it
            made = CollResource(held, held.library.output(ctypes.c_void_p, "weft_coll_create", held.pointer, options))
            made.kept["scratch"] = owner_of(scratch)
            return made

        self._resource = interruptibly(create, held.abort)
        held.dependants.add(self)
        self._resource.block("weft_plan_load_setting")

    def close(self) -> None:
        """Local. Waits for this rank's eager calls; its graphs must have ended."""
        if self._resource is not None:
            interruptibly(super().close, self._resource.comm.abort)

    def synchronize(self) -> None:
        """Waits for this rank's eager calls, on whichever streams, and then raises any failure."""
        held = self._held()
        held.comm.answering_signals(lambda: held.run_named("weft_coll_synchronize"))

    @in_turn
    def allreduce_rmsnorm(
        self,
        input: Array,
        residual: Array | None,
        gamma: Array,
        epsilon: float,
        *,
        gamma_offset: float = 0.0,
        sum: Array | None = None,
        new_residual: Array | None = None,
        norm: Array | None = None,
        codes: Array | None = None,
        scale: Array | None = None,
        scales: Array | None = None,
        power_of_two: bool = False,
        **options: "Unpack[CallOptions]",
    ) -> None:
        """Sums all inputs, adds the residual, normalises each row and quantises it, and writes the outputs given.

        `sum`, `new_residual` and `norm` may each be the input or the residual. The e4m3 `codes` take a static `scale`,
        or fill `scales`: one for each row or for each 128 elements of a row, as their number says.
        """
        arrays = input, residual, gamma, scale, sum, new_residual, norm, codes, scales
        self._call_rmsnorm(Norm(*arrays, epsilon, gamma_offset, power_of_two), options)

    def _call_rmsnorm(self, call: Norm, options: CallOptions) -> None:
        held = self._held()
        try:
            c, form, own = read_norm(call, held.reader)
            stream = held.reader.stream(options.get("stream"), own)
            c_options = read_options(options, held.reader, form, held.extra_bytes["allreduce"]) if options else None
        except Exception as error:
            held.refuse("allreduce_rmsnorm", error, options)
            raise
        held.launch("allreduce_rmsnorm", c, stream=stream, options=c_options, holding=call)

    @property
    def site(self) -> Site:
        return self._held().site

    @if_unbound(_refuse_connect)
    def connect(self, peers: Sequence[int]) -> None:
        """Connects ranks of other domains for messages. It waits until each has named this rank too."""
        held = self._held()
        try:
            peers = list(peers)
            listed = abi.array_of(ctypes.c_int, peers, "a peer")
        except (InvalidError, TypeError) as error:
            _refuse_connect(self, error, (peers,), {})
            raise
        held.block("weft_connect", len(peers), listed)

    def connected(self, peer: int) -> bool:
        held = self._held()
        return bool(held.comm.library("weft_connected", held.pointer, peer))

    def algorithms(self, collective: str) -> list[str]:
        held, number = self._held(), _collective(collective)
        names = (held.comm.library("weft_algorithm_name", held.pointer, number, index) for index in itertools.count())
        return [name.decode() for name in itertools.takewhile(bool, names)]

    def choice(
        self, collective: str, count: int, type: object, op: str = "sum", **options: "Unpack[CallOptions]"
    ) -> Choice:
        """What a call with `count` elements in each part would run with."""
        held, name = self._held(), type_name(type)
        call = abi.weft_call(
            collective=_collective(collective),
            count=count,
            type=abi.TYPES.index(name),
            op=abi.number_of(op, abi.OPS, "op"),
        )
        chosen = abi.weft_call_options()
        c = read_options(options, held.reader, FORMATS[name], held.extra_bytes[collective], op)
        held.run_named("weft_coll_choice", call, c, chosen)
        return Choice(chosen.algorithm.decode(), chosen.blocks, chosen.threads)

    def select(self, selector: Selector | None) -> None:
        """Local, but every rank must do it before the same call. `selector` is asked about each call that names no
        algorithm, must answer alike on all ranks, and gives None to leave the choice to weft."""
        held = self._held()
        function = held.callbacks.selector(selector) if selector else None
        held.run(None, 0, lambda pointer: held.comm.library("weft_coll_select", pointer, function, None) or 0)
        held.kept["selector"] = function

    @_votes
    def register(
        self,
        collective: str,
        kernel: Kernel,
        name: str | None = None,
        *,
        common_kernel: Kernel | None = None,
        uneven_kernel: Kernel | None = None,
        max_threads: int | None = None,
        max_blocks: int | None = None,
        spans_domains: bool = False,
        reads_inputs: bool = False,
        writes_outputs: bool = False,
        obstacle: Callable[[Query], str | None] | None = None,
        capacity: Callable[[Query], int] | None = None,
        cost: Callable[[Query], float] | None = None,
        shape: Callable[[Query], tuple[int, int]] | None = None,
    ) -> None:
        """Collective. Adds an algorithm, by default under its kernel's name. The keywords are weft_algorithm's.

        Whatever follows the weft_task in the kernel's argument comes from each call's `extra`.
        """
        held = self._held()
        with held.comm.voting():
            name = kernel.name if name is None else name
            kernels = {"kernel": kernel, "common_kernel": common_kernel, "uneven_kernel": uneven_kernel}
            if any(each and each._library is not held.comm.library for each in kernels.values()):
                raise InvalidError(f"a kernel of {name} was compiled for another target than the coll's")
            extra_bytes = max(kernel.args_bytes - held.comm.library.native.TASK_BYTES, 0)
            algorithm = abi.weft_algorithm(
                name=name,
                collective=_collective(collective),
                extra_bytes=extra_bytes,
                max_threads=max_threads,
                max_blocks=max_blocks,
                spans_domains=spans_domains,
                reads_inputs=reads_inputs,
                writes_outputs=writes_outputs,
                obstacle=obstacle and held.callbacks.obstacle(obstacle),
                capacity=capacity and held.callbacks.capacity(capacity),
                cost=cost and held.callbacks.cost(cost),
                shape=shape and held.callbacks.shape(shape),
                **{field: each and ctypes.pointer(each._struct) for field, each in kernels.items()},
            )
        held.block("weft_algorithm_register", algorithm)
        held.kept[collective, name] = algorithm
        held.extra_bytes[collective][name.lower()] = extra_bytes

    @_votes
    def load_plan(
        self,
        plan: CompiledPlan | str | os.PathLike[str],
        name: str | None = None,
        *,
        scratch_bytes: int | None = None,
        only_when_named: bool = False,
    ) -> None:
        """Collective. Adds a compiled plan, or its file, as an algorithm. The keywords are weft_plan_options'."""
        held = self._held()
        with held.comm.voting():
            options = abi.weft_plan_options(name=name, scratch_bytes=scratch_bytes, only_when_named=only_when_named)
            if not isinstance(plan, CompiledPlan | str | os.PathLike):
                kind = type(plan).__name__
                raise DTypeError(f"load_plan takes a file's path or what weft.compile returns, not a {kind}")
            path = None if isinstance(plan, CompiledPlan) else _path(plan)
            held.comm.trim()
        if isinstance(plan, CompiledPlan):
            held.block("weft_plan_load", bytes(plan), len(bytes(plan)), options)
        else:
            held.block("weft_plan_load_file", path, options)

    @_votes
    def tune(
        self,
        collectives: Sequence[str] | None = None,
        sizes: Sequence[int] | None = None,
        *,
        type: object = "f32",
        windows: bool = False,
        exhaustive: bool = False,
        extra: Sequence[object] | bytes | None = None,
        path: str | os.PathLike[str] | None = None,
        progress: Callable[[Tuned], object] | None = None,
        memory: str | None = None,
        captured: bool = False,
        eager: bool = False,
    ) -> list[Tuned]:
        """Collective. Times algorithms and grids at ascending sizes in bytes, and uses the fastest from then on.

        With `windows`, the buffers that are timed lie in windows. With `memory`, `captured` or `eager`, such calls are
        timed, and the result holds only for them. Rank 0 saves the table at `path`.
        """
        held = self._held()
        with held.comm.voting():
            if (collectives is not None and not collectives) or (sizes is not None and not len(sizes)):
                raise InvalidError("there is nothing to tune; give some collectives and sizes, or None for all")
            names = [collectives] if isinstance(collectives, str) else collectives or ()
            packed = None if extra is None else extra_arguments(extra, held.reader)[0]
            cases: list[Tuned] = []
            options = abi.weft_tune_options(
                collectives=sum({1 << _collective(name) for name in names}),
                size_count=None if sizes is None else len(sizes),
                sizes=None if sizes is None else abi.array_of(ctypes.c_size_t, sizes, "a size"),
                type=abi.TYPES.index(type_name(type)),
                windows=windows,
                exhaustive=exhaustive,
                extra=None if packed is None else ctypes.addressof(packed),
                path=_path(path),
                progress=held.callbacks.progress(cases, progress),
                memory=memory_kind(memory),
                captured=captured,
                eager=eager,
            )
            held.comm.trim()
        held.block("weft_coll_tune", options, holding=packed)
        return cases

    @_votes
    def load_tuning(self, path: str | os.PathLike[str] | None) -> None:
        """Collective. Replaces the tuning table with a saved one, or with none."""
        held = self._held()
        with held.comm.voting():
            path = _path(path)
        held.block("weft_tuning_load", path)
