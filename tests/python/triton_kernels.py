"""Kernels that use each of weft.triton's device functions."""

import triton
import triton.language as tl

from weft.triton import barrier_sync, peer_pointer, signal, wait


@triton.jit
def post(channels, addresses, peer, value, heard):
    tl.store(peer_pointer(addresses, peer, tl.int64), value)
    signal(channels, 1)
    if wait(channels, 1):
        tl.store(heard, tl.load(peer_pointer(addresses, 1 - peer, tl.int64)))


@triton.jit
def meet(barrier, slot, met):
    tl.store(met, barrier_sync(barrier, slot).to(tl.int64))
