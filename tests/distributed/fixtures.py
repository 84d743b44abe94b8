"""The default process group of a rank's tests. WEFT_TEST_BACKEND=nccl runs them on the drop-in, if that is preloaded."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import weft.distributed
import weft.torch

BACKEND = os.environ.get("WEFT_TEST_BACKEND", "weft")
DEVICE = weft.torch.use_local_device()
RANK, RANKS, _ = weft.placement()
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS
IS_NEWEST = torch.__version__ >= (2, 16)
# Earlier releases bind a group only to a GPU.
BOUND = DEVICE if DEVICE.type == "cuda" else torch.device("cpu", 0) if IS_NEWEST else None

dist.init_process_group(BACKEND, timeout=timedelta(minutes=3))


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(DEVICE.type == "cpu", reason="needs a GPU")(test))


def data(rank, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact."""
    generator = torch.Generator().manual_seed(rank)
    return torch.randint(1, 5, shape or (12,), generator=generator).to(DEVICE, dtype)


def everyones(*shape, dtype=torch.float32):
    return torch.stack([data(rank, *shape, dtype=dtype) for rank in range(RANKS)])


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=False)
