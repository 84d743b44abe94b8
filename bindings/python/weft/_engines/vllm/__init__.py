"""The plugin for vLLM. What only workers need is imported when they make their groups."""

from typing import Any

from vllm import envs
from vllm.config import PassConfig
from vllm.config import vllm as configuration
from vllm.platforms import current_platform
from vllm.ray.ray_env import DEFAULT_ENV_VAR_PREFIXES

from weft import __version__
from weft._engines.hooks import replace, wrap

# The platform's own class, which still serves the groups that are not tensor-parallel.
PLATFORM_COMMUNICATOR: str = current_platform.get_device_communicator_cls()


def overlaps_allreduces(config: Any) -> bool:
    """vLLM then switches microbatches at each allreduce, which a fused call would go past."""
    return bool(config.parallel_config.enable_dbo and config.parallel_config.dbo_schedule == "all-reduce-overlap")


def _fuses(config: Any) -> bool:
    """vLLM's own answer is no in batch-invariant mode, and wherever FlashInfer's kernel does not run."""
    return bool(config.parallel_config.tensor_parallel_size > 1) and not overlaps_allreduces(config)


def install() -> None:
    communicator = staticmethod(lambda: "weft._engines.vllm.communicator.create")
    replace(type(current_platform), "get_device_communicator_cls", communicator)
    for level in configuration.OPTIMIZATION_LEVEL_TO_CONFIG.values():
        passes = level["compilation_config"]["pass_config"]
        if passes["fuse_allreduce_rms"]:
            passes["fuse_allreduce_rms"] = _fuses
    # With no size that suits FlashInfer, models do not call it, and vLLM compiles no second graph for larger batches.
    replace(PassConfig, "default_fi_allreduce_fusion_max_size_mb", staticmethod(dict))
    # Graphs that were compiled with and without the plugin must not meet in the cache.
    wrap(envs, "compile_factors", lambda factors: factors() | {"weft": __version__})
    DEFAULT_ENV_VAR_PREFIXES.add("WEFT_")  # or Ray's workers would go without the plugin, and say nothing
