"""Plans on disk: the compiler's cache, and installed plans, which WEFT_PLANS finds by their names."""

from __future__ import annotations

import uuid
from pathlib import Path

from weft._paths import cache_root

from .file import VERSION


def installed_path(name: str, ranks: int) -> Path:
    """As the loader has it, in algorithms/plan/paths.h."""
    return cache_root() / "plans" / f"v{VERSION}" / f"{name}.{ranks}.plan"


def compiled_path(key: str) -> Path:
    return cache_root() / "plans" / "compiled" / f"{key}.plan"


def write(path: Path, data: bytes, replace: bool) -> None:
    """The file appears whole or not at all, so ranks may write it at the same time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        if not replace and path.exists() and path.read_bytes() != data:
            raise FileExistsError(f"{path} holds something else; remove it, or ask to replace it")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
