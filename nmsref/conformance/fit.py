"""Searching for the set of switches under which the fault model returns what the port did."""

from __future__ import annotations

from collections.abc import Iterable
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


def miss(case: Case, seen: list[Pick], switches: Switches) -> float:
    """How far the model is from the port on one case. Either order of a tie is right."""
    gap = distance(case, seen, predict(case, switches))
    if gap and case.id.startswith("ties/"):
        return min(gap, distance(case, seen, predict(case, {**switches, "tie-last-wins": True})))
    return gap


def without(switches: Switches, fault: str) -> dict[str, Any]:
    return {name: form for name, form in switches.items() if name != fault}


def fit(seen: Seen) -> dict[str, Any]:
    """Fit every fault to the small cases, then the caps to the large ones."""
    small = {case: picks for case, picks in seen.items() if case.role in ("fit", "boundary")}
    large = {case: picks for case, picks in seen.items() if case.role == "size"}
    lengths = {len(picks) for case, picks in large.items() if "survivors" in case.id and 3 < len(picks) < case.size}
    changes = [(fault.id, form) for fault in FAULTS.values() for form in fault.forms]
    switches = _descend(small, {}, changes + [("hidden-max-det", length) for length in sorted(lengths) if length < 20])

    caps = [
        (fault, limit) for fault in CAPS for limit in sorted(lengths | (set() if fault == CAPS[0] else set(LADDER[1:])))
    ]
    return _descend(large, switches, caps, settled=without(switches, "hidden-max-det"))


def _descend(
    seen: Seen, switches: dict[str, Any], changes: list[Change], settled: Iterable[str] = ()
) -> dict[str, Any]:
    """Take the best single step (add, alter or remove a fault) until none helps; then try exchanging one."""
    while True:
        misses = {case: miss(case, picks, switches) for case, picks in seen.items()}
        removable = [without(switches, fault) for fault in switches if fault not in settled]
        steps = removable + [switches | {fault: form} for fault, form in changes if switches.get(fault) != form]
        better = _best(seen, switches, misses, steps)
        if better is None and any(misses.values()):
            better = _best(
                seen, switches, misses, [rest | {fault: form} for rest in removable for fault, form in changes]
            )
        if better is None:
            return switches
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
