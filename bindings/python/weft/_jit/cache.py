"""The cache of compiled kernels, which any number of ranks may fill at once."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from weft._paths import cache_root


def _digest(inputs: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in inputs)).hexdigest()


def private_folder() -> Path:
    folder = cache_root().absolute() / "kernels"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def fetch(inputs: Callable[[], Iterable[bytes]], suffix: str, build: Callable[[Path], None]) -> Path:
    """Returns the file for these inputs. If there is none, one caller builds it while the others wait.

    A file gets its name only once it is whole, so neither a crash nor a file system without locks can show half of one.
    """
    folder, digest = private_folder(), _digest(inputs())
    result = folder / (digest + suffix)
    if result.exists():
        return result
    with result.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            pass  # then each rank builds its own
        if result.exists():
            return result
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, result.name)
            build(draft)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            if _digest(inputs()) != digest:  # a header was saved meanwhile, and the compiler may have read either
                result = folder / (_digest([draft.read_bytes()]) + suffix)
            draft.replace(result)
    return result
