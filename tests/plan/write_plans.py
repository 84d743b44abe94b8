"""For the suites in C. usage: write_plans.py FOLDER RANKS NAME... | FOLDER mutants NAME

It writes NAME.plan, unfused if the name ends in _apiece; or each mutant that the verifier accepts, from 0.plan on.
"""

import sys
from contextlib import suppress
from pathlib import Path

from tests.plan.features import PLANS
from tests.plan.mutations import mutants
from weft.plan import PlanError, compile
from weft.plan.compiler import build
from weft.plan.file import encode

folder, ranks, *names = sys.argv[1:]
if ranks == "mutants":
    accepted = {}
    for _, _, program in mutants(names[0]):
        with suppress(PlanError):
            accepted[encode(build(program))] = None
    for number, data in enumerate(accepted):
        Path(folder, f"{number}.plan").write_bytes(data)
else:
    for name in names:
        plan = PLANS[name.removesuffix("_apiece")](int(ranks))
        plan.program.name = name
        compile(plan, fuse=not name.endswith("_apiece"), cache=False).save(Path(folder, f"{name}.plan"), replace=True)
