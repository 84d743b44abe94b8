"""C programs build against the installed tree, wherever it has been moved."""

import os
import shlex
import shutil

import pytest

import weft
from tests.python.ranks import run, tool


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    place = tmp_path_factory.mktemp("install")
    run("tools/install/install", "first place", BUILD_WORKING_DIRECTORY=str(place))
    assert not any(path.is_symlink() for path in place.rglob("*"))
    return (place / "first place").rename(place / "prefix")


@pytest.fixture
def project(tmp_path):
    return shutil.copytree("tests/install/c", tmp_path / "project")


def assert_sums(prefix, program):
    assert run(prefix / "bin/weft", "run", "-n", 4, program) == "sum 10\n" * 4


def test_by_pkg_config(prefix, project):
    def ask(*what):
        return shlex.split(run(tool("pkg-config"), *what, "weft", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")))

    run("cc", project / "main.c", "-o", project / "main", *ask("--cflags", "--libs"))
    assert_sums(prefix, project / "main")
    assert ask("--modversion") == [weft.__version__]


def test_by_cmake(prefix, project):
    configure = tool("cmake"), "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}"
    with pytest.raises(AssertionError, match="compatible\\s+with\\s+requested"):
        run(*configure, "-DWANTED=99")
    run(*configure, f"-DWANTED={weft.__version__}")
    run("cmake", "--build", project / "build")
    assert_sums(prefix, project / "build/main")


def test_the_drop_in_stays_off_the_library_path(prefix):
    assert [str(path.relative_to(prefix)) for path in prefix.rglob("libnccl*")] == ["lib/weft/libnccl.so.2"]


@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_an_object_for_a_gpu_does_not_link_against_the_cpu_tree(prefix, project, vendor):
    if vendor == "cuda":
        compiler = [tool(os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin/nvcc")]
    else:
        clang = tool(os.environ.get("WEFT_HIP_CLANG", "/opt/rocm/llvm/bin/clang++"))
        compiler = [clang, "-x", "hip", "--offload-host-only", "-nogpuinc", "-nogpulib"]
    for name in ("gpu", "other"):
        (project / f"{name}.cu").write_text("#include <weft/weft.h>\n")
        run(*compiler, "-c", f"-I{prefix}/include", project / f"{name}.cu", "-o", project / f"{name}.o")
    (project / "host.c").write_text("#include <weft/weft.h>\nint main(void) { return !weft_target(); }\n")
    flags = f"-I{prefix}/include", f"-L{prefix}/lib", "-lweft", "-lm", "-pthread", "-Wl,--gc-sections"
    with pytest.raises(AssertionError, match="weft_objects_and_library_are_for_different_targets"):
        run("cc", project / "host.c", project / "gpu.o", "-o", project / "host", *flags)
    # Objects of one target agree, and need no library.
    run("cc", "-shared", project / "gpu.o", project / "other.o", "-o", project / "gpu.so")
    assert "weft" not in run(tool("nm"), "--undefined-only", project / "gpu.o")
