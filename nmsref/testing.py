"""`nmsref check` as pytest tests, one per case."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pytest

from nmsref.check.judge import PASSING, Verdict
from nmsref.check.request import Request
from nmsref.check.run import check
from nmsref.ports import CommandPort, PythonPort


def conformance_test(
    target: str | None = None, *, cmd: str | None = None, allow: Sequence[str] = (), timeout: float = 3, **declared: Any
) -> Callable[..., None]:
    """A test to assign to a `test_...` name. The port is checked once, while tests are collected.

    `target` and `cmd` are as for `nmsref check`. `declared` is what the port has baked in: `level`, `layout`,
    `shape`, `one_image`, `conf_thres`, `iou_thres`, `agnostic`, `multi_label`, `max_det` or `profile`; and its
    conventions: `image_size`, `resize`, `input_size`, `output_format`, `coordinates`, `precision` or `score_step`.
    """
    if (target is None) == (cmd is None):
        raise ValueError("give either target or cmd")
    with PythonPort(target, timeout) if target else CommandPort(cmd or "", timeout) as port:
        result = check(port, Request(declared, allow))
    fixes = {fault["id"]: f"{fault['id']}: {fault['what']} {fault['fix']}" for fault in result["faults"]}

    @pytest.mark.parametrize("case", result["cases"], ids=lambda case: case["id"])
    def test(case: dict[str, Any]) -> None:
        if case["verdict"] == Verdict.UNSUPPORTED:
            pytest.skip(case["why"])
        if case["verdict"] not in PASSING:
            lines = [
                f"{case['verdict']} (rule {case['rule']}): {case['why']}",
                *(fixes[each] for each in case["faults"] if each in fixes),
            ]
            pytest.fail("\n".join(lines), pytrace=False)

    return test
