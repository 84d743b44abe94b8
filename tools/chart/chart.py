"""Draws the output of `weft bench --json` as SVG: time by size, with a line for each file, which its name labels.

Each collective, number of ranks, memory, type, operator, root and device gets a panel. Where a file has a cell
several times, the fastest counts.
"""

import argparse
import itertools
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

WIDTH, HEIGHT, COLUMNS = 360, 270, 3  # of a panel, and how many lie side by side
LEFT, RIGHT, TOP, BOTTOM = 56, 335, 46, 226  # of the plot within it
LEGEND_ROW = 24
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555"


class ChartError(Exception):
    """The input cannot be drawn."""


class Case(NamedTuple):
    """What the cells of one panel share."""

    collective: str
    memory: str
    ranks: int
    type: str
    op: str
    root: int
    device: str


Times = dict[int, float]
"""Microseconds, by bytes."""

Run = dict[Case, Times]


class Axis(NamedTuple):
    """Logarithmic."""

    least: float
    most: float
    start: float
    end: float

    def place(self, value: float) -> float:
        share = math.log(value / self.least) / math.log(self.most / self.least)
        return round(self.start + share * (self.end - self.start), 1)


def add_cell(run: Run, line: str, placement: str) -> None:
    cell = json.loads(line)
    case = Case(*(kind(cell[name]) for name, kind in Case.__annotations__.items()))
    size = int(cell["bytes"])
    if placement not in cell:  # it was skipped
        return
    if cell[placement]["wrong"]:
        raise ChartError("this cell's result was wrong, so its time means nothing")
    time = float(cell[placement]["us"])
    if size < 0 or not 0 < time < math.inf:
        raise ChartError(f"{size} bytes cannot have taken {time} us")
    if size:  # a barrier has no place on the axis
        times = run.setdefault(case, {})
        times[size] = min(time, times.get(size, math.inf))


def read(path: Path, placement: str) -> Run:
    run: Run = {}
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
        try:
            if line.startswith("{"):  # a library may print lines of its own
                add_cell(run, line, placement)
        except ChartError as error:
            raise ChartError(f"{path}:{number}: {error}") from None
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise ChartError(f"{path}:{number}: this is no line of `weft bench --json` ({error!r})") from None
    if not run:
        raise ChartError(f"{path} has no {placement} time for any size; give it the output of `weft bench --json`")
    return run


def size_ticks(sizes: Sequence[int]) -> list[int]:
    """From two to six evenly spaced powers of two, which enclose the sizes."""
    first, last = min(sizes).bit_length() - 1, (max(sizes) - 1).bit_length()
    span = max(last - first, 1)
    step = math.ceil(span / 5)
    return [1 << power for power in range(first, first + span + step, step)]


def time_ticks(times: Sequence[float]) -> list[float]:
    """Round numbers, at least two, which enclose the times."""
    least, most = min(times), max(times)
    digits = (1, 2, 5) if most < 100 * least else (1,)
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(most)) + 2)
    ticks = [float(f"{digit}e{power}") for power in powers for digit in digits]
    first = max(tick for tick in ticks if tick <= least)
    last = min(tick for tick in ticks if tick >= most and tick > first)
    return [tick for tick in ticks if first <= tick <= last]


def size_name(size: int) -> str:
    unit = min((size.bit_length() - 1) // 10, 3)
    return f"{size >> 10 * unit} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def curve(points: Iterable[tuple[float, float]], colour: str) -> Iterator[str]:
    points = list(points)
    path = " ".join(f"{x},{y}" for x, y in points)
    yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
    yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points)


def panel(case: Case, lines: Sequence[Times]) -> Iterator[str]:
    sizes = size_ticks([size for line in lines for size in line])
    times = time_ticks([time for line in lines for time in line.values()])
    across, up = Axis(sizes[0], sizes[-1], LEFT, RIGHT), Axis(times[0], times[-1], BOTTOM, TOP)
    middle = (LEFT + RIGHT) / 2
    what = [case.type] + [case.op] * (case.op != "none") + [f"root {case.root}"] * (case.root >= 0)
    yield text(middle, 18, f"{case.collective} ({', '.join(what)}), {case.ranks} ranks", style=' font-weight="bold"')
    yield text(middle, 34, f"{case.device}, {case.memory} memory")
    yield text(-(TOP + BOTTOM) / 2, 12, "µs a call", style=' transform="rotate(-90)"')
    for size in sizes:
        yield f'<path d="M{across.place(size)} {TOP}V{BOTTOM}" stroke="#ddd"/>'
        yield text(across.place(size), BOTTOM + 16, size_name(size))
    for time in times:
        yield f'<path d="M{LEFT} {up.place(time)}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 6, up.place(time) + 4, f"{time:g}", "end")
    for line, colour in zip(lines, COLOURS):
        if line:
            yield from curve(((across.place(size), up.place(line[size])) for size in sorted(line)), colour)


def draw(runs: dict[str, Run]) -> str:
    if len(runs) > len(COLOURS):
        raise ChartError(f"a chart has at most {len(COLOURS)} lines")
    cases = sorted(set(itertools.chain(*runs.values())))
    columns = min(len(cases), COLUMNS)
    legend = LEGEND_ROW * math.ceil(len(runs) / (2 * columns)) + 8
    width, height = columns * WIDTH, legend + math.ceil(len(cases) / columns) * HEIGHT
    extent = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {extent} font-family="sans-serif" font-size="11">',
        f"<title>{escape('Time by size: ' + ', '.join(runs))}</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for number, (name, colour) in enumerate(zip(runs, COLOURS)):
        row, column = divmod(number, 2 * columns)
        x, y = LEFT + column * 140, (row + 1) * LEGEND_ROW
        parts += [f'<rect x="{x}" y="{y - 6}" width="20" height="4" fill="{colour}"/>', text(x + 26, y, name, "start")]
    for number, case in enumerate(cases):
        row, column = divmod(number, columns)
        parts.append(f'<g transform="translate({column * WIDTH} {legend + row * HEIGHT})">')
        parts += [*panel(case, [run.get(case, {}) for run in runs.values()]), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="such as weft.json NCCL.json")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="SVG")
    parser.add_argument("--in-place", action="store_true", help="draw those times instead of the ones out of place")
    arguments = parser.parse_args(words)
    placement = "in_place" if arguments.in_place else "out_of_place"
    try:
        runs = {path.stem: read(path, placement) for path in arguments.files}
        if len(runs) < len(arguments.files):
            raise ChartError("the files' names label their lines, and so must differ")
        arguments.output.write_text(draw(runs), encoding="utf-8")
    except (ChartError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
