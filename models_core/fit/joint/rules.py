"""The sharp part of a joint term: rules such as "a < 3 and b ≥ 5 and c is x", found by boosting.

Each round grows a symmetric tree, whose six splits apply to every row. The additive model has
taken all that one or two columns explain, so a greedy first split would see only noise. The first
splits are therefore drawn at random, and searched again once the others are in place. Of the 3⁶
rules that the splits can form, the round keeps the few with clear evidence.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.columns.curve import spread_knots
from models_core.columns.number import decimal_places
from models_core.fit.joint.loops import Bins, best_split
from models_core.fit.joint.sample import Sample, Variable, rounded, strongest, weighted_order
from models_core.joint import MOST_CONDITIONS, Condition, Rule
from models_core.losses import Loss

MOST_SPLITS = 96
"""Of one variable."""
DRAWN_SPLITS = 3
SEARCHED_VARIABLES, SEARCHED_SHARE, SEARCHED_ROWS = 20, 0.5, 16_000
"""Each tree's splits are searched among so many variables, on a share of the rows."""
SKETCHED_SCORES = 3
"""More scores than this are mixed at random into so many for the search."""
EVEN_CHANCE = 0.3
"""Beside its own effect and its gains so far, what each variable's chance of a draw starts from."""

ROUNDS_A_STEP, MOST_STEPS = 10, 30
RULES_A_ROUND, MOST_RULES = 6, 1_200
RATE = 0.2
RIDGE = 4.0
"""In rows of average curvature."""
LEAST_EVIDENCE = 4.0
"""A rule's squared z-score must reach this."""
CONDITION_COST = 0.3
"""So much is taken from it for each condition, so that the shorter of two like rules wins."""
LEAST_ROWS = 5
"""A rule for fewer rows would describe those rows, and nothing more."""
LONGEST_STEP = 4.0
"""Under a link, Newton's step is unbounded where the additive model is sure and wrong."""
DIGITS = 5

Test = tuple[int, int, bool]
"""A variable of the search, one of its splits, and whether a row must be inside it."""


class Splits(NamedTuple):
    """The ways to divide the rows by one variable."""

    variable: int
    """Its place among the variables."""
    values: Floats
    """Thresholds in rising order, or levels' indices, or the one NaN that sets blanks apart."""
    median: float | None = None
    """Of a number, where the values are thresholds. It stands in for a blank."""

    def bins(self, rows: Sample) -> Bins:
        """For each row, the first split that it is inside; or one more than the last."""
        values = rows.values[self.variable]
        if self.median is not None:
            filled = np.where(np.isnan(values), self.median, values)
            return np.searchsorted(self.values, filled, side="right").astype(np.uint8)
        if np.isnan(self.values[0]):
            return np.asarray(~np.isnan(values), dtype=np.uint8)
        at = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        return np.where(self.values[at] == values, at, len(self.values)).astype(np.uint8)

    def condition(self, variable: Variable, split: int, is_inside: bool) -> Condition:
        value, column, part = float(self.values[split]), variable.column, variable.axis.part
        if self.median is None:
            level = None if np.isnan(value) else value
            return Condition(column=column, part=part, test="=" if is_inside else "!=", value=level)
        return Condition(
            column=column,
            part=part,
            test="<" if is_inside else ">=",
            value=value,
            or_blank=(self.median < value) == is_inside,
        )


def splits_of(
    variables: Sequence[Variable], places: Iterable[int], rows: Sample
) -> Iterator[Splits]:
    """For the variables at these places."""
    for at in places:
        variable, values = variables[at], rows.values[at]
        present = values[~np.isnan(values)]
        distinct, counts = np.unique(present, return_counts=True)
        if variable.axis.has_blank and 0 < len(present) < len(values):
            yield Splits(at, np.array([np.nan]))
        if len(distinct) < 2:
            continue
        if variable.axis.groups:
            common = np.argsort(-counts, kind="stable")[:MOST_SPLITS]
            common = common[(counts[common] >= LEAST_ROWS) & (distinct[common] >= 0)]
            if len(common):
                # Of two levels, "not the one" is "the other".
                yield Splits(at, distinct[np.sort(common[: len(distinct) - 1])])
        elif above := spread_knots(present, distinct[0], distinct[-1], MOST_SPLITS + 1)[1:]:
            below = distinct[np.searchsorted(distinct, above) - 1].tolist()
            thresholds = np.array([*map(_between, below, above)])
            yield Splits(at, thresholds, float(distinct[counts.cumsum() * 2 >= len(present)][0]))


def _between(low: float, high: float) -> float:
    """A round number between two values, since a model must not publish its rows' own."""
    half = high / 2 - low / 2
    return round(low + half, decimal_places(max(half, 1e-300)))


class _Forms(NamedTuple):
    """The rules that a tree's splits can form. Each split is required, refused or left out."""

    choices: list[tuple[bool | None, ...]]
    cells: Floats
    """Rules × the tree's cells: 1 where the rule holds."""
    costs: Floats


@cache
def _forms() -> _Forms:
    choices = list(product((None, False, True), repeat=MOST_CONDITIONS))
    cells = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]])] * MOST_CONDITIONS)
    costs = CONDITION_COST * np.array([MOST_CONDITIONS - own.count(None) for own in choices])
    # The rule with no condition is the intercept.
    return _Forms(choices[1:], cells[1:], costs[1:])


class RuleFit:
    """Adds rules in rounds, each fitted to what the rules before it have left."""

    def __init__(self, variables: Sequence[Variable], rows: Sample, loss: Loss, seed: int) -> None:
        self._variables, self._loss, self._random = variables, loss, np.random.default_rng(seed)
        self._rows, self._unit = rows.standardised(loss)
        strengths = strongest(variables, rows, loss)
        self._splits = list(splits_of(variables, strengths, rows))
        self._bins = self._bins_of(rows)
        self._counts = np.array([len(own.values) for own in self._splits], dtype=np.intp)
        self._is_ordered = np.array([own.median is not None for own in self._splits], dtype=bool)
        self._strengths = np.array([strengths[own.variable] for own in self._splits])
        self._gains = np.zeros(len(self._splits))
        self._added = np.zeros_like(rows.offset)
        self._values: dict[tuple[Test, ...], Floats] = {}

    def path(self, held: Sample) -> Iterator[Floats]:
        """After each step, what the rules add to these rows' scores, as scores × rows."""
        bins, added = self._bins_of(held), np.zeros_like(held.offset)
        for _ in range(MOST_STEPS if self._splits else 0):
            for _ in range(ROUNDS_A_STEP):
                tree, by_cell = self._round()
                added += by_cell[:, self._cells(tree, bins)]
            yield self._unit * added
            if len(self._values) >= MOST_RULES:
                return

    def rules(self, steps: int, scale: float) -> list[Rule]:
        """So many steps along the path and times `scale`, the strongest first."""
        for _ in islice(self.path(self._rows.take(slice(0))), steps):
            pass
        rules = []
        for tests, values in self._values.items():
            holds = [self._is_inside(at, split, self._bins) == side for at, split, side in tests]
            conditions = [
                self._splits[at].condition(self._variables[self._splits[at].variable], split, side)
                for at, split, side in tests
            ]
            share = float(f"{np.all(holds, axis=0).mean():.3g}")
            scaled = rounded(values * (self._unit * scale), DIGITS).tolist()
            rules.append(Rule(conditions=conditions, values=scaled, share=share))
        return sorted(rules, key=lambda rule: -rule.importance)

    def _round(self) -> tuple[list[tuple[int, int]], Floats]:
        """Grows one tree. Gives its splits, and what its rules add as scores × cells."""
        gradient, curvature = self._rows.derivatives(self._loss, self._added)
        tree = self._grow(gradient, curvature.mean(axis=0))
        cells, forms = self._cells(tree, self._bins), _forms()

        def sums(by_row: Floats) -> Floats:
            return np.array([np.bincount(cells, own, 1 << MOST_CONDITIONS) for own in by_row])

        gradients, curvatures = sums(gradient), sums(curvature)
        squares = (gradient**2).sum(axis=0)
        scatter, rows = sums(np.array([squares, self._rows.count.clip(max=1)])) @ forms.cells.T
        by_rule = curvatures @ forms.cells.T + RIDGE
        # A rule's own scatter has half a say in its dispersion, so one wild row is no evidence.
        dispersion = (squares.sum() / curvature.sum() + scatter / by_rule.sum(axis=0)) / 2
        by_cell = np.zeros_like(gradients)
        for _ in range(RULES_A_ROUND):
            steps = -(gradients @ forms.cells.T) / by_rule
            evidence = (steps**2 * by_rule).sum(axis=0) / dispersion * (rows >= LEAST_ROWS)
            # Single precision keeps rounding from choosing among rules with the same rows.
            best = int((evidence - forms.costs).astype(np.float32).argmax())
            if not evidence[best] >= LEAST_EVIDENCE * len(gradients) ** 0.5:
                break
            step, holds = steps[:, best], forms.cells[best]
            gradients += curvatures * np.outer(step, holds)
            if self._loss.link != "identity":
                step = step.clip(-LONGEST_STEP, LONGEST_STEP)
            by_cell += RATE * np.outer(step, holds)
            chosen = zip(tree, forms.choices[best], strict=True)
            tests = tuple(sorted((*split, side) for split, side in chosen if side is not None))
            self._values[tests] = self._values.get(tests, 0.0) + RATE * step
            self._gains[[at for at, _, _ in tests]] += evidence[best]
        self._added += by_cell[:, cells]
        return tree, by_cell

    def _grow(self, gradient: Floats, curvature: Floats) -> list[tuple[int, int]]:
        """Each split, as a variable and a bin."""
        random, count = self._random, len(curvature)
        rows = np.flatnonzero(random.random(count) < min(SEARCHED_SHARE, SEARCHED_ROWS / count))
        gradient = gradient[:, rows]
        if len(gradient) > SKETCHED_SCORES:
            gradient = random.normal(size=(SKETCHED_SCORES, len(gradient))) @ gradient
        by_row, bins = np.vstack([curvature[rows], gradient]).T.copy(), self._bins.take(rows, 1)
        chances = EVEN_CHANCE / len(bins) + sum(
            own / (own.sum() or 1.0) for own in (self._strengths, self._gains)
        )
        candidates = weighted_order(np.asarray(chances), random)[:SEARCHED_VARIABLES]
        tree = [
            (at, min(int(self._bins[at, random.integers(count)]), int(self._counts[at]) - 1))
            for at in candidates[:DRAWN_SPLITS].tolist()
        ]
        for _ in range(MOST_CONDITIONS):
            tree = tree[1 - MOST_CONDITIONS :]
            room = np.zeros((MOST_SPLITS + 3, by_row.shape[1], 1 << len(tree)))
            cells, counts = self._cells(tree, bins), self._counts
            tree.append(
                best_split(bins, candidates, counts, self._is_ordered, cells, by_row, RIDGE, room)
            )
        return tree

    def _cells(self, tree: Sequence[tuple[int, int]], bins: Bins) -> Bins:
        """Each row's cell. The first split is the highest bit."""
        cells = np.zeros(bins.shape[1], dtype=np.uint8)
        for at, split in tree:
            cells += cells
            cells += self._is_inside(at, split, bins)
        return cells

    def _is_inside(self, at: int, split: int, bins: Bins) -> Mask:
        inside: Mask = bins[at] <= split if self._is_ordered[at] else bins[at] == split
        return inside

    def _bins_of(self, rows: Sample) -> Bins:
        bins = np.array([own.bins(rows) for own in self._splits], dtype=np.uint8)
        return bins.reshape(len(self._splits), len(rows))
