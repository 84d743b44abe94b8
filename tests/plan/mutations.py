"""Every small mistake that one can make in a plan."""

from dataclasses import replace

from tests.plan.features import PLANS
from weft.plan.program import FIRST_SCRATCH, Kind

# Each bundled plan, on the fewest ranks that have all its cases, and those that add ports and semaphores.
MUTATED = {
    "allreduce_packets": 3,
    "allreduce_direct": 3,
    "allreduce_ring": 3,
    "small_pieces": 3,
    "allreduce_switch": 3,
    "allreduce_two_nodes": 4,
    "allgather_direct": 3,
    "reduce_scatter_direct": 3,
    "alltoall_direct": 3,
    "port_puts": 2,
    "port_gets": 2,
    "port_pipeline": 2,
}


def _other_chunks(program, chunk):
    yield chunk._replace(number=(chunk.number + 1) % program.length(chunk.buffer))
    yield chunk._replace(rank=(chunk.rank + 1) % program.ranks)
    buffer = (chunk.buffer + 1) % (FIRST_SCRATCH + len(program.scratch))
    yield chunk._replace(buffer=buffer, number=chunk.number % program.length(buffer))


def _in_one_block(program, steps):
    for i, step in enumerate(steps):
        rest = steps[:i] + steps[i + 1 :]
        yield "drop", step, rest
        for place in sorted({0, i - 1, i + 1, len(rest)} & set(range(len(steps))) - {i}):
            yield "move", step, rest[:place] + [step] + rest[place:]
        changed = [replace(step, relaxed=True)] if step.kind >= Kind.SIGNAL and not step.relaxed else []
        for side in ("sources", "targets"):
            chunks = getattr(step, side)
            for k, chunk in enumerate(chunks):
                others = [(other,) for other in _other_chunks(program, chunk) if other != chunk]
                others += [()] * (len(chunks) > 1)
                changed += [replace(step, **{side: chunks[:k] + other + chunks[k + 1 :]}) for other in others]
        for other in changed:
            yield "relax" if other.relaxed else "chunk", step, steps[:i] + [other] + steps[i + 1 :]


def _uses(steps, kind, channel):
    return [step for step in steps if step.kind == kind and step.channels == (channel,)]


def mutants(name):
    """Gives what was done, to which step, and the program. A signal is also dropped together with its wait."""
    program = PLANS[name](MUTATED[name]).program
    for block, steps in program.blocks.items():
        for what, step, mutated in _in_one_block(program, steps):
            yield what, step, replace(program, blocks={**program.blocks, block: mutated})
        for step in steps:
            if step.kind == Kind.SIGNAL:
                (channel,) = step.channels
                peer = program.channels[channel].peer_of(block)
                wait = _uses(program.blocks[peer], Kind.WAIT, channel)[_uses(steps, Kind.SIGNAL, channel).index(step)]
                blocks = {b: [s for s in others if s not in (step, wait)] for b, others in program.blocks.items()}
                yield "drop the pair", step, replace(program, blocks=blocks)
