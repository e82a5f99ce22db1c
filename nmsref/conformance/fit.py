"""Searching for the set of switches under which the fault model returns what the port did."""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from typing import Any

from nmsref.conformance.case import Case
from nmsref.conformance.cases import LADDER
from nmsref.conformance.faults import CAPS, FAULTS
from nmsref.conformance.model import Pick, Switches, predict
from nmsref.conformance.observe import distance

Seen = dict[Case, list[Pick]]
Change = tuple[str, Any]

PRICE = 0.4
"""What a fault must gain to be worth naming. Of two explanations, the one with fewer faults wins."""
RESTART_SECONDS = 2


def miss(case: Case, seen: list[Pick], switches: Switches) -> float:
    """How far the model is from the port on one case, giving it the benefit of what the switches leave open."""
    gap = distance(case, seen, predict(case, switches))
    readings = []
    if gap and (case.id.startswith("ties/") or "score-obj-only" in switches):
        readings.append({**switches, "tie-last-wins": True})
    if gap and "int-truncate" in switches:  # Whole pixels give IoUs such as 4/5, on which precisions disagree.
        readings.append({**switches, "float32": True})
    if gap and "padding-leak" in switches and len(seen) > 12:  # The padding may end before max_det.
        readings.append(without(switches, "padding-leak"))
    if gap and "zero-area-repeat" in switches and len(seen) >= case.size:  # The port's cap may leave no room to repeat.
        readings.append(without(switches, "zero-area-repeat"))
    return min([gap, *(distance(case, seen, predict(case, reading)) for reading in readings)])


def without(switches: Switches, fault: str) -> dict[str, Any]:
    return {name: form for name, form in switches.items() if name != fault}


def fit(seen: Seen) -> dict[str, Any]:
    """Fit every fault to the small cases, then the caps to the large ones."""
    small = {case: picks for case, picks in seen.items() if case.role in ("fit", "boundary")}
    large = {case: picks for case, picks in seen.items() if case.role == "size"}
    lengths = {len(picks) for case, picks in large.items() if "survivors" in case.id and 3 < len(picks) < case.size}
    changes = [(fault.id, form) for fault in FAULTS.values() for form in fault.forms]
    scores = [pick.score for picks in seen.values() for pick in picks if pick.row >= 0 and 0 < pick.score <= 1]
    if scores:  # A constant threshold lies just under the lowest score that ever comes back.
        changes.append(("wrong-conf-param", math.floor(min(scores) * 100) / 100))
    switches = _search(small, {}, changes + [("hidden-max-det", length) for length in sorted(lengths) if length < 20])

    caps = [
        (fault, limit) for fault in CAPS for limit in sorted(lengths | (set() if fault == CAPS[0] else set(LADDER[1:])))
    ]
    return _search(large, switches, caps, settled=without(switches, "hidden-max-det"))


def _search(seen: Seen, start: dict[str, Any], changes: list[Change], settled: Collection[str] = ()) -> dict[str, Any]:
    """Descend. While cases stay unexplained, one fault may be standing in for others: ban each and descend again."""
    switches, cost = _descend(seen, start, changes, settled)
    tried, deadline = set(settled), time.monotonic() + RESTART_SECONDS
    while cost > PRICE * len(switches) + 1e-6 and time.monotonic() < deadline:
        # The fault that is added last explains least, so it is the likeliest impostor.
        suspect = next((fault for fault in reversed(switches) if fault not in tried), None)
        if suspect is None:
            break
        tried.add(suspect)
        others = [change for change in changes if change[0] != suspect]
        trial, trial_cost = _descend(seen, without(switches, suspect), others, settled)
        if trial_cost < cost or trial.keys() - switches.keys():
            trial, trial_cost = _descend(seen, trial, changes, settled)
        if trial_cost < cost - 1e-6:
            switches, cost = trial, trial_cost
    return switches


def _descend(
    seen: Seen, switches: dict[str, Any], changes: list[Change], settled: Collection[str]
) -> tuple[dict[str, Any], float]:
    """Take the best single step (add, alter or remove a fault) until none helps -> the switches and their cost."""
    while True:
        misses = {case: miss(case, picks, switches) for case, picks in seen.items()}
        steps = [without(switches, fault) for fault in switches if fault not in settled]
        steps += [switches | {fault: form} for fault, form in changes if switches.get(fault) != form]
        better = _best(seen, switches, misses, steps)
        if better is None:
            return switches, sum(misses.values()) + PRICE * len(switches)
        switches = better


def _best(
    seen: Seen, switches: Switches, misses: dict[Case, float], trials: list[dict[str, Any]]
) -> dict[str, Any] | None:
    # Unexplained cases first, so that a trial is dropped as soon as what is left to gain is too little.
    cases = sorted(seen, key=lambda case: (not misses[case], case.size))
    best, best_gain, total = None, 1e-6, sum(misses.values())
    for trial in trials:
        reachable = total - PRICE * (len(trial) - len(switches))
        for case in cases:
            if reachable <= best_gain:
                break
            reachable -= miss(case, seen[case], trial)
        if reachable > best_gain:
            best, best_gain = trial, reachable + 1e-6
    return best
