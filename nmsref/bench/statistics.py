"""Durations as figures with intervals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

RESAMPLES = 200


def summarise(rounds: list[list[float]], images: float) -> dict[str, Any]:
    """Seconds per call, and images per second, with 95% intervals.

    Calls that follow each other are not independent, so the bootstrap draws whole rounds.
    """
    samples = [np.array(each) for each in rounds]
    draws = np.random.default_rng(0).integers(len(samples), size=(RESAMPLES, len(samples)))
    statistics: dict[str, Callable[[np.ndarray], Any]] = {
        "median": np.median,
        "p99": lambda calls: np.quantile(calls, 0.99),
        "throughput": lambda calls: images / calls.mean(),
    }
    everything = np.concatenate(samples)
    resampled = [np.concatenate([samples[each] for each in draw]) for draw in draws]
    result: dict[str, Any] = {"calls": len(everything)}
    for name, statistic in statistics.items():
        result[name] = float(statistic(everything))
        result[f"{name}_interval"] = np.quantile([statistic(each) for each in resampled], [0.025, 0.975]).tolist()
    return result
