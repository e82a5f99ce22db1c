"""From the boxes that a port returns to all the conventions of its output."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nmsref.check.calibrate import clips, words
from nmsref.check.calibrate.echoes import Echo, echo_of
from nmsref.check.calibrate.pictures import input_sizes
from nmsref.check.calibrate.scores import find_score_grid
from nmsref.check.calibrate.views import Certainty, find_view
from nmsref.check.cases import plain
from nmsref.check.cases.builder import Builder
from nmsref.check.faults.boxes import ClipAfterNms
from nmsref.check.faults.lab import Ask
from nmsref.check.judge import Outcome
from nmsref.check.setup import Setup
from nmsref.check.view import Rectangle


class Conventions(NamedTuple):
    setup: Setup
    certainty: Certainty
    clip: Rectangle | None = None
    """What the output is clipped to, in the model's pixels."""
    learnt: Sequence[str] = ()


def by_asking(setup: Setup, ask: Ask, allow: Collection[str]) -> Conventions:
    """With input in pixels, or from 0 to 1 for each usual size of input."""
    guesses = [setup, replace(setup, reads_unit=not setup.reads_unit)]
    guesses += [replace(setup, reads_unit=True, input_size=each) for each in input_sizes(setup)[1:]]
    return _surest(of_plain_boxes(each, map(ask, plain.add_all(Builder(each))), allow) for each in guesses)


def of_plain_boxes(setup: Setup, outcomes: Iterable[Outcome], allow: Collection[str]) -> Conventions:
    wanted = (*plain.INSIDE, *plain.IN_THE_CORNER, plain.NEAR, plain.FAR, plain.HUGE)
    echoes = {each.case.id: echo for each in outcomes if each.case.id in wanted and (echo := echo_of(each))}
    sets = ([echoes[name] for name in names if name in echoes] for names in (plain.INSIDE, plain.IN_THE_CORNER))
    return _surest(of_echoes(setup, each, echoes, allow) for each in sets)


def of_echoes(setup: Setup, echoes: Sequence[Echo], outside: Mapping[str, Echo], allow: Collection[str]) -> Conventions:
    """`outside` may have the boxes that reach out of the picture, by their cases' ids."""
    far, huge = outside.get(plain.FAR), outside.get(plain.HUGE)
    is_unclipped = far and huge and (huge.returned[2:4] > 5 * far.returned[2:4]).all()
    setup, certainty = find_view(setup, echoes, huge if is_unclipped else far)
    if certainty is Certainty.NONE:
        return Conventions(setup, certainty)

    clip, in_model = clips.read_clip(setup.view, outside.get(plain.NEAR), far), None
    if clip:
        clip, at_the_picture = clips.as_meant(clip, setup)
        in_model = tuple(setup.view.unscaled(np.array(clip)).tolist())
        # Any other clipping is a fault, for the model to name.
        setup = replace(setup, view=replace(setup.view, clip=clip if ClipAfterNms.id in allow else at_the_picture))
    setup = find_score_grid(setup, echoes)
    learnt = words.conventions(setup, echoes, clip or setup.view.clip)
    if clip and ClipAfterNms.id in allow:
        learnt.append(f"Its clipping is accepted, since {ClipAfterNms.id} is allowed.")
    return Conventions(setup, certainty, in_model, learnt)


def _surest(attempts: Iterable[Conventions]) -> Conventions:
    """The first that is sure, or else the first of the best."""
    tried = []
    for attempt in attempts:
        tried.append(attempt)
        if attempt.certainty is Certainty.SURE:
            break
    return max(tried, key=lambda each: each.certainty)
