"""Starts a test's ranks: as threads on the CPU target, or as processes under a launcher."""

import concurrent.futures
import os
import shutil
import socket
import subprocess
import sys

import pytest

import weft
from weft._jit.compilers import compile_source

os.environ.update(WEFT_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", WEFT_TIMEOUT_MS="120000", OMP_NUM_THREADS="1")


def in_threads(ranks, body):
    with concurrent.futures.ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(body, range(ranks)))


def on_ranks(ranks, body, hosts=None, **options):
    """Calls `body(comm)` on each rank of a comm, and returns the results. `hosts` puts ranks into domains."""
    rendezvous = weft.create_id(target="cpu")

    def rank_main(rank):
        host_id = hosts and hosts[rank]
        with weft.Comm(rendezvous, rank=rank, ranks=ranks, target="cpu", host_id=host_id, **options) as comm:
            return body(comm)

    return in_threads(ranks, rank_main)


def small_coll(comm):
    return weft.Coll(comm, scratch_bytes=2 << 20)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def tool(name):
    return name if shutil.which(name) else pytest.skip(f"needs {name}")


def cubin_or_skip(source, options=()):
    try:
        return compile_source(source, "cuda", "sm_90", options)
    except weft.UnsupportedError as error:
        pytest.skip(str(error))


def run(*command, cwd=None, **environment):
    """Returns all that the command printed."""
    ran = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert ran.returncode == 0, ran.stdout
    return ran.stdout


def weft_run(ranks, *arguments, **environment):
    return run(sys.executable, "-m", "weft", "run", "-n", ranks, sys.executable, *arguments, **environment)


def newest_torch():
    """A Python that has the newest PyTorch, in its CUDA build, and transformers."""
    return os.environ.get("WEFT_TEST_NEWEST_TORCH") or pytest.skip("needs WEFT_TEST_NEWEST_TORCH")


def torchrun(ranks, *arguments, python=sys.executable, **environment):
    if python == sys.executable:
        pytest.importorskip("torch")
    place = "--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}"
    return run(python, "-m", "torch.distributed.run", *place, *arguments, **environment)


def pytest_on_each_rank(launcher, ranks, paths, capsys, **environment):
    """Runs files of tests, named with spaces, in step on all ranks, and reports their cases as this suite's own."""
    plugins = "-p", "tests.harness.pytest_plugin", "-p", "no:cacheprovider"
    options = "-qx", "--rootdir=.", "--import-mode=importlib"
    output = launcher(ranks, "-m", "pytest", *plugins, *options, *paths.split(), **environment)
    with capsys.disabled():
        print("", *sorted({line for line in output.splitlines() if line.startswith(("[PASS", "[SKIP"))}), sep="\n")
    assert output.count(" passed") == ranks


def triton_environment():
    pytest.importorskip("triton")
    return {"TRITON_INTERPRET": "1"} if weft.target() == "cpu" else {}
