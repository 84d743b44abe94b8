"""The drop-in against NCCL's own package, and under the CUDA build of PyTorch. Neither needs a GPU."""

import ctypes
import importlib.metadata
from pathlib import Path

import pytest

from tests.python.ranks import newest_torch, run, tool

DROP_IN = Path("bindings/nccl/libnccl.so.2").resolve()

IMPORT_TORCH = """
import torch
assert torch.version.cuda and torch.distributed.is_nccl_available()
torch.cuda.nccl.unique_id()
print(torch.__path__[0])
"""


@pytest.fixture(scope="module")
def package():
    try:
        return importlib.metadata.distribution("nvidia-nccl-cu13")
    except importlib.metadata.PackageNotFoundError:
        return pytest.skip("needs nvidia-nccl-cu13")


def symbols(library, which):
    names = run(tool("nm"), "--dynamic", which, "--format=just-symbols", library).split()
    return {name for name in names if name.startswith("nccl")}


def exports(library):
    return symbols(library, "--defined-only")


def test_it_exports_what_nccl_does_and_two_calls_of_rccl(package):
    theirs = exports(package.locate_file("nvidia/nccl/lib/libnccl.so.2"))
    assert exports(DROP_IN) == theirs | {"ncclAllToAll", "ncclAllToAllv"}


def test_it_reports_the_version_of_the_package(package):
    code = ctypes.c_int()
    assert ctypes.CDLL(DROP_IN).ncclGetVersion(ctypes.byref(code)) == 0
    assert f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}" == package.version


def test_the_cuda_build_of_pytorch_imports_under_it():
    """PyTorch also opens its own NCCL by its path, which must be left with no call to serve."""
    said = run(newest_torch(), "-c", IMPORT_TORCH, LD_PRELOAD=str(DROP_IN), NCCL_DEBUG="VERSION")
    assert "weft stands in for NCCL" in said
    imports = symbols(Path(said.splitlines()[-1], "lib/libtorch_cuda.so"), "--undefined-only")
    assert "ncclAllReduce" in imports
    assert imports - exports(DROP_IN) == set()
