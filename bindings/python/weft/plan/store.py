"""Plans on disk: the compiler's cache, and installed plans, which WEFT_PLANS finds by their names."""

from __future__ import annotations

import os
import re
import uuid
from importlib.resources import files
from pathlib import Path

from .file import VERSION


def _definition(name: str) -> list[str]:
    """The strings of a macro of the loader's header."""
    header = files("weft.plan").joinpath("place.h").read_text()
    line = next(line for line in header.splitlines() if line.startswith(f"#define {name} "))
    return re.findall(r'"([^"]*)"', line)


def cache_root() -> Path:
    strings = _definition("PLAN_CACHE_ROOTS")
    for variable, suffix in zip(strings[::2], strings[1::2], strict=True):
        if value := os.environ.get(variable):
            return Path(value + suffix)
    raise FileNotFoundError(f"weft has no folder for its cache; set {strings[0]}")


def installed_path(name: str, ranks: int) -> Path:
    return cache_root() / (_definition("PLAN_INSTALLED")[0] % (VERSION, name, ranks))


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
