"""The mode for few tokens: each expert gets its rows packed together, and the host waits for nothing."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from weft._errors import ExhaustedError, InvalidError, MismatchError
from weft._native import abi
from weft._native.signatures import if_unbound
from weft.ep._base import Base, collective, refuse
from weft.ep._config import scratch_hint
from weft.ep._moe import Handle, Hook, count_scales
from weft.ep._streams import Call, EventOverlap, address


def _format(use_fp8: bool, round_scale: bool, use_ue8m0: bool) -> int:
    if use_fp8 and use_ue8m0 and not round_scale:
        raise InvalidError("UE8M0 holds only powers of two; pass round_scale=True")
    if not use_fp8:
        return abi.WEFT_MOE_BF16
    if use_ue8m0:
        return abi.WEFT_MOE_QUANTIZE_E8M0
    return abi.WEFT_MOE_QUANTIZE_POWER_OF_TWO if round_scale else abi.WEFT_MOE_QUANTIZE


class Latency(Base):
    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int,
        hidden: int,
        num_ranks: int,
        num_experts: int,
        num_topk: int = abi.WEFT_MOE_MAX_ROUTES,
    ) -> int:
        """The `num_rdma_bytes` that this mode needs, whatever the ranks and experts. `num_topk` makes it smaller."""
        return scratch_hint(num_max_dispatch_tokens_per_rank, hidden, num_topk)

    def clean_low_latency_buffer(self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int) -> None:
        """Does nothing: no call leaves anything to clean."""

    @collective("dispatch", low_latency=True)
    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
    ) -> tuple[Tensor | tuple[Tensor, Tensor], Tensor, Handle, EventOverlap, Hook | None]:
        """Collective. Returns [L, R * M, H] rows, with FP8 in a pair with their scales; how many of each expert's are
        filled; a handle; the call's end; and, if asked for, the hook without which the call has only sent."""
        refuse(dispatch_wait_recv_cost_stats=dispatch_wait_recv_cost_stats)
        form, most = _format(use_fp8, round_scale, use_ue8m0), num_max_dispatch_tokens_per_rank
        if most < 1:
            raise InvalidError(f"num_max_dispatch_tokens_per_rank is {most}; give a positive number")
        local, rows = num_experts // self.group_size, most * self.group_size
        with self._call_or_send(async_finish, return_recv_hook) as call:
            args = abi.weft_moe_dispatch_args(
                input=call.given(x, "x", torch.bfloat16, None, None),
                hidden=x.shape[1],
                format=form,
                route=True,
                routes=call.given(topk_idx, "topk_idx", torch.int64, len(x), None),
                totals=call.optional(cumulative_local_expert_recv_stats, "the statistics", torch.int32, local),
            )
            batch = abi.weft_moe_batch(
                tokens=len(x), max_tokens=most, routes=topk_idx.shape[1], experts=num_experts, by_expert=True
            )
            handle = self._moes[-1].new_handle(call, batch, args.hidden, rows)
            values = call.empty(torch.float8_e4m3fn if use_fp8 else torch.bfloat16, local, rows, args.hidden)
            counts, scales, width = call.empty(torch.int32, local + 1), None, count_scales(args.hidden)
            if form == abi.WEFT_MOE_QUANTIZE_E8M0:
                scales = call.empty(torch.int32, local, -(-width // 4), rows).mT
            elif use_fp8:
                scales = call.empty(torch.float32, local, width, rows).mT
            args.output, args.out_scales, args.counts = address(values), address(scales), address(counts)
            hook = self._launch(call, "weft_moe_dispatch", batch, args, return_recv_hook)
        return values if scales is None else (values, scales), counts[:local], handle, call.end, hook

    @collective("combine", low_latency=True)
    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: Handle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
    ) -> tuple[Tensor, EventOverlap, Hook | None]:
        """Collective. Returns the weighted sum of each token's rows, the call's end, and the hook if asked for. With
        `zero_copy` the rows are not those of `x`, but those of `get_next_low_latency_combine_buffer`."""
        refuse(use_logfmt=use_logfmt, combine_wait_recv_cost_stats=combine_wait_recv_cost_stats)
        with self._call_or_send(async_finish, return_recv_hook) as call:
            batch = self._moes[-1].batch_of(handle, call, by_expert=True)
            shape = self._shape_of(handle)
            if zero_copy and shape not in self._combine_buffers:
                raise InvalidError("zero_copy has no rows to combine; fill get_next_low_latency_combine_buffer first")
            at = call.given(self._combine_buffers[shape][0] if zero_copy else x, "x", torch.bfloat16, *shape[:2], None)
            hidden = handle.hidden if zero_copy else x.shape[2]
            sums = call.empty(torch.bfloat16, handle.tokens, hidden) if out is None else out
            args = abi.weft_moe_combine_args(
                hidden=hidden,
                input=at,
                output=call.given(sums, "out", torch.bfloat16, handle.tokens, hidden),
                routes=call.given(topk_idx, "topk_idx", torch.int64, handle.tokens, handle.routes),
                weights=call.given(topk_weights, "topk_weights", torch.float32, handle.tokens, handle.routes),
                input_stays=zero_copy,
            )
            hook = self._launch(call, "weft_moe_combine", batch, args, return_recv_hook)
        if zero_copy:
            self._combine_buffers[shape].reverse()
        return sums, call.end, hook

    @if_unbound(lambda buffer, *_: buffer._refuse_combine_buffer())
    def get_next_low_latency_combine_buffer(self, handle: Handle) -> Tensor:
        """Where the experts may leave their rows for peers to read, until that combine has received. Two such tensors
        take turns. The first call for a shape makes them, and is collective."""
        self._check_for_combine_buffer(handle)
        shape = self._shape_of(handle)
        if shape not in self._combine_buffers:
            self._combine_buffers[shape] = list(self.comm.symmetric((2, *shape), torch.bfloat16))
        rows = self._combine_buffers[shape][0]
        if self._moes[-1].is_lent(rows):
            raise ExhaustedError("both buffers are in combines that have only sent; call the first one's hook")
        return rows

    def _check_for_combine_buffer(self, handle: Handle) -> None:
        """The very first call is collective whatever its handle, so then the ranks tell each other of a refusal."""
        try:
            self._moes[-1].batch_of(handle, Call(self._device), by_expert=True)
        except InvalidError:
            self._refuse_combine_buffer()
            raise
        if not self._combine_buffers and b"\1" in (refusals := self.comm.bootstrap.allgather(b"\0")):
            rank = refusals.index(b"\1")
            raise MismatchError(f"rank {rank} had its get_next_low_latency_combine_buffer refused; see its error")

    def _refuse_combine_buffer(self) -> None:
        if not self._combine_buffers:
            self.comm.bootstrap.allgather(b"\1")

    def _shape_of(self, handle: Handle) -> tuple[int, int, int]:
        return handle.experts // self.group_size, handle.rows, handle.hidden

    def _call_or_send(self, async_finish: bool, only_sends: bool) -> contextlib.AbstractContextManager[Call]:
        if async_finish and only_sends:
            raise InvalidError("a hook receives on the current stream; leave out async_finish")
        return self._call(async_finish)

    def _launch(self, call: Call, name: str, batch: abi.weft_moe_batch, args: Any, only_sends: bool) -> Hook | None:
        if only_sends:
            return self._moes[-1].send(call, name, batch, args)
        self._moes[-1].launch(call, name, batch, args)
        return None
