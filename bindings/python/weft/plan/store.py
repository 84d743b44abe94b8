"""Plans on disk: the compiler's cache, and installed plans, which WEFT_PLANS finds by their names."""

from __future__ import annotations

import os
import uuid
from contextlib import suppress
from pathlib import Path

from weft._paths import cache_root

from .file import MAGIC, VERSION


def installed_path(name: str, ranks: int) -> Path:
    """As the loader has it, in algorithms/plan/paths.h."""
    return cache_root() / "plans" / f"v{VERSION}" / f"{name}.{ranks}.plan"


def compiled_path(key: str) -> Path:
    return cache_root() / "plans" / "compiled" / f"{key}.plan"


def read(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(len(MAGIC))  # what is no plan may have no end
        return start + file.read() if start == MAGIC else start


def write(path: Path, data: bytes, replace: bool) -> None:
    """The file appears whole or not at all, so ranks may write it at the same time."""
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is no ordinary file; give the name of one")
    if not replace and path.exists() and path.read_bytes() != data:
        raise FileExistsError(f"{path} holds something else; remove it, or ask to replace it")
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
