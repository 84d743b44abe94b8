"""The chart of `weft bench --json`."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.python.ranks import run
from tools.chart import chart

CASE = {"collective": "allreduce", "ranks": 2, "memory": "plain", "type": "f16", "op": "sum", "root": -1, "device": "d"}


def cell(size, time, wrong=0, placement="out_of_place", **others):
    return json.dumps(CASE | {"bytes": size, placement: {"us": time, "wrong": wrong}} | others)


@pytest.fixture
def drawn(tmp_path):
    def drawn(files, *options):
        for name, lines in files.items():
            (tmp_path / name).write_text("\n".join(lines))
        chart.main([*(str(tmp_path / name) for name in files), "-o", str(tmp_path / "chart.svg"), *options])
        return ElementTree.parse(tmp_path / "chart.svg").getroot()

    return drawn


def curves(element):
    lines = element.iterfind(".//{*}polyline")
    return [[tuple(map(float, point.split(","))) for point in line.get("points").split()] for line in lines]


def words(element):
    return [text.text for text in element.iterfind(".//{*}text")]


def test_the_readmes_chart_is_that_of_its_figures(tmp_path):
    files = [f"docs/allreduce/{name}.json" for name in ("weft", "NCCL", "MSCCL++")]
    chart.main([*files, "-o", str(tmp_path / "chart.svg")])
    assert (tmp_path / "chart.svg").read_bytes() == Path("docs/allreduce/chart.svg").read_bytes()


def test_the_benchmarks_own_output(tmp_path):
    bench = "tools/weft", "run", "-n", 2, "tools/weft", "bench", "allreduce", "broadcast", "1K", "4K", "--json"
    (tmp_path / "weft.json").write_text(run(*bench, "barrier"))
    (tmp_path / "peer.json").write_text(run(*bench, WEFT_ALGORITHM="staged"))
    run(sys.executable, "-S", chart.__file__, tmp_path / "weft.json", tmp_path / "peer.json", "-o", tmp_path / "out")
    svg = ElementTree.parse(tmp_path / "out").getroot()
    assert [[len(curve) for curve in curves(panel)] for panel in svg.iterfind("{*}g")] == [[2, 2], [2, 2]]
    assert {"weft", "peer", "allreduce (f16, sum), 2 ranks", "broadcast (f16, root 0), 2 ranks"} <= set(words(svg))


def test_both_axes_are_logarithmic_and_labelled(drawn):
    svg = drawn({"a": [cell(4096, 100), cell(1024, 1), cell(2048, 10)]})
    middle = (chart.LEFT + chart.RIGHT) / 2, (chart.TOP + chart.BOTTOM) / 2
    assert curves(svg) == [[(chart.LEFT, chart.BOTTOM), middle, (chart.RIGHT, chart.TOP)]]
    assert words(svg)[-6:] == ["1 KiB", "2 KiB", "4 KiB", "1", "10", "100"]


@pytest.mark.parametrize("cells", [[(1, 1)], [(1024, 5)], [(1008, 0.001), (48 << 20, 1000)], [(3, 7), (5 << 40, 7.1)]])
def test_every_point_lies_within_the_plot(drawn, cells):
    (curve,) = curves(drawn({"a": [cell(*each) for each in cells]}))
    assert len(curve) == len(cells)
    assert all(chart.LEFT <= x <= chart.RIGHT and chart.TOP <= y <= chart.BOTTOM for x, y in curve)


def test_the_fastest_of_a_cell_counts_and_what_has_no_time_is_left_out(drawn):
    plain = ElementTree.tostring(drawn({"a": [cell(16, 2), cell(32, 4)]}))
    skipped = json.dumps(CASE | {"bytes": 64, "skipped": "no"})
    noisy = ["NCCL version", cell(16, 3), cell(16, 2), cell(16, 9), cell(0, 1), skipped, cell(32, 4)]
    assert ElementTree.tostring(drawn({"a": noisy})) == plain


def test_a_line_keeps_its_colour_where_another_is_missing(drawn):
    svg = drawn({"a": [cell(16, 2)], "<b>&": [cell(16, 3), cell(16, 3, ranks=4)]})
    colours = [[line.get("stroke") for line in panel.iterfind("{*}polyline")] for panel in svg.iterfind("{*}g")]
    assert colours == [list(chart.COLOURS[:2]), [chart.COLOURS[1]]]
    assert "<b>&" in words(svg)


def test_in_place(drawn):
    cells = [cell(16, 2), cell(32, 2, placement="in_place"), cell(64, 2, placement="in_place")]
    assert [len(curve) for curve in curves(drawn({"a": cells}, "--in-place"))] == [2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": [cell(16, 2), cell(32, 2, wrong=1)]}, "a:2: this cell's result was wrong"),
        ({"a": [cell(16, 2)[:-9]]}, "a:1: this is no line of"),
        ({"a": ['{"bytes": 1}']}, "a:1: this is no line of"),
        ({"a": [cell(16, 0)]}, "a:1: 16 bytes cannot have taken"),
        ({"a": ["# allreduce by weft"]}, "a has no out_of_place time"),
        ({"a.json": [cell(16, 2)], "a.txt": [cell(16, 2)]}, "must differ"),
        ({name: [cell(16, 2)] for name in "abcdefg"}, "at most 6 lines"),
    ],
)
def test_refusals(drawn, tmp_path, files, message):
    with pytest.raises(SystemExit, match=message):
        drawn(files)
    assert not (tmp_path / "chart.svg").exists()
