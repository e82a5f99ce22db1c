"""How truly `nmsref check` names planted faults: `python benchmarks/diagnosis.py`. docs/faults.md gives the method."""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from nmsref.ports.levels import LEVELS

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from port_list import SwitchedPort, load

HELD_OUT = Path(__file__).parent / "held_out"
KINDS = {(0, 0): 15, (1, 0): 25, (2, 0): 20, (3, 0): 15, (0, 1): 18, (1, 1): 7}
"""How many of 100 runs have this number of faults, and of odd behaviours."""
ONE_FAULT_ON_BOXES = {"first-rows-only", "cap-before-sort"}
"""Where a port is given boxes, every row is a candidate, so these are the same behaviour."""
LEAST_NAMED = 0.9
PASSING = ("exact", "valid")


class Run(NamedTuple):
    port: SwitchedPort
    faults: list
    odd: list
    conventions: list
    is_declared: bool


def draw(ports, rng):
    port = rng.choice(ports)
    [(fault_count, odd_count)] = rng.choices(list(KINDS), list(KINDS.values()))
    while True:
        odd = rng.sample(port.odd, min(odd_count, len(port.odd)))
        conventions = [name for name in port.conventions if rng.random() < 0.4]
        if port.can_have([*odd, *conventions]):
            return Run(
                port, port.draw_faults(rng, fault_count, [*odd, *conventions]), odd, conventions, rng.random() < 0.5
            )


def each_alone(ports):
    for port in ports:
        yield Run(port, [], [], [], True)
        yield from (Run(port, [fault], [], [], True) for fault in port.faults)
        yield from (Run(port, [], [odd], [], True) for odd in port.odd)
        yield from (Run(port, [], [], [name], declared) for name in port.conventions for declared in (True, False))


def score(run):
    """A tally of one run, its seconds, and what was amiss in it."""
    port, switches = run.port, [*run.faults, *run.odd, *run.conventions]
    # Thresholds that are built in stay declared, or a fault in them would be a convention.
    flags = port.flags_for(switches) if run.is_declared else port.flags
    with tempfile.TemporaryDirectory() as programs:
        start = time.perf_counter()
        result = port.check(switches, programs, flags)
        seconds = time.perf_counter() - start
        if LEVELS[result["setup"]["level"]].returns_indices and flags != port.flags_for(switches):
            result = port.check(switches, programs)  # Indices show no format: undeclared, it *is* xyxy-as-xywh.
        is_right = not run.faults and not run.odd
        if is_right and result["verdict"] == "inconclusive" and result["flags"]:  # They must settle it.
            result = port.check(switches, programs, [*flags, *result["flags"]])

    named, variations = ({each["id"] for each in result[key]} for key in ("faults", "variations"))
    if LEVELS[result["setup"]["level"]].returns_indices and ONE_FAULT_ON_BOXES & named:
        named = (named - ONE_FAULT_ON_BOXES) | (ONE_FAULT_ON_BOXES & set(run.faults) or ONE_FAULT_ON_BOXES & named)
    amiss = {
        "false": sorted(named - set(run.faults)),
        "missed": sorted(set(run.faults) - named - variations),
        "failed": [result["verdict"]] if is_right and result["verdict"] not in PASSING else [],
        "hidden": run.odd if not result["unexplained"] else [],
        "passed": [*run.faults, *run.odd]
        if not is_right and not variations & set(run.faults) and result["verdict"] in PASSING
        else [],
    }
    tally = Counter({kind: len(items) for kind, items in amiss.items()}, planted=len(run.faults), odd=len(run.odd))
    tally["right"] += is_right
    return tally, seconds, {kind: items for kind, items in amiss.items() if items}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ports", type=Path, default=HELD_OUT, help="a folder with a ports.json")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true", help="try each switch alone, in place of drawing")
    parser.add_argument("--workers", type=int, default=1, help="with more than one, the times mean little")
    given = parser.parse_args()
    ports, rng = list(load(given.ports.resolve()).values()), random.Random(given.seed)
    runs = list(each_alone(ports)) if given.alone else [draw(ports, rng) for _ in range(given.runs)]

    total, times = Counter(), []
    with ProcessPoolExecutor(given.workers) as pool:
        for run, (tally, seconds, amiss) in zip(runs, pool.map(score, runs), strict=True):
            total.update(tally)
            times.append(seconds)
            if amiss or seconds > 15:
                switches = ",".join([*run.faults, *run.odd, *run.conventions])
                print(
                    f"{run.port.name} {switches}{'' if run.is_declared else ' undeclared'}, {seconds:.0f} s: {amiss}",
                    flush=True,
                )
    named = total["planted"] - total["missed"]
    print(
        f"{len(runs)} runs: {total['false']} false names; {named} of {total['planted']} faults named; "
        f"{total['failed']} of {total['right']} right ports failed; {total['passed']} wrong switches passed; "
        f"{total['odd'] - total['hidden']} of {total['odd']} odd behaviours shown as unexplained; "
        f"median {median(times):.1f} s, most {max(times):.1f} s"
    )
    return int(bool(total["false"] or total["failed"] or named < LEAST_NAMED * total["planted"]))


if __name__ == "__main__":
    sys.exit(main())
