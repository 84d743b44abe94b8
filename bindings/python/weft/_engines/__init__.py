"""The entry points of the plugins for vLLM and SGLang.

An engine calls its entry point in each of its processes, whatever the setting. So this module imports nearly nothing.
"""

import importlib
import importlib.metadata
import traceback

from weft import _paths

# The plugins replace functions that are no public interface, so each is good only for the releases it was tested with.
RELEASES = {"vllm": ("0.36.0",), "sglang": ("1.0.1",)}


def _load(engine: str) -> None:
    """A refusal is a SystemExit: SGLang would log any ordinary exception, and go on without weft."""
    setting = _paths.setting("WEFT_PLUGIN")
    if setting in ("", "0"):
        return
    if setting != "1":
        raise SystemExit(f"weft: WEFT_PLUGIN is {setting!r}; give 0 or 1")
    release, known = importlib.metadata.version(engine), RELEASES[engine]
    if release.partition("+")[0] not in known:
        raise SystemExit(
            f"weft: the plugin knows {engine} {' and '.join(known)}, but {release} is installed; "
            f"install {engine}=={known[-1]}, or unset WEFT_PLUGIN"
        )
    try:
        importlib.import_module(f"weft._engines.{engine}").install()
    except Exception as error:
        raise SystemExit(f"{traceback.format_exc()}weft: the plugin for {engine} could not be installed") from error


def load_vllm() -> None:
    _load("vllm")


def load_sglang() -> None:
    _load("sglang")
