"""The cache of compiled kernels, which any number of ranks may fill at once."""

import fcntl
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from weft._paths import cache_root

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)


def with_headers(source: bytes, home: Path, folders: Sequence[Path]) -> list[bytes]:
    """The source, and every file in `home` or `folders` that it may include, whatever the conditions around."""
    texts, seen = [(source, home)], set()
    for text, beside in texts:
        for name in _INCLUDE.findall(text):
            for header in (place / os.fsdecode(name) for place in (beside, home, *folders)):
                if header.is_file() and header.resolve() not in seen:
                    seen.add(header.resolve())
                    texts.append((header.read_bytes(), header.parent))
    return [text for text, _ in texts]


def fetch(inputs: Iterable[bytes], suffix: str, build: Callable[[Path], None]) -> Path:
    """Returns the file for these inputs. If there is none, one caller builds it while the others wait.

    A file gets its name only once it is whole, so neither a crash nor a file system without locks can show half of one.
    """
    digest = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in inputs)).hexdigest()
    result = cache_root().absolute() / "kernels" / (digest + suffix)
    if result.exists():
        return result
    result.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with result.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            pass  # then each rank builds its own
        if not result.exists():
            with tempfile.TemporaryDirectory(dir=result.parent) as scratch:
                draft = Path(scratch, result.name)
                build(draft)
                with draft.open("rb") as written:
                    os.fsync(written.fileno())
                draft.replace(result)
    return result
