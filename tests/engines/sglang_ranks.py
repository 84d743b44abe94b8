"""SGLang's own groups, layers and NCCL wrapper in its deterministic mode, on each rank of a job."""

import os
from unittest import mock

import pytest
import torch
from sglang.srt import distributed, runtime_context
from sglang.srt.distributed import parallel_state
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs

import weft
from tests.engines import checks
from tests.engines.checks import DEVICE, RANK, RANKS, UNEVEN, drawn, on_each_rank, summed

WIDTH = 256

calls = checks.calls


@pytest.fixture(scope="module", autouse=True)
def group(tmp_path_factory):
    from sglang.srt.layers.dp_attention import initialize_dp_attention

    load_plugins()
    arguments = ServerArgs(
        model_path=checks.small_model(tmp_path_factory.mktemp("model")),
        tp_size=RANKS,
        device=DEVICE.type,
        attention_backend="triton",
        enable_deterministic_inference=True,
    )
    ranks = runtime_context.SpawnRanks(world_rank=RANK, gpu_id=checks.LOCAL_RANK)
    runtime_context.publish(arguments, role="scheduler", ranks=ranks)
    parallel_state.init_distributed_environment(RANKS, RANK, "env://", checks.LOCAL_RANK, "gloo")
    parallel_state.initialize_model_parallel()
    initialize_dp_attention(server_args=arguments)
    with torch.inference_mode():
        yield runtime_context.get_parallel().tp_group
    parallel_state.destroy_model_parallel()
    parallel_state.destroy_distributed_environment()


def test_allreduce(group, calls):
    parts = on_each_rank(5, 33)
    assert torch.equal(distributed.tensor_model_parallel_all_reduce(parts[RANK]), summed(parts))
    assert torch.equal(distributed.attention_tensor_model_parallel_all_reduce(parts[RANK]), summed(parts))
    group._all_reduce_in_place(x := parts[RANK].clone())  # the op that calls it is registered only for GPUs
    assert torch.equal(x, summed(parts)) and calls == ["allreduce"] * 3


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_even_parts_along_any_dimension(group, calls, dim):
    parts = on_each_rank(RANKS, 2 * RANKS, 3 * RANKS)
    assert torch.equal(distributed.tensor_model_parallel_all_gather(parts[RANK], dim), torch.cat(parts, dim))
    assert torch.equal(group.reduce_scatter_along_dim(parts[RANK], dim), summed(parts).chunk(RANKS, dim)[RANK])
    assert calls == ["allgather", "reduce_scatter"]


def test_even_parts_in_place(group, calls):
    parts = on_each_rank(2 * RANKS, 8)
    whole = parts[RANK].clone()
    group.reduce_scatter_tensor(whole.chunk(RANKS)[RANK], whole)
    group.all_gather_into_tensor(whole, whole.chunk(RANKS)[RANK])
    assert torch.equal(whole, summed(parts)) and calls == ["reduce_scatter", "allgather"]


@pytest.mark.parametrize("sizes", UNEVEN)
def test_uneven_parts(group, calls, sizes):
    parts = on_each_rank(sum(sizes), 7)
    total = summed(parts)
    mine = total.split(sizes)[RANK]
    assert torch.equal(group.reduce_scatterv(parts[RANK], sizes=sizes), mine)
    assert all(map(torch.equal, group.all_gatherv([mine, mine > 0], sizes), [total, total > 0]))

    part, whole = torch.empty_like(mine), torch.empty_like(total)
    group.all_gatherv(group.reduce_scatterv(parts[RANK], part, sizes), sizes, whole)
    assert torch.equal(whole, total)

    part, whole = torch.empty_like(mine), torch.empty_like(total)
    group.reduce_scatter(part, list(parts[RANK].split(sizes)))
    group.all_gather(part, output_tensor_list=list(whole.split(sizes)))
    assert torch.equal(whole, total)
    assert calls == ["reduce_scatterv", "allgatherv", "allgatherv", *["reduce_scatterv", "allgatherv"] * 2]


def test_parallel_layers(calls):
    from sglang.srt.layers.linear import ColumnParallelLinear, RowParallelLinear
    from sglang.srt.layers.vocab_parallel_embedding import VocabParallelEmbedding

    table, first, second = (drawn(seed, 64 * RANKS, 64 * RANKS, dtype=torch.float32).round() for seed in range(3))
    with DEVICE:
        embedding = VocabParallelEmbedding(*table.shape)
        column = ColumnParallelLinear(*first.shape, bias=False, gather_output=True)
        row = RowParallelLinear(*second.shape, bias=False, input_is_parallel=False)
    for layer, weight in (embedding, table), (column, first), (row, second):
        layer.weight_loader(layer.weight, weight)
    tokens = torch.arange(0, len(table), 13, device=DEVICE)
    with torch.compiler.set_stance("force_eager"):  # SGLang would compile the embedding's mask
        assert torch.equal(row(column(embedding(tokens))[0])[0], table[tokens] @ first.T @ second.T)
    assert calls == ["allreduce", "allgather", "allreduce"]


def test_logits_are_gathered_by_the_group(group, calls):
    from sglang.srt.distributed.device_communicators import triton_symm_mem_ag, vocab_gather

    parts = on_each_rank(3, 64)
    for gather in triton_symm_mem_ag.MultimemAllGatherer(8), vocab_gather.make_vocab_gather(group, local_width=64):
        assert torch.equal(gather(parts[RANK]), torch.cat(parts, 1))
    assert calls == ["allgather"] * 2


def test_other_groups_stay_with_sglang(calls):
    other = parallel_state.init_model_parallel_group(
        [list(range(RANKS))], checks.LOCAL_RANK, "gloo", use_pynccl=False, use_custom_allreduce=False, group_name="pp"
    )
    assert other.all_reduce(torch.ones(4)).tolist() == [RANKS] * 4 and calls == []
    other.destroy()


@pytest.mark.parametrize("offloaded", [False, True])
def test_graphs_that_the_memory_saver_offloads_register_nothing(monkeypatch, offloaded):
    monkeypatch.setenv("WEFT_GRAPH_REGISTER", "2")
    monkeypatch.setenv("SGLANG_MEMORY_SAVER_CUDA_GRAPH", str(offloaded))
    parallel_state.init_model_parallel_group(
        [list(range(RANKS))], checks.LOCAL_RANK, "gloo", use_pynccl=False, group_name="moe_tp"
    ).destroy()
    assert os.environ["WEFT_GRAPH_REGISTER"] == ("0" if offloaded else "2")


def test_an_elastic_group_is_refused():
    with pytest.raises(weft.UnsupportedError, match="cannot be elastic"):
        parallel_state.init_model_parallel_group([list(range(RANKS))], checks.LOCAL_RANK, "mooncake", group_name="tp")


def make_norm(gemma, gamma, **options):
    from sglang.srt.layers.layernorm import GemmaRMSNorm, RMSNorm

    norm = (GemmaRMSNorm if gemma else RMSNorm)(len(gamma), 3e-4, **options).to(DEVICE, gamma.dtype)
    norm.weight.data = gamma
    return norm


def at_a_boundary(norm, x, residual):
    """As a layer does between its attention and its MLP."""
    from sglang.srt.layers.layer_boundary.fusions.allreduce import fused_ffn_input

    return fused_ffn_input(mock.Mock(norm=norm), x, residual, None)


@pytest.mark.parametrize("gemma", [False, True])
def test_the_norm_is_fused_and_gives_a_row_the_same_bits_in_any_batch(calls, gemma):
    parts, residual, norm = on_each_rank(3000, WIDTH), drawn(0, 3000, WIDTH), make_norm(gemma, drawn(1, WIDTH))
    output, total = at_a_boundary(norm, parts[RANK], residual)
    assert torch.equal(total, summed(parts) + residual)
    checks.assert_within_one_place(output, checks.normed(total, norm.weight.double() + gemma, 3e-4))
    assert torch.equal(at_a_boundary(norm, parts[RANK][-2:], residual[-2:])[0], output[-2:])
    assert calls == ["allreduce_rmsnorm"] * 2


def test_the_fusion_can_be_turned_off_outside_deterministic_mode():
    assert runtime_context.get_exec().comm.enforce_disable_flashinfer_allreduce_fusion
    runtime_context.get_context().override("test", enable_deterministic_inference=False)
    fused = at_a_boundary(make_norm(False, drawn(1, WIDTH)), drawn(2, 5, WIDTH), drawn(3, 5, WIDTH))
    runtime_context.get_context().override("test", enable_deterministic_inference=True)
    assert fused is None


def test_norms_that_must_match_a_trainers_are_not_fused():
    runtime_context.get_context().override("test", rl_on_policy_target="fsdp")
    fused = at_a_boundary(make_norm(False, drawn(1, WIDTH)), drawn(2, 5, WIDTH), drawn(3, 5, WIDTH))
    runtime_context.get_context().override("test", rl_on_policy_target=None)
    assert fused is None


@pytest.mark.parametrize(("width", "call"), [(16384, "allreduce_rmsnorm"), (16392, "allreduce")])
def test_rows_that_are_too_long_are_not_fused(calls, width, call):
    parts, residual, gamma = on_each_rank(2, width), drawn(0, 2, width), drawn(1, width)
    output, total = at_a_boundary(make_norm(False, gamma, force_native=True), parts[RANK], residual)
    assert torch.equal(total, summed(parts) + residual) and calls == [call]
    torch.testing.assert_close(output, checks.normed(total, gamma, 3e-4))


def test_a_static_conversion_to_fp8_is_fused(calls):
    from sglang.srt.layers.linear import ColumnParallelLinear
    from sglang.srt.layers.quantization.fp8 import Fp8Config

    parts, residual, norm = on_each_rank(5, WIDTH), drawn(0, 5, WIDTH), make_norm(False, drawn(1, WIDTH))
    with DEVICE:
        linear = ColumnParallelLinear(WIDTH, WIDTH, quant_config=Fp8Config(True, activation_scheme="static"))
    linear.input_scale.fill_(0.004)
    norm.fuse_input_quant(linear)
    (codes, scale, dtype), total = at_a_boundary(norm, parts[RANK], residual)
    assert scale is linear.input_scale and dtype == torch.bfloat16 and calls == ["allreduce_rmsnorm"]
    checks.assert_within_one_place(codes, checks.quantised(checks.normed(total, norm.weight, 3e-4), scale))


@pytest.mark.parametrize("transposed", [False, True])
def test_the_fusions_that_sglang_has_for_amd(calls, transposed):
    parts, residual, gamma = on_each_rank(5, WIDTH), drawn(0, 5, WIDTH), drawn(1, WIDTH)
    arguments = parts[RANK], residual, gamma, 1e-6
    codes, total, scales, output = distributed.tensor_model_parallel_fused_allreduce_rmsnorm_quant_per_group(
        *arguments, emit_bf16=True, transpose_scale=transposed
    )
    assert all(map(torch.equal, distributed.tensor_model_parallel_fused_allreduce_rmsnorm(*arguments), (output, total)))
    assert torch.equal(total, summed(parts) + residual) and calls == ["allreduce_rmsnorm"] * 2
    torch.testing.assert_close(scales, output.view(5, -1, 128).float().abs().amax(-1) / 448)
    assert scales.stride() == ((1, 5) if transposed else (2, 1))
    checks.assert_within_one_place(codes, checks.quantised(output, scales.repeat_interleave(128, 1)))


@pytest.mark.parametrize("options", [{"fp32_residual": True}, {"var_hidden_size": 64}, {"cast_x_before_out_mul": True}])
def test_a_norm_of_another_kind_is_not_fused(calls, options):
    parts, residual = on_each_rank(5, WIDTH), drawn(0, 5, WIDTH)
    norm = make_norm(False, drawn(1, WIDTH), force_native=True, **options)
    assert all(map(torch.equal, at_a_boundary(norm, parts[RANK], residual), norm(summed(parts), residual.clone())))
    assert calls == ["allreduce"]


def step(group, norm, x):
    sizes = [512 - 8 * (RANKS - 1), *[8] * (RANKS - 1)]
    output, total = norm.forward_with_allreduce_fusion(x * 2, group.all_reduce(x))
    uneven = group.all_gatherv(group.reduce_scatterv(total, sizes=sizes), sizes)
    return group.all_gather(group.reduce_scatter_along_dim(output, 0)), *uneven


def test_torch_compile_needs_no_break(group):
    arguments = group, make_norm(False, drawn(1, WIDTH)), drawn(RANK, 512, WIDTH)
    traced = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True)(*arguments)
    assert all(map(torch.equal, traced, step(*arguments)))


@pytest.mark.gpu
@checks.needs_gpu
def test_graphs(group):
    norm = make_norm(False, drawn(1, 4096))
    checks.assert_replays(lambda x: step(group, norm, x), group.graph_capture())


def test_its_nccl_wrapper_on_the_drop_in(group, monkeypatch):
    from sglang.srt.distributed.device_communicators import pynccl

    if not checks.ON_GPU:
        for name in "device", "Stream", "stream":
            monkeypatch.setattr(torch.cuda, name, mock.MagicMock())
        monkeypatch.setattr(pynccl, "get_current_device_stream_fast", lambda: mock.Mock(cuda_stream=0))
    nccl = pynccl.PyNcclCommunicator(group.cpu_group, DEVICE, weft.get_nccl())
    assert nccl.available
    sizes = UNEVEN[1]
    parts = on_each_rank(sum(sizes), 8)
    total, x = summed(parts), parts[RANK]
    mine, output = torch.empty_like(total.split(sizes)[RANK]), torch.empty_like(x)
    with nccl.change_state(enable=True):
        assert torch.equal(nccl.outplace_all_reduce(x), total)
        nccl.reduce_scatter(mine, x, sizes=sizes)
        nccl.all_gather(output, mine, sizes=sizes)
        assert torch.equal(output, total)
        nccl.all_to_all_single(output.flatten(), x.flatten())
        assert torch.equal(output.flatten(), torch.cat([part.flatten().chunk(RANKS)[RANK] for part in parts]))
        nccl.broadcast(x, 1)
        assert torch.equal(x, parts[1])
