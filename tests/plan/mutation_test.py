"""Each mutant is rejected with a line of its plan, or is accepted, and then mutants_test.c runs it."""

import linecache
from collections import Counter

import pytest

from tests.plan.mutations import MUTATED, mutants
from weft.plan import PlanError, bundled
from weft.plan.compiler import build


def test_every_bundled_plan_is_mutated():
    assert set(bundled.BUNDLED) - set(MUTATED) == {"allreduce_pipelined"} and "small_pieces" in MUTATED


@pytest.mark.parametrize("name", MUTATED)
def test_a_mutant_is_rejected_with_a_line_or_accepted(name):
    rejected, accepted = Counter(), Counter()
    for what, _, program in mutants(name):
        try:
            build(program)
            accepted[what] += 1
        except PlanError as error:
            assert error.lines and str(error).startswith(f"{error.lines[0]}: ")
            for line in error.lines:
                assert line.file.endswith(("bundled.py", "features.py")) and linecache.getline(*line).strip()
            rejected[what] += 1
    print(name, "rejected", dict(rejected), "accepted", dict(accepted))
    assert rejected["drop"] and rejected["chunk"] and rejected["move"]
    assert not accepted["drop"], "no step of these plans is idle"
