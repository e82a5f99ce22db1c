"""From measurements to a choice, and to a comparison with an earlier run."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import geometric_mean, median
from typing import Any

from nmsref.check.judge import FAILING, PASSING

GOALS = ("latency", "throughput", "cold-start", "memory")
CLOSE = 1.15
"""Intervals must be this far apart for one contender to be called better."""
REGRESSION = 1.4
"""And this far for one to be called slower than it was, since runs differ more than rounds do."""

Document = Mapping[str, Any]


def _cost(document: Document, contender: Document, goal: str) -> list[float] | None:
    """The low end, middle and high end of a cost, if the contender was right on all that it was given."""
    results = [(workload["counts"], workload["results"][contender["name"]]) for workload in document["workloads"]]
    counted = [result for counts, result in results if counts]
    if any(result["verdict"] not in (*PASSING, "unsupported") for _, result in results):
        return None
    if any("median" not in result for result in counted):
        return None
    if goal == "memory":
        return [contender["peak_memory"]] * 3 if contender.get("peak_memory") else None
    if goal == "cold-start":
        return (
            sorted([contender["cold_start"], *contender["cold_start_interval"]]) if "cold_start" in contender else None
        )
    key, power = ("median", 1) if goal == "latency" else ("throughput", -1)
    ends = [sorted(value**power for value in (each[key], *each[f"{key}_interval"])) for each in counted]
    return [geometric_mean(end) for end in zip(*ends, strict=True)]


def recommend(document: Document, goal: str) -> dict[str, Any]:
    """`recommended` is None if nothing qualifies, or if the contenders in `too_close` cannot be told apart."""
    costs = {each["name"]: cost for each in document["contenders"] if (cost := _cost(document, each, goal))}
    ranking = sorted(costs, key=lambda name: costs[name][1])
    close = [name for name in ranking if costs[name][0] <= CLOSE * costs[ranking[0]][2]]
    return {
        "goal": goal,
        "recommended": close[0] if len(close) == 1 else None,
        "too_close": close if len(close) > 1 else [],
        "ranking": [{"name": name, "relative": costs[name][1] / costs[ranking[0]][1]} for name in ranking],
    }


def regressions(document: Document, baseline: Document) -> list[dict[str, Any]]:
    """Contenders that went wrong, or lost ground to the others. Ratios cancel the speed of the machine."""
    earlier = {workload["name"]: workload for workload in baseline["workloads"]}
    found, compared = list[dict[str, Any]](), False
    for workload in document["workloads"]:
        before = earlier.get(workload["name"], {"results": {}})["results"]
        pairs = {
            name: (before[name], now) for name, now in workload["results"].items() if "median" in before.get(name, ())
        }
        changes = {name: now["median"] / then["median"] for name, (then, now) in pairs.items() if "median" in now}
        for name, (then, now) in pairs.items():
            entry = {"workload": workload["name"], "name": name}
            others = [change for other, change in changes.items() if other != name]
            if now["verdict"] in FAILING:
                found.append(entry | {"slower": None, "why": f"it was right, and is now {now['verdict']}"})
            elif name in changes and others:
                compared = True
                # If the others merely got faster, this one has not regressed.
                beyond_noise = now["median_interval"][0] / then["median_interval"][1] / median(others) > REGRESSION
                if beyond_noise and (len(others) > 1 or changes[name] > 1):
                    slower = changes[name] / median(others)
                    found.append(entry | {"slower": slower, "why": f"{slower:.1f}x slower, relative to the others"})
    if not compared and not found:
        raise ValueError("the baseline shares no workload with two contenders with this run, so there are no ratios")
    return found
