"""weft as others get it: by pip, and from another Bazel workspace. These run Bazel, so .ci/run starts them."""

import shutil
import sys
from pathlib import Path

import pytest

import weft
from tests.python.ranks import run

ROOT = Path(__file__).parents[2]

ALLREDUCE = """
import numpy
import weft

with weft.Comm() as comm:
    coll = weft.Coll(comm)
    x = numpy.full(1000, comm.rank + 1, numpy.float32)
    coll.allreduce(x)
    print(f"sum {x.min():.0f} to {x.max():.0f}\\n", end="")
"""

CONTENTS = """
import ctypes, os, weft
assert os.path.exists(weft.get_include() + "/weft/device/channel.h")
assert os.path.exists(weft.get_prefix() + "/lib/libweft.a")
assert os.path.exists(os.path.dirname(weft.__file__) + "/py.typed")
assert ctypes.CDLL(weft.get_nccl()).ncclAllReduce
print(weft.__file__)
"""

WORKSPACE = """
local_repository(name = "weft", path = "{root}")
load("@weft//tools/build:machine.bzl", "weft_machine")
weft_machine(name = "weft_machine")

# Only so that Bazel downloads nothing.
[
    local_repository(name = name, path = "{root}/tools/build/stand_ins/" + name)
    for name in ["bazel_skylib", "rules_cc", "rules_python"]
]
"""

BUILD = """
load("@weft//tools/build:kernels.bzl", "weft_binary")
weft_binary(name = "swap", kernels = ["swap.c"], hdrs = glob(["examples/*.h"]))
"""


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """A new virtual environment outside the checkout; its bin folder."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    return tmp_path / "venv/bin"


def pip(environment, *arguments, **variables):
    run(sys.executable, "-m", "pip", "--python", environment / "python", *arguments, **variables)


def assert_works(environment):
    """Nothing but the environment's own programs is on the path: no Bazel, and no compiler."""
    Path("allreduce.py").write_text(ALLREDUCE)
    bare = {"PATH": str(environment), "WEFT_TARGET": "cpu"}
    assert run("weft", "run", "-n", 4, "python", "allreduce.py", **bare) == "sum 10 to 10\n" * 4
    assert run("python", "-c", CONTENTS, **bare).startswith(str(environment.parent))


def test_from_a_wheel(environment):
    pip(environment, "wheel", "--no-deps", ROOT)
    (wheel,) = Path().glob(f"weft-{weft.__version__}-cp310-abi3-linux_*.whl")
    pip(environment, "install", "--only-binary=:all:", wheel, PATH=str(environment))
    assert_works(environment)


def test_from_a_git_url(environment):
    head = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    pip(environment, "install", f"git+file://{ROOT}@{head}")
    assert_works(environment)


def test_from_another_bazel_workspace(tmp_path):
    user = tmp_path / "user"
    (user / "examples").mkdir(parents=True)
    (user / "WORKSPACE").write_text(WORKSPACE.format(root=ROOT))
    (user / "BUILD.bazel").write_text(BUILD)
    for name, folder in [("swap.c", user), ("join.h", user / "examples"), ("check.h", user / "examples")]:
        shutil.copy(ROOT / "examples" / name, folder)
    # Bazel's sandbox would hide a checkout that lies under /tmp.
    flags = "--noenable_bzlmod", "--spawn_strategy=local", "--@weft//tools/build:target=cpu"
    run(ROOT / "bazelw", "--batch", f"--output_base={tmp_path}/output", "build", *flags, ":swap", cwd=user)
    assert "rank 0" in run(user / "bazel-bin/swap")
