"""The plugins under the engines' own groups, layers and NCCL wrappers."""

import pytest

from tests.engines import engines
from tests.python.ranks import pytest_on_each_rank


@pytest.mark.parametrize("engine", engines.GROUPS)
def test_on_each_rank(engine, tmp_path, capsys):
    path = f"tests/engines/{engine}_ranks.py"
    pytest_on_each_rank(engines.launcher(engine), 2, path, capsys, **engines.environment(tmp_path))
