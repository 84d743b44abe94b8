"""weft.ep beside plain PyTorch, on each rank of a torchrun. Every rank can make every rank's batch."""

import contextlib

import pytest
import torch
import torch.distributed as dist

import weft
import weft.ep
import weft.torch
from tests.bench.moe.all_to_all import quantize

DEVICE = weft.torch.use_local_device()
RANK, RANKS = weft.placement().rank, weft.placement().ranks
HIDDEN, LOCAL, ROUTES, MOST = 640, 3, 4, 24
EXPERTS = LOCAL * RANKS


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(DEVICE.type == "cpu", reason="needs a GPU")(test))


def make_buffer(group):
    nvl = weft.ep.Buffer.get_dispatch_config(RANKS).get_nvl_buffer_size_hint(2 * HIDDEN, RANKS)
    rdma = weft.ep.Buffer.get_low_latency_rdma_size_hint(MOST, HIDDEN, RANKS, EXPERTS)
    return weft.ep.Buffer(group, nvl, rdma, low_latency_mode=True, num_qps_per_rank=LOCAL, explicitly_destroy=True)


@pytest.fixture(scope="module", params=["a gloo group", "a domain for each rank"])
def buffer(request):
    if request.param == "a gloo group":
        dist.init_process_group("gloo")
    made = make_buffer(dist.group.WORLD if dist.is_initialized() else weft.Comm(host_id=str(RANK)))
    yield made
    made.comm.synchronize()
    made.destroy()
    made.comm.close()
    if dist.is_initialized():
        dist.destroy_process_group()


def batch(rank=RANK, seed=0, tokens=None):
    """Rows of small integers and weights in eighths, whose sums are exact in any order."""
    random = torch.Generator().manual_seed(100 * seed + rank)
    tokens = MOST - 5 * rank if tokens is None else tokens
    x = torch.randint(-8, 9, (tokens, HIDDEN), generator=random).bfloat16()
    routes = torch.rand(tokens, EXPERTS, generator=random).topk(ROUTES).indices
    routes[torch.rand(tokens, ROUTES, generator=random) < 0.4] = -1
    return x.to(DEVICE), routes.to(DEVICE), (torch.randint(1, 9, routes.shape, generator=random) / 8).to(DEVICE)


def all_batches(seed=0):
    return [torch.cat(parts) for parts in zip(*(batch(rank, seed) for rank in range(RANKS)))]


def in_rank(routes):
    return (routes.unsqueeze(2) // LOCAL == torch.arange(RANKS, device=DEVICE)).any(1)


def same(a, b):
    return a.dtype == b.dtype and torch.equal(a.float(), b.float())


def laid_out(buffer, routes, **options):
    names = "num_tokens_per_rank", "num_tokens_per_rdma_rank", "num_tokens_per_expert", "is_token_in_rank"
    return dict(zip(names, buffer.get_dispatch_layout(routes, EXPERTS, **options)))


def expected_counts(routes):
    return [int((routes == RANK * LOCAL + expert).sum()) for expert in range(LOCAL)]


def test_layout(buffer):
    routes = batch()[1]
    by_rank, by_domain, by_expert, mask, _ = buffer.get_dispatch_layout(routes, EXPERTS)
    assert same(mask, in_rank(routes)) and same(by_rank, mask.sum(0).int())
    assert same(by_expert, routes[routes >= 0].bincount(minlength=EXPERTS).int())
    assert by_domain is None if dist.is_initialized() else same(by_domain, by_rank)


@pytest.mark.parametrize("worst", [0, RANKS * MOST])
@pytest.mark.parametrize("overlap", [False, True])
def test_throughput(buffer, worst, overlap):
    (x, routes, weights), (all_x, all_routes, all_weights) = batch(), all_batches()
    coming = in_rank(all_routes)[:, RANK]
    own, count = all_routes[coming] // LOCAL == RANK, int(coming.sum())
    given = laid_out(buffer, routes) | {"topk_idx": routes, "topk_weights": weights, "num_worst_tokens": worst}
    streams = {"async_finish": overlap, "config": weft.ep.Config(2)}
    rows, got_routes, got_weights, counts, handle, end = buffer.dispatch(
        x, **given, **streams, expert_alignment=4, previous_event=buffer.capture()
    )
    end.current_stream_wait()
    assert len(rows) == (worst or count) and same(rows[:count], all_x[coming])
    assert same(got_routes[:count], (all_routes[coming] % LOCAL).where(own, -1)) and got_routes[count:].eq(-1).all()
    assert same(got_weights[:count], all_weights[coming] * own)
    assert counts == ([] if worst else [-(-each // 4) * 4 for each in expected_counts(all_routes)])

    values, scales = quantize(x)
    (values, scales), *nothing, _ = buffer.dispatch((values, scales.T.contiguous().T), handle)
    assert nothing == [None] * 4 and all(map(same, (values[:count], scales[:count]), quantize(all_x[coming])))

    window = buffer.comm.symmetric((RANKS * MOST, HIDDEN), torch.bfloat16)
    direct = buffer.dispatch(x, handle, out=window)[0]
    assert direct.data_ptr() == window.data_ptr() and same(direct[:count], rows[:count])

    sums, summed_weights, end = buffer.combine(rows, handle, got_weights, bias=(x, x), **streams)
    with end:
        expected = x * (2 + in_rank(routes).sum(1, keepdim=True))
    assert same(sums, expected) and same(summed_weights, weights * (routes >= 0))


def test_a_mask_alone_and_an_idle_rank(buffer):
    x, routes, _ = batch(tokens=7 * RANK)
    all_x, all_routes, _ = (torch.cat(parts) for parts in zip(*(batch(r, tokens=7 * r) for r in range(RANKS))))
    rows, no_routes, no_weights, counts, handle, _ = buffer.dispatch(x, **laid_out(buffer, routes))
    assert same(rows, all_x[in_rank(all_routes)[:, RANK]]) and no_routes is no_weights is None
    assert counts == expected_counts(all_routes)
    assert same(buffer.combine(rows, handle)[0], x * in_rank(routes).sum(1, keepdim=True))


def tokens_by_expert(seed=0):
    x, routes, _ = all_batches(seed)
    return [x[(routes == RANK * LOCAL + expert).any(1)] for expert in range(LOCAL)]


def scaled_by_expert(rows):
    return rows * torch.arange(RANK * LOCAL + 1, (RANK + 1) * LOCAL + 1, device=DEVICE).view(-1, 1, 1)


def weighted_sum(x, routes, weights):
    return (x * (weights * (routes + 1)).sum(1, keepdim=True)).bfloat16()


def test_quantising(buffer):
    x, routes, _ = batch()
    totals = torch.ones(LOCAL, dtype=torch.int32, device=DEVICE)
    (values, scales), counts, *_ = buffer.low_latency_dispatch(x, routes, MOST, EXPERTS, totals)
    (rounded, powers), *_ = buffer.low_latency_dispatch(x, routes, MOST, EXPERTS, totals, round_scale=True)
    (_, packed), *_ = buffer.low_latency_dispatch(x, routes, MOST, EXPERTS, round_scale=True, use_ue8m0=True)
    assert values.shape == (LOCAL, RANKS * MOST, HIDDEN) and same(totals, 2 * counts + 1)
    assert scales.shape[2] == 5 and packed.shape[2] == 2 and scales.mT.is_contiguous() and packed.mT.is_contiguous()
    for expert, tokens in enumerate(tokens_by_expert()):
        filled = expert, slice(len(tokens))
        assert counts[expert] == len(tokens) and all(map(same, (values[filled], scales[filled]), quantize(tokens)))
        assert powers[filled].eq(2**-5).all() and same(rounded[filled].bfloat16(), tokens * 2**5)
        assert packed[filled].contiguous().view(torch.uint8).tolist() == [[122] * 5 + [0] * 3] * len(tokens)


@pytest.mark.parametrize("zero_copy", [False, True])
def test_two_batches_in_flight(buffer, zero_copy):
    batches, hooks, sums = [batch(seed=seed) for seed in (1, 2)], [], []
    sent = [
        buffer.low_latency_dispatch(x, routes, MOST, EXPERTS, use_fp8=False, return_recv_hook=True)
        for x, routes, _ in batches
    ]
    with pytest.raises(weft.ExhaustedError, match="have sent and not received"):
        buffer.low_latency_dispatch(*batches[0][:2], MOST, EXPERTS, return_recv_hook=True)
    for (x, routes, weights), (rows, _, handle, _, hook) in zip(batches, sent):
        hook()
        made, out = scaled_by_expert(rows), torch.empty_like(x)
        if zero_copy:
            made = buffer.get_next_low_latency_combine_buffer(handle).copy_(made)
        returned, _, hook = buffer.low_latency_combine(
            made, routes, weights, handle, zero_copy=zero_copy, return_recv_hook=True, out=out
        )
        assert returned is out
        hooks.append(hook)
        sums.append(out)
    if zero_copy:
        with pytest.raises(weft.ExhaustedError, match="call the first one's hook"):
            buffer.get_next_low_latency_combine_buffer(handle)
    for hook, out, given in zip(hooks, sums, batches):
        hook()
        assert same(out, weighted_sum(*given))


@on_gpu
def test_both_modes_in_a_graph(buffer):
    x, routes, weights = inputs = batch()
    scaled_by_expert(x.new_zeros(LOCAL, 1, 1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        rows, _, handle, end, _ = buffer.low_latency_dispatch(
            x, routes, MOST, EXPERTS, use_fp8=False, async_finish=True
        )
        end.current_stream_wait()
        weighted, _, hook = buffer.low_latency_combine(
            scaled_by_expert(rows), routes, weights, handle, return_recv_hook=True
        )
        given = laid_out(buffer, routes) | {"topk_idx": routes}
        with pytest.raises(weft.InvalidError, match="pass num_worst_tokens"):
            buffer.dispatch(x, **given)
        rows, _, _, _, handle, _ = buffer.dispatch(x, **given, num_worst_tokens=RANKS * MOST)
        plain = buffer.combine(rows, handle)[0]
        hook()
    for seed in range(3, 8):
        for tensor, new in zip(inputs, batch(seed=seed)):
            tensor.copy_(new)
        graph.replay()
        assert same(weighted, weighted_sum(*inputs)) and same(plain, x * in_rank(routes).sum(1, keepdim=True))


def test_refusals(buffer):
    x, routes, weights = batch()
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, routes, MOST, EXPERTS, use_fp8=False)
    for error, words, call in [
        (weft.DTypeError, "torch.int32; pass", lambda: buffer.get_dispatch_layout(routes.int(), EXPERTS)),
        (weft.DTypeError, "that dispatch has", lambda: buffer.combine(x, handle)),
        (weft.SizeError, "topk_idx has the shape", lambda: buffer.low_latency_dispatch(x, routes[1:], MOST, EXPERTS)),
        (weft.SizeError, "x has the shape", lambda: buffer.low_latency_combine(rows[1:], routes, weights, handle)),
        (weft.StrideError, "contiguous", lambda: buffer.low_latency_dispatch(x[:, ::2], routes, MOST, EXPERTS)),
        (weft.DeviceError, "is on meta", lambda: buffer.get_dispatch_layout(routes.to("meta"), EXPERTS)),
        (weft.InvalidError, "max_tokens is 2", lambda: buffer.low_latency_dispatch(x, routes, 2, EXPERTS)),
        (weft.InvalidError, "num_tokens_per_expert", lambda: buffer.dispatch(x, topk_idx=routes)),
        (weft.UnsupportedError, "logfmt", lambda: buffer.low_latency_combine(rows, routes, weights, handle, True)),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_bad_route_is_raised_on_every_rank(buffer):
    doomed = make_buffer(buffer.comm.split(0))
    x, routes, _ = batch()
    given = laid_out(buffer, routes)
    routes[3, 1] = EXPERTS if RANK == 1 else -1
    buffer.comm.bootstrap.barrier()
    with pytest.raises(weft.InvalidError, match=f"token 3 of rank 1 has the route {EXPERTS}"):
        doomed.dispatch(x, **given, topk_idx=routes)
    doomed.comm.close()
    with pytest.raises(weft.InvalidError, match="closed"):
        doomed.get_dispatch_layout(routes, EXPERTS)


def test_an_out_that_is_too_short_is_raised_on_every_rank(buffer):
    doomed = make_buffer(buffer.comm.split(0))
    x, routes, _ = batch()
    window = doomed.comm.symmetric((RANKS * MOST, HIDDEN), torch.bfloat16)
    given = laid_out(buffer, routes) | {"topk_idx": routes, "out": window[:2] if RANK == 1 else window}
    with pytest.raises(weft.InvalidError, match=r"rank 1 has \d+ rows in this batch, but its arrays have 2"):
        doomed.dispatch(x, **given)
        doomed.comm.synchronize()
    buffer.comm.bootstrap.barrier()
    doomed.comm.close()


def test_low_latency_keeps_to_a_budget_of_blocks(buffer):
    lean = weft.ep.Buffer(buffer.comm, 0, buffer.num_rdma_bytes, low_latency_mode=True, num_low_latency_sms=1)
    assert lean.footprint(low_latency=True).blocks == 1 < buffer.footprint(low_latency=True).blocks
    x, routes, weights = batch()
    rows, _, handle, _, _ = lean.low_latency_dispatch(x, routes, MOST, EXPERTS, use_fp8=False)
    sums = lean.low_latency_combine(scaled_by_expert(rows), routes, weights, handle)[0]
    assert same(sums, weighted_sum(x, routes, weights))
    buffer.comm.bootstrap.barrier()
    lean.destroy()


def test_another_buffers_handle_is_refused(buffer):
    other = make_buffer(buffer.comm.split(0, -RANK))
    x, routes, weights = batch()
    rows, _, _, _, handle, _ = buffer.dispatch(x, **laid_out(buffer, routes), topk_idx=routes)
    packed, _, packed_handle, _, _ = buffer.low_latency_dispatch(x, routes, MOST, EXPERTS, use_fp8=False)
    for call in [
        lambda: other.dispatch(x, handle),
        lambda: other.combine(rows, handle),
        lambda: other.low_latency_combine(packed, routes, weights, packed_handle),
        lambda: other.get_next_low_latency_combine_buffer(packed_handle),
    ]:
        with pytest.raises(weft.InvalidError, match="another buffer's"):
            call()
    own_handle = other.low_latency_dispatch(x, routes, MOST, EXPERTS)[2]
    with pytest.raises(weft.InvalidError if RANK == 0 else weft.MismatchError, match="another buffer's|buffer refused"):
        other.get_next_low_latency_combine_buffer(packed_handle if RANK == 0 else own_handle)
    other.comm.synchronize()
    buffer.comm.bootstrap.barrier()
    other.comm.close()


@pytest.mark.parametrize("mistake", ["tokens", "type", "out", "keyword", "weights"])
def test_a_refusal_on_one_rank_is_raised_on_every_rank(buffer, mistake):
    doomed = weft.ep.Buffer(buffer.comm.split(0), 1 << 20, 1 << 20, low_latency_mode=True, max_tokens=MOST)
    wrong = mistake if RANK == 1 else None
    x, routes, weights = batch(tokens=MOST + (wrong == "tokens"))
    given = laid_out(doomed, routes) | {"topk_idx": routes}
    call = "combine" if mistake == "weights" else "dispatch"
    refused = pytest.raises((weft.InvalidError, TypeError)) if wrong else contextlib.nullcontext()
    with pytest.raises(weft.MismatchError, match=f"rank 1 had its {call} refused"):
        with refused:
            if mistake in ("tokens", "out"):
                doomed.dispatch(x, **given, out=x.float() if wrong == "out" else None)
            else:
                keywords = {"fp8": True} if wrong == "keyword" else {"use_fp8": False}
                rows, _, handle, _, _ = doomed.low_latency_dispatch(
                    x.float() if wrong == "type" else x, routes, MOST, EXPERTS, **keywords
                )
                doomed.low_latency_combine(rows, routes, weights.double() if wrong else weights, handle)
        doomed.comm.synchronize()
    buffer.comm.bootstrap.barrier()
    doomed.comm.close()


def test_set_up_calls_that_do_not_fit_their_signatures_are_refused_on_all(buffer):
    typo = {"typo": 1} if RANK == 1 else {}
    with pytest.raises(TypeError if typo else weft.InvalidError, match="typo"):
        weft.ep.Buffer(buffer.comm, 1 << 20, **typo)
    fresh = make_buffer(buffer.comm)
    x, routes, _ = batch()
    handle = fresh.low_latency_dispatch(x, routes, MOST, EXPERTS)[2]
    with pytest.raises(TypeError if typo else weft.MismatchError, match="typo" if typo else "rank 1 had its"):
        fresh.get_next_low_latency_combine_buffer(handle, **typo)
    fresh.destroy()


def test_ranks_that_differ_in_their_scales_are_named(buffer):
    doomed, exponents = make_buffer(buffer.comm.split(0)), RANK == 1
    x, routes, _ = batch()
    buffer.comm.bootstrap.barrier()
    with pytest.raises(weft.MismatchError, match="scales that are powers of two"):
        doomed.low_latency_dispatch(x, routes, MOST, EXPERTS, round_scale=exponents, use_ue8m0=exponents)
        doomed.comm.synchronize()
    doomed.comm.close()


def test_a_buffer_that_one_rank_is_refused_is_refused_on_all():
    with weft.Comm(timeout_ms=20000) as comm:
        for wrong, words in ({"num_nvl_bytes": -1}, "a buffer's size"), ({"max_tokens": 0.5}, "must be an integer"):
            with pytest.raises(weft.InvalidError, match=words):
                weft.ep.Buffer(comm, **(wrong if RANK == 1 else {}))
        comm.bootstrap.barrier()
