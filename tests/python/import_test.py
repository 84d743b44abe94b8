"""This suite has the package's sources alone."""

import subprocess
import sys


def test_importing_loads_no_native_code_and_no_framework():
    script = "import sys, weft; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "weft" in loaded.split()
    assert not {"numpy", "torch", "cupy", "triton", "mpi4py"} & set(loaded.split())
    assert "libweft" not in loaded
