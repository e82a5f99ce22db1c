"""Mutate right ports, and count how many of the wrong mutants `nmsref check` catches."""

import argparse
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from nmsref.check.cases.case import Role
from nmsref.check.request import Request
from nmsref.check.results import status
from nmsref.check.run import Run
from nmsref.ports import PortError, PythonPort

from .mutate import mutants
from .sample import SUBJECTS, differs, save_sample

SUBJECTS_FOLDER = Path(__file__).resolve().parent / "subjects"
FUNCTION = "nms"  # What every subject calls its entry point.
WORKERS = 2
GOAL = 0.99
TIMEOUT = 3  # As on the command line.


class Totals(NamedTuple):
    tried: int
    differing: int  # Those that differ from the reference on the sample.
    survivors: list  # A description of each that differs, yet passes the check.

    @property
    def caught(self):
        return self.differing - len(self.survivors)

    @property
    def share_caught(self):
        """0 if no mutant differs, since then nothing has been shown."""
        return self.caught / max(self.differing, 1)


class Job(NamedTuple):
    description: str
    target: str
    sample_path: Path


def passes_the_check(target):
    """Whether `nmsref check TARGET` would exit with 0. It stops at the first case that fails."""
    try:
        with PythonPort(target, TIMEOUT) as port:
            run = Run(port, Request())
            if any(outcome.failed and outcome.case.role is not Role.ADVISORY for outcome in run.outcomes()):
                return False
            return status(run.result()) == 0
    except PortError:
        return False


def measure(count=None, seed=0):
    """The `Totals` for `count` mutants drawn at random, or for all. The seed decides the draw and the inputs."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = [job for subject in SUBJECTS for job in prepare(subject, seed, Path(folder))]
        if count is not None and count < len(jobs):
            jobs = random.Random(seed).sample(jobs, count)
        with ThreadPoolExecutor(WORKERS) as pool:
            differing = select(pool, jobs, lambda job: differs(job.target, job.sample_path))
            survivors = select(pool, differing, lambda job: passes_the_check(job.target))
    return Totals(len(jobs), len(differing), [job.description for job in survivors])


def prepare(subject, seed, folder):
    """Write the subject's sample and mutants into `folder`, and yield a job for each mutant."""
    original = SUBJECTS_FOLDER / f"{subject.name}.py"
    sample_path = folder / f"{subject.name}.pickle"
    save_sample(subject, seed, sample_path)
    require_right(f"{original}:{FUNCTION}", sample_path)
    for number, mutant in enumerate(mutants(original.read_text())):
        path = folder / f"{subject.name}_{number}.py"
        path.write_text(mutant.source)
        yield Job(f"{original.name} {mutant.description}", f"{path}:{FUNCTION}", sample_path)


def require_right(target, sample_path):
    """Without this, a checker that fails every port would score 100%."""
    if differs(target, sample_path):
        raise RuntimeError(f"{target} is not mutated, yet differs from the reference")
    if not passes_the_check(target):
        raise RuntimeError(f"{target} is not mutated, yet does not pass the check")


def select(pool, jobs, test):
    return [job for job, passed in zip(jobs, pool.map(test, jobs), strict=True) if passed]


def main():
    parser = argparse.ArgumentParser(prog="python -m mutation", description=__doc__)
    parser.add_argument("--sample", type=int, metavar="N", help="try N mutants drawn at random (default: all)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="for the draw and the inputs (default: 0)")
    arguments = parser.parse_args()
    if arguments.seed < 0 or (arguments.sample is not None and arguments.sample < 1):
        parser.error("--sample must be 1 or more, and --seed 0 or more")
    totals = measure(arguments.sample, arguments.seed)
    for description in sorted(totals.survivors):
        print(f"survived: {description}")
    print(
        f"{totals.tried} mutants, {totals.differing} differ from the reference, "
        f"{totals.caught} of those fail the check: {totals.share_caught:.2%} (goal: {GOAL:.0%})"
    )
    return 0 if totals.share_caught >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
