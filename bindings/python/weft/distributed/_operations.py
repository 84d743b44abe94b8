"""PyTorch's collectives as calls on a coll. Each returns when it has queued all its work on the current stream."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from weft._collectives.calls import Call
from weft._collectives.coll import Coll
from weft._collectives.options import CallOptions

_OPS = {
    "SUM": "sum",
    "PRODUCT": "product",
    "MIN": "min",
    "MAX": "max",
    "AVG": "average",
    "PREMUL_SUM": "premultiplied_sum",
}
_LOGICAL_OPS = {"SUM": "max", "MAX": "max", "BOR": "max", "PRODUCT": "min", "MIN": "min", "BAND": "min"}
_NAMES = {op.value: name for name, op in ReduceOp.RedOpType.__members__.items()}  # asking one for its name is slow

Message = tuple[Tensor, int]


def _is_plain(tensor: Tensor) -> bool:
    """A sparse tensor goes to the coll as it is, which refuses it."""
    return tensor.layout is not torch.strided or tensor.is_contiguous()


def _source(tensor: Tensor) -> Tensor:
    """Elements travel in their logical order, so that ranks may differ in their memory formats."""
    return tensor if _is_plain(tensor) else tensor.detach().contiguous()


def _target(tensor: Tensor, apart: bool = False) -> Tensor:
    return tensor if _is_plain(tensor) and not apart else tensor.new_empty(tensor.shape)


def _copy_back(tensors: Sequence[Tensor], stand_ins: Sequence[Tensor]) -> None:
    for tensor, stand_in in zip(tensors, stand_ins, strict=True):
        if tensor is not stand_in:
            with torch.inference_mode():  # the only mode in which every tensor may be written
                tensor.copy_(stand_in.view(tensor.shape))


def _counts(parts: Sequence[Tensor]) -> list[int]:
    return [part.numel() for part in parts]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.detach().reshape(-1) for part in parts])


class Reduction:
    """A ReduceOp for tensors of one type. One that weft lacks keeps its name, so that the coll refuses it."""

    def __init__(self, op: Any, tensor: Tensor) -> None:
        name = _NAMES[op.op.value]
        self._is_logical = tensor.dtype is torch.bool and name in _LOGICAL_OPS
        self.op = _LOGICAL_OPS[name] if self._is_logical else _OPS.get(name, name)
        self.options: CallOptions = {"factor": op.__getstate__()[1]} if name == "PREMUL_SUM" else {}

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.view(torch.uint8) if self._is_logical and tensor.dtype is torch.bool else tensor


def allreduce(coll: Coll, tensor: Tensor, how: Reduction) -> None:
    plain = _source(tensor)
    coll.allreduce(how.of(plain), None, how.op, **how.options)
    if plain is not tensor:
        _copy_back([tensor], [plain])


def reduce(coll: Coll, tensor: Tensor, how: Reduction, root: int) -> None:
    if tensor.is_complex() and how.op in ("sum", "average", "premultiplied_sum"):  # PyTorch leaves this to the backend
        tensor = torch.view_as_real(tensor)
    plain = _source(tensor)
    coll.reduce(how.of(plain), None, how.op, root, **how.options)
    if coll.comm.rank == root:
        _copy_back([tensor], [plain])


def broadcast(coll: Coll, tensor: Tensor, root: int) -> None:
    if coll.comm.rank == root:
        return coll.broadcast(_source(tensor), root=root)
    plain = _target(tensor)
    coll.broadcast(plain, root=root)
    _copy_back([tensor], [plain])


def each(
    coll: Coll, collective: str, outputs: Sequence[Tensor], inputs: Sequence[Tensor], hows: Sequence[Reduction] = ()
) -> None:
    """One call for each pair of tensors, in as few launches as can be."""
    sources = [_source(tensor) for tensor in inputs]
    targets = sources if outputs is inputs else [_target(tensor) for tensor in outputs]
    pairs = zip(sources, targets, strict=True)
    if hows:
        calls = [Call(collective, how.of(i), how.of(o), how.op) for how, (i, o) in zip(hows, pairs, strict=True)]
        coll.group(calls, **hows[0].options)
    else:
        coll.group([Call(collective, *pair) for pair in pairs])
    _copy_back(outputs, targets)


def allgather(coll: Coll, outputs: Sequence[Tensor], input: Tensor) -> None:
    counts = _counts(outputs)
    whole = outputs[0].new_empty(sum(counts))
    if len(set(counts)) == 1:
        coll.allgather(_source(input), whole)
    else:
        coll.allgatherv(_source(input), whole, counts)
    _copy_back(outputs, whole.split_with_sizes(counts))


def gather(coll: Coll, outputs: Sequence[Tensor], input: Tensor, root: int) -> None:
    """Only the root has outputs: one for each rank, or one for all."""
    if len(outputs) <= 1:
        targets = [_target(tensor) for tensor in outputs]
        coll.gather(_source(input), targets[0] if targets else None, root)
        return _copy_back(outputs, targets)
    whole = outputs[0].new_empty(sum(_counts(outputs)))
    coll.gather(_source(input), whole, root)
    _copy_back(outputs, whole.chunk(len(outputs)))


def scatter(coll: Coll, output: Tensor, inputs: Sequence[Tensor], root: int) -> None:
    plain = _target(output)
    coll.scatter(_joined(inputs) if inputs else None, plain, root)
    _copy_back([output], [plain])


def reduce_scatter(coll: Coll, output: Tensor, inputs: Sequence[Tensor], how: Reduction) -> None:
    plain, whole, counts = _target(output), how.of(_joined(inputs)), _counts(inputs)
    if len(set(counts)) == 1:
        coll.reduce_scatter(whole, how.of(plain), how.op, **how.options)
    else:
        coll.reduce_scatterv(whole, how.of(plain), counts, op=how.op, **how.options)
    _copy_back([output], [plain])


def _connect(coll: Coll, peers: Sequence[int]) -> None:
    """As in NCCL, a pair of different NVLink domains connects when it first has a message."""
    if coll.site.topology.domains > 1 and (missing := [peer for peer in peers if not coll.connected(peer)]):
        coll.connect(sorted(set(missing)))


def _elements(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    row = tensor.shape[1:].numel()
    return [count * row for count in rows] if rows else [tensor.numel() // ranks] * ranks


def alltoall(coll: Coll, output: Tensor, input: Tensor, out_rows: Sequence[int], in_rows: Sequence[int]) -> None:
    plain, ranks = _target(output), coll.comm.ranks
    if in_rows or out_rows:
        _connect(coll, range(ranks))
        coll.alltoallv(_source(input), plain, _elements(input, in_rows, ranks), _elements(output, out_rows, ranks))
    else:
        coll.alltoall(_source(input), plain)
    _copy_back([output], [plain])


def sendrecv(coll: Coll, sends: Sequence[Message], receives: Sequence[Message]) -> None:
    """A tensor may both be sent and receive, as those are by which PyTorch's pipelines greet each other."""
    _connect(coll, [peer for _, peer in (*sends, *receives)])
    uses = Counter(tensor.data_ptr() for tensor, _ in (*sends, *receives))
    targets = [(_target(tensor, apart=uses[tensor.data_ptr()] > 1), peer) for tensor, peer in receives]
    coll.sendrecv([(_source(tensor), peer) for tensor, peer in sends], targets)
    _copy_back([tensor for tensor, _ in receives], [tensor for tensor, _ in targets])
