"""Starts an engine's Python, with weft's entry points installed."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.python import ranks

GROUPS = {"vllm": "vllm.general_plugins", "sglang": "sglang.srt.plugins"}

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
}
ON_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CPU_CI_ENV": "1",  # no warm-up
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCHINDUCTOR_VEC_ISA_OK": "0",  # or each rank compiles a probe for each vector extension, and ATen's headers
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_CPU_OMP_THREADS_BIND": "0|0|0",
    "SGLANG_NCCL_SO_PATH": "none",  # or it would take the one that PyTorch has brought, and ask for a GPU
}


def needed(variable):
    return os.environ.get(variable) or pytest.skip(f"needs {variable}")


def python(engine):
    return needed(f"WEFT_TEST_{engine.upper()}")


def pretend_installed(folder, name, version, entry_points):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = [f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in each.items()) for group, each in entry_points.items()]
    (info / "entry_points.txt").write_text("".join(lines))


def environment(folder, spy=False):
    """The entry points are those that pip would install, and those of the plugins that only the tests have."""
    project = pytest.importorskip("tomllib").loads(Path("pyproject.toml").read_text())["project"]
    pretend_installed(folder, "weft", "0", project["entry-points"])
    others = {group: {"spy": "spy:install"} if spy else {} for group in GROUPS.values()}
    others[GROUPS["vllm"]]["kernels"] = "vllm_kernels:install"
    pretend_installed(folder, "tests", "0", others)
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(folder), os.path.abspath("tests/engines/plugins")])
    return OFFLINE | ON_CPU | {"PYTHONPATH": path, "SPY_FOLDER": str(folder), "WEFT_PLUGIN": "1"}


def on_each_rank(count, start):
    """Gives `start` each rank's variables, as torchrun would after an import of PyTorch of its own."""
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(ranks.free_port()), "WORLD_SIZE": str(count)}
    return ranks.in_threads(count, lambda rank: start(job | {"RANK": str(rank), "LOCAL_RANK": str(rank)}))


def launcher(engine):
    interpreter = python(engine)
    return lambda count, *arguments, **settings: "".join(
        on_each_rank(count, lambda place: ranks.run(interpreter, *arguments, **place, **settings))
    )


def attempt(*command, **settings):
    """For a command that may fail. An engine that does so may signal its whole group of processes."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, env=os.environ | settings, text=True, check=False, start_new_session=True, **streams)
