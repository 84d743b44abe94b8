"""Builds the native parts of the wheel with Bazel: for the CPU target, and for this machine's GPUs."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def configurations() -> list[list[str]]:
    """With no --config, bazelw builds for the GPUs that it finds."""
    asked = os.environ.get("WEFT_BUILD_TARGETS", "").replace(",", " ").split()
    if unknown := set(asked) - {"cpu", "cuda", "hip"}:
        sys.exit(f"WEFT_BUILD_TARGETS names {min(unknown)!r}; give some of cpu, cuda and hip, with commas")
    has_gpu = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/kfd")
    others = [[f"--config={name}"] for name in asked if name != "cpu"]
    return [["--config=cpu"], *(others if asked or not has_gpu else [[]])]


def build(root: Path, configuration: list[str], work: Path, into: Path) -> None:
    """Bazel leaves no server and no output tree behind, only a cache that makes the next build short.

    Flags can make configurations share an output folder, so each one's tree is taken out of it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft" / "build"
    startup = ["--batch", f"--output_base={work / 'output'}"]
    flags = [f"--disk_cache={cache}", f"--symlink_prefix={work}/", f"--repo_env=WEFT_BUILD_PYTHON={sys.executable}"]
    flags += ["--spawn_strategy=local", *os.environ.get("WEFT_BUILD_FLAGS", "--copt=-Wno-error").split()]
    command = [str(root / "bazelw"), *startup, "build", *configuration, *flags, "//bindings/python:target"]
    if subprocess.run(command, cwd=root, check=False).returncode:
        sys.exit("weft's native code did not build; the reason is above")
    targets = work / "bin/bindings/python/weft/_targets"
    for built in targets.iterdir():
        if built.is_dir():
            shutil.rmtree(into / built.name, ignore_errors=True)
            shutil.copytree(built, into / built.name)
            shutil.rmtree(built)
    shutil.copyfile(targets / "declarations.py", into / "declarations.py")


class NativeParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            sys.exit("building weft needs Python's headers; install them, as python3-dev on Debian and Ubuntu")
        self._work = tempfile.TemporaryDirectory(prefix="weft-build-")
        root, work = Path(self.root), Path(self._work.name)
        into = root / "bindings/python/weft/_targets" if version == "editable" else work / "targets"
        for configuration in configurations():
            build(root, configuration, work, into)
        if version != "editable":
            build_data["force_include"][str(into)] = "weft/_targets"
        build_data.update(pure_python=False, tag=f"cp310-abi3-{sysconfig.get_platform().replace('-', '_')}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._work.cleanup()
