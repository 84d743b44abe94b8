"""The collectives of an engine's groups, as ops that torch.compile does not look into.

The engines keep compiled graphs on disk. So these ops, unlike those of weft.torch, name their group by a string that
is the same in every run, and bring no tensor of their own into the graph.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from weft._collectives.coll import Coll
from weft._errors import SizeError

P = ParamSpec("P")
R = TypeVar("R")

colls: dict[str, Coll] = {}

_library = torch.library.Library("weft_engines", "DEF")  # type: ignore[no-untyped-call]


def _op(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Eager calls skip the dispatcher."""

    def define(function: Callable[P, R]) -> Callable[P, R]:
        name = function.__name__
        _library.define(name + schema)  # type: ignore[no-untyped-call]
        _library.impl(name, function, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(f"weft_engines::{name}", fake, lib=_library)
        op: Callable[P, R] = getattr(torch.ops.weft_engines, name).default

        def call(*arguments: P.args, **keywords: P.kwargs) -> R:
            return (op if torch.compiler.is_compiling() else function)(*arguments, **keywords)

        return call

    return define


def _like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(tensor, dtype=dtype, memory_format=torch.contiguous_format)


def _counts(whole: Tensor, sizes: Sequence[int]) -> list[int]:
    if sum(sizes) != len(whole):
        raise SizeError(f"the sizes {list(sizes)} do not add up to the tensor's {len(whole)} rows")
    return [size * math.prod(whole.shape[1:]) for size in sizes]


@_op("(str group, Tensor input) -> Tensor", lambda group, input: _like(input))
def allreduce(group: str, input: Tensor) -> Tensor:
    output = _like(input)
    colls[group].allreduce(input.contiguous(), output)
    return output


_PARTS = "(str group, Tensor input, Tensor(a!) output, SymInt[]? sizes) -> ()"


@_op(_PARTS, lambda *arguments: None)
def allgather(group: str, input: Tensor, output: Tensor, sizes: Sequence[int] | None) -> None:
    """`sizes` has each rank's number of rows, if they may differ."""
    if sizes is None:
        return colls[group].allgather(input.contiguous(), output)
    colls[group].allgatherv(input.contiguous(), output, _counts(output, sizes))


@_op(_PARTS, lambda *arguments: None)
def reduce_scatter(group: str, input: Tensor, output: Tensor, sizes: Sequence[int] | None) -> None:
    if sizes is None:
        return colls[group].reduce_scatter(input.contiguous(), output)
    colls[group].reduce_scatterv(input.contiguous(), output, _counts(input, sizes))


def _norm_outputs(
    input: Tensor, scale: Tensor | None, norm: bool, codes: torch.dtype | None, scaled_together: int
) -> dict[str, Tensor]:
    outputs = {"new_residual": _like(input)}
    if norm:
        outputs["norm"] = _like(input)
    if codes is not None:
        outputs["codes"] = _like(input, codes)
        if scale is None:
            shape = *input.shape[:-1], input.shape[-1] // scaled_together
            outputs["scales"] = input.new_empty(shape, dtype=torch.float32)
    return outputs


@_op(
    "(str group, Tensor input, Tensor? residual, Tensor gamma, float epsilon, float gamma_offset, Tensor? scale, "
    "bool norm, ScalarType? codes, int scaled_together) -> Tensor[]",
    lambda group, input, residual, gamma, epsilon, offset, *rest: list(_norm_outputs(input, *rest).values()),
)
def allreduce_rmsnorm(
    group: str,
    input: Tensor,
    residual: Tensor | None,
    gamma: Tensor,
    epsilon: float,
    gamma_offset: float,
    scale: Tensor | None,
    norm: bool,
    codes: torch.dtype | None,
    scaled_together: int,
) -> list[Tensor]:
    """Returns the new residual, and then those of the norm, the codes and their scales that are asked for.

    Codes with no static `scale` get one for each `scaled_together` elements, which is 128 or a whole row.
    No output replaces the input, so that peers can read that in place.
    """
    outputs: dict[str, Any] = _norm_outputs(input, scale, norm, codes, scaled_together)
    residual = None if residual is None else residual.contiguous()
    colls[group].allreduce_rmsnorm(
        input.contiguous(), residual, gamma, epsilon, gamma_offset=gamma_offset, scale=scale, **outputs
    )
    return list(outputs.values())


def can_fuse(input: Tensor, residual: Tensor | None, gamma: Tensor) -> bool:
    """The number of rows plays no part, so that a row's bits are the same in every batch."""
    width = input.shape[-1]
    return (
        input.dtype in (torch.float16, torch.bfloat16)
        and (gamma.dtype, gamma.shape) == (input.dtype, (width,))
        and (residual is None or (residual.dtype, residual.shape) == (input.dtype, input.shape))
        and width % 8 == 0
        and width <= 16384
    )
