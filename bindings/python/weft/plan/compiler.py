"""From a plan to its file: check, fuse, insert barriers, verify."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path

from . import fusion, store
from .barriers import insert_barriers
from .file import body_of, decode, encode
from .language import Plan
from .program import PlanError, Program
from .rules import check_declarations, check_steps
from .text import as_text
from .timeline import as_svg
from .verifier import verify


class CompiledPlan:
    """A plan file's contents. `str` gives its steps, and `bytes` what weft_plan_load takes."""

    def __init__(self, data: bytes) -> None:
        self._data = bytes(data)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> CompiledPlan:
        plan = cls(store.read(Path(path)))
        _ = plan.program  # so that a bad file is refused here
        return plan

    @cached_property
    def program(self) -> Program:
        return decode(self._data)

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def tags(self) -> dict[str, str]:
        return self.program.tags

    @property
    def reference(self) -> bool:
        """Whether it sums as the built-in algorithms do, on the domains that it declares."""
        return self.program.reference

    def __bytes__(self) -> bytes:
        return self._data

    def __str__(self) -> str:
        return as_text(self.program)

    def svg(self, pieces: int | None = None) -> str:
        """The timeline of one call, in which a pipeline has so many pieces."""
        return as_svg(self.program, pieces)

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        store.write(Path(path), self._data, replace)

    def install(self, *, replace: bool = False) -> Path:
        """Saves it where WEFT_PLANS finds it by its name."""
        path = store.installed_path(self.name, self.program.ranks)
        self.save(path, replace=replace)
        return path


def build(source: Program, fuse: bool = True) -> Program:
    """Every stage but the file. `source` stays as it is."""
    check_declarations(source)
    check_steps(source)
    program = replace(source, blocks={block: list(map(replace, steps)) for block, steps in source.blocks.items()})
    if fuse:
        fusion.fuse(program)
    insert_barriers(program)
    verify(program)
    return program


@cache
def _compiler_digest() -> bytes:
    """Another compiler may judge a plan otherwise."""
    sources = sorted((file for file in files("weft.plan").iterdir() if file.is_file()), key=lambda file: file.name)
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).digest()


def compile(plan: Plan, *, fuse: bool = True, cache: bool = True) -> CompiledPlan:
    """Proves the plan right, or raises PlanError with the line that is to blame.

    The cache goes by the steps themselves, so it holds whatever the code that made them. A cache that cannot be read
    or written only costs time.
    """
    source, path = plan.program, None
    if cache:
        check_declarations(source)
        check_steps(source)
        key = hashlib.sha256(_compiler_digest() + bytes([fuse]) + body_of(source)).hexdigest()
        with suppress(OSError, PlanError):
            path = store.compiled_path(key)
            return CompiledPlan.load(path)
    compiled = CompiledPlan(encode(build(source, fuse)))
    if path:
        with suppress(OSError):
            compiled.save(path, replace=True)
    return compiled
