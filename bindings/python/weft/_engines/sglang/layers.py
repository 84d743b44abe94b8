"""Sends to weft what SGLang's layers do past their groups: the fusion of an allreduce and a norm, and the gathering of
logits."""

import functools
from collections.abc import Callable
from typing import Any

from sglang.kernels.ops.quantization.fp8_kernel import fp8_dtype
from sglang.srt.distributed.device_communicators import triton_symm_mem_ag, vocab_gather
from sglang.srt.layers import layernorm
from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.layers.layer_boundary.residual import add_norm
from sglang.srt.layers.moe.utils import post_experts_reduction_group
from sglang.srt.runtime_context import get_exec, get_parallel
from torch import Tensor

from weft._engines import ops
from weft._engines.hooks import replace, wrap


def _fuses(batch_size: int) -> bool:
    """Deterministic mode sets the switch that turns FlashInfer's fusion off, and weft's has no need of that."""
    options = get_exec()
    if options.deterministic.rl_on_policy_target:  # norms must then round exactly as the trainer's do
        return False
    turned_off = (
        options.comm.enforce_disable_flashinfer_allreduce_fusion
        and not options.deterministic.enable_deterministic_inference
    )
    return not (turned_off or options.comm.enable_quant_communications or is_dp_attention_enabled()) and batch_size > 0


def _gamma_offset(norm: Any) -> float | None:
    """None if the norm computes or rounds in another way than the fused call."""
    if type(norm) is layernorm.GemmaRMSNorm:
        return 1.0
    if type(norm) is not layernorm.RMSNorm or not norm.has_weight or vars(norm).get("x_pad_to_multiple"):
        return None
    unusual = norm.variance_size_override, norm.cast_x_before_out_mul, norm.fp32_residual, norm.override_orig_dtype
    return None if any(unusual) else 0.0


def _allreduce_and_norm(
    norm_module: Any,
    x: Tensor,
    residual: Tensor | None,
    post_residual_addition: Tensor | None,
    weight: Tensor,
    use_attn_tp_group: bool = True,
) -> Any:
    """The caller counts on its residual to stay as it is."""
    norm, group = norm_module, get_parallel().attn_tp_group if use_attn_tp_group else post_experts_reduction_group()
    if residual is None or group.world_size == 1:
        return norm.forward(x, residual, post_residual_addition)
    if post_residual_addition is not None:
        residual = residual + post_residual_addition
    offset = _gamma_offset(norm)
    if offset is None or not ops.can_fuse(x, residual, norm.weight):
        return norm.forward(group.all_reduce(x), residual.clone(), None)
    scale = layernorm._fp8_static_input_scale(getattr(norm, "_quant_linear", None))
    codes = None if scale is None else fp8_dtype
    new_residual, output = ops.allreduce_rmsnorm(
        group.unique_name, x, residual, norm.weight, norm.variance_epsilon, offset, scale, scale is None, codes, 0
    )
    return output if scale is None else (output, scale, x.dtype), new_residual


def _without_multimem(initialise: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
    initialise(*arguments, **keywords | {"enabled": False})


@functools.cache
def install() -> None:
    replace(add_norm, "flashinfer_ar_fusion_applies", _fuses)
    replace(layernorm, "_forward_with_allreduce_fusion", _allreduce_and_norm)
    # Both then gather by the group, as they do on a machine without multicast.
    wrap(triton_symm_mem_ag.MultimemAllGatherer, "__init__", _without_multimem)
    replace(vocab_gather, "_nvlink_lease", lambda *arguments, **keywords: None)
