"""The manual's code: C is compiled or is part of an example, and Python and the tutorial's sessions are run."""

import os
import re
from pathlib import Path

import pytest

import weft
from tests.docs.manual import BLOCKS, blocks
from tests.python.ranks import cubin_or_skip, pytest_on_each_rank, run, weft_run
from weft._jit.compilers import Source

# For a page's fragments of C, the variables that they use and do not declare.
GIVEN = {
    "docs/elastic.md": "weft_comm *comm, *grown, *survivors; int *lost;",
    "docs/fused.md": "weft_coll *coll; size_t rows, width; void *x, *residual, *gamma, *codes; float *scales;"
    "weft_stream stream;",
    "docs/messages.md": "weft_coll *coll; int rank, ranks; void *out_going, *in_coming; size_t bytes;"
    "weft_stream stream;",
    "docs/multicast.md": "weft_window *window; weft_group block; weft_barrier barrier; uint32_t slot;"
    "size_t mine, bytes; weft_reduction how;",
    "docs/ports.md": "weft_comm *comm; weft_handler_fn *handle; int state; weft_proxy *proxy; weft_request request;"
    "uint64_t ticket;",
    "docs/runtime.md": "weft_comm *comm, *node, *survivors; int rank, *lost, lost_count;",
    "docs/status.md": "weft_comm *comm; weft_describe_fn *describe_step; weft_journal journal;",
    "docs/transfers.md": "void *cache; size_t cache_bytes, bytes; weft_segment *segment; weft_listener *listener;"
    "weft_peer *peer; weft_route *route; weft_segment_descriptor descriptor; uint64_t ticket;",
    "docs/types.md": "uint16_t values[8];",
}
HOST_HEADERS = "weft", "messages", "rmsnorm"
DEVICE_HEADERS = "channel", "convert", "fifo", "journal", "switch"
INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
KERNEL = re.compile(r"^__global__ .*?^}\n", re.MULTILINE | re.DOTALL)


def unindented(code):
    return "".join(f"\n{line.strip()}" for line in code.splitlines()) + "\n"


def is_excerpt(block):
    return any(unindented(block.code) in unindented(path.read_text()) for path in Path("examples").rglob("*.[ch]*"))


def includes(block, headers):
    """A block that names any headers must name all that it needs."""
    return "".join(INCLUDE.findall(block.code) or (f"#include <weft/{name}.h>\n" for name in headers))


def test_no_block_escapes_by_its_language():
    known = "", "c", "console", "diff", "python", "sh", "starlark"
    assert [str(block) for block in BLOCKS if block.language not in known] == []
    assert blocks("c") and blocks("python") and blocks("console")


@pytest.mark.parametrize("block", blocks("c"), ids=str)
def test_c_compiles_or_is_an_excerpt(block, tmp_path):
    if is_excerpt(block):
        return
    assert block.page != "docs/tutorial.md", "the tutorial quotes the examples, and this is in none"
    head = includes(block, [*HOST_HEADERS, *(f"device/{name}" for name in DEVICE_HEADERS)])
    statements = KERNEL.sub("", INCLUDE.sub("", block.code))
    source = tmp_path / "block.c"
    source.write_text(f"{head}void fragment(void) {{\n{GIVEN.get(block.page, '')}\n{statements}}}\n")
    warnings = "-Wall", "-Werror", "-Wno-unused", "-Wno-uninitialized"
    run("cc", "-std=gnu11", "-fsyntax-only", *warnings, f"-I{weft.get_include()}", source)


@pytest.mark.parametrize("block", [block for block in blocks("c") if KERNEL.search(block.code)], ids=str)
def test_cuda_compiles(block, tmp_path):
    source = includes(block, [f"device/{name}" for name in DEVICE_HEADERS]) + "".join(KERNEL.findall(block.code))
    cubin_or_skip(Source(source.encode(), tmp_path / "block.cu"))


def test_python_runs(capsys):
    pytest.importorskip("torch")
    pytest_on_each_rank(weft_run, 2, "tests/docs/python_ranks.py", capsys, WEFT_CPU_WARP_SIZE="4")


def in_tutorial(language):
    return [block for block in blocks(language) if block.page == "docs/tutorial.md"]


def replay(sessions, folder, prelude=""):
    """Returns the lines that the sessions show, and what their commands print."""
    lines = [line for session in sessions for line in session.code.splitlines()]
    commands = [line[2:] for line in lines if line.startswith("$ ")]
    path = f"{Path('tools').absolute()}:{os.environ['PATH']}"
    printed = run("bash", "-c", "\n".join([prelude, *commands]), cwd=folder, PATH=path)
    return [line for line in lines if not line.startswith("$ ")], printed


def is_after_the_edit(session):
    (diff,) = in_tutorial("diff")
    return session.line > diff.line


@pytest.mark.parametrize("session", [each for each in in_tutorial("console") if not is_after_the_edit(each)], ids=str)
def test_the_tutorial_shows_what_is_printed(session, tmp_path):
    (tmp_path / "bazel-bin").symlink_to(Path.cwd())
    shown, printed = replay([session], tmp_path)
    assert sorted(printed.splitlines()) == sorted(shown)


def test_the_tutorials_hang(tmp_path):
    (diff,) = in_tutorial("diff")
    before, after = ("".join(re.findall(f"^[{sign}](.*\n)", diff.code, re.MULTILINE)) for sign in "-+")
    source, program = Path("examples/ping_pong.c").read_text(), tmp_path / "bazel-bin/examples/ping_pong"
    assert source.count(before) == 1
    (tmp_path / "edited.c").write_text(source.replace(before, after))
    program.parent.mkdir(parents=True)
    libraries = f"{weft.get_prefix()}/lib/libweft.a", "-lm", "-pthread"
    run("cc", "-std=gnu11", "-I.", f"-I{weft.get_include()}", tmp_path / "edited.c", "-o", program, *libraries)

    # On a busy machine no fixed pause is long enough.
    pause = "sleep() { while kill -0 $! && ! weft status $! | grep -q deadlocked; do command sleep 0.2; done; }"
    shown, printed = replay(filter(is_after_the_edit, in_tutorial("console")), tmp_path, pause)

    def without_particulars(text):
        return re.sub(r"(?<=comm )\w+|(?<= on )\S+(?=, process)|\d+", "#", text)

    assert shown and [line for line in shown if without_particulars(line) not in without_particulars(printed)] == []
