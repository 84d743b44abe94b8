"""One call as a picture: a row for each block, in which every step starts as early as the order graph lets it.

Widths count operands, and are no measure of time.
"""

from __future__ import annotations

from html import escape

from .balance import check_balance
from .program import Kind, Program, Step
from .schedule import CREDIT, schedule, telling_pieces
from .text import describe, summary, verb_of

_LEFT, _TOP, _ROW, _HEIGHT, _LETTER, _GAP = 110, 56, 40, 22, 7, 8
_MOST_PIECES = 1024
_COLOURS = {
    Kind.MOVE: "#9ecae1",
    Kind.EACH: "#9ecae1",
    Kind.PUT: "#fdae6b",
    Kind.GET: "#fdae6b",
    Kind.FLUSH: "#fdd0a2",
    Kind.SIGNAL: "#a1d99b",
    Kind.WAIT: "#d9d9d9",
}


def _width(step: Step, label: str) -> int:
    return _GAP + _LETTER * max(len(label), len(step.sources) + len(step.targets))


def as_svg(program: Program, pieces: int | None = None) -> str:
    if pieces is not None and not 1 <= pieces <= _MOST_PIECES:
        raise ValueError(f"a picture has at least one piece and at most {_MOST_PIECES}, not {pieces}")
    check_balance(program)
    rows = {block: _TOP + _ROW * row for row, block in enumerate(sorted(program.blocks))}
    free = dict.fromkeys(rows, _LEFT)
    ends: list[tuple[int, int]] = []
    arrows, boxes = [], []
    for block, step, its_pieces, _, causes in schedule(program, pieces or telling_pieces(program)):
        origins = [ends[cause] for cause in dict.fromkeys(causes) if cause != CREDIT]
        label = verb_of(block, step) + (f" {its_pieces[0]}" if step.pipeline else "")
        x, y, width = max([free[block], *(at + 2 * _GAP for at, _ in origins)]), rows[block], _width(step, label)
        middle = y + _HEIGHT // 2
        dashes = "" if step.kind == Kind.WAIT else ' stroke-dasharray="4 3"'
        arrows += [f'<line x1="{a}" y1="{b}" x2="{x}" y2="{middle}"{dashes}/>' for a, b in origins]
        boxes.append(
            f"<g><title>{escape(describe(program, block, step))} ({escape(str(step.lines[0]))})</title>"
            f'<rect x="{x}" y="{y}" width="{width}" height="{_HEIGHT}" rx="3" fill="{_COLOURS[step.kind]}"/>'
            f'<text x="{x + _GAP // 2}" y="{middle + 4}">{label}</text></g>'
        )
        ends.append((x + width, middle))
        free[block] = x + width + 2
    width, height = max([560, *free.values()]) + _GAP, _TOP + _ROW * len(rows)
    return "\n".join(
        [
            (
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="monospace" '
                'font-size="11">'
            ),
            f'<rect width="{width}" height="{height}" fill="white"/>',
            f'<text x="{_GAP}" y="18" font-weight="bold">{escape(summary(program)[0])}</text>',
            f'<text x="{_GAP}" y="36">A solid line is a signal, and a dashed one packets.</text>',
            *(f'<text x="{_GAP}" y="{y + 15}">{block}</text>' for block, y in rows.items()),
            '<g stroke="#636363" stroke-opacity="0.6">',
            *arrows,
            "</g>",
            *boxes,
            "</svg>\n",
        ]
    )
