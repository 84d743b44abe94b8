"""Runs a job of train.c, and kills and replaces its ranks at random moments. Then it runs as many steps undisturbed,
and checks that each rank ends with the same weights, and holds as much.

    python kill_and_replace.py train --kills 20

On two machines, give both the same WEFT_SECRET:

    node0$ python kill_and_replace.py train --kills 10 --address node0:29400 --here 0 1
    node1$ python kill_and_replace.py train --kills 10 --address node0:29400 --here 2 3
"""

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("program")
parser.add_argument("--ranks", type=int, default=4)
parser.add_argument("--here", type=int, nargs="+", help="the two or more ranks of this machine; by default all")
parser.add_argument("--address", default=f"127.0.0.1:{1024 + os.getpid() % 60000}")
parser.add_argument("--kills", type=int, default=20)
parser.add_argument("--seed", type=int)
given = parser.parse_args()
here: list[int] = given.here or list(range(given.ranks))
if len(here) < 2 or given.kills < 1:
    parser.error("give at least one kill, and two ranks here, so that one keeps the weights")

Job = dict[int, "subprocess.Popen[str]"]


def start(rank: int, steps: int) -> "subprocess.Popen[str]":
    place = {"RANK": rank, "RANKS": given.ranks, "LOCAL_RANK": here.index(rank), "ADDRESS": given.address}
    environment = os.environ | {f"WEFT_{name}": str(value) for name, value in place.items()}
    return subprocess.Popen([given.program, str(steps)], env=environment, stdout=subprocess.PIPE, text=True)


def kill(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.communicate()


@contextlib.contextmanager
def running(steps: int) -> Iterator[Job]:
    job = {rank: start(rank, steps) for rank in here}
    try:
        yield job
    finally:
        for process in job.values():
            process.kill()


def await_first_step(process: "subprocess.Popen[str]") -> None:
    if not (process.stdout and process.stdout.readline()):
        sys.exit("a rank has ended by itself")


def last_lines(job: Job) -> list[str]:
    outputs = [process.communicate()[0] for process in job.values()]
    if any(process.returncode for process in job.values()):
        sys.exit("a rank has failed")
    return [output.splitlines()[-1] for output in outputs]


def disturb(job: Job, chance: random.Random) -> list[float]:
    """Returns the times from a death to the next step, which is the first that the replacements make."""
    times: list[float] = []
    left = given.kills
    while left:
        time.sleep(chance.uniform(0, 0.1))
        mortal = chance.sample(here, len(here) - 1)  # one rank keeps the weights
        victims = chance.choices(mortal, k=min(left, chance.choice([1, 1, 2])))
        for index, rank in enumerate(victims):
            if index:  # a second death comes while the job is recovering from the first
                time.sleep(chance.uniform(0, min(times, default=0)))
            died = time.monotonic()
            kill(job[rank])
            job[rank] = start(rank, 0)
        for rank in set(victims):
            await_first_step(job[rank])
        times.append(time.monotonic() - died)
        left -= len(victims)
    return times


with running(0) as job:
    for process in job.values():
        await_first_step(process)
    times = disturb(job, random.Random(given.seed))
    for process in job.values():
        process.terminate()
    disturbed = last_lines(job)
print(*disturbed, sep="\n")
median, worst = 1000 * statistics.median(times), 1000 * max(times)
print(f"{given.kills} deaths; from a death to the next step: {median:.0f} ms in the median, {worst:.0f} ms at worst")

with running(int(disturbed[0].split()[4])) as job:
    undisturbed = last_lines(job)
if undisturbed != disturbed:
    sys.exit("\n".join(["An undisturbed run ends otherwise:", *undisturbed]))
print("An undisturbed run ends with the same weights, and holds as much.")
