"""Chooses the terms of an additive model: every variable's own effect, then rounds of pairs.

Pairs are ranked by a score test on coarse grids, in one pass. It treats components as independent
of one another and of the model, which the next fit then puts right.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks
from models_core.fit.additive.fitter import UNPENALISED, AdditiveFitter
from models_core.fit.additive.levels import LevelTerm, frequency_bands
from models_core.fit.additive.terms import (
    Located,
    Marginal,
    Term,
    Variable,
    components_of,
    pair_term,
    plain_term,
    smooth_term,
)
from models_core.losses import Loss

COARSE_KNOTS = 8
BINS = COARSE_KNOTS + 2
"""With one for a blank, and one for a row that has no slot."""
TRIAL_VARIANCES = np.geomspace(1e-6, 3, 14)
"""In units of the scores' own variance."""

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
LEAST_PAIRED_SHARE = 0.05
GRAM_WORK = 1e10
"""The multiplications in a Gram matrix of all the rows, beyond which few pairs are added."""
FEWEST_PAIR_ENTRIES = 40
MOST_OWN_ROUNDS = 8
SETTLED = 0.005
"""Rounds end when one changes the degrees of freedom by less than this for each row."""
UPDATES = 2
"""Of the priors, for each Gram matrix."""


class PairCandidate(NamedTuple):
    """A pair that the score test has ranked."""

    first: Marginal
    second: Marginal
    gain: float
    """In units of log-likelihood."""
    variance: float
    """The prior variance that gives that gain."""


def rank_pairs(fitter: AdditiveFitter, marginals: Sequence[Marginal]) -> list[PairCandidate]:
    """The best first. The fitter must be laid out on rows."""
    coarse = [marginal.coarsened(COARSE_KNOTS) for marginal in marginals]
    shapes = np.zeros((len(marginals), BINS, BINS))
    for marginal, padded in zip(coarse, shapes, strict=True):
        found = components_of(marginal.axis)
        slots, count = found.shapes.shape
        padded[:slots, :count] = found.shapes * np.exp(-found.log_roughness / 2)
    firsts, seconds = np.triu_indices(len(marginals), 1)
    down, across = shapes[firsts].swapaxes(1, 2), shapes[seconds]

    work = partial(fitter.layout.cell_sums, fitter.values(), coarse, BINS)
    variances, dispersion = fitter.unit * TRIAL_VARIANCES, fitter.dispersion
    gains = np.zeros((len(variances), len(firsts)))
    for sums in fitter.blocks.aggregate(work, add):
        gradient, curvature, squares = np.moveaxis(sums, -1, 0)
        squared_scores = (down @ gradient @ across / dispersion) ** 2
        information = down**2 @ curvature @ across**2 / dispersion
        # Where residuals are larger than the model expects, they must not pass for signal.
        spread = down**2 @ squares @ across**2 / dispersion / dispersion
        squared_scores *= information / np.maximum(np.maximum(spread, information), 1e-300)
        for gain, variance in zip(gains, variances, strict=True):
            signal = variance * information
            gain += (squared_scores * variance / (1 + signal) - np.log1p(signal)).sum(
                axis=(1, 2)
            ) / 2
    best, at_best = gains.max(axis=0), variances[gains.argmax(axis=0)]
    return [
        PairCandidate(
            marginals[firsts[at]], marginals[seconds[at]], float(best[at]), float(at_best[at])
        )
        for at in np.argsort(-best.round(6), kind="stable")
    ]


@dataclass(frozen=True)
class TermPlan:
    """What the request and the limits settle."""

    variables: Sequence[Variable]
    marginals: Sequence[Marginal]
    """One for each variable that varies, on its own axis."""
    plain_strength: float | None
    """The ridge on numbers and categories: 0 for none, or None to choose it."""
    required_pairs: Sequence[tuple[Marginal, Marginal]]
    chooses_pairs: bool
    most_slots: int
    rows: int
    """How many the final fit will have."""
    is_weighted: bool = False
    """Then a level's share is no count of rows, and may even give its rows' targets away."""


def fit_own_effects(
    plan: TermPlan,
    loss: Loss,
    prior: Floats,
    rows: Blocks[Located],
    on_step: Callable[[float], None],
) -> AdditiveFitter:
    """Each variable's own effect, and the pairs that the request names."""
    fitter = AdditiveFitter(loss, prior, rows, on_step)
    variance = fitter.unit / max(len(plan.marginals), 1)
    for marginal in plan.marginals:
        if not plan.variables[marginal.index].column.is_packed:
            fitter.add(_own_term(plan, marginal, variance, fitter.unit))
            continue
        fitter.levels.append(LevelTerm.of(marginal, loss.score_count, fitter.unit))
        if not plan.is_weighted and (bands := frequency_bands(marginal.axis)).size > 1:
            fitter.add(smooth_term(replace(marginal, axis=bands), variance))
    # Where one category lies within another, the wider levels then take what they share.
    fitter.levels.sort(key=lambda term: term.size)
    for first, second in plan.required_pairs:
        term = _pair(first, second, variance, PAIR_SLOTS)
        term.is_required = True
        fitter.add(term)
    with fitter.on(rows):
        fitter.improve(UPDATES)
        settle(fitter)
    return fitter


def settle(fitter: AdditiveFitter) -> None:
    """Improves the fit until its degrees of freedom hold still. It must be laid out on rows."""
    for _ in range(MOST_OWN_ROUNDS - 1):
        before = fitter.freedom
        fitter.improve(UPDATES)
        change = abs(fitter.freedom - before)
        if change < SETTLED * fitter.totals.observations * fitter.loss.score_count:
            break


def _own_term(plan: TermPlan, marginal: Marginal, variance: float, unit: float) -> Term:
    strength = plan.plain_strength
    if plan.variables[marginal.index].column.is_smooth or strength is None:
        return smooth_term(marginal, variance)
    if strength:
        return plain_term(marginal, 1 / strength, is_relative=True)
    return plain_term(marginal, UNPENALISED * unit, is_relative=False)


def add_pairs(plan: TermPlan, fitter: AdditiveFitter, rows: Blocks[Located], rounds: int) -> None:
    """Each round adds the most promising pairs, fits again, and drops those that shrank away."""
    for _ in range(rounds if plan.chooses_pairs and len(plan.marginals) > 1 else 0):
        screened = _screened(plan, fitter)
        if len(screened) < 2 or _spare_entries(plan, fitter) < 1:
            return
        with fitter.on(rows):
            ranked = rank_pairs(fitter, screened)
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


def _screened(plan: TermPlan, fitter: AdditiveFitter) -> list[Marginal]:
    """Of very many variables, only those with the largest effects of their own."""
    own = [term for term in fitter.terms if len(term.marginals) == 1]
    tables = {term.marginals[0]: term.table() for term in own}
    tables = {m: table for m, table in tables.items() if m.axis is m.own_axis}
    tables |= {t.marginal: t.table() for t in fitter.levels if _has_common_levels(t.marginal)}
    marginals = list(tables)
    most = max(int(MOST_SCREENED / math.sqrt(fitter.loss.score_count)), 10)
    sizes = [np.sum(marginal.axis.shares @ tables[marginal] ** 2) for marginal in marginals]
    chosen = [marginals[at] for at in np.argsort(sizes, kind="stable")[-most:]]
    return sorted(chosen, key=lambda marginal: marginal.index)


def _has_common_levels(marginal: Marginal) -> bool:
    """A pair has a slot for each of a category's commonest levels, and one for all the rest."""
    return bool(np.sort(marginal.axis.shares)[-COARSE_KNOTS:].sum() >= LEAST_PAIRED_SHARE)


def _affordable(
    plan: TermPlan, fitter: AdditiveFitter, ranked: list[PairCandidate]
) -> Iterator[Term]:
    present = {
        tuple(sorted(marginal.index for marginal in term.marginals)) for term in fitter.terms
    }
    slots = min(SLOTS_A_ROUND, plan.most_slots - sum(term.size for term in fitter.terms))
    entries = _spare_entries(plan, fitter)
    fresh = [c for c in ranked if (c.first.index, c.second.index) not in present]
    found = _discoveries(fresh[:PAIRS_A_ROUND], len(ranked), len(ranked) - len(fresh))
    for first, second, gain, variance in found:
        term = _pair(first, second, variance, PAIR_SLOTS if gain > WEAK_GAIN else WEAK_PAIR_SLOTS)
        if term.size <= slots and term.entry_count <= entries:
            slots, entries = slots - term.size, entries - term.entry_count
            yield term


def _spare_entries(plan: TermPlan, fitter: AdditiveFitter) -> float:
    """How many more entries each row of the design may have."""
    own = sum(term.entry_count for term in fitter.terms if not term.is_pair)
    most = math.sqrt(2 * GRAM_WORK / (plan.rows * fitter.loss.score_count))
    return max(most, own + FEWEST_PAIR_ENTRIES) - sum(term.entry_count for term in fitter.terms)


def _discoveries(best: list[PairCandidate], tried: int, known: int) -> list[PairCandidate]:
    """As in Benjamini and Hochberg's test, the more pairs are real, the less each must prove."""
    if best and not known and best[0].gain <= FIRST_PAIR_GAIN + math.log(tried):
        return []
    for count in range(len(best), 0, -1):
        if best[count - 1].gain > max(math.log(tried / (known + count)), LEAST_GAIN):
            return best[:count]
    return []


def _pair(first: Marginal, second: Marginal, variance: float, slots: int) -> Term:
    """A short marginal leaves more of the slots to the other."""

    def fitted(marginal: Marginal, other: Marginal) -> Marginal:
        if {marginal.axis.part, other.axis.part} == {"season", "weekday"}:
            return marginal.coarsened(LONGEST_SIDE)
        if slots == PAIR_SLOTS and marginal.axis.groups and other.axis.part == "trend":
            # Each series of a panel needs a latest level of its own.
            return marginal.coarsened(LONGEST_SIDE)
        most = max(math.isqrt(slots), slots // other.axis.size)
        return marginal.coarsened(min(most, LONGEST_SIDE))

    return pair_term(fitted(first, second), fitted(second, first), variance)
