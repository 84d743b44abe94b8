"""Sends vLLM's fusions of an allreduce and a norm to weft: that of its compiler, and those that models call by hand."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from torch import Tensor
from vllm.compilation.passes.pass_manager import PostGradPassManager
from vllm.compilation.passes.utility.noop_elimination import NoOpEliminationPass
from vllm.distributed import get_tp_group
from vllm.model_executor.layers import fused_allreduce_gemma_rms_norm as gemma
from vllm.model_executor.layers.fusion.quant_activation import QuantizedActivation
from vllm.model_executor.layers.quantization.utils.quant_utils import kFp8DynamicTokenSym, kFp8StaticTensorSym
from vllm.models.common.ops import fused_allreduce_rms_norm as plain
from vllm.platforms import current_platform

from weft._engines import ops
from weft._engines.hooks import replace, wrap
from weft._engines.vllm import overlaps_allreduces
from weft._engines.vllm.fusion_pass import FusionPass


def _configure(configure: Callable[..., None], manager: Any, config: Any) -> None:
    """The option is hidden from vLLM, which would add its own pass and make FlashInfer's buffers."""
    options = config.compilation_config.pass_config
    wanted, options.fuse_allreduce_rms = options.fuse_allreduce_rms, False
    try:
        configure(manager, config)
    finally:
        options.fuse_allreduce_rms = wanted
    if wanted:
        # It goes ahead of the other fusions, which would take the norm for themselves.
        place = sum(isinstance(each, NoOpEliminationPass) for each in manager.passes)
        manager.passes.insert(place, FusionPass(config))


def _fused(
    gamma_offset: float, unfused: Callable[..., Any], hidden_states: Tensor, residual: Tensor | None, norm: Any
) -> Any:
    group = get_tp_group().unique_name
    partial_variance = getattr(norm, "variance_size_override", None) is not None
    if group not in ops.colls or partial_variance or not ops.can_fuse(hidden_states, residual, norm.weight):
        return unfused(hidden_states, residual, norm)
    new_residual, normed = ops.allreduce_rmsnorm(
        group, hidden_states, residual, norm.weight, norm.variance_epsilon, gamma_offset, None, True, None, 0
    )
    return normed, new_residual


def _fused_with_codes(
    hidden_states: Tensor, residual: Tensor, weight: Tensor, eps: float, scale: Tensor | None, key: Any
) -> tuple[Any, Tensor, Tensor] | None:
    """After None, the model makes an allreduce, and normalises and quantises in a kernel of its own."""
    if key not in (kFp8StaticTensorSym, kFp8DynamicTokenSym) or not ops.can_fuse(hidden_states, residual, weight):
        return None
    new_residual, normed, codes, *scales = ops.allreduce_rmsnorm(
        get_tp_group().unique_name, hidden_states, residual, weight, eps, 1.0, scale, True, key.dtype, len(weight)
    )
    quantised = QuantizedActivation(
        data=codes,
        scale=scales[0] if scales else scale,
        orig_dtype=normed.dtype,
        orig_shape=normed.shape,
        quant_key=key,
    )
    return quantised, normed, new_residual


@functools.cache
def _install_pass() -> None:
    wrap(PostGradPassManager, "configure", _configure)


@functools.cache
def _install_functions() -> None:
    wrap(plain, "fused_allreduce_rms_norm", functools.partial(_fused, 0.0))
    wrap(gemma, "fused_allreduce_gemma_rms_norm", functools.partial(_fused, 1.0))


def install_for(config: Any) -> None:
    _install_pass()
    if config and overlaps_allreduces(config):
        return
    _install_functions()
    # Importing Qwen's function imports its whole family of models.
    model = config and config.model_config
    if model and model.hf_text_config.model_type.startswith("qwen3_5") and not current_platform.is_rocm():
        qwen = importlib.import_module("vllm.models.qwen3_5.nvidia.ops.fused_allreduce_norm_quant")
        replace(qwen, "fused_allreduce_gemma_rms_norm_quant", _fused_with_codes)
