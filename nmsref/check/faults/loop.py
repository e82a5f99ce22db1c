"""Faults in the order of the candidates, and in the loop over them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from nmsref.check.cases.builder import Builder, Row, cell, shifted
from nmsref.check.faults.evidence import Evidence
from nmsref.check.faults.fault import TIE_BREAK, Fault, Form, Needs, Weight
from nmsref.check.faults.lab import Lab, joined
from nmsref.check.faults.sample import Sample
from nmsref.check.faults.stages import Loop, Ranking, Result, Survivors
from nmsref.ports.answer import Trouble


class LosersZeroed(Fault):
    """A suppressed box gets a score of 0, and is returned."""

    id, weight, rule, needs = "losers-zeroed", Weight.HIGH, 10, Needs.HEAD
    fix = "Leave out the rows whose score you have set to 0."

    def cases(self, b: Builder) -> None:
        b.add("suppress/loser-in-the-middle", b.ranked([*b.pair, cell(12)]))

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(False), Form(True, "the losers come last")]

    def cap(self, survivors: Survivors, last: bool) -> None:
        places, winners = range(len(survivors.ranking.order)), set(survivors.winners)
        survivors.places = sorted(places, key=lambda place: place not in winners) if last else list(places)

    def gather(self, result: Result, last: bool) -> None:
        result.rows[~np.isin(result.survivors.places, result.survivors.winners), 4] = 0


class SortAscending(Fault):
    """The lowest score is visited first, so each cluster's worst box survives."""

    id, weight, rule = "sort-ascending", Weight.HIGH, 8
    fix = "Sort by falling score."
    price = Fault.price + TIE_BREAK
    """Where nothing is suppressed, only the output's order is known to be wrong."""

    def cases(self, b: Builder) -> None:
        b.add("order/best-wins", b.ranked(b.pair))

    def forms(self, lab: Lab) -> Iterable[Form]:
        return [Form(False), Form(True, "the output is sorted again")]

    def rank(self, ranking: Ranking, sorted_again: bool) -> None:
        ranking.order = ranking.order[np.argsort(ranking.scores[ranking.order], kind="stable")]

    def cap(self, survivors: Survivors, sorted_again: bool) -> None:
        if sorted_again:
            scores = survivors.ranking.scores[survivors.ranking.order]
            survivors.places = sorted(survivors.places, key=lambda place: -scores[place])


class SuppressedSuppress(Fault):
    """A box that was itself suppressed still suppresses others."""

    id, weight, rule = "suppressed-suppress", Weight.HIGH, 10
    fix = "Compare only with boxes that were kept."

    def cases(self, b: Builder) -> None:
        b.add("suppress/chain", b.ranked(b.chain(3)))
        b.add("suppress/long-chain", b.ranked(b.chain(9)))

    def loop(self, loop: Loop, form: None) -> None:
        take_turn, boxes, groups = loop.take_turn, loop.geometry.boxes, loop.geometry.groups
        is_a_copy = np.append(False, (boxes[1:] == boxes[:-1]).all(axis=1) & (groups[1:] == groups[:-1]))

        def turn_even_if_lost(place: int) -> None:
            if loop.alive[place]:
                take_turn(place)
            elif not is_a_copy[place]:  # A copy of the last box would change nothing, and large cases are full of them.
                loop.alive[place] = True
                take_turn(place)
                loop.alive[place] = False

        loop.take_turn = turn_even_if_lost


class EarlyExit(Fault):
    """Suppression stops at the first winner that overlaps nothing."""

    id, weight, rule = "early-exit", Weight.HIGH, 10
    fix = "Use continue, not break."

    def cases(self, b: Builder) -> None:
        pair = [cell(12), shifted(cell(12), b.over)]
        b.add("suppress/after-a-lone-winner", b.ranked([cell(0), *pair]))
        b.add("suppress/after-a-touching-winner", b.ranked([shifted(cell(12), 0.05 * b.iou), *pair]))
        b.add("suppress/after-another-class", b.ranked([cell(0), *pair], [1, 0, 0]))
        b.add("suppress/before-a-lone-loser", b.ranked([*pair, cell(0)]))

    def forms(self, lab: Lab) -> Iterator[Form]:
        either = (False, True)
        for rest_lost, touching, per_class in product(either, either, either if lab.setup.has_classes else [False]):
            words = joined("in each class" if per_class else "", "the boxes after it are lost" if rest_lost else "")
            yield Form((rest_lost, touching, per_class), words)

    def loop(self, loop: Loop, form: tuple[bool, bool, bool]) -> None:
        (rest_lost, touching_counts, per_class), take_turn = form, loop.take_turn
        stopped = set()

        def turn_unless_stopped(place: int) -> None:
            group = loop.geometry.classes[place] if per_class else 0
            if group in stopped:
                loop.alive[place] &= not rest_lost
                return
            if loop.alive[place]:
                overlaps = loop.overlaps(place)[place + 1 :]
                met = overlaps > 0 if touching_counts else loop.beats(overlaps)
                if not (met & loop.alive[place + 1 :]).any():
                    stopped.add(group)
            take_turn(place)

        loop.take_turn = turn_unless_stopped


def tied_pairs(b: Builder, count: int) -> list[Row]:
    return [Row(box, b.score(0.5)) for n in range(count) for box in (cell(n), shifted(cell(n), b.over))]


class TieBothDropped(Fault):
    """Two overlapping boxes with one score remove each other."""

    id, weight, rule = "tie-both-dropped", Weight.HIGH, 8
    fix = "Break ties by index, so that one of them wins."

    def cases(self, b: Builder) -> None:
        b.add("ties/overlapping-pair", tied_pairs(b, 1))

    def loop(self, loop: Loop, form: None) -> None:
        take_turn, ranking = loop.take_turn, loop.geometry.ranking
        scores = ranking.scores[ranking.order]

        def turn_that_may_backfire(place: int) -> None:
            twins = loop.alive & (scores == scores[place]) if loop.alive[place] else None
            take_turn(place)
            if twins is not None and (twins & ~loop.alive).any():
                loop.alive[place] = False

        loop.take_turn = turn_that_may_backfire


class ZeroAreaRepeat(Fault):
    """An empty box never removes itself, so it is picked again and again."""

    id, weight, rule = "zero-area-repeat", Weight.MEDIUM, 10
    fix = "Remove the winner by its index, not through its IoU with itself."
    CASE, TWIN = "suppress/empty-winner", "suppress/thin-winner"

    def cases(self, b: Builder) -> None:
        b.add(self.CASE, b.ranked([(0, 10, 0, 40), cell(2), cell(4)]))
        b.add(self.TWIN, b.ranked([(0, 10, 6, 40), cell(2), cell(4)]))

    def loop(self, loop: Loop, form: None) -> None:
        take_turn = loop.take_turn

        def turn_that_may_stick(place: int) -> None:
            if loop.alive[place] and not loop.beats(loop.overlaps(place)[place]):
                loop.stuck_at = place
            take_turn(place)

        loop.take_turn = turn_that_may_stick

    def doubts(self, sample: Sample, form: None) -> Iterable[None]:
        """A port that stops after as many turns as there are boxes has no room to repeat the last."""
        if not 0 < sample.case.size <= len(sample.rows):
            return []
        removes_itself = (sample.rows[-1, 2:4] > sample.rows[-1, :2]).all() and sample.case.options.iou_thres < 1
        return [] if removes_itself else [None]

    def probe(self, evidence: Evidence) -> Iterator[str]:
        """Without a cap, such a port hangs, or runs out of memory."""

        def gave_up(name: str) -> bool:
            answer = evidence.outcomes[name].answer
            return answer.failed_by(Trouble.HUNG) or answer.failed_by(Trouble.CRASHED)

        outcome = evidence.outcomes.get(self.CASE)
        if outcome and outcome.answer.failed_by(Trouble.HUNG) and evidence.outputs(self.TWIN):
            yield from (name for name in evidence.outcomes if gave_up(name))


class NoSuppression(Fault):
    """Candidates are thresholded and sorted, and all of them are kept."""

    id, weight, rule = "no-suppression", Weight.HIGH, 10
    fix = "See that suppression runs, and that it is its result that you return."

    def cases(self, b: Builder) -> None:
        b.add("suppress/near-copies", b.ranked([cell(6, 80), shifted(cell(6, 80), 1 - 0.03 * (1 - b.iou))]))

    def loop(self, loop: Loop, form: None) -> None:
        """It comes last, so that it leaves no other fault of the loop anything to do."""
        loop.take_turn = lambda place: None
