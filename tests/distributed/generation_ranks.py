"""A language model of Hugging Face's, whose folder WEFT_TEST_MODEL names, split by tensor parallelism."""

import os

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.distributed.fixtures import DEVICE, RANKS

FOLDER = os.environ["WEFT_TEST_MODEL"]


def test_the_same_tokens_as_in_one_process():
    tokenizer = AutoTokenizer.from_pretrained(FOLDER)
    prompt = tokenizer("The capital of France is", return_tensors="pt").to(DEVICE)
    model = AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32).to(DEVICE)
    alone = model.generate(**prompt, max_new_tokens=12, do_sample=False)

    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"} | {"self_attn.o_proj": RowwiseParallel()}
    plan |= {"mlp.gate_proj": ColwiseParallel(), "mlp.up_proj": ColwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    mesh = init_device_mesh(DEVICE.type, (RANKS,))
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan)
    weight = model.model.layers[-1].mlp.down_proj.weight
    assert isinstance(weight, DTensor) and weight.to_local().numel() * RANKS == weight.numel()

    split = model.generate(**prompt, max_new_tokens=12, do_sample=False)
    assert split.tolist() == alone.tolist()
    assert len(set(split[0, -12:].tolist())) > 4, tokenizer.decode(split[0])
