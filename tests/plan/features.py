"""Plans for what the bundled ones do not use. Each takes the number of ranks."""

from weft.plan import Plan, bundled


def port_puts(ranks, transport="auto"):
    """From the input straight to peers' outputs, once they are ready."""
    plan = Plan("port_puts", "allgather", ranks, chunks=2, domains=ranks)
    for rank in plan.ranks:
        block, own = rank.block(), slice(2 * rank.index, 2 * rank.index + 2)
        ports = [block.port_channel(peer.block(), transport=transport) for peer in rank.peers]
        block.copy(rank.output[own], rank.input)
        for port in ports:
            port.signal()
        for peer, port in zip(rank.peers, ports):
            port.wait()
            port.put(peer.output[own], rank.input)
            port.signal()
        for port in ports:
            port.flush()
            port.wait()
    return plan


def port_gets(ranks):
    plan = Plan("port_gets", "reduce_scatter", ranks, domains=ranks)
    inbox = plan.scratch(ranks)
    blocks = [rank.block() for rank in plan.ranks]
    plan.barrier(blocks)
    for rank in plan.ranks:
        for peer in rank.peers:
            port = rank.block().port_channel(peer.block())
            port.get(inbox[rank][peer.index], peer.input[rank.index])
            port.flush()
        terms = [rank.input[p] if p == rank.index else inbox[rank][p] for p in range(ranks)]
        rank.block().reduce(rank.output[0], terms)
    plan.barrier(blocks)
    return plan


def port_pipeline(ranks):
    """Pieces cross by slots, which credits guard."""
    plan = Plan("port_pipeline", "alltoall", ranks, domains=ranks)
    outbox, inbox = plan.scratch(ranks, slots=1), plan.scratch(ranks, slots=2)
    with plan.pipeline(256):
        for rank in plan.ranks:
            block, r = rank.block(), rank.index
            ports = {peer.index: rank.block().port_channel(peer.block()) for peer in rank.peers}
            rooms = {peer.index: block.port_channel(peer.block(), "room", credits=2) for peer in rank.peers}
            for p, port in ports.items():
                block.copy(outbox[r][p], rank.input[p])
                rooms[p].wait(relaxed=True)
                port.put(inbox[p][r], outbox[r][p])
                port.signal()
                port.flush()
            block.copy(rank.output[r], rank.input[r])
            for p, port in ports.items():
                port.wait()
                block.copy(rank.output[p], inbox[r][p])
                rooms[p].signal(relaxed=True)
    return plan


def packet_ring(ranks):
    """Packets are passed on as they are. They are unpacked in falling order, so their writers are scattered."""
    plan = Plan("packet_ring", "allgather", ranks, protocol="packets")
    inbox = plan.scratch(ranks, packets=True)
    for rank in plan.ranks:
        block, r, after = rank.block(), rank.index, rank.peers[0]
        onwards = block.memory_channel(after.block())
        onwards.put(inbox[after][r], rank.input[0])
        block.copy(rank.output[r], rank.input[0])
        for hop in range(1, ranks - 1):
            onwards.put(inbox[after][r - hop], inbox[r][r - hop])
        for hop in range(1, ranks):
            block.copy(rank.output[r - hop], inbox[r][r - hop])
    return plan


def packets_backwards(ranks):
    """Sums in falling order of ranks, keeps the sum as packets, sends those, and lets another block unpack them."""
    plan = Plan("packets_backwards", "allreduce", ranks, chunks=ranks, protocol="packets", in_place=False)
    parts, sums = plan.scratch(ranks, packets=True), plan.scratch(ranks, packets=True)
    for rank in plan.ranks:
        block, r = rank.block(), rank.index
        links = {peer.index: block.memory_channel(peer.block()) for peer in rank.peers}
        for p, link in links.items():
            link.put(parts[p][r], rank.input[p])
        block.reduce(rank.output[r], [rank.input[r] if p == r else parts[r][p] for p in reversed(range(ranks))])
        block.copy(sums[r][r], rank.output[r])
        for p, link in links.items():
            link.put(sums[p][r], sums[r][r])
        for p in links:
            rank.block(1).copy(rank.output[p], sums[r][p])
    return plan


def packets_then_plain(ranks):
    """Unpacking and copying give a byte to different threads, so the compiler must put a barrier between them."""
    plan = Plan("packets_then_plain", "alltoall", ranks, protocol="packets")
    inbox, plain = plan.scratch(ranks, packets=True), plan.scratch(ranks)
    for rank in plan.ranks:
        block, r = rank.block(), rank.index
        for peer in rank.peers:
            block.memory_channel(peer.block()).put(inbox[peer][r], rank.input[peer.index])
        block.copy([plain[r][p.index] for p in rank.peers], [inbox[r][p.index] for p in rank.peers])
        block.copy(rank.output[r], rank.input[r])
        block.copy([rank.output[p.index] for p in rank.peers], [plain[r][p.index] for p in rank.peers])
    return plan


def switch_packets(ranks):
    plan = Plan("switch_packets_plan", "allgather", ranks, protocol="packets")
    inbox = plan.scratch(ranks, packets=True)
    for rank in plan.ranks:
        rank.block().switch_channel().broadcast(inbox[rank][rank.index], rank.input[0])
        rank.block().copy(rank.output, inbox[rank])
    return plan


def switch_pipeline(ranks):
    plan = Plan("switch_pipeline", "reduce_scatter", ranks)
    staged = plan.scratch(ranks, slots=2)
    with plan.pipeline(384):
        for rank in plan.ranks:
            rank.block().copy(staged[rank], rank.input)
        plan.barrier([rank.block() for rank in plan.ranks])
        for rank in plan.ranks:
            rank.block().switch_channel().reduce(rank.output[0], staged[rank][rank.index])
    return plan


def two_blocks(ranks):
    """One block sums into slots and another spreads them, between steps on whole chunks. The first block's pipeline
    is longer than one of the executor's pages."""
    plan = Plan("two_blocks", "allreduce", ranks, chunks=ranks)
    total, spare = plan.scratch(1, slots=2), plan.scratch(2)
    for rank in plan.ranks:
        adder, spreader, r = rank.block(0), rank.block(1), rank.index
        full, empty = plan.semaphore(adder, spreader), plan.semaphore(spreader, adder, credits=2)
        for peer in rank.peers:
            adder.memory_channel(peer.block(0))
        adder.copy(spare[r][0], rank.input[r])
        with plan.pipeline(256):
            for lap in range(70):
                adder.reduce(spare[r][1], [spare[r][0]])
                adder.copy(spare[r][0], spare[r][1]) if lap % 2 else adder.copy(spare[r][0], rank.input[r])
            empty.wait(relaxed=True)
            adder.read_reduce(total[r][0], [spare[r][0] if p is rank else p.input[r] for p in plan.ranks])
            full.signal()
            full.wait()
            spreader.copy(rank.output[r], total[r][0])
            for peer in rank.peers:
                spreader.memory_channel(peer.block(1)).put(peer.output[r], total[r][0])
            empty.signal(relaxed=True)
    plan.barrier([rank.block(b) for rank in plan.ranks for b in range(2)])
    return plan


def placed(make, in_place):
    """A plan that is proved for one placement only, so that the executor must stage calls of the other."""

    def variant(ranks):
        plan = make(ranks)
        plan.program.in_place = in_place
        return plan

    return variant


def in_the_output(ranks):
    """It names only the output, and so is wrong unless that is the input."""
    plan = Plan("in_the_output", "allgather", ranks, in_place=True)
    for rank in plan.ranks:
        for peer in rank.peers:
            rank.block().memory_channel(peer.block()).get(rank.output[peer.index], peer.output[peer.index])
    plan.barrier([rank.block() for rank in plan.ranks], relaxed=True)
    return plan


def many_chunks(ranks):
    """Its copies are more than one step can hold."""
    plan = Plan("many_chunks", "allgather", ranks, chunks=150)
    for rank in plan.ranks:
        own = slice(150 * rank.index, 150 * (rank.index + 1))
        rank.block().copy(rank.output[own], rank.input)
        for peer in rank.peers:
            rank.block().memory_channel(peer.block()).put(peer.output[own], rank.input)
    plan.barrier([rank.block() for rank in plan.ranks])
    return plan


def stated(ranks):
    plan = bundled.allreduce_direct(ranks)
    program = plan.program
    program.instances, program.threads, program.sizes, program.tags = 1, 64, (64, 4096), {"by": "me", "empty": ""}
    return plan


def crowded(ranks):
    plan = bundled.allreduce_pipelined(ranks)
    plan.program.instances = 1000
    return plan


PLANS = {
    **bundled.BUNDLED,
    **{
        make.__name__: make
        for make in (
            port_puts,
            port_gets,
            port_pipeline,
            packet_ring,
            packets_backwards,
            packets_then_plain,
            switch_pipeline,
            two_blocks,
            in_the_output,
            many_chunks,
            stated,
            crowded,
        )
    },
    "packets_by_switch": switch_packets,
    "small_pieces": lambda ranks: bundled.allreduce_pipelined(ranks, piece_bytes=128),
    "puts_by_tcp": lambda ranks: port_puts(ranks, "tcp"),
    "puts_by_copy": lambda ranks: port_puts(ranks, "copy"),
    "direct_in_place": placed(bundled.allreduce_direct, True),
    "scatter_in_place": placed(bundled.reduce_scatter_direct, True),
    "packets_in_place": placed(bundled.allreduce_packets, True),
    "pipelined_apart": placed(lambda ranks: bundled.allreduce_pipelined(ranks, piece_bytes=128), False),
}
