"""A plugin that lets vLLM's release for CUDA run on the CPU, by doing in PyTorch what its build for the CPU compiles.

None of it communicates. It serves greedy decoding of a model like Llama, without speculation.
"""

import itertools
import os

import torch

# The compiler's passes look these up, but find none in a graph, or remove it.
NAMED_BY_PASSES = """
    fused_add_rms_norm fused_add_rms_norm_static_fp8_quant fused_qk_norm_rope rms_norm rms_norm_dynamic_per_token_quant
    rms_norm_static_fp8_quant rotary_embedding silu_and_mul silu_and_mul_quant static_scaled_fp8_quant
"""


def _requests(mapping, starts):
    """Each request's place in the batch, its slot in the runner's state, and its range of the batch's tokens."""
    return [
        (i, slot, *span) for i, (slot, span) in enumerate(zip(mapping.tolist(), itertools.pairwise(starts.tolist())))
    ]


def prepare_prefill_inputs_cpu(input_ids, next_tokens, mapping, starts, all_tokens, prefill_lengths, computed):
    for _, slot, start, end in _requests(mapping, starts):
        if computed[slot] < prefill_lengths[slot]:
            input_ids[start:end] = all_tokens[slot, computed[slot] :][: end - start]


def prepare_pos_seq_lens_cpu(mapping, starts, computed, positions, lengths):
    lengths.zero_()
    for i, slot, start, end in _requests(mapping, starts):
        lengths[i] = computed[slot] + end - start
        positions[start:end] = computed[slot] + torch.arange(end - start)


def combine_sampled_and_draft_tokens_cpu(input_ids, mapping, last_sampled, starts, lengths, prefill_lengths, *_):
    for i, slot, _, end in _requests(mapping, starts):
        if lengths[i] > prefill_lengths[slot]:
            input_ids[end - 1] = last_sampled[slot].item()
    return starts[1 : len(mapping) + 1].long() - 1


def post_update_cpu(mapping, computed, last_sampled, _, sampled, counts, rejected, starts, all_tokens, totals):
    for i, slot, start, end in _requests(mapping, starts):
        if counts[i]:
            last_sampled[slot] = all_tokens[slot, totals[slot]] = sampled[i].item()
            totals[slot] += 1
        computed[slot] += end - start


def gather_block_table_cpu(table, output, mapping, *_):
    output[: len(mapping)] = table[mapping]


def compute_slot_mapping_cpu(table, slots, mapping, starts, positions, block_size, _, padding):
    slots.fill_(padding)
    for _, slot, start, end in _requests(mapping, starts):
        slots[start:end] = (
            table[slot, positions[start:end] // block_size] * block_size + positions[start:end] % block_size
        )


def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *_, **__):
    for cache, new in (key_cache, key), (value_cache, value):
        cache[slots // cache.shape[2], :, slots % cache.shape[2]] = new


def cpu_attention_with_kv_cache(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, scale, **_
):
    for i, (start, end) in enumerate(itertools.pairwise(query_start_loc.tolist())):
        length = int(seq_lens[i])
        blocks = block_table[i, : -(-length // key_cache.shape[2])]
        keys, values = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        seen = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, seen, scale=scale, enable_gqa=True
        ).transpose(0, 1)


def install():
    from vllm import _cpu_ops, _custom_ops
    from vllm.model_executor.models import registry
    from vllm.platforms import CpuArchEnum, current_platform

    for name, function in globals().items():
        for module in _cpu_ops, _custom_ops:
            if (name.endswith("_cpu") or name.startswith("cpu_")) and hasattr(module, name):
                setattr(module, name, function)
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    registry._run_in_subprocess = lambda function: function()  # which would import all of vLLM again
    # On x86, vLLM insists on Triton's back end for the CPU.
    type(current_platform).get_cpu_architecture = staticmethod(lambda: CpuArchEnum.OTHER)
    _act_as_on_a_gpu(type(current_platform))


def _act_as_on_a_gpu(platform):
    """On the CPU, vLLM would leave out its own compiler's passes, and start each worker afresh."""
    for name in NAMED_BY_PASSES.split():
        torch.library.define(
            f"_C::{name}", "(Tensor! result, Tensor input, Tensor scale, int[]? group_shape=None) -> ()"
        )
    adjust = platform.check_and_update_config

    def keep_the_compiler(config):
        compilation = config.compilation_config
        kept = compilation.mode, compilation.backend, compilation.ir_enable_torch_wrap
        adjust(config)
        compilation.mode, compilation.backend, compilation.ir_enable_torch_wrap = kept
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    platform.check_and_update_config = staticmethod(keep_the_compiler)
    platform.use_custom_op_collectives = staticmethod(lambda: True)
