"""The chart of `weft bench --json`."""

import json
import sys
from xml.etree import ElementTree

import pytest

from tests.python.ranks import run
from tools.chart import chart

PANEL = {
    "collective": "allreduce",
    "ranks": 2,
    "memory": "plain",
    "type": "f16",
    "op": "sum",
    "root": -1,
    "device": "d",
}


def case(size, time, wrong=0, placement="out_of_place", **others):
    return json.dumps(PANEL | {"bytes": size, placement: {"us": time, "wrong": wrong}} | others)


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    """Runs the command, and returns the figure that it has saved."""
    figures, draw = [], chart.draw
    monkeypatch.setattr(chart, "draw", lambda runs: figures.append(draw(runs)) or figures[-1])

    def drawn(files, *options):
        for name, lines in files.items():
            (tmp_path / name).write_text("\n".join(lines))
        chart.main([*(str(tmp_path / name) for name in files), "-o", str(tmp_path / "chart.svg"), *options])
        return figures[-1]

    return drawn


def curves(figure):
    return [line.get_xydata().tolist() for axes in figure.axes for line in axes.lines]


def words(path, tag="text"):
    return [element.text for element in ElementTree.parse(path).iterfind(f".//{{*}}{tag}")]


def test_the_readmes_chart_is_that_of_its_figures(tmp_path):
    """By the numbers that it carries, since its outlines differ between versions of matplotlib."""
    files = [f"docs/allreduce/{name}.json" for name in ("weft", "vLLM", "FlashInfer", "MSCCL++", "NCCL")]
    chart.main([*files, "-o", str(tmp_path / "chart.svg")])
    (description,) = words("docs/allreduce/chart.svg", "description")
    assert "1024 bytes in" in description and [description] == words(tmp_path / "chart.svg", "description")


def test_the_benchmarks_own_output(tmp_path):
    bench = "tools/weft", "run", "-n", 2, "tools/weft", "bench", "allreduce", "broadcast", "1K", "4K", "--json"
    (tmp_path / "weft.json").write_text(run(*bench, "barrier"))
    (tmp_path / "peer.json").write_text(run(*bench, WEFT_ALGORITHM="staged"))
    run(sys.executable, chart.__file__, tmp_path / "weft.json", tmp_path / "peer.json", "-o", tmp_path / "out")
    assert [line.count(" bytes in ") for line in words(tmp_path / "out", "description")[0].splitlines()] == [2] * 4
    assert {"weft", "peer", "allreduce (f16, sum), 2 ranks", "broadcast (f16, root 0), 2 ranks"} <= set(
        words(tmp_path / "out")
    )


def test_both_axes_are_logarithmic_and_labelled(drawn, tmp_path):
    figure = drawn({"a": [case(4096, 100), case(1024, 1), case(2048, 10)]})
    assert curves(figure) == [[[1024, 1], [2048, 10], [4096, 100]]]
    assert [(axes.get_xscale(), axes.get_yscale()) for axes in figure.axes] == [("log", "log")]
    assert {"1 KiB", "2 KiB", "4 KiB", "1", "10", "100"} <= set(words(tmp_path / "chart.svg"))


@pytest.mark.parametrize("cases", [[(1, 1)], [(1024, 5)], [(1008, 0.001), (48 << 20, 1000)], [(3, 7), (5 << 40, 7.1)]])
def test_every_point_lies_within_the_plot(drawn, cases):
    figure = drawn({"a": [case(*each) for each in cases]})
    (curve,), (left, right), (bottom, top) = curves(figure), figure.axes[0].get_xlim(), figure.axes[0].get_ylim()
    assert len(curve) == len(cases)
    assert all(left <= x <= right and bottom <= y <= top for x, y in curve)


def test_the_fastest_of_a_case_counts_and_what_has_no_time_is_left_out(drawn):
    skipped = json.dumps(PANEL | {"bytes": 64, "skipped": "no"})
    noisy = ["NCCL version", case(16, 3), case(16, 2), case(16, 9), case(0, 1), skipped, case(32, 4)]
    assert curves(drawn({"a": noisy})) == [[[16, 2], [32, 4]]]


def test_a_line_keeps_its_colour_where_another_is_missing(drawn, tmp_path):
    figure = drawn({"a": [case(16, 2)], "<$b$>&": [case(16, 3), case(16, 3, ranks=4)]})
    colours = [[line.get_color() for line in axes.lines] for axes in figure.axes]
    assert colours == [list(chart.COLOURS[:2]), [chart.COLOURS[1]]]
    assert "<$b$>&" in words(tmp_path / "chart.svg")


def test_in_place(drawn):
    cases = [case(16, 2), case(32, 2, placement="in_place"), case(64, 2, placement="in_place")]
    assert curves(drawn({"a": cases}, "--in-place")) == [[[32, 2], [64, 2]]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": [case(16, 2), case(32, 2, wrong=1)]}, "a:2: this case's result was wrong"),
        ({"a": [case(16, 2)[:-9]]}, "a:1: this is no line of"),
        ({"a": ['{"bytes": 1}']}, "a:1: this is no line of"),
        ({"a": [case(16, 0)]}, "a:1: 16 bytes cannot have taken"),
        ({"a": ["# allreduce by weft"]}, "a has no out_of_place time"),
        ({"a.json": [case(16, 2)], "a.txt": [case(16, 2)]}, "must differ"),
        ({name: [case(16, 2)] for name in "abcdefg"}, "at most 6 lines"),
    ],
)
def test_refusals(drawn, tmp_path, files, message):
    with pytest.raises(SystemExit, match=message):
        drawn(files)
    assert not (tmp_path / "chart.svg").exists()
