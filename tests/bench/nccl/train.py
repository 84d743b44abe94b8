"""Runs workloads.py under the drop-in and under NCCL, compares their losses, and prints their step times."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# The libraries round their sums differently. FSDP2 computes in bf16, which magnifies that.
TOLERANCES = {"DDP": 1e-4, "FSDP2": 5e-3}

SETTINGS = {"WEFT_LOG": "info", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_MULTI_RANK_GPU_ENABLE": "1"}


def run(library: Path, ranks: int) -> tuple[dict, int]:
    """Returns the results, and the number of calls that weft says it has served."""
    with tempfile.NamedTemporaryFile() as results:
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        job = subprocess.run(
            [*launcher, *loopback, str(Path(__file__).with_name("workloads.py")), results.name],
            env=os.environ | SETTINGS | {"LD_PRELOAD": str(library.resolve(strict=True))},
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
        if job.returncode:
            sys.exit(f"{job.stderr}\nthe job failed under {library}")
        return json.load(results), sum(int(calls) for calls in re.findall(r"weft has served (\d+)", job.stderr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("drop_in", type=Path)
    parser.add_argument("nccl", type=Path, help="2.30 or later, if ranks are to share a GPU")
    arguments = parser.parse_args()
    (ours, served), (theirs, served_instead) = (
        run(path, arguments.ranks) for path in (arguments.drop_in, arguments.nccl)
    )
    print(f"weft served {served} calls under the drop-in, and {served_instead} under NCCL")
    agreed = served > 0 and served_instead == 0
    for name, tolerance in TOLERANCES.items():
        losses = ours[name]["losses"]
        gaps = [abs(a - b) / b for a, b in zip(losses, theirs[name]["losses"], strict=True)]
        agreed &= all(gap <= tolerance for gap in gaps)
        print(
            f"{name} on {arguments.ranks} ranks: a step takes {ours[name]['step_ms']:.2f} ms, and under NCCL "
            f"{theirs[name]['step_ms']:.2f} ms; the loss falls from {losses[0]:.3f} to {losses[-1]:.3f}, "
            f"within {max(gaps):.1e} of NCCL's"
        )
    sys.exit(0 if agreed else "the runs do not agree")


if __name__ == "__main__":
    main()
