"""Fusion, barriers, the file, the cache, and the command."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.plan import features
from weft.plan import CompiledPlan, Plan, PlanError, bundled, cache_root, compile, compiler
from weft.plan.__main__ import main
from weft.plan.file import encode

SAVED = Path("tests/plan/saved.plan")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path / "cache"))


def steps(plan, **options):
    """Those of rank 0's first block, without their lines."""
    text = str(compile(plan, cache=False, **options)).split("\n\n")[1]
    return [line.split("  #")[0].strip() for line in text.splitlines()[1:]]


def test_a_reduction_takes_its_sends_along():
    assert steps(bundled.allreduce_direct(2)) == [
        "read-reduce+put output[0], output[0]@1 <- input[0] + input[0]@1",
        "signal memory 1.0",
        "wait memory 1.0",
    ]
    assert len(steps(bundled.allreduce_direct(2), fuse=False)) == 4
    assert steps(bundled.allreduce_switch(2))[0] == "switch-reduce+broadcast output[0]@all <- input[0]@all"


def test_a_send_by_port_stays_on_its_port():
    assert steps(bundled.allreduce_two_nodes(4))[1:3] == [
        "reduce scratch2[0] <- input[0] + packets0[1]",
        "put packets3[0]@2 <- scratch2[0] by port 2.0",
    ]


def test_packets_are_reduced_copied_and_sent_in_one_step():
    assert steps(features.packets_backwards(3)) == [
        "put packets0[0]@1 <- input[1], packets0[0]@2 <- input[2]",
        "reduce+put output[0], packets1[0], packets1[0]@1, packets1[0]@2 <- packets0[2] + packets0[1] + input[0]",
    ]
    assert steps(features.packets_backwards(1))[0] == "copy output[0], packets1[0] <- input[0]"


def test_sends_of_one_packet_source_are_one_step():
    plan = Plan("relay", "allgather", 3, protocol="packets")
    inbox = plan.scratch(3, packets=True)
    for rank in plan.ranks:
        rank.block(1).copy(inbox[rank][rank.index], rank.input[0])
        for peer in rank.peers:
            rank.block().memory_channel(peer.block()).put(inbox[peer][rank.index], inbox[rank][rank.index])
        rank.block(1).copy(rank.output, inbox[rank])
    assert steps(plan) == ["put packets0[0]@1, packets0[0]@2 <- packets0[0]"]


def test_two_reductions_round_twice():
    plan = Plan("twice", "reduce_scatter", 3)
    partial = plan.scratch(1)
    for rank in plan.ranks:
        terms = [other.input[rank.index] for other in plan.ranks]
        for peer in rank.peers:
            rank.block().memory_channel(peer.block())
        rank.block().read_reduce(partial[rank][0], terms[:2])
        rank.block().read_reduce(rank.output[0], [partial[rank][0], terms[2]])
    plan.barrier([rank.block() for rank in plan.ranks])
    assert [step.split()[0] for step in steps(plan)] == ["read-reduce", "read-reduce", "signal", "wait"]
    assert not compile(plan).reference


def test_barriers_stand_only_where_threads_differ():
    assert steps(features.packets_then_plain(2)) == [
        "put packets0[0]@1 <- input[1]",
        "copy scratch1[1] <- packets0[1]",
        "barrier",
        "copy output[0] <- input[0], output[1] <- scratch1[1]",
    ]
    assert "barrier" not in steps(bundled.allreduce_packets(4), fuse=False)
    assert "barrier" in steps(bundled.allreduce_switch(2), fuse=False)


@pytest.mark.parametrize("name", features.PLANS)
def test_a_file_reads_back_as_it_was_written(name):
    plan = features.PLANS[name](4)
    fused, apiece = compile(plan, cache=False), compile(plan, fuse=False, cache=False)
    assert encode(fused.program) == bytes(fused)
    assert fused.reference == apiece.reference


def test_the_saved_plan_still_reads():
    plan = CompiledPlan.load(SAVED)
    assert str(plan).startswith("saved: allreduce on 2 ranks, in or out of place\n")
    assert "tag since=0.1.0" in str(plan) and "  for each piece of 65536 bytes:\n    wait relaxed memory 1.1" in str(
        plan
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: b"", "not a plan file"),
        (lambda data: data[:8] + b"\2" + data[9:], "has version 2"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:99] + b"\7" + data[100:], "damaged"),
    ],
)
def test_bad_files_are_refused(tmp_path, change, words):
    (tmp_path / "bad").write_bytes(change(SAVED.read_bytes()))
    with pytest.raises(PlanError, match=words):
        CompiledPlan.load(tmp_path / "bad")


def test_the_cache_spares_the_verifier_and_goes_by_the_steps(monkeypatch):
    runs, verify = [], compiler.verify
    monkeypatch.setattr(compiler, "verify", lambda program: runs.append(verify(program)))
    first = bytes(compile(bundled.allreduce_ring(3)))
    assert bytes(compile(bundled.allreduce_ring(3))) == first and len(runs) == 1
    (entry,) = cache_root().rglob("*.plan")
    entry.write_bytes(first[:-4])
    assert bytes(compile(bundled.allreduce_ring(3))) == first == entry.read_bytes() and len(runs) == 2
    assert bytes(compile(bundled.allreduce_ring(3), fuse=False)) != first
    changed = bundled.allreduce_ring(3)
    changed.program.blocks[0, 0].pop()
    with pytest.raises(PlanError):
        compile(changed)


def test_a_cache_that_cannot_be_written_is_no_error(monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", str(SAVED))
    assert compile(bundled.allreduce_ring(3)).name == "allreduce_ring"


def test_nothing_is_overwritten_unasked(tmp_path, capsys):
    path = tmp_path / "mine"
    path.write_text("precious")
    for command in ("save", "draw"):
        assert main([command, "allreduce_ring", "-n", "3", str(path)]) == 1
    assert path.read_text() == "precious" and "holds something else" in capsys.readouterr().err
    assert main(["save", "allreduce_ring", "-n", "3", str(path), "--replace"]) == 0
    assert main(["save", "allreduce_ring", "-n", "3", str(path)]) == 0
    assert CompiledPlan.load(path).name == "allreduce_ring" and sorted(os.listdir(tmp_path)) == ["cache", "mine"]


def test_the_command(capsys):
    assert main(["install", "-n", "1", "-n", "3", "-n", "4"]) == 0
    assert len(list(cache_root().glob("plans/v1/*.plan"))) == 3 * len(bundled.BUNDLED) - 3
    assert main(["show", "examples/own_plan.py:everyone", "-n", "2"]) == 0
    assert "reduce output[0] <- input[0] + packets0[1]  # line " in capsys.readouterr().out
    for arguments, words in [
        (["show", "allreduce_ring"], "give -n"),
        (["show", "absent", "-n", "2"], "there is no plan absent"),
        (["show", str(SAVED), "-n", "3"], "is for 2 ranks, not 3"),
        (["show", "examples/own_plan.py:absent", "-n", "2"], "has no function absent"),
    ]:
        assert main(arguments) == 1 and words in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["--help"], ["show", str(SAVED)]])
def test_the_command_fails_if_its_output_is_lost(arguments):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "weft.plan", *arguments]
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (ran.returncode, ran.stderr) == (1, "cannot write the output: No space left on device\n")


def test_saving_replaces_only_an_ordinary_file(tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        assert main(["save", str(SAVED), str(path), "--replace"]) == 1
        assert f"{path} is no ordinary file" in capsys.readouterr().err
    (tmp_path / "link").symlink_to("real")
    assert main(["save", str(SAVED), str(tmp_path / "link")]) == 0
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == SAVED.read_bytes()


def test_the_cache_is_where_the_loader_looks(tmp_path, monkeypatch):
    monkeypatch.setenv("WEFT_CACHE_DIR", f'"{tmp_path}"\r')
    assert cache_root() == tmp_path
    monkeypatch.setenv("WEFT_CACHE_DIR", "~/cache")
    with pytest.raises(ValueError, match="only a shell expands"):
        cache_root()


def test_the_timeline_has_each_step_after_what_it_waits_for():
    picture = ElementTree.fromstring(CompiledPlan.load(SAVED).svg(pieces=4))
    boxes, arrows = picture.findall("{*}g/{*}rect"), picture.findall("{*}g/{*}line")
    assert len(boxes) == 2 * 3 * 3 * 4  # ranks, blocks, steps, pieces
    assert len(arrows) == 2 * (4 + 4 + 2 + 2)  # data, sums, and the two kinds of credit that come back in the call
    assert all(int(arrow.get("x1")) < int(arrow.get("x2")) for arrow in arrows)
    assert "stroke-dasharray" in compile(bundled.allreduce_packets(2)).svg()


def test_it_needs_only_the_standard_library():
    code = "import sys, weft.plan.__main__; sys.exit('ctypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-S", "-c", code], check=False).returncode == 0
