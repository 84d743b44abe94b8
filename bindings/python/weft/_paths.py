"""Which targets this installation has, and where their files and the cache are. It needs no NumPy."""

import os
import string
from pathlib import Path

from weft._errors import InvalidError, UnsupportedError

_ROOT = Path(__file__).parent / "_targets"
_DEVICE_FILES = {"cuda": "/dev/nvidiactl", "hip": "/dev/kfd", "cpu": "/"}
_CACHE_ROOTS = {"WEFT_CACHE_DIR": "", "XDG_CACHE_HOME": "/weft", "HOME": "/.cache/weft"}  # as algorithms/plan/paths.h


def setting(name: str) -> str:
    """As weft_setting: without white space or a pair of quotes around it."""
    text = os.environ.get(name, "").strip(string.whitespace)
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def targets() -> list[str]:
    """Those of "cuda", "hip" and "cpu" that were built."""
    return [name for name in _DEVICE_FILES if (_ROOT / name).is_dir()]


def target() -> str:
    """The default: what WEFT_TARGET names, or else the first that was built and that this machine can run."""
    usable = [name for name in targets() if os.path.exists(_DEVICE_FILES[name])]
    return setting("WEFT_TARGET").lower() or [*usable, *targets(), "cpu"][0]


def prefix(name: str | None) -> Path:
    name = name or target()
    if name not in _DEVICE_FILES:
        raise InvalidError(f"there is no target {name!r}; give cuda, hip or cpu, as an argument or in WEFT_TARGET")
    if name not in targets():
        raise UnsupportedError(
            f"this weft was built without the {name} target; install it with WEFT_BUILD_TARGETS={name}"
        )
    return _ROOT / name


def get_prefix(target: str | None = None) -> str:
    """A target's installed tree: bin, include, and lib with the archives and the files for pkg-config and CMake."""
    return str(prefix(target))


def get_include() -> str:
    """The folder to give a compiler, for `#include <weft/...>`."""
    return str(prefix(None) / "include")


def get_nccl(target: str | None = None) -> str:
    """The NCCL drop-in's file."""
    return str(prefix(target) / "lib" / "weft" / "libnccl.so.2")


def cache_root() -> Path:
    """The folder of compiled kernels and of compiled and installed plans."""
    for variable, suffix in _CACHE_ROOTS.items():
        if value := setting(variable):
            if value.startswith("~"):
                raise InvalidError(f"{variable} is {value}, and only a shell expands a ~; write the whole path")
            return Path(value + suffix)
    raise FileNotFoundError("weft has no folder for its cache; set WEFT_CACHE_DIR")
