"""The plugin for SGLang: its group coordinator for a tensor-parallel group."""

import importlib
import logging
from typing import Any

import torch
from sglang.srt.distributed.parallel_state import GroupCoordinator
from sglang.srt.environ import envs
from torch import Tensor

from weft._engines import ops
from weft._engines.group import Group, stage_graph_inputs
from weft._errors import DTypeError, UnsupportedError

_TENSOR_PARALLEL = ("tp", "attention_tp", "moe_tp", "moe_ep", "shared_experts_tp", "lm_head_vp")
_OWN_KERNELS = ("use_custom_allreduce", "use_quick_allreduce", "use_mscclpp", "use_torch_symm_mem_all_reduce")


class Coordinator(GroupCoordinator):
    """Sends, broadcasts and all-to-alls stay with SGLang's class. Deterministic mode needs no other path."""

    def __init__(self, **keywords: Any) -> None:
        if "mooncake" in keywords["torch_distributed_backend"]:
            raise UnsupportedError("a worker on weft ends when a peer does, so it cannot be elastic; unset WEFT_PLUGIN")
        super().__init__(**keywords | dict.fromkeys(_OWN_KERNELS, False))
        if envs.SGLANG_MEMORY_SAVER_CUDA_GRAPH.get():
            stage_graph_inputs()
        deterministic = envs.SGLANG_ENABLE_DETERMINISTIC_INFERENCE.get()
        self.weft = Group(self.unique_name, self.cpu_group, self.device, deterministic)
        importlib.import_module("weft._engines.sglang.layers").install()  # which only workers should import
        logging.getLogger("sglang.weft").info("Group %s runs on weft.", self.unique_name)

    def all_reduce(self, input_: Tensor) -> Tensor:
        return ops.allreduce(self.unique_name, input_)

    def _all_reduce_in_place(self, input_: Tensor) -> None:
        """Data-parallel attention calls this, from inside an op of SGLang's."""
        ops.colls[self.unique_name].allreduce(input_)

    def all_gather(self, input_: Tensor, dim: int = -1, output_tensor_list: list[Tensor] | None = None) -> Any:
        if output_tensor_list is None:
            return self.weft.allgather(input_, dim)
        sizes = [output.numel() for output in output_tensor_list]
        for output, part in zip(
            output_tensor_list, self.weft.allgather(input_.flatten(), 0, sizes).split_with_sizes(sizes)
        ):
            output.copy_(part.view_as(output))
        return None

    def all_gather_into_tensor(self, output: Tensor, input: Tensor) -> None:
        ops.allgather(self.unique_name, input, output, None)

    _all_gather_into_tensor = all_gather_into_tensor

    def all_gatherv(
        self, input_: Tensor | list[Tensor], sizes: list[int] | None = None, output: Tensor | None = None
    ) -> list[Tensor]:
        if output is None:
            return [
                self.weft.allgather(each, 0, sizes) for each in ([input_] if isinstance(input_, Tensor) else input_)
            ]
        if not isinstance(input_, Tensor):
            raise DTypeError("all_gatherv takes an output only with a single input")
        ops.allgather(self.unique_name, input_, output, sizes)
        return [output]

    def reduce_scatter(self, output: Tensor, input_list: list[Tensor]) -> Tensor:
        parts = [part.flatten() for part in input_list]
        ops.reduce_scatter(self.unique_name, torch.cat(parts), output, [len(part) for part in parts])
        return output

    def reduce_scatter_tensor(self, output: Tensor, input: Tensor) -> Tensor:
        ops.reduce_scatter(self.unique_name, input, output, None)
        return output

    _reduce_scatter_tensor = reduce_scatter_tensor

    def reduce_scatterv(self, input_: Tensor, output: Tensor | None = None, sizes: list[int] | None = None) -> Tensor:
        if output is None:
            return self.weft.reduce_scatter(input_, 0, sizes)
        ops.reduce_scatter(self.unique_name, input_, output, sizes)
        return output

    def fused_allreduce_rmsnorm(
        self, input_: Tensor, residual_inp_: Tensor, weight_: Tensor, eps: float
    ) -> tuple[Tensor, Tensor] | None:
        if not ops.can_fuse(input_, residual_inp_, weight_):
            return None
        residual, norm = ops.allreduce_rmsnorm(
            self.unique_name, input_, residual_inp_, weight_, eps, 0.0, None, True, None, 0
        )
        return norm, residual

    def fused_allreduce_rmsnorm_quant_per_group(
        self,
        input_: Tensor,
        residual_inp_: Tensor,
        weight_: Tensor,
        eps: float,
        group_size: int = 128,
        emit_bf16: bool = False,
        transpose_scale: bool = False,
    ) -> tuple[Tensor, ...] | None:
        from sglang.kernels.ops.quantization.fp8_kernel import fp8_dtype

        if group_size != 128 or input_.shape[-1] % group_size or not ops.can_fuse(input_, residual_inp_, weight_):
            return None
        residual, *norm, codes, scales = ops.allreduce_rmsnorm(
            self.unique_name, input_, residual_inp_, weight_, eps, 0.0, None, emit_bf16, fp8_dtype, group_size
        )
        return codes, residual, scales.mT.contiguous().mT if transpose_scale else scales, *norm

    def destroy(self) -> None:
        self.weft.close()
        super().destroy()


def _new(cls: type, *arguments: Any, **keywords: Any) -> Any:
    on_weft = keywords.get("group_name") in _TENSOR_PARALLEL and len(keywords["group_ranks"][0]) > 1
    return object.__new__(Coordinator if on_weft else cls)


def install() -> None:
    GroupCoordinator.__new__ = staticmethod(_new)
