"""The plans that come with weft. Each function takes the number of ranks, and gives a Plan to compile or to copy."""

from __future__ import annotations

from collections.abc import Callable

from .language import Plan


def allreduce_packets(ranks: int) -> Plan:
    """All pairs, as `two_shot`: rank r gets chunk r from everybody as packets, and sends its sum back."""
    plan = Plan("allreduce_packets", "allreduce", ranks, chunks=ranks, protocol="packets", sizes=(0, 2 << 20))
    parts, sums = plan.scratch(ranks, packets=True), plan.scratch(ranks, packets=True)
    for rank in plan.ranks:
        block, r = rank.block(), rank.index
        links = {peer.index: block.memory_channel(peer.block()) for peer in plan.ranks if peer is not rank}
        for p, link in links.items():
            link.put(parts[p][r], rank.input[p])
        block.reduce(rank.output[r], [rank.input[r] if p == r else parts[r][p] for p in range(ranks)])
        for p, link in links.items():
            link.put(sums[p][r], rank.output[r])
        for p in links:
            block.copy(rank.output[p], sums[r][p])
    return plan


def allreduce_direct(ranks: int) -> Plan:
    """As `bulk` on windows: rank r reads chunk r of every input, and writes its sum to every output."""
    plan = Plan("allreduce_direct", "allreduce", ranks, chunks=ranks)
    for rank in plan.ranks:
        block, r = rank.block(), rank.index
        block.read_reduce(rank.output[r], [other.input[r] for other in plan.ranks])
        for peer in rank.peers:
            block.memory_channel(peer.block()).put(peer.output[r], rank.output[r])
    plan.barrier([rank.block() for rank in plan.ranks])
    return plan


def allreduce_ring(ranks: int) -> Plan:
    """Each sum grows on its way round a ring, and then goes round again. It rounds at every hop."""
    plan = Plan("allreduce_ring", "allreduce", ranks, chunks=ranks)
    if ranks < 2:
        raise ValueError("a ring needs two ranks or more")
    inbox, outbox, sums = plan.scratch(ranks), plan.scratch(1), plan.scratch(ranks)
    for rank in plan.ranks:
        block, r, after = rank.block(), rank.index, rank.peers[0]
        onwards, behind = block.memory_channel(after.block()), block.memory_channel(rank.peers[-1].block())
        onwards.put(inbox[after][r], rank.input[r])
        for hop in range(1, ranks):
            c, last = (r - hop) % ranks, hop == ranks - 1
            onwards.signal()
            behind.wait()
            partial = rank.output[c] if last else outbox[r][0]
            block.reduce(partial, [inbox[r][c], rank.input[c]])
            onwards.put((sums if last else inbox)[after][c], partial)
        for hop in range(ranks - 1):
            c = (r - hop) % ranks
            onwards.signal()
            behind.wait()
            block.copy(rank.output[c], sums[r][c])
            if hop < ranks - 2:
                onwards.put(sums[after][c], sums[r][c])
    return plan


def allreduce_pipelined(ranks: int, piece_bytes: int | None = None, slots: int = 2) -> Plan:
    """As `staged`, with a block for each phase: one scatters pieces, one reduces them, and one gathers the sums."""
    plan = Plan("allreduce_pipelined", "allreduce", ranks, chunks=ranks)
    inbox, total = plan.scratch(ranks, slots=slots), plan.scratch(1, slots=slots)
    if piece_bytes is None:
        piece_bytes = (128 if ranks == 2 else 64) << 10
    with plan.pipeline(piece_bytes):
        for rank in plan.ranks:
            r, (scatter, reduce, gather) = rank.index, map(rank.block, range(3))
            sends = [scatter.memory_channel(peer.block(1), credits=slots) for peer in rank.peers]
            receives = [reduce.memory_channel(peer.block(0)) for peer in rank.peers]
            offers = [reduce.memory_channel(peer.block(2), credits=slots) for peer in rank.peers]
            fetches = [gather.memory_channel(peer.block(1)) for peer in rank.peers]

            for link in sends:
                link.wait(relaxed=True)
            for peer, link in zip(rank.peers, sends, strict=True):
                link.put(inbox[peer][r], rank.input[peer.index])
            for link in sends:
                link.signal()

            for link in receives + offers:
                link.wait()
            reduce.reduce(total[r][0], [rank.input[r] if p == r else inbox[r][p] for p in range(ranks)])
            reduce.copy(rank.output[r], total[r][0])
            for link in receives + offers:
                link.signal()

            for link in fetches:
                link.wait()
            for peer, link in zip(rank.peers, fetches, strict=True):
                link.get(rank.output[peer.index], total[peer][0])
            for link in fetches:
                link.signal(relaxed=True)
    return plan


def allreduce_switch(ranks: int) -> Plan:
    """As `switch`: rank r has the switch reduce chunk r, and broadcast the sum."""
    plan = Plan("allreduce_switch", "allreduce", ranks, chunks=ranks)
    for rank in plan.ranks:
        switch, r = rank.block().switch_channel(), rank.index
        switch.reduce(rank.output[r], rank.input[r])
        switch.broadcast(rank.output[r], rank.output[r])
    plan.barrier([rank.block() for rank in plan.ranks])
    return plan


def allreduce_two_nodes(ranks: int) -> Plan:
    """Each node sums its own ranks, a chunk on each; those swap their sums as packets, add them, and spread that."""
    width = ranks // 2
    plan = Plan("allreduce_two_nodes", "allreduce", ranks, chunks=max(width, 1), domains=2, protocol="packets")
    parts, sums = plan.scratch(width, packets=True), plan.scratch(width, packets=True)
    ours, theirs = plan.scratch(1), plan.scratch(1, packets=True)
    for rank in plan.ranks:
        block, r, rail = rank.block(), rank.index, rank.index % width
        node, rail_peer = plan.ranks[r - rail :][:width], plan.ranks[(r + width) % ranks]
        links = {k: block.memory_channel(peer.block()) for k, peer in enumerate(node) if peer is not rank}
        network = block.port_channel(rail_peer.block())
        for k, link in links.items():
            link.put(parts[node[k]][rail], rank.input[k])
        block.reduce(ours[r][0], [rank.input[rail] if k == rail else parts[r][k] for k in range(width)])
        network.put(theirs[rail_peer][0], ours[r][0])
        block.reduce(rank.output[rail], [ours[r][0], theirs[r][0]] if r < width else [theirs[r][0], ours[r][0]])
        for k, link in links.items():
            link.put(sums[node[k]][rail], rank.output[rail])
        for k in links:
            block.copy(rank.output[k], sums[r][k])
        network.flush()
    return plan


def allgather_direct(ranks: int) -> Plan:
    """As `bulk` on windows: each rank writes its input to every output."""
    plan = Plan("allgather_direct", "allgather", ranks)
    for rank in plan.ranks:
        block, r = rank.block(), rank.index
        block.copy(rank.output[r], rank.input[0])
        for peer in rank.peers:
            block.memory_channel(peer.block()).put(peer.output[r], rank.input[0])
    plan.barrier([rank.block() for rank in plan.ranks])
    return plan


def reduce_scatter_direct(ranks: int) -> Plan:
    """As `bulk` on windows: rank r reads part r of every input. The barrier has only reads to order."""
    plan = Plan("reduce_scatter_direct", "reduce_scatter", ranks)
    for rank in plan.ranks:
        block = rank.block()
        for peer in rank.peers:
            block.memory_channel(peer.block())
        block.read_reduce(rank.output[0], [other.input[rank.index] for other in plan.ranks])
    plan.barrier([rank.block() for rank in plan.ranks], relaxed=True)
    return plan


def alltoall_direct(ranks: int) -> Plan:
    """As `bulk` on windows: each rank writes each part to its place. A call in place is staged by the executor."""
    plan = Plan("alltoall_direct", "alltoall", ranks, in_place=False)
    for rank in plan.ranks:
        block, r = rank.block(), rank.index
        block.copy(rank.output[r], rank.input[r])
        for peer in rank.peers:
            block.memory_channel(peer.block()).put(peer.output[r], rank.input[peer.index])
    plan.barrier([rank.block() for rank in plan.ranks])
    return plan


BUNDLED: dict[str, Callable[[int], Plan]] = {
    make.__name__: make
    for make in (
        allreduce_packets,
        allreduce_direct,
        allreduce_ring,
        allreduce_pipelined,
        allreduce_switch,
        allreduce_two_nodes,
        allgather_direct,
        reduce_scatter_direct,
        alltoall_direct,
    )
}
