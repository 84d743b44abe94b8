"""Runs a whole engine on three ranks of the CPU, first as it is and then with a fault.

usage: generate.py vllm|sglang MODEL
"""

import json
import os
import sys
from pathlib import Path

PROMPTS = ["1, 2, 3, 4, 5,", "Monday, Tuesday, Wednesday,"]
RANKS = 3  # the model has three heads of keys
TOKENS = 4


def start_vllm(model):
    import vllm

    engine = vllm.LLM(
        model,
        tensor_parallel_size=RANKS,
        max_model_len=64,
        max_num_batched_tokens=64,
        max_num_seqs=4,
        kv_cache_memory_bytes=32 << 20,
        compilation_config={"custom_ops": ["none"], "compile_sizes": []},
        kernel_config={"enable_jit_warmup": False},  # which would try every kind of sampling
    )

    def generate(tokens):
        outputs = engine.generate(PROMPTS, vllm.SamplingParams(temperature=0, max_tokens=tokens), use_tqdm=False)
        return [list(output.outputs[0].token_ids) for output in outputs]

    return generate


def start_sglang(model):
    import sglang

    engine = sglang.Engine(
        model_path=model,
        tp_size=RANKS,
        device="cpu",
        attention_backend="torch_native",
        grammar_backend="none",
        max_total_tokens=512,
        log_level="info",
    )

    def generate(tokens):
        outputs = engine.generate(PROMPTS, {"temperature": 0, "max_new_tokens": tokens})
        return [output["output_ids"] for output in outputs]

    return generate


def in_one_process(model):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, network = AutoTokenizer.from_pretrained(model), AutoModelForCausalLM.from_pretrained(model)
    inputs = (tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS)
    return [network.generate(**each, max_new_tokens=TOKENS, do_sample=False)[0, -TOKENS:].tolist() for each in inputs]


def main(engine, model):
    folder = Path(os.environ["SPY_FOLDER"])
    generate = {"vllm": start_vllm, "sglang": start_sglang}[engine](model)
    (folder / "tokens").write_text(json.dumps({"engine": generate(TOKENS), "one process": in_one_process(model)}))
    (folder / "fault").touch()
    (folder / "tokens after the fault").write_text(json.dumps(generate(1)))


if __name__ == "__main__":
    main(*sys.argv[1:])
