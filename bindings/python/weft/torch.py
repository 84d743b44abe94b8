"""For PyTorch: collectives that torch.compile can trace, and a memory pool over windows."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from weft import _paths
from weft._collectives.calls import Call, Calls, Counts
from weft._collectives.coll import Coll as EagerColl
from weft._collectives.options import CallOptions
from weft._collectives.rmsnorm import Norm
from weft._errors import UnsupportedError
from weft._native import abi
from weft._native.arrays import Array
from weft._native.signatures import refused_on_all
from weft._runtime import joining
from weft._runtime.comm import Comm
from weft._runtime.segments import Segments

__all__ = ["Coll", "MemPool", "device_of", "use_local_device"]


def use_local_device() -> torch.device:
    """Makes the GPU of this process's local rank current, and returns it; on the CPU target, returns the CPU."""
    if _paths.target() == "cpu":
        return torch.device("cpu")
    device = torch.device("cuda", joining.placement().local_rank % joining.device_count())
    torch.cuda.set_device(device)
    return device


def device_of(comm: Comm) -> torch.device:
    return torch.device("cpu") if comm.target == "cpu" else torch.device("cuda", comm.device)


# Every op pretends to write its coll's `order` tensor. So the compiler neither reorders a coll's calls, nor drops one
# whose result this rank happens not to use.
_HEAD = "Tensor(a!) order, int coll"
_OPTIONS = (
    "str? algorithm, int blocks, int threads, str accumulation, bool f32_wire, Tensor? factor, Scalar? factor_value, "
    "int[]? extra"
)
_OPTION_COUNT = _OPTIONS.count(",") + 1
_PARTS = "SymInt[]? in_counts, SymInt[]? in_offsets, SymInt[]? out_counts, SymInt[]? out_offsets"
# An op's arguments must not alias what it writes. So an input that is also an output is None, and `in_place` has the
# position of that output, for the input and then for the residual; or -1.
_NORM = (
    "Tensor? input, Tensor? residual, Tensor gamma, Tensor? scale, Tensor(b!)? sum, Tensor(c!)? new_residual, "
    "Tensor(d!)? norm, Tensor(e!)? codes, Tensor(f!)? scales, float epsilon, float gamma_offset, bool power_of_two, "
    "int[] in_place"
)

_library = torch.library.Library("weft", "DEF")  # type: ignore[no-untyped-call]
_colls: "weakref.WeakValueDictionary[int, Coll]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _flatten(options: CallOptions) -> tuple[Any, ...]:
    factor, extra = options.get("factor"), options.get("extra")
    for name in options:
        if name not in CallOptions.__annotations__:
            raise TypeError(f"there is no option {name!r}")
    if options.get("stream") is not None or not (extra is None or isinstance(extra, bytes)):
        raise UnsupportedError("a compiled call runs on the current stream, and takes its extra arguments as bytes")
    return (
        options.get("algorithm"),
        options.get("blocks") or 0,
        options.get("threads") or 0,
        options.get("accumulation", "auto"),
        options.get("f32_wire", False),
        factor if isinstance(factor, torch.Tensor) else None,
        None if isinstance(factor, torch.Tensor) else factor,
        None if extra is None else list(extra),
    )


def _unflatten(flat: Sequence[Any]) -> CallOptions:
    if not any(each is not None for each in flat[5:]) and flat[:5] == (None, 0, 0, "auto", False):
        return {}
    algorithm, blocks, threads, accumulation, f32_wire, factor, factor_value, extra = flat
    return {
        "algorithm": algorithm,
        "blocks": blocks,
        "threads": threads,
        "accumulation": accumulation,
        "f32_wire": f32_wire,
        "factor": factor_value if factor is None else factor,
        "extra": None if extra is None else bytes(extra),
    }


def _define(name: str, parameters: str, run: Callable[..., None]) -> None:
    def implementation(order: torch.Tensor, coll: int, *arguments: Any) -> None:
        # A backward graph saves `order`, and autograd would refuse it once a later call had raised its version.
        owner = _colls[coll]
        torch._C._autograd._unsafe_set_version_counter((owner._order,), (0,))
        run(owner, *arguments[:-_OPTION_COUNT], _unflatten(arguments[-_OPTION_COUNT:]))

    _library.define(f"{name}({_HEAD}, {parameters}, {_OPTIONS}) -> ()")  # type: ignore[no-untyped-call]
    _library.impl(name, implementation, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"weft::{name}", lambda *arguments: None, lib=_library)


def _run_even(collective: str, coll: Calls, input: Array, output: Array, *rest: Any) -> None:
    Calls._call(coll, collective, output if input is None else input, output, *rest)


def _run_uneven(collective: str, coll: Calls, *rest: Any) -> None:
    Calls._call_uneven(coll, collective, *rest)


def _run_exchange(coll: Calls, sends: Any, to: Any, receives: Any, sources: Any, options: CallOptions) -> None:
    Calls._exchange(coll, list(zip(sends, to)), list(zip(receives, sources)), options)


def _run_group(coll: Calls, read: Any, written: Any, table: Sequence[int], options: CallOptions) -> None:
    arrays = [None, *written, *read]
    rows = zip(*(table[column::5] for column in range(5)))
    calls = [Call(abi.COLLECTIVES[c], arrays[i], arrays[o], abi.OPS[op], root) for c, i, o, op, root in rows]
    Calls._call_group(coll, calls, options)


def _index(arrays: list[Array | None], array: Array | None) -> int:
    """Adds the array, unless it is there: an op's arguments must not alias what it writes."""
    for index, other in enumerate(arrays):
        if other is array:
            return index
    arrays.append(array)
    return len(arrays) - 1


def _run_rmsnorm(coll: EagerColl, *arguments: Any) -> None:
    *fields, in_place, options = arguments
    for position, output in enumerate(in_place):
        if output >= 0:
            fields[position] = fields[output]
    EagerColl._call_rmsnorm(coll, Norm(*fields), options)


for _name in abi.COLLECTIVES:
    _define(_name, "Tensor? input, Tensor(b!)? output, str op, int root", functools.partial(_run_even, _name))
for _name in ("allgather", "reduce_scatter", "alltoall"):
    _define(f"{_name}v", f"Tensor input, Tensor(b!) output, str op, {_PARTS}", functools.partial(_run_uneven, _name))
_define("sendrecv", "Tensor[] sends, int[] to, Tensor(b!)[] receives, int[] sources", _run_exchange)
_define("group", "Tensor[] read, Tensor(b!)[] written, int[] table", _run_group)
_define("allreduce_rmsnorm", _NORM, _run_rmsnorm)


class Coll(EagerColl):
    """A `weft.Coll` whose calls, under torch.compile, become the ops `torch.ops.weft.*`. Eager calls skip those."""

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
        super().__init__(comm, scratch_bytes=scratch_bytes, max_blocks=max_blocks, any_order=any_order, scratch=scratch)
        self._number = next(_numbers)
        _colls[self._number] = self
        with torch.inference_mode(False):
            self._order = torch.zeros(1, device=device_of(comm))
        # The compiler makes no CUDA graph of code that writes an input whose address may change.
        torch._dynamo.mark_static_address(self._order, guard=False)

    def _call(
        self, collective: str, input: Array | None, output: Array | None, op: str, root: int, options: CallOptions
    ) -> None:
        if not torch.compiler.is_compiling():
            return Calls._call(self, collective, input, output, op, root, options)
        source = None if input is output else input  # an op's arguments must not alias what it writes
        getattr(torch.ops.weft, collective)(self._order, self._number, source, output, op, root, *_flatten(options))

    def _call_group(self, calls: Sequence[Call], options: CallOptions) -> None:
        if not torch.compiler.is_compiling():
            return Calls._call_group(self, calls, options)
        arrays: list[Array | None] = [None]
        outputs = [_index(arrays, call.input if call.output is None else call.output) for call in calls]
        end, table = len(arrays), []
        for call, output in zip(calls, outputs):
            collective, op = abi.COLLECTIVES.index(call.collective), abi.OPS.index(call.op)
            table += [collective, _index(arrays, call.input), output, op, call.root]
        torch.ops.weft.group(self._order, self._number, arrays[end:], arrays[1:end], table, *_flatten(options))

    def _call_uneven(
        self,
        collective: str,
        input: Array,
        output: Array,
        op: str,
        in_counts: Counts | None,
        in_offsets: Counts | None,
        out_counts: Counts | None,
        out_offsets: Counts | None,
        options: CallOptions,
    ) -> None:
        arguments = input, output, op, in_counts, in_offsets, out_counts, out_offsets
        if not torch.compiler.is_compiling():
            return Calls._call_uneven(self, collective, *arguments, options)
        getattr(torch.ops.weft, f"{collective}v")(self._order, self._number, *arguments, *_flatten(options))

    def _exchange(
        self, sends: Sequence[tuple[Array, int]], receives: Sequence[tuple[Array, int]], options: CallOptions
    ) -> None:
        if not torch.compiler.is_compiling():
            return Calls._exchange(self, sends, receives, options)
        columns = [[message[column] for message in messages] for messages in (sends, receives) for column in (0, 1)]
        torch.ops.weft.sendrecv(self._order, self._number, *columns, *_flatten(options))

    def _call_rmsnorm(self, call: Norm, options: CallOptions) -> None:
        if not torch.compiler.is_compiling():
            return EagerColl._call_rmsnorm(self, call, options)
        fields, in_place = list(call), [-1, -1]
        for position in range(len(in_place)):
            for output in map(Norm._fields.index, ("sum", "new_residual", "norm")):
                if call[position] is not None and call[position] is call[output]:
                    fields[position], in_place[position] = None, output
        torch.ops.weft.allreduce_rmsnorm(self._order, self._number, *fields, in_place, *_flatten(options))


@functools.cache
def _allocator(library: str) -> Any:
    """It must outlive every pool and every tensor."""
    return torch.cuda.memory.CUDAPluggableAllocator(library, "weft_pool_alloc", "weft_pool_free")


class MemPool:
    """A pool of PyTorch's caching allocator whose memory lies in windows, so that collectives need not stage it."""

    def __init__(self, comm: Comm) -> None:
        if comm.target == "cpu":
            raise UnsupportedError("PyTorch has pools only for GPUs; on the CPU target use comm.symmetric")
        if comm.topology.link == "host":
            raise UnsupportedError("the ranks cannot use each other's device memory; allocate without a pool")
        self._device = comm.device
        self._segments = Segments(comm)
        with torch.cuda.device(self._device):
            self.pool = torch.cuda.MemPool(_allocator(comm._held().library.path).allocator())

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Collective. Tensors that this thread makes inside come from the pool, which calls `share` at the end."""
        with torch.cuda.use_mem_pool(self.pool, self._device):
            yield
        if not torch.cuda.is_current_stream_capturing():
            self.share()

    def share(self) -> None:
        """Collective. Makes windows of what the pool has grown by. Until then that memory works, but is staged."""
        snapshot = self.pool.snapshot()  # type: ignore[no-untyped-call]
        self._segments.share({segment["address"]: segment["total_size"] for segment in snapshot})
