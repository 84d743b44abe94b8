"""python -m weft.plan: prints, draws, saves and installs plans."""

from __future__ import annotations

import argparse
import errno
import runpy
import sys
from pathlib import Path

from . import store
from .bundled import BUNDLED
from .compiler import CompiledPlan, compile
from .language import Plan

_PLAN = f"a plan file, FILE.py:FUNCTION for a function of the ranks, or one of {', '.join(BUNDLED)}"


def _say(text: object, end: str = "\n") -> None:
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "it is closed")
        print(text, end=end, flush=True)
    except OSError as error:
        sys.stdout = None  # or Python would try again at its exit
        raise OSError(f"cannot write the output: {error.strerror}") from None


class _Parser(argparse.ArgumentParser):
    def print_help(self, file: object = None) -> None:
        """argparse's own ignores a failed write."""
        _say(self.format_help(), end="")


def _find(name: str, ranks: int | None) -> CompiledPlan:
    file, _, function = name.rpartition(":")
    if name not in BUNDLED and not file.endswith(".py"):
        if not Path(name).exists():
            raise ValueError(f"there is no plan {name}; give {_PLAN}")
        plan = CompiledPlan.load(name)
        if ranks not in (None, plan.program.ranks):
            raise ValueError(f"{name} is for {plan.program.ranks} ranks, not {ranks}")
        return plan
    if ranks is None:
        raise ValueError(f"{name} needs a number of ranks; give -n")
    make = BUNDLED.get(name) or runpy.run_path(file).get(function)
    made = make(ranks) if callable(make) else None
    if isinstance(made, Plan):
        return compile(made)
    raise ValueError(f"{file} has no function {function} that returns a Plan")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="python -m weft.plan", description="Prints, draws, saves and installs plans.")
    commands = parser.add_subparsers(dest="command", required=True)
    show = commands.add_parser("show", help="verify a plan and print its steps")
    draw = commands.add_parser("draw", help="write its timeline as SVG")
    save = commands.add_parser("save", help="write its file")
    install = commands.add_parser("install", help="put plans where WEFT_PLANS finds them by name")
    for command in (show, draw, save):
        command.add_argument("plan", help=_PLAN)
        command.add_argument("-n", "--ranks", type=int)
    for command in (draw, save):
        command.add_argument("file", type=Path)
    draw.add_argument("--pieces", type=int, help="of a pipeline")
    install.add_argument("plans", nargs="*", help=f"each {_PLAN}; by default all those that suit the ranks")
    install.add_argument("-n", "--ranks", type=int, action="append", help="may be given several times")
    for command in (draw, save, install):
        command.add_argument("--replace", action="store_true", help="overwrite a file that holds something else")
    return parser


def _carry_out(asked: argparse.Namespace) -> None:
    if asked.command == "show":
        _say(_find(asked.plan, asked.ranks))
    elif asked.command == "draw":
        store.write(asked.file, _find(asked.plan, asked.ranks).svg(asked.pieces).encode(), asked.replace)
    elif asked.command == "save":
        _find(asked.plan, asked.ranks).save(asked.file, replace=asked.replace)
    else:
        for ranks in asked.ranks or [None]:
            unsuited = {"allreduce_two_nodes": (ranks or 0) % 2, "allreduce_ring": ranks == 1}
            suited = [name for name in BUNDLED if not unsuited.get(name)]
            for name in asked.plans or suited:
                _say(_find(name, ranks).install(replace=asked.replace))


def main(argv: list[str] | None = None) -> int:
    try:
        _carry_out(_parser().parse_args(argv))
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
