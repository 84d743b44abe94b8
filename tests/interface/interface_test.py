"""The public interface is what the lists beside this file say. A line may be added to them, but none taken away."""

import builtins
import re
from pathlib import Path

import pytest

import weft
from tests.interface import c_listing, python_listing
from tests.python.ranks import run, tool

INCLUDE, PREFIX = Path(weft.get_include()), Path(weft.get_prefix())


def names_in(*paths):
    return {name for path in paths for name in re.findall(r"\b(?:weft|WEFT)_\w+", path.read_text())}


LISTED = names_in(Path("docs/api.md"))
CAVEATS, TABLE = re.search(
    r"but may change:(.*?)(\| Struct .*?)\n\n", Path("docs/api.md").read_text(), re.DOTALL
).groups()
MAY_CHANGE = set(re.findall(r"`((?:weft|WEFT)_\w+)`", CAVEATS))
FIELDS_THAT_STAY = {row[0]: row[1:] for line in TABLE.splitlines() if (row := re.findall(r"`(\w+)`", line))}
MADE_BY_WEFT = "Block|plan.Buffer|Kernel|MemoryChannel|Port|PortChannel|Rank|Route|Semaphore|Span|SwitchChannel|Ticket"


def promised(declared):
    """Of a struct that only weft fills, that is some fields and their types."""
    for name, line in declared:
        if name in FIELDS_THAT_STAY:
            if re.match(rf"{name}\.({'|'.join(FIELDS_THAT_STAY[name])}) ", line):
                yield re.sub(r" at \d+", "", line)
        elif name not in MAY_CHANGE:
            yield line


def headers(pattern):
    return sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.glob(pattern))


def assert_pinned(file, lines):
    path = Path("tests/interface", file)
    pinned, found = set(path.read_text().splitlines()), set(lines)
    report = [f"-{line}" for line in sorted(pinned - found)] + [f"+{line}" for line in sorted(found - pinned)]
    if report:
        pytest.fail("\n".join([f"{path}: - breaks users' programs, and + is to be added", *report]), pytrace=False)


def defined_symbols(*arguments):
    return {line.split()[2] for line in run(tool("nm"), "--defined-only", *arguments).splitlines() if " " in line}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    declared = c_listing.declarations(INCLUDE, headers("weft/*.h"), tmp_path_factory.mktemp("host"))
    return [(name, line) for name, line in declared if not name.startswith("weft_lane")]  # the CPU target's own


@pytest.fixture(scope="module")
def device(host, tmp_path_factory):
    """With the helpers, which a header cannot hide."""
    paths = [each for each in headers("weft/*/*.h") if "/target_" not in each]
    declared = c_listing.declarations(INCLUDE, paths, tmp_path_factory.mktemp("device"))
    of_host = dict(host)
    return [(name, line) for name, line in declared if name not in of_host]


def test_host_headers(host):
    passed_on = re.findall(r"typedef struct .*\b(weft_\w+) {", (INCLUDE / "weft/watch.h").read_text())
    assert_pinned("host.txt", promised(pair for pair in host if pair[0] not in passed_on))


def test_device_headers(device):
    assert_pinned("device.txt", promised(pair for pair in device if pair[0] in LISTED))


def test_the_manual_lists_every_host_call(host):
    assert {name for name, line in host if " -> " in line} - LISTED == set()


def test_every_public_call_has_a_comment():
    """Above its declaration; or, if each target has its own, in the table at the top of the header."""
    texts = [(INCLUDE / header).read_text() for header in headers("weft/**/*.h")]
    call = r"^(?:WEFT_API|WEFT_INLINE|WEFT_OUTLINE|WEFT_ANYWHERE|static inline) [^(\n]*?\b(weft_\w+)\("
    calls, commented = set(), set()
    for text in texts:
        calls.update(re.findall(call, text, re.MULTILINE))
        commented.update(re.findall(r"\*/\n" + call, text, re.MULTILINE))
    for header in ["target.h", "target_switch.h"]:
        commented.update(re.findall(r"weft_\w+", (INCLUDE / "weft/device" / header).read_text().split("*/")[0]))
    assert len(calls & LISTED) > 300
    assert (calls & LISTED) - commented == set()


def test_the_examples_use_no_helper(device):
    used = names_in(*(path for path in Path("examples").rglob("*") if path.suffix in (".c", ".h", ".cu", ".py")))
    assert "weft_put" in used
    assert used & dict(device).keys() - LISTED == set()


def test_the_archive_defines_every_call_and_no_name_of_a_user():
    defined = defined_symbols("--extern-only", PREFIX / "lib/libweft_algorithms.a")
    text = "".join((INCLUDE / header).read_text() for header in headers("weft/*.h"))
    declared = set(re.findall(r"^WEFT_API [^;(]*\b(weft_\w+)\(", text, re.MULTILINE))
    assert declared - defined == {"weft_nccl_extend"}  # the user's to define
    assert [name for name in defined if not name.startswith("weft_")] == []


def test_the_drop_in():
    assert_pinned("drop_in.txt", defined_symbols("--dynamic", weft.get_nccl()))


def test_the_command():
    commands = re.findall(r"^  (\w+)", run(PREFIX / "bin/weft", "--help"), re.MULTILINE)
    helps = {c: run(PREFIX / "bin/weft", c, "--help").replace("weft run -n RANKS weft", "") for c in commands}
    flags = [f"weft {c} {flag}" for c in commands for flag in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", helps[c])]
    assert_pinned("command.txt", flags)


def test_settings(host):
    """They are the strings in the code that look like one, and that name no constant."""
    code = [PREFIX / "lib/libweft_algorithms.a", Path(weft.get_nccl()), *Path(weft.__file__).parent.rglob("*.py")]
    pattern = r'[\0"](WEFT_[A-Z_]+)(?=[\0"])'
    settings = {name for path in code for name in re.findall(pattern, path.read_text("latin-1"))} - dict(host).keys()
    assert_pinned("settings.txt", settings)
    assert settings - names_in(Path("docs/settings.md"), Path("docs/rdma.md")) == set()


def test_python():
    pytest.importorskip("torch"), pytest.importorskip("triton")
    lines = [*python_listing.offered(weft, weft._api.__all__)]
    for module in [weft.plan, weft.distributed, weft.ep, weft.torch, weft.triton]:
        lines += python_listing.offered(module, module.__all__)
    may_change = rf"\.(({MADE_BY_WEFT})\.__init__|ep\.Handle\.|program$)"
    assert_pinned("python.txt", [line for line in lines if not re.search(may_change, line)])


def test_importing_everything_replaces_no_builtin():
    assert "Comm" in weft.__all__
    assert not set(weft.__all__) & set(dir(builtins))
