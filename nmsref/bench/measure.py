"""Judging and timing contenders on workloads. docs/benchmarking.md describes the result, one plain document."""

from __future__ import annotations

import hashlib
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nmsref
from nmsref.bench import machine
from nmsref.bench.recommend import recommend
from nmsref.bench.runners import BackendRefusal, Failure, Runner, Unavailable
from nmsref.bench.statistics import summarise
from nmsref.bench.workloads import Workload
from nmsref.check.judge import PASSING, Judgement, Verdict, judge, worst
from nmsref.ports.answer import Remark

VERSION = 1
ROUNDS = 7
STARTS, START_SECONDS = 3, 0.8
"""A cold start is measured this often, or until it has taken this long."""

Entry = dict[str, Any]


def measure(
    runners: Sequence[Runner],
    workloads: Mapping[str, Callable[[], Workload]],
    scaling: Mapping[str, Callable[[], Workload]],
    goal: str = "latency",
    seconds: float = 0.2,
    progress: Callable[[str], None] = lambda step: None,
) -> Entry:
    """`seconds` is each contender's time on a workload. Those in `scaling` get half, and do not decide the choice."""
    contenders: dict[str, Entry] = {
        runner.target: {"name": runner.target, **machine.about(runner)} for runner in runners
    }
    entries: list[Entry] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nmsref-")))
        pool = stack.enter_context(ThreadPoolExecutor(2))
        for runner in runners:
            stack.callback(runner.close)
        description = pool.submit(machine.describe)
        for name, make in {
            **workloads,
            **{name: make for name, make in scaling.items() if name not in workloads},
        }.items():
            progress(f"{name}: checking answers")
            workload = make()
            paths = _save(workload, folder / str(len(entries)))
            # Nothing is being timed yet, so one contender may import and compile while the next is judged.
            judged = partial(_judge, workload, paths, contenders, {})
            results = dict(zip(contenders, pool.map(judged, runners), strict=True))
            description.result()
            progress(f"{name}: timing")
            _time_all(runners, workload, results, seconds if name in workloads else seconds / 2)
            size = len(workload.inputs[0][1]) if workload.box_level else None
            entries.append(
                {
                    "name": name,
                    "counts": name in workloads,
                    "boxes": size,
                    "options": workload.options,
                    "results": results,
                }
            )
            if len(entries) == 1:
                first = workload._replace(inputs=workload.inputs[:1]), paths[:1]

        for runner in runners:
            runner.close()
        for runner in runners:
            if "median" in entries[0]["results"][runner.target]:
                progress(f"cold start: {runner.target}")
                contenders[runner.target] |= _cold_start(runner, *first)

    document: Entry = {
        "format": "nmsref-bench",
        "version": VERSION,
        "nmsref": nmsref.__version__,
        "machine": description.result(),
    }
    document |= {"device": runners[0].device, "contenders": list(contenders.values()), "workloads": entries}
    return document | recommend(document, goal)


def _save(workload: Workload, folder: Path) -> list[list[str]]:
    folder.mkdir()
    paths = [
        [str(folder / f"{turn}-{part}.npy") for part in range(len(each))] for turn, each in enumerate(workload.inputs)
    ]
    for names, arrays in zip(paths, workload.inputs, strict=True):
        for name, array in zip(names, arrays, strict=True):
            np.save(name, array)
    return paths


def _judge(
    workload: Workload,
    paths: list[list[str]],
    contenders: dict[str, Entry],
    verdicts: dict[tuple[int, bytes], Judgement],
    runner: Runner,
) -> Entry:
    """The verdict on a contender's answers; and if they are right, `once`: about how long a call takes."""
    start, entry = time.perf_counter(), contenders[runner.target]
    try:
        if reason := entry.get("unavailable") or runner.load(workload, paths):
            return {"verdict": "unsupported", "why": reason}
        answers = [runner.answer(0)]
        entry.setdefault("first_start", time.perf_counter() - start)
        answers += map(runner.answer, range(1, len(workload.inputs)))
    except Failure as failure:
        if not isinstance(failure, BackendRefusal) or not entry["backend"]:
            return {"verdict": "error", "why": str(failure)}
        if isinstance(failure, Unavailable):
            entry["unavailable"] = str(failure)
        return {"verdict": "unsupported", "why": str(failure)}

    judgements = []
    if any(Remark.WROTE_TO_INPUT in each.remarks for each in answers):
        judgements.append(Judgement(Verdict.WRONG, "it writes to its input"))
    for turn, answer in enumerate(answers):
        key = turn, hashlib.sha1(b"|".join(each.tobytes() for each in answer.outputs or ())).digest()
        if key not in verdicts:  # Most contenders give the same answer.
            verdicts[key] = judge(workload.case(turn), answer)
        judgements.append(verdicts[key])
    verdict, why = (judgement := worst(judgements)).verdict, str(judgement.in_full)
    once = {"once": min(answer.seconds for answer in answers)} if verdict in PASSING else {}
    return {"verdict": str(verdict), "why": why, **once}


def _time_all(runners: Sequence[Runner], workload: Workload, results: dict[str, Entry], seconds: float) -> None:
    """Contenders take turns, so that a busy moment falls on all of them."""
    once = {runner: results[runner.target].pop("once") for runner in runners if "once" in results[runner.target]}
    rounds: dict[Runner, list[list[float]]] = {runner: [] for runner in once}
    for number in range(ROUNDS):
        for runner, done in list(rounds.items())[:: -1 if number % 2 else 1]:
            if len(done) >= (1 if once[runner] > 5 * seconds else 2) and sum(map(sum, done)) > 1.5 * seconds:
                continue
            # Whoever ran last has taken the caches, so a quick contender first goes round its inputs untimed.
            warm_up = len(workload.inputs) if once[runner] * len(workload.inputs) < seconds / ROUNDS else 0
            try:
                done.append(runner.time(seconds / ROUNDS, warm_up))
            except Failure as failure:
                results[runner.target] = {"verdict": "error", "why": str(failure)}
                del rounds[runner]
    for runner, done in rounds.items():
        results[runner.target] |= summarise(done, workload.images)
        if phases := runner.gpu_phases():
            results[runner.target]["gpu"] = phases


def _cold_start(runner: Runner, workload: Workload, paths: list[list[str]]) -> Entry:
    """From starting a process to its first result, and the process's peak memory by then."""
    times, peak = list[float](), None
    while len(times) < STARTS and sum(times) < START_SECONDS:
        start = time.perf_counter()
        try:
            runner.load(workload, paths)
            runner.answer(0)
            times.append(time.perf_counter() - start)
            peak = runner.port.child and runner.port.child.peak_memory()
        except Failure:
            return {}
        finally:
            runner.close()
    return {"cold_start": float(np.median(times)), "cold_start_interval": [min(times), max(times)], "peak_memory": peak}
