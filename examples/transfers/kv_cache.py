"""A paged KV cache goes from one prefill process to decoders that come and go. One of them dies, unannounced.

python kv_cache.py
"""

import multiprocessing
import os
import pickle

import numpy
import torch

import weft

LAYERS, PAGES, PAGE, PROMPT_PAGES = 4, 64, 4096, 8
PAGE_BYTES = PAGE * torch.float16.itemsize


def new_cache() -> torch.Tensor:
    return torch.zeros(LAYERS, PAGES, PAGE, dtype=torch.float16, device="cpu" if weft.target() == "cpu" else "cuda")


def keys_and_values(prompt: int) -> torch.Tensor:
    """A stand-in for the model."""
    return torch.randn(LAYERS, PROMPT_PAGES, PAGE, generator=torch.Generator().manual_seed(prompt)).half()


def offsets(pages: list[int]) -> numpy.ndarray:
    """Of those pages in every layer."""
    return (numpy.arange(LAYERS)[:, None] * PAGES + pages) * PAGE_BYTES


def decode(listener: bytes, prompt: int, dies: bool) -> None:
    cache = new_cache()
    if cache.is_cuda:
        torch.cuda.synchronize()  # or the zeros could come after the pages
    free_pages = [(prompt + 11 * i) % PAGES for i in range(PROMPT_PAGES)]
    with weft.Segment(cache) as segment, weft.Peer(listener) as prefill:
        prefill.send(pickle.dumps((segment.descriptor, prompt, free_pages)))
        if dies:
            os._exit(1)
        assert prefill.receive() == b"ready"
        assert cache[:, free_pages].cpu().equal(keys_and_values(prompt))
        print(f"prompt {prompt} is right", flush=True)


def serve(decoder: weft.Peer, cache: torch.Tensor, segment: weft.Segment) -> None:
    descriptor, prompt, free_pages = pickle.loads(decoder.receive())  # only a process with the secret can send this
    own_pages = list(range(PROMPT_PAGES))
    cache[:, own_pages] = keys_and_values(prompt).to(cache.device)
    stream = torch.cuda.current_stream() if cache.is_cuda else None
    route = decoder.route(segment, descriptor)
    route.put(offsets(free_pages), offsets(own_pages), PAGE_BYTES, notify=b"ready", stream=stream).wait()


def main() -> None:
    cache = new_cache()
    with weft.Segment(cache) as segment, weft.Listener() as listener:
        for prompt in range(3):
            process = multiprocessing.get_context("spawn").Process(
                target=decode, args=(listener.id, prompt, prompt == 1)
            )
            process.start()
            print(f"decoder {prompt} is starting", flush=True)
            with listener.accept() as decoder:
                try:
                    serve(decoder, cache, segment)
                except weft.PeerLostError as error:
                    print(f"decoder {prompt} is lost: {error}", flush=True)
            process.join()


if __name__ == "__main__":
    main()
