"""Chooses the terms of an additive model: every variable's own effect, then rounds of pairs.

It is a score test on coarse grids, in one pass. Components are treated as independent of one
another and of the model, which the next fit then puts right.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks
from models_core.fit.additive.fitter import UNPENALISED, Fitter
from models_core.fit.additive.likelihood import Likelihood
from models_core.fit.additive.terms import (
    Located,
    Side,
    Term,
    Variable,
    components_of,
    line_term,
    pair_term,
    plain_term,
    smooth_term,
)

COARSE_KNOTS = 8
BINS = COARSE_KNOTS + 2
"""With one for a blank, and one for a row that has no slot."""
TRIAL_VARIANCES = np.geomspace(1e-6, 3, 14)
"""In units of the scores' own variance."""


class Candidate(NamedTuple):
    first: Side
    second: Side
    gain: float
    """In units of log-likelihood."""
    variance: float
    """The prior variance that gives that gain."""


def rank_pairs(fitter: Fitter, sides: Sequence[Side]) -> list[Candidate]:
    """The best first. The fitter must be laid out on rows."""
    coarse = [side.coarsened(COARSE_KNOTS) for side in sides]
    shapes = np.zeros((len(sides), BINS, BINS))
    for side, padded in zip(coarse, shapes, strict=True):
        found = components_of(side.axis)
        slots, count = found.shapes.shape
        padded[:slots, :count] = found.shapes * np.exp(-found.log_roughness / 2)
    firsts, seconds = np.triu_indices(len(sides), 1)
    down, across = shapes[firsts].swapaxes(1, 2), shapes[seconds]

    work = partial(fitter.layout.cell_sums, fitter.values(), coarse, BINS)
    variances, dispersion = fitter.unit * TRIAL_VARIANCES, fitter.dispersion
    gains = np.zeros((len(variances), len(firsts)))
    for sums in fitter.blocks.aggregate(work, add):
        gradient, curvature, squares = np.moveaxis(sums, -1, 0)
        pulls = (down @ gradient @ across / dispersion) ** 2
        information = down**2 @ curvature @ across**2 / dispersion
        # Where residuals are larger than the model expects, they must not pass for signal.
        spread = down**2 @ squares @ across**2 / dispersion**2
        pulls *= np.minimum(1, information / np.maximum(spread, 1e-300))
        for gain, variance in zip(gains, variances, strict=True):
            signal = variance * information
            gain += (pulls * variance / (1 + signal) - np.log1p(signal)).sum(axis=(1, 2)) / 2
    best, at_best = gains.max(axis=0), variances[gains.argmax(axis=0)]
    return [
        Candidate(sides[firsts[at]], sides[seconds[at]], float(best[at]), float(at_best[at]))
        for at in np.argsort(-best.round(6), kind="stable")
    ]


ROUNDS = 3
PAIRS_A_ROUND = 20
SLOTS_A_ROUND = 1_800
PAIR_SLOTS = 400
WEAK_PAIR_SLOTS, WEAK_GAIN = 144, 10.0
"""A pair with less gain could not fill a finer grid."""
LONGEST_SIDE = 54
"""With the weekday, it gives a season a knot for every week."""
LEAST_GAIN = 0.5
FIRST_PAIR_GAIN = 0.7
"""Of m pairs of noise, about one in three sets has one that gains log m. The first must gain so
much more, as the model may well have no pair at all."""
LEAST_FREEDOM = 0.5
"""A pair that shrinks below this is dropped."""
MOST_SCREENED = 100
GRAM_WORK = 1e10
"""The multiplications in a Gram matrix of all the rows, beyond which few pairs are added."""
FEWEST_PAIR_LANES = 40
MOST_OWN_ROUNDS = 8
SETTLED = 0.005
"""Rounds end when one changes the degrees of freedom by less than this for each row."""
UPDATES = 2
"""Of the priors, for each Gram matrix."""


@dataclass(frozen=True)
class Plan:
    """What the request and the limits settle."""

    variables: Sequence[Variable]
    sides: Sequence[Side]
    """One for each variable that varies, on its own axis."""
    plain_strength: float | None
    """The ridge on numbers and categories: 0 for none, or None to choose it."""
    required_pairs: Sequence[tuple[Side, Side]]
    chooses_pairs: bool
    most_slots: int
    rows: int
    """How many the final fit will have."""
    straight: Side | None = None
    """A trend in time that may only be a line, and is in no pair."""


def fit_own_effects(
    plan: Plan,
    likelihood: Likelihood,
    prior: Floats,
    rows: Blocks[Located],
    on_step: Callable[[float], None],
) -> Fitter:
    """Each variable's own effect, and the pairs that the request names."""
    fitter = Fitter(likelihood, prior, rows, on_step)
    variance = fitter.unit / max(len(plan.sides), 1)
    for side in plan.sides:
        fitter.add(_own_term(plan, side, variance, fitter.unit))
    for first, second in plan.required_pairs:
        term = _pair(first, second, variance, PAIR_SLOTS)
        term.is_required = True
        fitter.add(term)
    with fitter.on(rows):
        fitter.improve(UPDATES)
        for _ in range(MOST_OWN_ROUNDS - 1):
            before = fitter.freedom
            fitter.improve(UPDATES)
            if (
                abs(fitter.freedom - before)
                < SETTLED * fitter.totals.rows * fitter.likelihood.scores
            ):
                break
    return fitter


def _own_term(plan: Plan, side: Side, variance: float, unit: float) -> Term:
    strength = plan.plain_strength
    if side is plan.straight:
        return line_term(side, variance)
    if plan.variables[side.index].column.is_smooth or strength is None:
        return smooth_term(side, variance)
    if strength:
        return plain_term(side, 1 / strength, is_relative=True)
    return plain_term(side, UNPENALISED * unit, is_relative=False)


def add_pairs(plan: Plan, fitter: Fitter, rows: Blocks[Located], rounds: int) -> None:
    """Each round adds the most promising pairs, fits again, and drops those that shrank away."""
    for _ in range(rounds if plan.chooses_pairs and len(plan.sides) > 1 else 0):
        with fitter.on(rows):
            ranked = rank_pairs(fitter, _screened(plan, fitter))
        chosen = list(_affordable(plan, fitter, ranked))
        if not chosen:
            return
        for term in chosen:
            fitter.add(term)
        with fitter.on(rows):
            fitter.improve(UPDATES)
        fitter.terms = [term for term in fitter.terms if not _has_shrunk_away(term)]


def _has_shrunk_away(term: Term) -> bool:
    return term.is_pair and not term.is_required and term.freedom < LEAST_FREEDOM


def _screened(plan: Plan, fitter: Fitter) -> list[Side]:
    """Of very many variables, only those with the largest effects of their own."""
    own = [term for term in fitter.terms if len(term.sides) == 1]
    own = [term for term in own if term.sides[0] is not plan.straight]
    most = max(int(MOST_SCREENED / math.sqrt(fitter.likelihood.scores)), 10)
    sizes = [np.sum(term.sides[0].axis.shares @ term.table() ** 2) for term in own]
    return [own[at].sides[0] for at in np.sort(np.argsort(sizes, kind="stable")[-most:])]


def _affordable(plan: Plan, fitter: Fitter, ranked: list[Candidate]) -> Iterator[Term]:
    present = {tuple(sorted(side.index for side in term.sides)) for term in fitter.terms}
    slots = min(SLOTS_A_ROUND, plan.most_slots - sum(term.size for term in fitter.terms))
    own_lanes = sum(term.lane_count for term in fitter.terms if not term.is_pair)
    most_lanes = math.sqrt(2 * GRAM_WORK / (plan.rows * fitter.likelihood.scores))
    lanes = max(most_lanes, own_lanes + FEWEST_PAIR_LANES) - sum(t.lane_count for t in fitter.terms)
    fresh = [c for c in ranked if (c.first.index, c.second.index) not in present]
    found = _discoveries(fresh[:PAIRS_A_ROUND], len(ranked), len(ranked) - len(fresh))
    for first, second, gain, variance in found:
        term = _pair(first, second, variance, PAIR_SLOTS if gain > WEAK_GAIN else WEAK_PAIR_SLOTS)
        if term.size <= slots and term.lane_count <= lanes:
            slots, lanes = slots - term.size, lanes - term.lane_count
            yield term


def _discoveries(best: list[Candidate], tried: int, known: int) -> list[Candidate]:
    """As in Benjamini and Hochberg's test, the more pairs are real, the less each must prove."""
    if best and not known and best[0].gain <= FIRST_PAIR_GAIN + math.log(tried):
        return []
    for count in range(len(best), 0, -1):
        if best[count - 1].gain > max(math.log(tried / (known + count)), LEAST_GAIN):
            return best[:count]
    return []


def _pair(first: Side, second: Side, variance: float, slots: int) -> Term:
    """A short side leaves more of the slots to the other."""

    def fitted(side: Side, other: Side) -> Side:
        if {side.axis.part, other.axis.part} == {"season", "weekday"}:
            return side.coarsened(LONGEST_SIDE)
        most = max(math.isqrt(slots), slots // other.axis.size)
        return side.coarsened(min(most, LONGEST_SIDE))

    return pair_term(fitted(first, second), fitted(second, first), variance)
