"""Transfers of PyTorch's tensors, and the examples, on whichever target is built."""

import re
import sys

import pytest

import weft
from tests.python.ranks import run, weft_run

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("origin", ["host", "device", "segment"])
def test_tensors_go_to_the_device_and_back_in_order_with_a_stream(origin):
    device = "cpu" if weft.target() == "cpu" else "cuda"
    stream = 0 if device == "cpu" else torch.cuda.current_stream()
    mine, wanted = torch.zeros(64, 1024, device=device), torch.rand(64, 1024).to(device)
    if origin == "segment":
        remote = weft.Segment.alloc(mine.nbytes)
        theirs = torch.from_dlpack(remote).view(mine.dtype).view_as(mine)
    else:
        remote = weft.Segment(theirs := torch.zeros(64, 1024, device="cpu" if origin == "host" else device))
    offsets, later = torch.arange(64) * 4096, mine.clone()
    with weft.Listener() as listener, weft.Peer(listener.id), listener.accept() as peer, remote:
        route = peer.route(weft.Segment(mine), remote.descriptor)
        mine.copy_(wanted)
        route.put(offsets.flip(0), offsets, 4096, stream=stream).wait()
        assert theirs.to(device).equal(wanted.flip(0)) and not mine.zero_().equal(wanted)
        ticket = route.get(offsets, offsets.flip(0), 4096, stream=stream)
        ticket.wait(stream)
        later.copy_(mine)
        ticket.wait()
        assert later.equal(wanted)


def test_the_kv_cache_example():
    output = run(sys.executable, "examples/transfers/kv_cache.py")
    assert re.search(r"prompt 0 is right.*decoder 1 is lost.*prompt 2 is right", output, re.DOTALL), output


def test_the_weights_example():
    assert weft_run(4, "examples/transfers/weights.py").count("of 4 is right") == 4
