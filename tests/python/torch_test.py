from tests.python.ranks import pytest_on_each_rank, torchrun


def test_under_torchrun(capsys):
    pytest_on_each_rank(torchrun, 2, "tests/python/torch_ranks.py", capsys)
