"""A plan in words."""

from __future__ import annotations

from .program import NO_LIMIT, BlockId, Chunk, Kind, Link, Program, Step, sections


def _chunks(program: Program, block: BlockId, chunks: tuple[Chunk, ...], switched: bool) -> list[str]:
    places = ("@all" if switched else "" if chunk.rank == block.rank else f"@{chunk.rank}" for chunk in chunks)
    return [program.label(chunk) + place for chunk, place in zip(chunks, places, strict=True)]


def _peer(program: Program, block: BlockId, number: int) -> str:
    channel = program.channels[number]
    peer = channel.peer_of(block)
    return (
        f"block {peer.number}"
        if channel.link == Link.SEMAPHORE
        else f"{channel.link.name.lower()} {peer.rank}.{peer.number}"
    )


def verb_of(block: BlockId, step: Step) -> str:
    if step.kind > Kind.EACH:
        return step.kind.name.lower()
    reads, sends = (any(chunk.rank != block.rank for chunk in chunks) for chunks in (step.sources, step.targets))
    keeps = any(chunk.rank == block.rank for chunk in step.targets) and not step.to_switch
    if step.from_switch or (step.kind == Kind.MOVE and len(step.sources) > 1):
        verbs = ["switch-reduce" if step.from_switch else "read-reduce" if reads else "reduce"]
    else:
        verbs = ["get"] if reads else ["copy"] if keeps else []
    return "+".join(verbs + ["put"] * sends + ["broadcast"] * step.to_switch)


def describe(program: Program, block: BlockId, step: Step) -> str:
    sources = _chunks(program, block, step.sources, step.from_switch)
    targets = _chunks(program, block, step.targets, step.to_switch)
    words = [verb_of(block, step)] + ["relaxed"] * step.relaxed
    if step.kind == Kind.EACH:
        words.append(", ".join(f"{target} <- {source}" for target, source in zip(targets, sources, strict=False)))
    elif sources:
        words.append(f"{', '.join(targets)} <- {' + '.join(sources)}" + (" by" if step.channels else ""))
    if step.channels:
        words.append(", ".join(_peer(program, block, number) for number in step.channels))
    return " ".join(words)


def summary(program: Program) -> list[str]:
    least, most = program.sizes
    placement = {None: "in or out of place", True: "in place", False: "out of place"}[program.in_place]
    lines = [
        f"{program.name}: {program.collective} on {program.ranks} ranks, {placement}",
        (
            f"protocol {program.protocol}, domains {max(program.domains) + 1}, chunks {program.chunks}, "
            f"instances {program.instances or 'auto'}, threads {program.threads or 'auto'}, "
            f"sizes {least} to {'any' if most == NO_LIMIT else most}"
        ),
    ]
    if program.reduces:
        lines.append("the reference sum" if program.reference else "not the reference sum: floats need WEFT_ORDER=any")
    return lines + [f"tag {key}={value}" for key, value in program.tags.items()]


def as_text(program: Program) -> str:
    lines = summary(program)
    for block, steps in sorted(program.blocks.items()):
        lines += ["", str(block)]
        for section in sections(steps):
            indent = "    " if section[0].pipeline else "  "
            if section[0].pipeline:
                lines.append(f"  for each piece of {program.piece_bytes} bytes:")
            for step in section:
                lines += [f"{indent}barrier"] * step.barrier
                lines.append(f"{indent}{describe(program, block, step)}  # {step.lines[0]}")
    return "\n".join(lines)
