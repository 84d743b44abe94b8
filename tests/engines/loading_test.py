"""What the entry points do when an engine calls them."""

import sys

import pytest

from tests.engines import engines

CALL = """
import importlib.metadata, sys
before = set(sys.modules)
importlib.metadata.entry_points(group=sys.argv[1])["weft"].load()()
print(*sorted(name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names))
"""

pytestmark = pytest.mark.parametrize("engine", engines.GROUPS)


def call(engine, folder, release, setting):
    engines.pretend_installed(folder, engine, release, {})
    settings = engines.environment(folder) | {"WEFT_PLUGIN": setting}
    return engines.attempt(sys.executable, "-c", CALL, engines.GROUPS[engine], **settings)


@pytest.mark.parametrize("setting", ["", "0"])
def test_when_off_it_imports_nearly_nothing_under_any_release(engine, tmp_path, setting):
    ran = call(engine, tmp_path, "99.0", setting)
    assert (ran.returncode, ran.stdout) == (0, "weft weft._engines weft._errors weft._paths\n")


def test_a_wrong_setting_is_refused(engine, tmp_path):
    ran = call(engine, tmp_path, "99.0", "yes")
    assert (ran.returncode, ran.stdout) == (1, "weft: WEFT_PLUGIN is 'yes'; give 0 or 1\n")


def test_a_local_build_of_a_known_release_is_tried_and_its_error_is_shown(engine, tmp_path):
    (tmp_path / f"{engine}.py").write_text("raise ImportError('a broken installation')")
    ran = call(engine, tmp_path, {"vllm": "0.36.0+cu129", "sglang": "1.0.1+rocm"}[engine], "1")
    assert ran.returncode == 1 and "a broken installation" in ran.stdout
    assert ran.stdout.endswith(f"weft: the plugin for {engine} could not be installed\n")


def test_an_unknown_release_stops_the_engines_own_loader(engine, tmp_path):
    engines.pretend_installed(tmp_path, engine, "99.0", {})
    load = {
        "vllm": "from vllm.plugins import load_general_plugins; load_general_plugins()",
        "sglang": "from sglang.srt.plugins import load_plugins; load_plugins()",
    }[engine]
    ran = engines.attempt(engines.python(engine), "-c", load, **engines.environment(tmp_path))
    assert ran.returncode == 1 and f"but 99.0 is installed; install {engine}==" in ran.stdout
