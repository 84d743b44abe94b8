"""Puts a plugin's functions in the place of an engine's."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def replace(owner: Any, name: str, new: Any) -> None:
    """Also in the modules that have imported it by name. It is an error if the owner has no such attribute."""
    old = getattr(owner, name)
    setattr(owner, name, new)
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """`around` takes the engine's function, and then the arguments."""
    old = getattr(owner, name)

    @functools.wraps(old)
    def new(*arguments: Any, **keywords: Any) -> Any:
        return around(old, *arguments, **keywords)

    replace(owner, name, new)
