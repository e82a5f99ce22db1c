"""Telling a port that follows one of the profiles so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nmsref.check.cases.case import Case
from nmsref.check.judge import PASSING, Outcome, judge
from nmsref.options import PROFILES, Profile


def matching(failed: Sequence[Outcome], passed: Sequence[Outcome]) -> list[str]:
    """The profiles under which all of these answers are right."""
    if not failed or not failed[0].case.setup.has_head or failed[0].case.setup.profile != "default":
        return []
    setup = failed[0].case.setup
    suitable = {
        name: each
        for name, each in PROFILES.items()
        if each.class_offset and each.yolov5_quirks == setup.has_objectness
    }
    return [
        name
        for name, profile in suitable.items()
        if all(judge(_under(case, profile), answer).verdict in PASSING for case, answer, _ in [*failed, *passed])
    ]


def _under(case: Case, profile: Profile) -> Case:
    options, setup = case.options, case.setup
    caps = {
        name: getattr(profile, name)
        for name in ("max_det", "max_nms")
        if getattr(options, name) is None and not setup.takes(name)
    }
    options = options._replace(class_offset=profile.class_offset, yolov5_quirks=profile.yolov5_quirks)
    return replace(case, options=options._replace(weighted_extras=profile.weighted_extras, **caps))
