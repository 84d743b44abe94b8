"""Draws the output of `weft bench --json` as SVG: time by size, with a line for each file, which its name labels.

Each collective, number of ranks, memory, type, operator, root and device gets a panel. Where a file has a case
several times, the fastest counts.
"""

import argparse
import itertools
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

COLUMNS = 3
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555"


class ChartError(Exception):
    """The input cannot be drawn."""


class Panel(NamedTuple):
    """What the cases of one panel share."""

    collective: str
    memory: str
    ranks: int
    type: str
    op: str
    root: int
    device: str


Times = dict[int, float]
"""Microseconds, by bytes."""

Run = dict[Panel, Times]


def add_case(run: Run, line: str, placement: str) -> None:
    case = json.loads(line)
    panel = Panel(*(kind(case[name]) for name, kind in Panel.__annotations__.items()))
    size = int(case["bytes"])
    if placement not in case:  # it was skipped
        return
    if case[placement]["wrong"]:
        raise ChartError("this case's result was wrong, so its time means nothing")
    time = float(case[placement]["us"])
    if size < 0 or not 0 < time < math.inf:
        raise ChartError(f"{size} bytes cannot have taken {time} us")
    if size:  # a barrier has no place on the axis
        times = run.setdefault(panel, {})
        times[size] = min(time, times.get(size, math.inf))


def read(path: Path, placement: str) -> Run:
    run: Run = {}
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
        try:
            if line.startswith("{"):  # a library may print lines of its own
                add_case(run, line, placement)
        except ChartError as error:
            raise ChartError(f"{path}:{number}: {error}") from None
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise ChartError(f"{path}:{number}: this is no line of `weft bench --json` ({error!r})") from None
    if not run:
        raise ChartError(f"{path} has no {placement} time for any size; give it the output of `weft bench --json`")
    return run


def size_name(size: float) -> str:
    unit = min(max(int(math.log2(size)), 0) // 10, 3)
    return f"{size / 1024**unit:g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def title(panel: Panel) -> str:
    what = [panel.type] + [panel.op] * (panel.op != "none") + [f"root {panel.root}"] * (panel.root >= 0)
    return f"{panel.collective} ({', '.join(what)}), {panel.ranks} ranks\n{panel.device}, {panel.memory} memory"


def draw_panel(axes: Axes, panel: Panel, runs: dict[str, Run]) -> None:
    for run, colour in zip(runs.values(), COLOURS):
        if panel in run:
            sizes, times = zip(*sorted(run[panel].items()))
            axes.plot(sizes, times, "o-", color=colour, markersize=4)
    axes.set_title(title(panel), fontsize="medium")
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.xaxis.set_major_locator(LogLocator(base=2, numticks=6))
    axes.xaxis.set_major_formatter(lambda size, _: size_name(size))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    axes.set_ylabel("µs a call")
    axes.grid(color="#dddddd")


def draw(runs: dict[str, Run]) -> Figure:
    if len(runs) > len(COLOURS):
        raise ChartError(f"a chart has at most {len(COLOURS)} lines")
    panels = sorted(set(itertools.chain(*runs.values())))
    columns, rows = min(len(panels), COLUMNS), math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(4.2 * columns, 3.2 * rows + 0.4), layout="constrained")
    for number, panel in enumerate(panels, 1):
        draw_panel(figure.add_subplot(rows, columns, number), panel, runs)
    keys = [Line2D([], [], color=colour, marker="o") for colour in COLOURS[: len(runs)]]
    figure.legend(keys, list(runs), loc="outside upper center", ncols=3 * columns, frameon=False)
    return figure


def describe(runs: dict[str, Run]) -> str:
    """The chart's numbers as text, for those who cannot see it."""
    return "\n".join(
        f"{name}, {' on '.join(title(panel).splitlines())}: "
        + ", ".join(f"{size} bytes in {time} µs" for size, time in sorted(times.items()))
        for name, run in runs.items()
        for panel, times in sorted(run.items())
    )


def save(runs: dict[str, Run], path: Path) -> None:
    """Text stays text, and the same runs give the same file."""
    metadata = {"Title": "Time by size", "Description": describe(runs), "Date": None, "Creator": None}
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "weft", "text.parse_math": False}):
        draw(runs).savefig(path, format="svg", metadata=metadata)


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
        save(runs, arguments.output)
    except (ChartError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
