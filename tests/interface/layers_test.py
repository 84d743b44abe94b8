"""What Bazel cannot see of the layers: C files that call each other in a circle, and Python that imports upwards."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

from tests.python.ranks import run, tool

PACKAGE = Path("bindings/python/weft")
PYTHON_LAYERS = ["_errors", "_paths", "plan", "_native", "_runtime", "_jit", "_collectives"]  # then all the rest


def circle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def calls():
    """By object file, the others whose symbols it uses. The CPU's imitation of a GPU counts as one."""
    defined, used = {}, defaultdict(set)
    for line in run(tool("nm"), "-A", "--extern-only", *Path().glob("**/_objs/**/*.o")).splitlines():
        file, kind, symbol = re.fullmatch(r"(.*):\w* +(\w) (.*)", line).groups()
        file = "runtime/gpu" if file.startswith("runtime/_objs/gpu/") else file
        if kind in "Uw":
            used[file].add(symbol)
        elif kind != "W":
            defined[symbol] = file
    return {file: {defined[s] for s in symbols if s in defined} - {file} for file, symbols in used.items()}


def imported(path):
    """The layers that a module imports when it runs."""
    tree = ast.parse(re.sub(r"^if TYPE_CHECKING:\n(?: .*\n|\n)*", "", path.read_text(), flags=re.MULTILINE))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            base = path.relative_to(PACKAGE.parent).parts[: -node.level] if node.level else ()
            names = [".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("weft."))


def test_no_c_files_call_each_other_in_a_circle():
    graph = calls()
    assert {file.split("/")[0] for file in graph} == {"runtime", "algorithms", "bindings", "tools"}
    assert circle(graph) is None


@pytest.mark.parametrize("layer", PYTHON_LAYERS)
def test_python_imports_only_downwards(layer):
    modules = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")]
    below = ["_paths", "plan"] if layer == "plan" else PYTHON_LAYERS[: PYTHON_LAYERS.index(layer) + 1]
    allowed = {*below, "_targets", "__version__"}
    assert modules
    assert [(path.name, name) for path in modules for name in imported(path) if name not in allowed] == []


def test_the_checks_can_fail():
    assert circle({"a": {"b"}, "b": {"a"}})
    assert "_native" in imported(PACKAGE / "_runtime/comm.py")
