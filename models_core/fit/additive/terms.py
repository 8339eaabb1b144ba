"""The terms of an additive model: tables over one or two axes, their components and their priors.

Penalising the differences between neighbouring knots is the same as a random-walk prior. In the
eigenvectors of that penalty the prior is independent, with variances of one over the eigenvalues.
A fit can then learn how fast the variances fall, and leave out shapes that the data cannot see.

Each update is that of Fellner and Schall, or MacKay: a variance becomes the sum of its squared
coefficients over their effective degrees of freedom. It raises the marginal likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints, Mask, RowArrays, consecutive_slices
from models_core.blocks import Blocks, LocalBlocks
from models_core.columns.axis import CYCLE_LENGTHS, Axis
from models_core.columns.base import UNSEEN, Input
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows

ROWS_A_BLOCK = 30_000

VALUE_SHARE = 0.5
"""The distance between two knots is so much their gap in value, and the rest their gap in rank."""
BLANK_SIZE = 2.0
"""A blank may differ from the other values by about this many times the smoothest shape."""

DECAY_FIRMNESS = 4.0
"""The precision of the belief that variances fall as a random walk's do."""
STEEPEST_DECAY = 3.0
POOLED_FREEDOM = 2.0
"""One slope says little of its own variance, so the other slopes count for so much."""
LEAST_SCEPTICISM, SCEPTICISM_PER_CROWDING, MOST_SCEPTICISM = 0.25, 5.0, 2.5
"""Each term is charged up to so much more freedom than it uses, so that few terms of pure noise
survive by chance. It grows with the crowding, which is the number of terms for each row."""
DOUBTED_FREEDOM = 0.2
"""A term that uses much less than this is charged in proportion, so that it can still grow."""
SLOPE_SCEPTICISM = 0.3
"""The pooled freedom of the slopes is raised by this share, for each unit of scepticism."""
EAGERNESS = 1.6
"""A variance that is falling gets there slowly, so its step is stretched by this power."""
LEAST_LOG_VARIANCE = -600.0

FIRST_WIGGLE = 0.4
"""The variance from which a wiggly part starts, as a share of its line's."""
SEASON_WAVES = 24
"""The components of a season's first twelve harmonics."""
FIRST_DETAIL = 4.0
"""As `FIRST_WIGGLE`, for the rest. From a low start, a holiday of one day would pass for noise."""


@dataclass(frozen=True)
class Variable:
    """A column, or one part of a date."""

    column: Input
    axis: Axis

    @property
    def label(self) -> str:
        return f"{self.column.name} ({self.axis.part})" if self.axis.part else self.column.name


def variables_of(inputs: Sequence[Input]) -> list[Variable]:
    """One variable for each axis of each input."""
    return [Variable(column, axis) for column in inputs for axis in column.own_axes()]


@dataclass(frozen=True)
class Located(RowArrays):
    """Some rows as positions on each variable's own axis."""

    lower: NDArray[np.uint16 | np.uint32]
    """Variables × rows."""
    fraction: NDArray[np.float32]
    target: Floats
    weight: Floats
    offset: Floats
    """What each row's score has before any term: the log of its exposure, or 0."""
    count: Floats
    """How many independent observations each row stands for. They share its weight."""
    positions: Ints
    """Each row's place in the user's table, counted from 0."""

    def in_blocks(self) -> Blocks["Located"]:
        """The rows in even blocks, for the threads of this process."""
        count = max(round(len(self.target) / ROWS_A_BLOCK), 1)
        ends = np.linspace(0, len(self.target), count + 1).astype(int).tolist()
        return LocalBlocks([partial(self.take, run) for run in map(slice, ends, ends[1:])])


def locate_rows(encoder: Encoder, rows: Rows) -> Located:
    """The rows on the axes of the encoder's inputs, with their copies counted once between them."""
    encoded = encoder.encode(rows.table)
    axes = [(at, axis) for at, column in enumerate(encoder.inputs) for axis in column.own_axes()]
    is_narrow = all(axis.size < np.iinfo(np.uint16).max for _, axis in axes)
    lower = np.empty((len(axes), len(rows.target)), dtype=np.uint16 if is_narrow else np.uint32)
    fraction = np.zeros(lower.shape, dtype=np.float32)
    for at, (place, axis) in enumerate(axes):
        values = encoder.inputs[place].variable(encoder.values(encoded, place), axis.part)
        if encoder.inputs[place].is_packed:
            # Each level is its own slot, and `locate` would copy the list of them.
            lower[at] = np.where(values == UNSEEN, axis.blank_slot, values)
        else:
            lower[at], fraction[at] = axis.locate(values)
    count = np.ones(len(rows.target)) if rows.copies is None else 1 / rows.copies
    return Located(
        lower,
        fraction,
        rows.target,
        weight=count if rows.weight is None else count * rows.weight,
        offset=np.zeros(len(count)) if rows.exposure is None else np.log(rows.exposure),
        count=count,
        positions=rows.serials if rows.positions is None else rows.positions,
    )


@dataclass(frozen=True, eq=False)
class Marginal:
    """A variable as one term sees it: on its own axis, or on some of that axis's knots."""

    index: int
    """Of the variable."""
    own_axis: Axis
    axis: Axis
    is_between_knots: bool
    """Whether any row lies between two of the own axis's knots."""

    def coarsened(self, most: int) -> "Marginal":
        axis = self.own_axis.coarsened(most)
        return Marginal(self.index, self.own_axis, axis, self.is_between_knots)

    @property
    def entry_count(self) -> int:
        return 2 if self.is_between_knots or len(self.axis.knots) < len(self.own_axis.knots) else 1

    def entries(self, rows: Located) -> list[tuple[NDArray[Any], NDArray[np.float32]]]:
        """Each row's slots, and its share of each. A row with no slot has a share of 0."""
        slots, starts, slopes = self._mapping
        own = rows.lower[self.index].astype(np.intp)
        lower = slots.take(own)
        present = (own < self.own_axis.size).astype(np.float32)
        if self.entry_count == 1:
            return [(lower, present)]
        above = starts.take(own) + slopes.take(own) * rows.fraction[self.index]
        return [(lower, present - above), (np.minimum(lower + 1, self.axis.size - 1), above)]

    @cached_property
    def _mapping(self) -> tuple[NDArray[np.uint16], NDArray[np.float32], NDArray[np.float32]]:
        """For each own slot: the slot here, the fraction there, and its growth up to the next."""
        own, size = self.own_axis, self.own_axis.size + 1
        slots: Ints = np.zeros(size, dtype=np.intp)
        starts, slopes = np.zeros((2, size), dtype=np.float32)
        if own.groups:
            slots[own.groups] = self.axis.groups
        else:
            count = len(own.knots)
            slots[:count], starts[:count] = self.axis.locate(np.array(own.knots))
            slopes[: count - 1] = np.diff(own.knots) * self.axis.rates[slots[: count - 1]]
            slots[count : own.size] = self.axis.blank_slot
        return slots.astype(np.uint16), starts, slopes


@dataclass(frozen=True)
class Components:
    """The shapes whose weighted sum is a term's table."""

    shapes: Floats
    """Slots × components. Each has a mean of 0 over the training rows."""
    log_roughness: Floats
    """For each component; 0 for the smoothest."""


def components_of(axis: Axis) -> Components:
    """Scaled so that, with variances of one over the roughness, the effect's variance is 1."""
    if axis.groups or axis.part == "weekday":
        shapes, roughness = np.eye(axis.size), np.ones(axis.size)
    else:
        shapes, roughness = _random_walk(tuple(axis.knots), axis.part)
    if axis.has_blank:
        shapes = np.pad(shapes, ((0, 1), (0, 1)))
        shapes[-1, -1], roughness = BLANK_SIZE, np.append(roughness, 1.0)
    shapes = centred(axis, shapes)
    variance = (axis.shares @ shapes**2) @ (1 / roughness)
    return Components(shapes / (np.sqrt(variance) or 1.0), np.log(roughness))


@lru_cache(maxsize=32)
def _random_walk(places: tuple[float, ...], part: str | None) -> tuple[Floats, Floats]:
    """A job asks for the same axes in each trial, so the arrays are shared: do not edit them."""
    knots, count = np.array(places), len(places)
    if count < 2:
        return np.zeros((count, 0)), np.zeros(0)
    gaps = np.diff(knots) / (knots[-1] - knots[0])
    gaps = VALUE_SHARE * gaps + (1 - VALUE_SHARE) / (count - 1)
    steps = np.diff(np.eye(count), axis=0)
    if part in CYCLE_LENGTHS:
        # The end of a cycle is next to its beginning.
        steps = np.vstack([steps, -steps.sum(axis=0)])
        gaps = np.append(gaps, max(1 - float(knots[-1] - knots[0]) / CYCLE_LENGTHS[part], 1e-3))
    root_mass = np.sqrt(gaps @ np.abs(steps) / 2)
    values, vectors = np.linalg.eigh((steps.T / gaps) @ steps / np.outer(root_mass, root_mass))
    return (vectors / root_mass[:, None])[:, 1:], values[1:] / values[1]


def standardised_line(axis: Axis) -> Floats:
    """Slots × 1: the number itself, with a mean of 0 and a variance of 1. A blank is 0."""
    knots, shares = np.array(axis.knots), np.array(axis.shares[: len(axis.knots)])
    line = (knots - knots[0]) / (knots[-1] - knots[0])
    line -= shares @ line / (shares.sum() or 1.0)
    line /= np.sqrt(shares @ line**2) or 1.0
    return np.asarray(np.pad(line, (0, axis.size - len(knots)))[:, None])


def standardised_indicators(axis: Axis) -> Floats:
    """Slots × all levels but the first, as a plain model standardises them."""
    shares = np.array(axis.shares[1:])
    spreads = np.sqrt(np.maximum(shares * (1 - shares), 1e-300))
    return centred(axis, np.eye(axis.size)[:, 1:] / spreads)


def centred(axis: Axis, shapes: Floats) -> Floats:
    """Slots × components, each less its mean over the training rows."""
    centred_shapes: Floats = shapes - axis.shares @ shapes
    return centred_shapes


class PriorEvidence(NamedTuple):
    """What a fit found about some components, summed over its scores."""

    is_fitted: Mask
    squares: Floats
    """Of each coefficient over its prior standard deviation."""
    freedom: Floats


@dataclass
class FixedPrior:
    """For terms that are not penalised, or by a strength that the request states."""

    count: int
    variance: float
    is_relative: bool = False
    """Whether the variance is in units of the dispersion, as one over a ridge's strength is."""

    def variances(self, dispersion: float) -> Floats:
        return np.full(self.count, self.variance * (dispersion if self.is_relative else 1.0))


@dataclass
class SlopePrior:
    """The variance of one slope, which is learnt together with the other slopes'."""

    variance: float
    count: int = 1

    def variances(self, dispersion: float) -> Floats:
        return np.array([self.variance])


class SpectralPrior:
    """log variance = level − Σ decay × log roughness, with a decay for each axis."""

    def __init__(self, log_roughness: Floats, variance: float) -> None:
        """`log_roughness` is components × axes."""
        self.count = len(log_roughness)
        self._design = np.column_stack([np.ones(self.count), -log_roughness])
        self._parameters = np.append(np.log(variance), np.ones(log_roughness.shape[1]))

    def variances(self, dispersion: float) -> Floats:
        logs = np.maximum(self._design @ self._parameters, LEAST_LOG_VARIANCE)
        return np.asarray(np.exp(logs))

    def learn(self, found: PriorEvidence, scepticism: float) -> None:
        """Solves the update for all the parameters together, by a few Newton steps."""
        design = self._design[found.is_fitted]
        squares, freedom = found.squares[found.is_fitted], found.freedom[found.is_fitted]
        if not freedom.sum() > 1e-6:
            return
        freedom = freedom * (1 + scepticism / (freedom.sum() + DOUBTED_FREEDOM))
        firmness = np.append(1e-9, np.full(design.shape[1] - 1, DECAY_FIRMNESS))
        change = np.zeros(len(firmness))
        change[0] = np.log(squares.sum() / freedom.sum() + 1e-6)
        for _ in range(3):
            expected = squares * np.exp(-design @ change)
            curvature = (design.T * (expected + freedom) / 2) @ design + np.diag(firmness)
            penalty_slope = firmness * (self._parameters + change - 1)
            change += np.linalg.solve(curvature, design.T @ (expected - freedom) - penalty_slope)
        change[0] *= EAGERNESS if change[0] < 0 else 1
        self._parameters += change
        self._parameters[1:] = np.clip(self._parameters[1:], 0, STEEPEST_DECAY)


Prior = FixedPrior | SlopePrior | SpectralPrior


def learn_priors(findings: list[tuple[Prior, PriorEvidence]], crowding: float) -> None:
    """Updates each prior in place from a fit. `crowding` is the terms for each observation."""
    scepticism = min(LEAST_SCEPTICISM + SCEPTICISM_PER_CROWDING * crowding, MOST_SCEPTICISM)
    for prior, found in findings:
        if isinstance(prior, SpectralPrior):
            prior.learn(found, scepticism)
    slopes = [(prior, found) for prior, found in findings if isinstance(prior, SlopePrior)]
    if slopes:
        _learn_slopes(slopes, scepticism)


def _learn_slopes(slopes: list[tuple[SlopePrior, PriorEvidence]], scepticism: float) -> None:
    """Draws each variance towards a pooled one, in which the few large slopes count least."""
    variances = np.array([prior.variance for prior, _ in slopes])
    squares = np.array([found.squares[0] for _, found in slopes]) * variances
    freedom = np.array([found.freedom[0] for _, found in slopes])
    if not freedom.sum() > 1e-6:
        return
    weights = variances.min() / variances
    pooled = (
        (weights @ squares) / (weights @ freedom + 1e-300) / (1 + SLOPE_SCEPTICISM * scepticism)
    )
    wanted = (squares + POOLED_FREEDOM * pooled) / (freedom + POOLED_FREEDOM)
    for (prior, _), ratio in zip(
        slopes, np.maximum(wanted / variances, 1e-3).tolist(), strict=True
    ):
        prior.variance *= ratio**EAGERNESS if ratio < 1 else ratio


@dataclass(eq=False)
class Term:
    """One table of the model: the shapes it is made of, their priors and their coefficients."""

    marginals: tuple[Marginal, ...]
    """None for the intercept, one for a column's own effect, and two for a pair."""
    shapes: Floats
    """Slots × components. A pair's slots run along its second axis first."""
    priors: list[Prior]
    """For consecutive runs of the components."""
    coefficients: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """Scores × components, from the latest fit."""
    freedom: float = 0.0
    """The effective degrees of freedom in that fit."""
    is_required: bool = False
    """Whether the request asked for it, so that it stays however little it does."""

    @property
    def size(self) -> int:
        return len(self.shapes)

    @property
    def prior_runs(self) -> list[slice]:
        """Each prior's components."""
        return consecutive_slices(prior.count for prior in self.priors)

    @property
    def entry_count(self) -> int:
        return prod(marginal.entry_count for marginal in self.marginals)

    @property
    def is_pair(self) -> bool:
        return len(self.marginals) == 2

    @property
    def is_penalised(self) -> bool:
        return not all(isinstance(p, FixedPrior) and not p.is_relative for p in self.priors)

    def variances(self, dispersion: float) -> Floats:
        return np.concatenate([prior.variances(dispersion) for prior in self.priors])

    def table(self) -> Floats:
        """The effect, as slots × scores; for a pair, as slots × slots × scores."""
        values = self.shapes @ self.coefficients.T
        return values.reshape(*(marginal.axis.size for marginal in self.marginals), -1)


def intercept_term(variance: float) -> Term:
    """The constant, as a table of one slot."""
    return Term((), np.ones((1, 1)), [FixedPrior(1, variance)])


def plain_term(marginal: Marginal, variance: float, is_relative: bool) -> Term:
    """A number or a category, as a plain model has it."""
    axis = marginal.axis
    shapes = standardised_indicators(axis) if axis.groups else standardised_line(axis)
    return Term((marginal,), shapes, [FixedPrior(shapes.shape[1], variance, is_relative)])


def line_term(marginal: Marginal, variance: float) -> Term:
    """A straight line whose variance is learnt."""
    return Term((marginal,), standardised_line(marginal.axis), [SlopePrior(variance)])


def smooth_term(marginal: Marginal, variance: float) -> Term:
    """A line and a wiggly part, each with a variance of its own; or a ridge on the levels."""
    axis, found = marginal.axis, components_of(marginal.axis)
    if axis.size == 2:
        shapes = standardised_indicators(axis)
        return Term((marginal,), shapes, [SlopePrior(variance)])
    wiggles = SpectralPrior(found.log_roughness[:, None], variance * FIRST_WIGGLE)
    if axis.part == "season" and len(found.log_roughness) > 2 * SEASON_WAVES:
        # Holidays are no tail of the year's waves, so the finer detail has a variance of its own.
        waves, detail = np.split(found.log_roughness[:, None], [SEASON_WAVES])
        middle = float(np.median(detail))
        priors: list[Prior] = [
            SpectralPrior(waves, variance * FIRST_WIGGLE),
            SpectralPrior(detail - middle, variance * FIRST_DETAIL / np.exp(middle)),
        ]
        return Term((marginal,), found.shapes, priors)
    if len(axis.knots) < 3 or axis.part not in (None, "trend"):
        return Term((marginal,), found.shapes, [wiggles])
    shapes = np.hstack([standardised_line(axis), found.shapes])
    return Term((marginal,), shapes, [SlopePrior(variance), wiggles])


def pair_term(first: Marginal, second: Marginal, variance: float) -> Term:
    """Every product of the two axes' components, so that it holds neither one's own effect."""
    down, across = components_of(first.axis), components_of(second.axis)
    grids = np.meshgrid(down.log_roughness, across.log_roughness, indexing="ij")
    log_roughness = np.column_stack([grid.ravel() for grid in grids])
    shapes = np.asarray(np.kron(down.shapes, across.shapes))
    return Term((first, second), shapes, [SpectralPrior(log_roughness, variance)])
