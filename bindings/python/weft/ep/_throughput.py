"""The mode for many tokens: a rank gets one row for each token that names any of its experts."""

import ctypes

import numpy
import torch
from torch import Tensor

from weft._errors import InvalidError
from weft._native import abi
from weft.ep._base import Base, collective
from weft.ep._config import Config
from weft.ep._moe import Handle, count_scales
from weft.ep._streams import Call, EventOverlap, address

Rows = Tensor | tuple[Tensor, Tensor]
"""bf16; or e4m3, and its f32 scales."""


def _read_rows(call: Call, x: Rows, tokens: int, config: Config | None) -> abi.weft_moe_dispatch_args:
    values, scales = x if isinstance(x, tuple) else (x, None)
    args = abi.weft_moe_dispatch_args(
        input=call.given(values, "x", torch.bfloat16 if scales is None else torch.float8_e4m3fn, tokens, None),
        hidden=values.shape[1],
        blocks=config and config.num_sms,
    )
    if scales is not None:
        call.tensors.append(scales)
        args.scales = call.given(scales.contiguous(), "x's scales", torch.float32, tokens, count_scales(args.hidden))
        args.format = abi.WEFT_MOE_E4M3
    return args


def _make_rows(call: Call, args: abi.weft_moe_dispatch_args, rows: int, out: Tensor | None) -> Rows:
    dtype = torch.float8_e4m3fn if args.format else torch.bfloat16
    values = call.empty(dtype, rows, args.hidden) if out is None else out[:rows]
    call.given(values, "the start of out", dtype, rows, args.hidden)
    args.direct = out is not None
    scales = call.empty(torch.float32, rows, count_scales(args.hidden)) if args.format else None
    args.rows, args.output, args.out_scales = rows, address(values), address(scales)
    return values if scales is None else (values, scales)


class Throughput(Base):
    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor, EventOverlap]:
        """Local. Returns how many tokens go to each rank, to each domain (None if there is one) and to each expert;
        the [T, R] mask of the ranks that each goes to; and the call's end."""
        with self._call(async_finish, previous_event) as call:
            routes = call.given(topk_idx, "topk_idx", torch.int64, None, None)
            batch = abi.weft_moe_batch(tokens=len(topk_idx), routes=topk_idx.shape[1], experts=num_experts)
            by_rank, by_expert = call.empty(torch.int32, self.group_size), call.empty(torch.int32, max(num_experts, 0))
            by_domain = call.empty(torch.int32, self._domains) if self._domains > 1 else None
            in_rank = call.empty(torch.bool, len(topk_idx), self.group_size)
            layout = abi.weft_moe_layout(
                by_rank=address(by_rank),
                by_domain=address(by_domain),
                by_expert=address(by_expert),
                in_rank=address(in_rank),
            )
            self._moes[0].launch(call, "weft_moe_lay_out", batch, routes, layout)
        return by_rank, by_domain, by_expert, in_rank, call.end

    @collective("dispatch")
    def dispatch(
        self,
        x: Rows,
        handle: Handle | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
        *,
        out: Tensor | None = None,
    ) -> tuple[Rows, Tensor | None, Tensor | None, list[int] | None, Handle | None, EventOverlap]:
        """Collective. Returns this rank's rows, their routes and weights, its experts' counts, a handle, and the call's
        end. The host waits for the counts, unless `num_worst_tokens` says how many rows to make; the list is then
        empty. With a `handle`, tokens go where they went before, and only rows come back.

        Of the layout it needs only the length of `num_tokens_per_expert`, or without `topk_idx` also the mask.
        `out`, given by all ranks or none, lies in a window of the buffer's comm, and peers write the rows at its start.
        """
        moe = self._moes[0]
        with self._call(async_finish, previous_event) as call:
            if handle is not None:
                if topk_idx is not None or topk_weights is not None:
                    raise InvalidError("a handle has its routes already; leave out topk_idx and topk_weights")
                batch = moe.batch_of(handle, call, by_expert=False)
                args = _read_rows(call, x, handle.tokens, config)
                rows = _make_rows(call, args, handle.rows, out)
                moe.launch(call, "weft_moe_dispatch", batch, args)
                return rows, None, None, None, None, call.end

            if num_tokens_per_expert is None:
                raise InvalidError("pass a handle, or the num_tokens_per_expert of get_dispatch_layout")
            routes = self._routes_to_ranks(call, is_token_in_rank) if topk_idx is None else topk_idx
            at = call.given(routes, "topk_idx", torch.int64, None, None)
            tokens, width = routes.shape
            experts = self.group_size if topk_idx is None else len(num_tokens_per_expert)
            batch = abi.weft_moe_batch(tokens=tokens, routes=width, experts=experts, alignment=expert_alignment)
            args = _read_rows(call, x, tokens, config)
            args.weights = call.optional(topk_weights, "topk_weights", torch.float32, tokens, width)
            handle, counts = moe.new_handle(call, batch, args.hidden, num_worst_tokens), []
            if num_worst_tokens > 0:
                args.route, args.routes = True, at
            else:
                if topk_idx is None:  # checked ahead of the routing, after which peers wait on the host
                    call.given(num_tokens_per_expert, "num_tokens_per_expert", torch.int32, None)
                *counts, coming = self._route(call, batch, at)
                # Too short an `out` is an overflow, which the kernel reports to all: peers could not foresee it.
                handle = handle._replace(rows=coming if out is None else min(coming, len(out)))
                if topk_idx is None:
                    counts = self._gather_counts(num_tokens_per_expert, batch.alignment or 1)
            rows = _make_rows(call, args, handle.rows, out)
            own_routes = None if topk_idx is None else call.empty(torch.int64, handle.rows, width)
            own_weights = None if topk_weights is None else call.empty(torch.float32, handle.rows, width)
            args.out_routes, args.out_weights = address(own_routes), address(own_weights)
            moe.launch(call, "weft_moe_dispatch", batch, args)
        return rows, own_routes, own_weights, counts, handle, call.end

    def _route(self, call: Call, batch: abi.weft_moe_batch, routes: int) -> list[int]:
        if self._side is not None and torch.cuda.is_current_stream_capturing():
            raise InvalidError("a graph cannot wait for the number of rows; pass num_worst_tokens")
        counts = call.empty(torch.int32, batch.experts // self.group_size + 1)
        self._moes[0].launch(call, "weft_moe_route", batch, routes, address(counts))
        numbers: list[int] = counts.tolist()
        self.comm.check()
        return numbers

    def _routes_to_ranks(self, call: Call, mask: Tensor | None) -> Tensor:
        """With only a mask, each rank stands for one expert."""
        if mask is None:
            raise InvalidError("pass topk_idx, or is_token_in_rank")
        call.given(mask, "is_token_in_rank", torch.bool, None, self.group_size)
        if self.group_size > abi.WEFT_MOE_MAX_ROUTES and (mask.sum(1) > abi.WEFT_MOE_MAX_ROUTES).any():
            raise InvalidError(f"a token goes to more than {abi.WEFT_MOE_MAX_ROUTES} ranks, which is the limit")
        ranks = torch.arange(self.group_size, device=mask.device).where(mask, -1)
        return ranks.topk(min(self.group_size, abi.WEFT_MOE_MAX_ROUTES)).values

    def _gather_counts(self, by_expert: Tensor, alignment: int) -> list[int]:
        parts = self.comm.bootstrap.allgather(by_expert.cpu().numpy().tobytes())
        counts = numpy.frombuffer(b"".join(parts), numpy.int32).reshape(len(parts), len(parts), -1)[:, self.rank].sum(0)
        return [-(-int(count) // alignment) * alignment for count in counts]

    @collective("combine")
    def combine(
        self,
        x: Tensor,
        handle: Handle,
        topk_weights: Tensor | None = None,
        bias: Tensor | tuple[Tensor, Tensor] | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Collective. Returns the unweighted sum of each token's rows and biases, the sums of the rows' `topk_weights`,
        and the call's end. If `x` lies in a window of the buffer's comm, peers read it there."""
        with self._call(async_finish, previous_event) as call:
            batch = self._moes[0].batch_of(handle, call, by_expert=False)
            at = call.given(x, "x", torch.bfloat16, None, None)
            rows, hidden = x.shape
            first, second = bias if isinstance(bias, tuple) else (bias, None)
            biases = (call.optional(each, "bias", torch.bfloat16, handle.tokens, hidden) for each in (first, second))
            sums = call.empty(torch.bfloat16, handle.tokens, hidden)
            weights = None if topk_weights is None else call.empty(torch.float32, handle.tokens, handle.routes)
            args = abi.weft_moe_combine_args(
                hidden=hidden,
                input=at,
                rows=rows,
                output=address(sums),
                biases=(ctypes.c_void_p * 2)(*biases),
                in_weights=call.optional(topk_weights, "topk_weights", torch.float32, rows, handle.routes),
                out_weights=address(weights),
                blocks=config and config.num_sms,
            )
            self._moes[0].launch(call, "weft_moe_combine", batch, args)
        return sums, weights, call.end
