"""What the ranks of both engines' tests share. On a machine with one GPU, all ranks use that."""

import json
import os

import pytest
import torch

import weft
from tests.engines.plugins import spy

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ON_GPU = weft.target() != "cpu"
LOCAL_RANK = RANK % torch.cuda.device_count() if ON_GPU else RANK
DEVICE = torch.device("cuda", LOCAL_RANK) if ON_GPU else torch.device("cpu")
FP8 = torch.float8_e4m3fn
UNEVEN = [[3, 0, 2, 5][rank % 4] for rank in range(RANKS)], [[1, 4][rank % 2] for rank in range(RANKS)]

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")

if ON_GPU:
    torch.cuda.set_device(DEVICE)


@pytest.fixture
def calls(monkeypatch):
    """The names of the calls that have reached weft."""
    made = []
    for name in spy.CALLS:
        monkeypatch.setattr(weft.Coll, name, spy.watched(name, lambda coll, name: made.append(name)))
    return made


def small_model(folder):
    """A configuration without weights, for the engines' arguments."""
    sizes = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 4, "num_hidden_layers": 1}
    kind = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(kind | sizes))
    return str(folder)


def drawn(seed, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE, dtype)


def on_each_rank(*shape, dtype=torch.bfloat16, seed=10):
    return [drawn(seed + rank, *shape, dtype=dtype) for rank in range(RANKS)]


def summed(parts):
    """In rank order, and rounded once."""
    return sum(part.float() for part in parts).to(parts[0].dtype)


def normed(x, gamma, epsilon):
    return torch.nn.functional.rms_norm(x.double(), x.shape[-1:], gamma.double(), epsilon).to(x.dtype)


def assert_within_one_place(a, b):
    kind = torch.int8 if a.element_size() == 1 else torch.int16
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    assert (a.view(kind).int() - b.view(kind).int()).abs().max() <= 1


def quantised(norm, scale):
    return (norm.float() / scale).clamp(-448, 448).to(FP8)


def assert_replays(step, capturing):
    """`step` takes this rank's part, and must give in each replay of a graph what it gives eagerly."""
    x, graph = drawn(RANK, 512, 4096), torch.cuda.CUDAGraph()
    with capturing as context, torch.cuda.graph(graph, stream=context.stream):
        outputs = step(x)
    for seed in range(0, 400, 10):
        x.copy_(drawn(seed + RANK, 512, 4096))
        graph.replay()
        assert all(torch.equal(replayed, eager) for replayed, eager in zip(outputs, step(x), strict=True))
