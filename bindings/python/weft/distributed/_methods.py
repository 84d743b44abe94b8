"""What PyTorch calls on a backend, and on which comm each call runs."""

import contextlib
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store
from torch.distributed import Work
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from weft import _paths
from weft._collectives.coll import Coll
from weft._errors import AbortedError, DeviceError, InvalidError, UnsupportedError
from weft.distributed import _operations as operations
from weft.distributed._communicator import Communicator, Meeting, Operation, Options
from weft.distributed._operations import Message, Reduction
from weft.distributed._queues import NO_TIMEOUT, StreamWork, untraced

Tensors = Sequence[Tensor]
_SUM = dist.ReduceOp(dist.ReduceOp.SUM)


def _waited(tensors: Tensors) -> list[Tensor]:
    """Before 2.16 no dispatcher comes first, to wait for a functional collective's result and unwrap it."""
    return [each.trigger_wait() if type(each) is AsyncCollectiveTensor else each for each in tensors]  # type: ignore[no-untyped-call]


def _one(listed: Sequence[Any]) -> Any:
    """PyTorch's lists are from the time when a process had a tensor, or a list of them, on each of several GPUs."""
    if type(listed) is not list and isinstance(listed, Tensor):
        listed = [listed]
    if len(listed) != 1:
        raise InvalidError(f"this call takes one tensor of each process, not {len(listed)}")
    one = listed[0]
    if type(one) is Tensor:
        return one
    return _waited(listed)[0] if isinstance(one, Tensor) else _waited(one)


def _reduction(opts: Any, tensor: Tensor) -> Reduction:
    return Reduction(_SUM if opts is None else opts.reduceOp, tensor)


class _Batch(NamedTuple):
    """The calls between `start_coalescing` and `end_coalescing`."""

    operations: list[Operation]
    sends: list[Message]
    receives: list[Message]
    results: list[Tensor]
    inputs: list[Tensor]

    def perform(self, coll: Coll) -> None:
        for operation in self.operations:
            operation(coll)
        if self.sends or self.receives:
            operations.sendrecv(coll, self.sends, self.receives)


@untraced
class Methods:
    """As in NCCL's backend, a group has one comm for its collectives and batches. Unless that was made with the group,
    single sends and receives have a comm for each pair, so that they need no other rank."""

    supports_coalescing = supports_splitting = True
    _submit = staticmethod(Communicator.submit)

    def __init__(self, store: Store, rank: int, ranks: int, timeout: timedelta, options: Options) -> None:
        self._store, self._rank, self._ranks, self._timeout, self._options = store, rank, ranks, timeout, options
        self._communicators: dict[tuple[str, int | None], Communicator] = {}  # by kind of device, and peer
        self._bound: torch.device | None = None
        self._batches: dict[int, _Batch] = {}  # by thread, since another may be saving a checkpoint meanwhile
        self._has_ended = False

    def _communicator(self, device: torch.device, peer: int | None = None) -> Communicator:
        found = self._communicators.get((device.type, peer))
        if found is None:
            if self._has_ended:
                raise AbortedError("this process group has been aborted or destroyed; make a new one")
            if device.type not in ("cpu", "cuda"):
                raise DeviceError(f"weft has no target for a tensor on {device}; move it to a GPU or the CPU")
            found = Communicator(self._meeting(device, peer), device, self._timeout, self._options)
            self._communicators[device.type, peer] = found
        return found

    def _meeting(self, device: torch.device, peer: int | None) -> Meeting:
        if peer is None:
            absent = "the group's rank 0, which has not made its first collective or batch"
            return Meeting(self._store, f"weft/{device.type}", self._rank, self._ranks, absent)
        low, high = sorted((self._rank, peer))
        absent = f"the group's rank {peer} to send to it or receive from it, outside a batch"
        return Meeting(self._store, f"weft/{device.type}/{low}/{high}", int(self._rank == high), 2, absent)

    def _queue(self, operation: Operation, results: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        if self._batches and (batch := self._batches.get(threading.get_ident())):
            batch.operations.append(operation)
            batch.results.extend(results)
            batch.inputs.extend(inputs)
            return None
        communicator = self._communicator((results or inputs)[0].device)
        if opts is None or opts.asyncOp:
            return self._submit(communicator, operation, results, inputs)
        communicator.run(operation)
        return None

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work | None:
        tensor = _one(tensors)
        how = _reduction(opts, tensor)
        return self._queue(lambda coll: operations.allreduce(coll, tensor, how), [tensor], (), opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work | None:
        tensors, hows = _waited(tensors), [_reduction(opts, tensor) for tensor in tensors]
        return self._queue(lambda coll: operations.each(coll, "allreduce", tensors, tensors, hows), tensors, (), opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work | None:
        tensor, root = _one(tensors), opts.rootRank
        how = _reduction(opts, tensor)
        return self._queue(lambda coll: operations.reduce(coll, tensor, how, root), [tensor], (), opts)

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work | None:
        tensor, root = _one(tensors), opts.rootRank if opts else 0
        return self._queue(lambda coll: operations.broadcast(coll, tensor, root), [tensor], (), opts)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work | None:
        parts, input = _one(outputs), _one(inputs)
        return self._queue(lambda coll: operations.allgather(coll, parts, input), parts, [input], opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work | None:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work | None:
        outputs, inputs = _waited(outputs), _waited(inputs)
        return self._queue(lambda coll: operations.each(coll, "allgather", outputs, inputs), outputs, inputs, opts)

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work | None:
        """`outputs` has a list for each rank."""
        outputs, inputs = [_waited(parts) for parts in outputs], _waited(inputs)

        def operation(coll: Coll) -> None:
            for parts, input in zip(zip(*outputs, strict=True), inputs, strict=True):
                operations.allgather(coll, parts, input)

        return self._queue(operation, [part for parts in outputs for part in parts], inputs, opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        input, root = _one(inputs), opts.rootRank
        parts = _one(outputs) if outputs and self._rank == root else []
        return self._queue(lambda coll: operations.gather(coll, parts, input, root), parts, [input], opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work | None:
        return self.gather([[output]], [input], opts)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work | None:
        output, root = _one(outputs), opts.rootRank
        parts = _one(inputs) if inputs and self._rank == root else []
        return self._queue(lambda coll: operations.scatter(coll, output, parts, root), [output], parts, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work | None:
        output, parts = _one(outputs), _one(inputs)
        how = _reduction(opts, output)
        return self._queue(lambda coll: operations.reduce_scatter(coll, output, parts, how), [output], parts, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work | None:
        outputs, inputs, hows = _waited(outputs), _waited(inputs), [_reduction(opts, tensor) for tensor in outputs]
        return self._queue(
            lambda coll: operations.each(coll, "reduce_scatter", outputs, inputs, hows), outputs, inputs, opts
        )

    def all_to_all_single(
        self, output: Tensor, input: Tensor, out_rows: Sequence[int], in_rows: Sequence[int], opts: Any = None
    ) -> Work | None:
        output, input = _waited([output, input])
        return self._queue(
            lambda coll: operations.alltoall(coll, output, input, out_rows, in_rows), [output], [input], opts
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work | None:
        if not len(outputs) == len(inputs) == self._ranks:
            raise InvalidError(f"an all-to-all takes an input and an output for each of {self._ranks} ranks")
        outputs, inputs = _waited(outputs), _waited(inputs)
        sends, receives = ([(tensor, peer) for peer, tensor in enumerate(each)] for each in (inputs, outputs))
        return self._queue(lambda coll: operations.sendrecv(coll, sends, receives), outputs, inputs, opts)

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._message(_one(tensors), peer, is_send=True)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work | None:
        return self._message(_one(tensors), peer, is_send=False)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise UnsupportedError("weft, like NCCL, receives only from a rank that is named; give src")

    def _message(self, tensor: Tensor, peer: int, is_send: bool) -> Work | None:
        if not 0 <= peer < self._ranks:
            raise InvalidError(f"the peer is {peer}, but the group's ranks are from 0 to {self._ranks - 1}")
        if batch := self._batches.get(threading.get_ident()):
            (batch.sends if is_send else batch.receives).append((tensor, peer))
            (batch.inputs if is_send else batch.results).append(tensor)
            return None
        if peer == self._rank:
            raise InvalidError("a message of a rank to itself needs its send and its receive in one batch")
        communicator = self._communicator(tensor.device, None if self._bound else peer)
        message = [(tensor, peer if self._bound else int(peer > self._rank))]
        sends, receives = (message, []) if is_send else ([], message)
        return communicator.submit(lambda coll: operations.sendrecv(coll, sends, receives), [tensor], ())

    def start_coalescing(self) -> None:
        self._batches[threading.get_ident()] = _Batch([], [], [], [], [])

    def _take_batch(self) -> _Batch | None:
        return self._batches.pop(threading.get_ident(), None)

    def end_coalescing(self) -> Work | None:
        batch = self._take_batch()
        if not batch or not (batch.results or batch.inputs):
            return None
        return self._queue(batch.perform, batch.results, batch.inputs, None)

    def _barrier_device(self, opts: Any) -> torch.device:
        """The comm stays on the GPU that is chosen here. If the program has named none, this guesses from the rank,
        as NCCL's backend does."""
        if (opts.device.type if opts.device else _paths.target()) == "cpu":
            return torch.device("cpu")
        if opts.device_ids:
            return torch.device("cuda", opts.device_ids[0])
        current = torch.cuda.current_device()
        if current or torch._C._cuda_hasPrimaryContext(0):  # type: ignore[attr-defined]
            return torch.device("cuda", current)
        rank = dist.get_rank() if dist.is_initialized() else self._rank
        return torch.device("cuda", rank % torch.cuda.device_count())

    def barrier(self, opts: Any = None) -> Work:
        opts = opts or dist.BarrierOptions()
        work = self._communicator(self._barrier_device(opts)).submit(Coll.barrier, (), ())
        if isinstance(work, StreamWork):
            work.blocks_host = True
        if not opts.asyncOp:
            work.wait(max(opts.timeout, NO_TIMEOUT))
        return work

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._communicator(device).run(lambda coll: None)
        self._bound = device

    def perform_nocolor_split(self, device: torch.device) -> None:
        """A new group's ranks meet through the store, and need nothing of the others."""

    def _set_sequence_number_for_group(self) -> None:
        """weft numbers its calls itself."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        for communicator in self._communicators.values():
            communicator.set_timeout(timeout)

    def _end(self) -> list[Communicator]:
        self._has_ended = True
        communicators, self._communicators = self._communicators, {}
        return list(communicators.values())

    def shutdown(self) -> None:
        with contextlib.ExitStack() as stack:
            for communicator in self._end():
                stack.callback(communicator.close)

    def abort(self) -> None:
        for communicator in self._end():
            communicator.abort()
            communicator.close_in_background()
