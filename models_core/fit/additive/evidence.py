"""How much each row may tell an additive fit.

The fit learns its penalties from the rows, so it must know how many observations they stand for.
The copies of a row are one observation between them, and a row of a tally is as many as its weight.
No one row may rule, whether by its weight, its exposure, its target or a level of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple, Self, cast

import numpy as np
from scipy.special import chdtr

from models_core.arrays import Floats, Ints
from models_core.blocks import Blocks
from models_core.columns.axis import Axis
from models_core.columns.base import Input
from models_core.columns.curve import SmoothInput
from models_core.fit.additive.terms import Located, Variable
from models_core.losses import Loss, Poisson

FEW_PATTERNS = 30
"""With no more distinct rows of inputs, a fit can be no surer than a plain model would be."""
TALLY_CHANCE = 0.05
ROWS_PER_HEAVY_ROW, MOST_HEAVY_ROWS = 100, 5
SHORT_EXPOSURE = 0.05
"""As a share of the median."""
LEAST_ORDINARY_ROWS = 30
"""Where fewer rows differ from the usual target, its rare events are the point of the model."""
WILD_FACTOR = 2.0
FAR_SPREADS = 3.0
"""A number is far out if it lies so many times the range of the middle 80% from the median."""
LEAST_OBSERVATIONS, COMMON_SHARE = 5, 0.1
"""A blank has an effect of its own if it is seen so often, or in such a share of a small table."""


@dataclass(frozen=True)
class RowWeighing:
    """Gives rows the weights and counts with which they are fitted. It goes to each block."""

    one_observation: float | None = None
    """The weight of one observation, where the weights are counts."""
    counts_events: bool = False
    """Whether each event in a row's target is an observation."""
    largest_size: float = math.inf
    """The most that a row's weight times its exposure may be."""
    short_exposure: float = 0.0
    """A row with less exposure loses weight in proportion."""
    wild_row: int | None = None
    """The place in the user's table of a row that is left out."""

    def __call__(self, rows: Located) -> Located:
        if self.wild_row is not None:
            rows = rows.take(np.flatnonzero(rows.positions != self.wild_row))
        if self.one_observation:
            return replace(rows, count=rows.weight / self.one_observation)
        if self.counts_events:
            return replace(rows, count=rows.count * np.maximum(rows.target, 1))
        if self.largest_size == math.inf and not self.short_exposure:
            return rows
        exposure = np.exp(rows.offset)
        weight = np.minimum(rows.weight, self.largest_size / exposure)
        return replace(rows, weight=weight * (exposure / np.maximum(exposure, self.short_exposure)))

    def in_words(self) -> list[str]:
        """A sentence for each choice that was made."""
        sentences = []
        if self.one_observation:
            sentences.append("The weights were taken as counts of cases.")
        if self.largest_size < math.inf:
            sentences.append("A row with a huge weight or exposure was given less say.")
        if self.wild_row is not None:
            sentences.append(
                f"Row {self.wild_row + 1} was left out of the fit, as its target would have "
                "outweighed all the other rows together."
            )
        return sentences


def choose_weighing(
    loss: Loss,
    variables: Sequence[Variable],
    sample: Located,
    bare: Blocks[Located],
    whole: Blocks[Located],
    *,
    is_weighted: bool,
    is_automatic: bool,
) -> RowWeighing:
    """`whole` has all the rows, and `bare` the same without their variables, which is cheaper.

    Without `transform.auto`, a regression takes its weights and its targets as they are given.
    """
    if not (is_automatic or loss.is_of_classes):
        return RowWeighing()
    # With a parameter for each row, the rows cannot show how noisy they are.
    is_saturated = all(len(v.axis.knots) <= 2 for v in variables) and (
        len(sample.target) <= 1 + sum(v.axis.size - 1 for v in variables)
    )
    may_be_counts = is_weighted and (loss.is_of_classes or not (sample.weight % 1).any())
    if may_be_counts and (is_saturated or is_tally(sample, loss.is_of_classes)):
        return RowWeighing(one_observation=min(float(sample.weight.min()), 1.0))
    if is_saturated and isinstance(loss, Poisson):
        return RowWeighing(counts_events=True)
    weighing = RowWeighing()
    if is_automatic and (is_weighted or sample.offset.any()):
        weighing = RowWeighing(largest_size=_largest_size(bare))
    if loss.is_of_classes:
        return weighing
    wild_row = _wild_row(loss, sample, bare.derive(weighing))
    if sample.offset.any() and not isinstance(loss, Poisson):
        # Only under Poisson's loss is a row's gradient bounded as its exposure shrinks.
        short = SHORT_EXPOSURE * math.exp(np.median(sample.offset))
        weighing = replace(weighing, short_exposure=short)
    if wild_row is None:
        return weighing
    row = Located.joined(whole.aggregate(partial(_row_at, wild_row), add))
    # A huge target beside a huge input is what a line would predict.
    return weighing if _is_far_out(row, variables) else replace(weighing, wild_row=wild_row)


def is_tally(rows: Located, is_of_classes: bool) -> bool:
    """Whether the weights count cases, as when a table has a row for each group and outcome.

    Each group of a tally has each outcome about equally often among its rows, whatever the weights
    say. So Pearson's χ² of the groups against the outcomes is far lower than rows drawn one by one
    would make it. A survey's weights fail this test: each of its rows is one observation.
    """
    cells = rows.lower.astype(np.uint64) << np.uint64(32) | rows.fraction.view(np.uint32)
    factors = np.random.default_rng(0).integers(1 << 63, size=len(cells), dtype=np.uint64)
    _, patterns, sizes = np.unique((2 * factors + 1) @ cells, False, True, True)
    is_small = len(patterns) <= FEW_PATTERNS
    if is_of_classes and len(sizes) <= FEW_PATTERNS and (is_small or not (rows.weight % 1).any()):
        return True
    is_repeated = sizes[patterns] > 1
    _, groups, by_group = np.unique(patterns[is_repeated], False, True, True)
    _, outcomes, by_outcome = np.unique(rows.target[is_repeated], False, True, True)
    freedom = (len(by_group) - 1) * (len(by_outcome) - 1)
    if min(len(by_group), len(by_outcome)) < 2:
        return False
    pairs, counts = np.unique([groups, outcomes], axis=1, return_counts=True)
    overlap = np.sum(counts**2 / (by_group[pairs[0]] * by_outcome[pairs[1]]))
    # A few small groups are often exactly even by chance, so each adds a little.
    chi_squared = len(groups) * (overlap - 1) + (len(by_outcome) - 1) * np.sum(0.25 / by_group)
    # The more patterns there are, the more a mistake would overfit.
    chance = float(chdtr(freedom, chi_squared))
    return chance < 1 / len(sizes) and (is_small or chance < TALLY_CHANCE)


def with_common_blanks(inputs: Sequence[Input], observations: float) -> list[Input]:
    """The inputs without the slots of rare blanks, which then get the average and a warning."""

    def kept(axis: Axis) -> Axis:
        if not (axis.has_blank and len(axis.knots) > 1 and _is_rare(axis.shares[-1], observations)):
            return axis
        shares = np.array(axis.shares[:-1])
        return axis.with_shares((shares / shares.sum()).tolist(), has_blank=False)

    return [
        cast(SmoothInput, column).with_axes(list(map(kept, column.own_axes())))
        if column.is_smooth
        else column
        for column in inputs
    ]


def with_tame_levels(variable: Variable, table: Floats, observations: float) -> Floats:
    """A category's centred effects, slots × scores, in which no lone row sets a record.

    A level seen once stays within the range of the others, and a rare blank gets the average.
    """
    shares = np.array(variable.axis.shares)
    is_lone = shares * observations < 1.5
    tamed = table.copy()
    if shares[is_lone].sum() < COMMON_SHARE:
        others = table[~is_lone]
        tamed[is_lone] = np.clip(table[is_lone], others.min(axis=0), others.max(axis=0))
    for slot, label in enumerate(variable.column.known_labels):
        if label == "" and _is_rare(shares[slot], observations):
            tamed[slot] = np.average(np.delete(tamed, slot, 0), 0, np.delete(shares, slot))
    return tamed


def _is_rare(share: float, observations: float) -> bool:
    return share < COMMON_SHARE and round(share * observations) < LEAST_OBSERVATIONS


class _Largest(NamedTuple):
    """The rows with the largest values, the largest first, and what the other rows add up to."""

    values: Floats
    positions: Ints
    other_squares: float
    nonzero: int

    @classmethod
    def of(cls, values: Floats, positions: Ints, nonzero: int, other_squares: float = 0) -> Self:
        order = np.argpartition(-values, min(MOST_HEAVY_ROWS, len(values) - 1))
        top, rest = order[:MOST_HEAVY_ROWS], values[order[MOST_HEAVY_ROWS:]]
        top = top[np.argsort(-values[top])]
        with np.errstate(over="ignore"):
            return cls(values[top], positions[top], other_squares + float(rest @ rest), nonzero)

    def plus(self, other: Self) -> "_Largest":
        values = np.append(self.values, other.values)
        positions = np.append(self.positions, other.positions)
        squares = self.other_squares + other.other_squares
        return self.of(values, positions, self.nonzero + other.nonzero, squares)

    def norm_without(self, count: int) -> float:
        """The root of the sum of squares of all but so many of the largest."""
        return math.hypot(math.sqrt(self.other_squares), *self.values[count:])


def _largest_size(rows: Blocks[Located]) -> float:
    """A few heavy rows are each cut down to the norm of the rest, as a survey trims its weights."""
    sizes = rows.aggregate(_sizes, _Largest.plus)
    limit = sizes.norm_without(min(sizes.nonzero // ROWS_PER_HEAVY_ROW, MOST_HEAVY_ROWS))
    return limit if sizes.values[0] > limit else math.inf


def _sizes(rows: Located) -> _Largest:
    return _Largest.of(rows.weight * np.exp(rows.offset), rows.positions, len(rows.target))


def _wild_row(loss: Loss, sample: Located, rows: Blocks[Located]) -> int | None:
    """The row, if any, whose gradient at the median is well past the norm of all the others'."""
    rates = sample.target / np.exp(sample.offset)
    usual = rates[rates > 0] if loss.link == "log" else rates
    if not len(usual):
        return None
    found = rows.aggregate(partial(_gradients, loss, float(np.median(usual))), _Largest.plus)
    is_wild = found.nonzero > LEAST_ORDINARY_ROWS and (
        found.values[0] > WILD_FACTOR * found.norm_without(1)
    )
    return int(found.positions[0]) if is_wild else None


def _gradients(loss: Loss, rate: float, rows: Located) -> _Largest:
    with np.errstate(all="ignore"):
        gradient = loss.derivatives(rows.target, loss.score(np.array(rate)) + rows.offset).gradient
    unusual = np.count_nonzero(rows.target != (0 if loss.link == "log" else rate))
    return _Largest.of(np.abs(rows.weight * gradient), rows.positions, int(unusual))


def _row_at(position: int, rows: Located) -> list[Located]:
    return [rows.take(np.flatnonzero(rows.positions == position))]


def _is_far_out(row: Located, variables: Sequence[Variable]) -> bool:
    for variable, (lower,), (fraction,) in zip(variables, row.lower, row.fraction, strict=True):
        knots = variable.axis.knots
        if len(knots) > 2 and lower < len(knots):
            reached = np.cumsum(variable.axis.shares[: len(knots)])
            low, median, high = np.interp([0.1, 0.5, 0.9], reached / reached[-1], knots)
            value = np.interp(lower + fraction, range(len(knots)), knots)
            if abs(value - median) > FAR_SPREADS * (high - low):
                return True
    return False
