"""vLLM's own groups, layers, compiler and NCCL wrapper in its batch-invariant mode, on each rank of a job."""

import os
from unittest import mock

import pytest
import torch
from vllm import distributed, envs
from vllm.config import set_current_vllm_config
from vllm.config.utils import Range
from vllm.engine.arg_utils import EngineArgs

import weft
from tests.engines import checks
from tests.engines.checks import DEVICE, RANK, RANKS, UNEVEN, drawn, on_each_rank, summed

WIDTH = 256

calls = checks.calls


@pytest.fixture(scope="module", autouse=True)
def config(tmp_path_factory):
    """Making the arguments loads the plugins."""
    with mock.patch.dict(os.environ, VLLM_BATCH_INVARIANT="1", VLLM_USE_BREAKABLE_CUDAGRAPH="0"):
        made = EngineArgs(
            checks.small_model(tmp_path_factory.mktemp("model")),
            tensor_parallel_size=RANKS,
            skip_tokenizer_init=True,
            distributed_executor_backend="external_launcher",
            compilation_config={"pass_config": {"fuse_norm_quant": False, "fuse_act_quant": False}},
        ).create_engine_config()
        with set_current_vllm_config(made), torch.inference_mode():
            distributed.init_distributed_environment(RANKS, RANK, "env://", checks.LOCAL_RANK, "gloo")
            distributed.initialize_model_parallel(RANKS)
            yield made
            distributed.destroy_model_parallel()
            distributed.destroy_distributed_environment()


@pytest.fixture
def group():
    return distributed.get_tp_group()


def with_weight(layer, weight):
    layer.to(DEVICE, weight.dtype).weight.data = weight
    return layer


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_allreduce_leaves_its_input_and_keeps_its_layout(calls, dtype):
    parts = on_each_rank(5, 33, dtype=dtype)
    x = parts[RANK].clone()
    total = distributed.tensor_model_parallel_all_reduce(x.T)
    assert torch.equal(total, summed(parts).T) and total.stride() == x.T.stride()
    assert torch.equal(x, parts[RANK]) and calls == ["allreduce"]


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_even_parts_along_any_dimension(calls, dim):
    parts = on_each_rank(RANKS, 2 * RANKS, 3 * RANKS)
    assert torch.equal(distributed.tensor_model_parallel_all_gather(parts[RANK], dim), torch.cat(parts, dim))
    scattered = distributed.tensor_model_parallel_reduce_scatter(parts[RANK], dim)
    assert torch.equal(scattered, summed(parts).chunk(RANKS, dim)[RANK])
    assert calls == ["allgather", "reduce_scatter"]


@pytest.mark.parametrize("sizes", UNEVEN)
def test_uneven_parts(group, calls, sizes):
    parts = on_each_rank(sum(sizes), 7)
    wholes, mine = [parts[0], parts[1] > 0], summed(parts).split(sizes)[RANK]
    gathered = group.all_gatherv([whole.split(sizes)[RANK] for whole in wholes], sizes=sizes)
    assert all(map(torch.equal, gathered, wholes))
    assert torch.equal(group.reduce_scatterv(parts[RANK], 0, sizes), mine)
    output = torch.empty_like(mine)
    group.reduce_scatterv_into_output(parts[RANK], output, 0, sizes)
    assert torch.equal(output, mine)
    assert calls == ["allgatherv"] * 2 + ["reduce_scatterv"] * 2


def test_a_batch_may_be_empty(group):
    from vllm.models.common.ops.fused_allreduce_rms_norm import fused_allreduce_rms_norm

    x, nothing = drawn(0, 0, WIDTH), [0] * RANKS
    outputs = [group.all_reduce(x), group.all_gather(x, 0), group.reduce_scatter(x, 0)]
    outputs += group.all_gatherv(x, sizes=nothing), group.reduce_scatterv(x, 0, nothing)
    outputs += fused_allreduce_rms_norm(x, x, make_norm(False, drawn(1, WIDTH)))
    assert {output.shape for output in outputs} == {x.shape}


def test_sizes_that_do_not_add_up_are_refused(group):
    with pytest.raises(weft.SizeError, match="do not add up"):
        group.reduce_scatterv(drawn(0, RANKS + 1, 4), 0, [1] * RANKS)


def test_parallel_layers(calls):
    from vllm.model_executor.layers.linear import ColumnParallelLinear, RowParallelLinear
    from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding

    table, first, second = (drawn(seed, 64 * RANKS, 64 * RANKS, dtype=torch.float32).round() for seed in range(3))
    with DEVICE:
        layers = (
            VocabParallelEmbedding(*table.shape),
            ColumnParallelLinear(*first.shape, bias=False, gather_output=True, return_bias=False),
            RowParallelLinear(*second.shape, bias=False, input_is_parallel=False, return_bias=False),
        )
    for layer, weight in zip(layers, (table, first, second)):
        layer.weight_loader(layer.weight, weight)
        layer.quant_method.process_weights_after_loading(layer)
    tokens = torch.arange(0, len(table), 13, device=DEVICE)
    # Batch-invariant products need a GPU, and vLLM would compile the embedding's mask.
    with mock.patch.dict(os.environ, VLLM_BATCH_INVARIANT="0"), torch.compiler.set_stance("force_eager"):
        assert torch.equal(torch.nn.Sequential(*layers)(tokens), table[tokens] @ first.T @ second.T)
    assert calls == ["allreduce", "allgather", "allreduce"]


def test_other_groups_stay_with_vllm(calls):
    other = distributed.init_model_parallel_group([list(range(RANKS))], checks.LOCAL_RANK, "gloo", group_name="dp")
    assert other.all_reduce(torch.ones(4, device=DEVICE)).tolist() == [RANKS] * 4 and calls == []
    other.destroy()


@pytest.mark.parametrize("offloaded", [False, True])
def test_graphs_that_sleep_offloads_register_nothing(config, monkeypatch, offloaded):
    monkeypatch.setenv("WEFT_GRAPH_REGISTER", "2")
    monkeypatch.setattr(type(config), "use_cumem_cudagraph_pool", offloaded)
    distributed.init_model_parallel_group([list(range(RANKS))], checks.LOCAL_RANK, "gloo", group_name="etp").destroy()
    assert os.environ["WEFT_GRAPH_REGISTER"] == ("0" if offloaded else "2")


def test_a_checkpoint_is_refused(group):
    with pytest.raises(weft.UnsupportedError, match="cannot be checkpointed"):
        group.device_communicator.checkpoint_prepare()


def test_the_cache_of_graphs_knows_of_the_plugin():
    assert envs.compile_factors()["weft"] == weft.__version__


def test_rays_workers_get_the_setting():
    from vllm.ray.ray_env import get_env_vars_to_copy

    assert "WEFT_PLUGIN" in get_env_vars_to_copy()


def compiled(config, function, *arguments):
    """Calls a function as vLLM's passes leave it. Inductor's own steps after them would only take time."""
    from torch._inductor.compile_fx import compile_fx
    from vllm.compilation.passes.inductor_pass import pass_context
    from vllm.compilation.passes.ir.inplace_functionalization import VllmIRInplaceFunctionalizationPass
    from vllm.compilation.passes.pass_manager import PostGradPassManager
    from vllm.ir import enable_torch_wrap

    manager = PostGradPassManager()
    manager.configure(config)

    def passes_only(module, inputs, **_):
        manager(module.graph)
        module.recompile()
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)

    def backend(module, inputs):
        VllmIRInplaceFunctionalizationPass(config)(module.graph)
        module.recompile()
        return compile_fx(module, inputs, **({} if checks.ON_GPU else {"inner_compile": passes_only}))

    torch._dynamo.reset()
    torch._dynamo.mark_dynamic(arguments[0], 0)
    options = {
        "post_grad_custom_post_pass": manager,
        "force_disable_caches": True,
        "enable_auto_functionalized_v2": False,
    }
    with pass_context(Range(1, 8192)), enable_torch_wrap(True), torch._inductor.config.patch(options):
        return torch.compile(function, backend=backend, fullgraph=True)(*arguments)


def make_norm(gemma, gamma, epsilon=3e-4, **options):
    from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm

    return with_weight((GemmaRMSNorm if gemma else RMSNorm)(len(gamma), epsilon, **options), gamma)


@pytest.mark.parametrize("gemma", [False, True])
@pytest.mark.parametrize("adder", [None, "norm", "model"])
def test_the_compiler_fuses_the_norm(config, group, calls, gemma, adder):
    parts, residual, gamma = on_each_rank(5, WIDTH), drawn(0, 5, WIDTH), drawn(1, WIDTH)
    norm = make_norm(gemma, gamma)

    def layer(x, residual):
        x = group.all_reduce(x)
        if adder == "norm":
            return norm(x, residual)
        x = residual[None] + x[None] if adder else x
        return norm(x), x

    torch._dynamo.mark_dynamic(residual, 0)
    output, total = (each.view(5, WIDTH) for each in compiled(config, layer, parts[RANK], residual))
    assert calls == ["allreduce_rmsnorm"]
    assert torch.equal(total, summed(parts) + residual if adder else summed(parts))
    checks.assert_within_one_place(output, checks.normed(total, gamma.double() + gemma, 3e-4))


def test_two_norms_of_one_sum_make_one_call(config, group, calls):
    parts, norms = on_each_rank(5, WIDTH), [make_norm(False, drawn(seed, WIDTH)) for seed in range(2)]

    def layer(x):
        total = group.all_reduce(x)
        return [norm(total) for norm in norms]

    for output, norm in zip(compiled(config, layer, parts[RANK]), norms):
        torch.testing.assert_close(output, checks.normed(summed(parts), norm.weight, 3e-4))
    assert calls == ["allreduce_rmsnorm"]


@pytest.mark.parametrize("keeps_norm", [False, True])
@pytest.mark.parametrize("by_kernel", [False, True])
def test_the_compiler_fuses_the_conversion_to_fp8(config, group, monkeypatch, by_kernel, keeps_norm):
    from vllm.model_executor.layers.quantization.input_quant_fp8 import QuantFP8
    from vllm.model_executor.layers.quantization.utils.quant_utils import GroupShape

    parts, gamma, scale = on_each_rank(5, WIDTH), drawn(1, WIDTH), torch.tensor([0.004], device=DEVICE)
    norm, convert = make_norm(False, gamma), QuantFP8(True, GroupShape.PER_TENSOR, compile_native=False)
    fused = mock.create_autospec(weft.Coll.allreduce_rmsnorm, side_effect=weft.Coll.allreduce_rmsnorm)
    monkeypatch.setattr(weft.Coll, "allreduce_rmsnorm", fused)

    def layer(x, scale):
        output = norm(group.all_reduce(x)[None])
        codes, _ = (convert.forward_cuda if by_kernel else convert.forward_native)(output.view(-1, WIDTH), scale)
        return codes, output if keeps_norm else None

    codes, output = compiled(config, layer, parts[RANK], scale)
    assert fused.call_args.kwargs["codes"].data_ptr() == codes.data_ptr()
    assert ("norm" in fused.call_args.kwargs) == keeps_norm
    wanted = checks.normed(summed(parts), gamma, 3e-4)
    checks.assert_within_one_place(codes, checks.quantised(wanted, scale))
    if keeps_norm:
        checks.assert_within_one_place(output[0], wanted)


def test_the_compiler_leaves_a_conversion_that_pads(config, group):
    from vllm._custom_ops import scaled_fp8_quant

    from weft._engines.vllm.fusion_pass import FusionPass

    norm, scale = make_norm(False, drawn(1, WIDTH)), torch.ones(1, device=DEVICE)
    graphs = []

    def layer(x, scale):
        return scaled_fp8_quant(norm(group.all_reduce(x)), scale, num_token_padding=17)[0]

    def stop_after(self, graph, fuse=FusionPass.__call__):
        fuse(self, graph)
        graphs.append(str(graph))
        raise NotImplementedError  # as vLLM's kernel may be

    with mock.patch.object(FusionPass, "__call__", stop_after), pytest.raises(Exception, match="NotImplementedError"):
        compiled(config, layer, drawn(RANK, 5, WIDTH), scale)
    assert "allreduce_rmsnorm" in graphs[0] and "static_scaled_fp8_quant" in graphs[0]


def test_allreduces_that_overlap_with_compute_are_not_fused(config, monkeypatch):
    from vllm.config.vllm import OPTIMIZATION_LEVEL_TO_CONFIG

    from weft._engines.vllm import fusion

    fuses = OPTIMIZATION_LEVEL_TO_CONFIG[2]["compilation_config"]["pass_config"]["fuse_allreduce_rms"]
    assert fuses(config)
    monkeypatch.setattr(config.parallel_config, "enable_dbo", True)
    monkeypatch.setattr(fusion, "_install_functions", mock.Mock())
    fusion.install_for(config)
    assert not fuses(config) and not fusion._install_functions.called


@pytest.mark.parametrize("obstacle", ["type", "width", "variance", "sum", "option"])
def test_the_compiler_leaves_what_the_fused_call_cannot_do(config, group, calls, monkeypatch, obstacle):
    monkeypatch.setattr(config.compilation_config.pass_config, "fuse_allreduce_rms", obstacle != "option")
    width, dtype = 20 if obstacle == "width" else WIDTH, torch.float32 if obstacle == "type" else torch.bfloat16
    parts, options = on_each_rank(5, width, dtype=dtype), {"var_hidden_size": 64} if obstacle == "variance" else {}
    norm = make_norm(False, drawn(1, width, dtype=dtype), **options)

    residual = drawn(0, 5, width, dtype=dtype)
    wanted = norm.forward_native(summed(parts), residual.clone())
    torch._dynamo.mark_dynamic(residual, 0)

    def layer(x, residual):
        total = group.all_reduce(x)
        twice = total * 2 if obstacle == "sum" else None
        return *norm(total, residual), twice

    torch.testing.assert_close(compiled(config, layer, parts[RANK], residual)[:2], wanted)
    assert calls == ["allreduce"]


@pytest.mark.parametrize("gemma", [False, True])
def test_models_that_fuse_by_hand_give_a_row_the_same_bits_in_any_batch(calls, gemma):
    from vllm.model_executor.layers.fused_allreduce_gemma_rms_norm import fused_allreduce_gemma_rms_norm
    from vllm.models.common.ops.fused_allreduce_rms_norm import fused_allreduce_rms_norm

    fused = fused_allreduce_gemma_rms_norm if gemma else fused_allreduce_rms_norm
    parts, residual, norm = on_each_rank(3000, WIDTH), drawn(0, 3000, WIDTH), make_norm(gemma, drawn(1, WIDTH))
    output, total = fused(parts[RANK], residual, norm)
    assert torch.equal(total, summed(parts) + residual)
    checks.assert_within_one_place(output, checks.normed(total, norm.weight.double() + gemma, 3e-4))
    assert torch.equal(fused(parts[RANK][-2:], residual[-2:], norm)[0], output[-2:])
    assert calls == ["allreduce_rmsnorm"] * 2


@pytest.mark.parametrize("static", [False, True])
def test_qwen_fuses_its_conversion_by_hand(config, calls, static):
    from vllm.model_executor.layers.quantization.utils.quant_utils import kFp8DynamicTokenSym, kFp8StaticTensorSym

    from weft._engines.vllm import fusion

    with mock.patch.object(config.model_config.hf_text_config, "model_type", "qwen3_5_text"):
        fusion.install_for(config)
    from vllm.models.qwen3_5.nvidia.ops.fused_allreduce_norm_quant import fused_allreduce_gemma_rms_norm_quant

    parts, residual, gamma = on_each_rank(5, WIDTH), drawn(0, 5, WIDTH), drawn(1, WIDTH)
    scale, key = (torch.tensor(0.02, device=DEVICE), kFp8StaticTensorSym) if static else (None, kFp8DynamicTokenSym)
    result, output, total = fused_allreduce_gemma_rms_norm_quant(parts[RANK], residual, gamma, 1e-6, scale, key)
    assert torch.equal(total, summed(parts) + residual) and calls == ["allreduce_rmsnorm"]
    checks.assert_within_one_place(output, checks.normed(total, gamma.double() + 1, 1e-6))
    torch.testing.assert_close(result.scale, scale if static else output.float().abs().amax(-1, keepdim=True) / 448)
    checks.assert_within_one_place(result.data, checks.quantised(output, result.scale))


@pytest.mark.gpu
@checks.needs_gpu
def test_graphs(group):
    from vllm.models.common.ops.fused_allreduce_rms_norm import fused_allreduce_rms_norm

    norm, sizes = make_norm(False, drawn(1, 4096)), [512 - 8 * (RANKS - 1), *[8] * (RANKS - 1)]

    def step(x):
        output, total = fused_allreduce_rms_norm(x * 2, group.all_reduce(x), norm)
        uneven = group.all_gatherv(group.reduce_scatterv(total, 0, sizes), sizes=sizes)
        return group.all_gather(group.reduce_scatter(output, 0)), uneven

    checks.assert_replays(step, distributed.graph_capture(DEVICE))


def test_its_nccl_wrapper_on_the_drop_in(group, monkeypatch):
    from vllm.distributed.device_communicators import pynccl

    if not checks.ON_GPU:
        monkeypatch.setattr(pynccl, "current_stream", mock.Mock())
        monkeypatch.setattr(pynccl.PyNcclCommunicator, "_stream_handle", lambda *_: 0)
    nccl = pynccl.PyNcclCommunicator(group.cpu_group, DEVICE, weft.get_nccl())
    assert nccl.available
    sizes = UNEVEN[1]
    parts = on_each_rank(sum(sizes), 8)
    total, x = summed(parts), parts[RANK]
    mine, output = torch.empty_like(total.split(sizes)[RANK]), torch.empty_like(x)
    assert torch.equal(nccl.all_reduce(x), total)
    nccl.reduce_scatterv(mine, x, sizes)
    nccl.all_gatherv(output, mine, sizes)
    assert torch.equal(output, total)
    nccl.group_start()
    nccl.send(x, (RANK + 1) % RANKS)
    nccl.recv(output, (RANK - 1) % RANKS)
    nccl.group_end()
    assert torch.equal(output, parts[RANK - 1])
    nccl.broadcast(output, 1)
    assert torch.equal(output, parts[0])
    nccl.suspend()
    nccl.resume()
    assert torch.equal(nccl.all_reduce(x), total)
    nccl.destroy()
