"""vLLM's device communicator for a tensor-parallel group."""

from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config_or_none
from vllm.logger import init_logger
from vllm.utils.import_utils import resolve_obj_by_qualname

from weft._engines import ops
from weft._engines.group import Group, stage_graph_inputs
from weft._engines.vllm import PLATFORM_COMMUNICATOR, fusion
from weft._errors import UnsupportedError

_TENSOR_PARALLEL = ("tp", "etp")

_Platform: Any = resolve_obj_by_qualname(PLATFORM_COMMUNICATOR)


class Communicator(_Platform):
    """Sends, broadcasts and all-to-alls stay with the platform's class."""

    def __init__(self, *, unique_name: str, **keywords: Any) -> None:
        # Under another name, the group gets none of vLLM's own allreduce kernels, nor their buffers.
        super().__init__(unique_name=f"weft:{unique_name}", **keywords)
        self.unique_name = unique_name
        self.weft = Group(unique_name, self.cpu_group, self.device, envs.VLLM_BATCH_INVARIANT)
        init_logger("vllm.weft").info_once("Group %s runs on weft.", unique_name)

    def _log_all_reduce_backend_selection(self) -> None:
        """It would name NCCL."""

    def all_reduce(self, input_: Tensor) -> Tensor:
        """vLLM tells its compiler that the sum has the input's layout."""
        total = ops.allreduce(self.unique_name, input_)
        return total if input_.is_contiguous() else torch.empty_like(input_).copy_(total)

    def all_gather(self, input_: Tensor, dim: int = -1) -> Tensor:
        return self.weft.allgather(input_, dim)

    def all_gatherv(
        self, input_: Tensor | list[Tensor], dim: int = 0, sizes: list[int] | None = None
    ) -> Tensor | list[Tensor]:
        if isinstance(input_, Tensor):
            return self.weft.allgather(input_, dim, sizes)
        return [self.weft.allgather(each, dim, sizes) for each in input_]

    def reduce_scatter(self, input_: Tensor, dim: int = -1) -> Tensor:
        return self.weft.reduce_scatter(input_, dim)

    def reduce_scatterv(self, input_: Tensor, dim: int = -1, sizes: list[int] | None = None) -> Tensor:
        return self.weft.reduce_scatter(input_, dim, sizes)

    def reduce_scatterv_into_output(
        self, input_: Tensor, output: Tensor, dim: int = -1, sizes: list[int] | None = None
    ) -> Tensor:
        if dim % input_.dim():
            return output.copy_(self.weft.reduce_scatter(input_, dim, sizes))
        ops.reduce_scatter(self.unique_name, input_, output, sizes)
        return output

    def checkpoint_prepare(self) -> None:
        raise UnsupportedError(
            "a worker on weft maps its peers' memory, so it cannot be checkpointed; unset WEFT_PLUGIN"
        )

    def destroy(self) -> None:
        self.weft.close()
        super().destroy()


def create(*, unique_name: str, **keywords: Any) -> Any:
    if unique_name.partition(":")[0] not in _TENSOR_PARALLEL:
        return _Platform(unique_name=unique_name, **keywords)
    config = get_current_vllm_config_or_none()
    if config and config.use_cumem_cudagraph_pool:
        stage_graph_inputs()
    fusion.install_for(config)
    return Communicator(unique_name=unique_name, **keywords)
