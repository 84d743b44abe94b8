"""An ordinary CUDA or HIP program builds against the installed tree, by the very command that the manual prints."""

import os
import re
from pathlib import Path

import pytest

from tests.python.ranks import run

COMPILER = Path(os.environ["COMPILER"]).absolute()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the tree and the program."""
    folder = tmp_path_factory.mktemp("first_kernel")
    run("tools/install/install", folder)
    (folder / "examples").symlink_to(Path("examples").absolute())
    (command,) = re.findall(rf"^{COMPILER.name} .*", Path("docs/building.md").read_text(), re.MULTILINE)
    # The build's compiler for HIP is a bare clang, which must be told what hipcc would tell it.
    flags = f"-x hip -include {Path('tools/build/old_hip.h').absolute()}" if COMPILER.name == "hipcc" else ""
    script = f'{COMPILER.name}() {{ "{COMPILER}" {flags} "$@"; }}; {command}'
    run("bash", "-c", script, cwd=folder, PKG_CONFIG_PATH=str(folder / "lib/pkgconfig"))
    return folder


def test_it_builds(built):
    symbols = run("nm", "--defined-only", built / "first_kernel")
    assert "pass_on" in symbols and "weft_comm_create" in symbols


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_it_runs(built, ranks):
    if not os.path.exists("/dev/kfd" if COMPILER.name == "hipcc" else "/dev/nvidiactl"):
        pytest.skip("needs a GPU")
    printed = run(built / "bin/weft", "run", "-n", ranks, built / "first_kernel")
    assert sorted(printed.splitlines()) == [
        f"rank {rank} has 0 wrong values of 1000 from rank {(rank - 1) % ranks}" for rank in range(ranks)
    ]


def test_a_kernel_for_the_cpu_does_not_link_against_the_tree(built):
    (built / "cpu.c").write_text(
        "#include <weft/device/target.h>\nWEFT_KERNEL(k, int, n) {}\nint main(void) { return !weft_target(); }"
    )
    script = "cc cpu.c $(pkg-config --cflags --libs weft)"
    with pytest.raises(AssertionError, match="weft_objects_and_library_are_for_different_targets"):
        run("bash", "-c", script, cwd=built, PKG_CONFIG_PATH=str(built / "lib/pkgconfig"))
