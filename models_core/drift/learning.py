"""Makes a model's reference from a sample of its training rows.

An edge is a round number in the gap between two values. So it gives neither value away, and
rounding a value to single precision moves no row to another bin.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.columns.base import Input, Watched
from models_core.columns.text import text_inputs
from models_core.drift.changes import distance_of
from models_core.drift.counting import Observation, Observer
from models_core.drift.reference import (
    LARGEST,
    QUANTILES,
    Bins,
    Distribution,
    Reference,
    common_levels,
    level_counts,
)
from models_core.drift.seasons import times_of, with_time
from models_core.predictor import Predictor
from models_core.records import CalibrationBin, Diagnostics
from models_core.scoring.scorer import Scorer
from models_core.spec import Spec
from models_core.table import Coded, Table

LEAST_BIN_ROWS = 5
FEW_VALUES = 10
LARGEST_SHOWN = 100
"""Below this, a number of two digits is a flag, a count or a grade, and may be a bin's name."""
SMALLEST_GAP = 1e-12
"""Values that are closer, relative to their size, differ only by rounding."""


HELD_OUT_LEEWAY = 0.05
"""Held-out predictions come from a fit on fewer rows, which differs a little from the model."""
MOST_MISCALIBRATION = 0.05
OVERFIT_LEEWAY = 0.1
TELLING_ROWS = 200
"""With over a term for every ten rows, probabilities are trusted only if so many tested them."""


def number_bins(columns: Floats) -> Iterator[tuple[Bins, list[int]]]:
    """The bins of each of columns × rows, and the rows in each bin. NaN is a blank."""
    values = np.clip(columns, -LARGEST, LARGEST, order="C")
    values.sort(axis=1)
    present = values.shape[1] - np.count_nonzero(np.isnan(values), axis=1)
    # A cut is a rank between two distinct values, or at an end. All columns' are numbered in turn.
    cuts = np.flatnonzero(_is_cut(values, present))
    origins = np.arange(len(values))[:, None] * (values.shape[1] + 1)
    bins = np.clip(present // LEAST_BIN_ROWS, 1, QUANTILES)[:, None]
    wanted = origins + present[:, None] * np.minimum(np.arange(QUANTILES + 1) / bins, 1)
    chosen = np.searchsorted(cuts, wanted)
    chosen -= (chosen > 0) & (wanted - cuts[chosen - 1] < cuts[chosen] - wanted)
    ranks = cuts[chosen] - origins
    inner_ends = cuts.take(chosen[:, [0, -1]] + [1, -1], mode="clip") - origins
    edges = _edges_at(ranks, inner_ends, values, present).tolist()
    ends = chosen[:, [0, -1]].tolist()
    for at, (own_ranks, (first, last)) in enumerate(zip(ranks.tolist(), ends, strict=True)):
        if last - first <= FEW_VALUES:
            yield _one_each(values[at], cuts[first : last + 1] - origins[at])
        else:
            by_rank = dict(zip(own_ranks, edges[at], strict=True))
            counts = [later - earlier for earlier, later in pairwise(by_rank)]
            yield Bins(edges=list(by_rank.values())), [0, *counts, 0]


def learn_reference(
    spec: Spec,
    predictor: Predictor,
    sample: Table,
    *,
    training_rows: int,
    freedom: float | None,
    calibration: Sequence[CalibrationBin],
    groups: int | None = None,
    serials: Ints | None = None,
    times: Floats | None = None,
    held_out: tuple[Predictor, Table] | None = None,
) -> Reference:
    """Rows count alike whatever their training weight, as the rows to be scored have none.

    `freedom` is the number of terms in effect, where smoothing makes that fewer than there are.
    A model of text knows its own rows far better than new ones. So it also needs `held_out`: a fit
    that never saw some rows, and a sample of those. `serials` and `times` are each sampled row's
    place in the table and its `validation.time`.
    """
    # Contributions are measured from the mean of all the rows, which is better than a sample's.
    is_centred = len(sample) < training_rows and spec.weight is None and _is_plain_sum(predictor)
    observer = Observer(Scorer(predictor), explain=not is_centred)
    seen = observer.observe(sample, np.ones(len(sample)))
    columns = _columns(observer, seen, training_rows)
    times = times_of(predictor.inputs, seen.values, serials) if times is None else times
    if times is not None:
        columns = [with_time(own, seen.watch(at), times) for at, own in enumerate(columns)]
    predictions = with_time(_distribution(seen.predictions, None, []), seen.predictions, times)
    # A fit leans towards its own rows by about its terms for each row: their mean leverage.
    terms = freedom or int(np.any(predictor.coefficients, axis=0).sum())
    leeway = min(terms / training_rows, 1.0)
    is_calibrated = _is_calibrated(spec, predictor, calibration)
    if text_inputs(predictor.inputs):
        leeway = 1.0
    elif leeway > OVERFIT_LEEWAY and not predictor.calibration:
        tested_rows = sum(own.rows for own in calibration)
        is_calibrated &= TELLING_ROWS <= tested_rows != training_rows
    if held_out and _reads_alike(held_out[0], predictor):
        trial, rows = held_out
        observer = Observer(Scorer(trial))
        leeway = min(HELD_OUT_LEEWAY + _disagreement(seen, observer, sample), 1.0)
        seen = observer.observe(rows, np.ones(len(rows)))
        fresh = dict(zip(trial.features, _columns(observer, seen, None), strict=True))
        columns = [
            fresh.get(column.name, own) if column.has_words else own
            for column, own in zip(predictor.inputs, columns, strict=True)
        ]
        found = _distribution(seen.predictions, None, [])
        predictions = found.model_copy(update={"persistence": predictions.persistence})
    return Reference(
        columns=columns,
        predictions=predictions,
        score_spread=_spread(seen.predictions),
        answers=(seen.answers / len(seen.weights)).tolist(),
        leeway=leeway,
        groups=groups,
        is_calibrated=is_calibrated,
    )


def stored_sample(predictor: Predictor, diagnostics: Diagnostics) -> Table:
    """The rows that a model keeps for its report, which are all that one of 1.0.0 has."""
    cells: dict[str, list[float | None] | list[str]] = dict(diagnostics.sample)
    for column in predictor.inputs:
        if column.pooled_labels:
            # The sample has the pool's name for each rare label. They are about equally common.
            pool, rare = column.known_labels[-1], cycle(column.pooled_labels)
            cells[column.name] = [next(rare) if c == pool else str(c) for c in cells[column.name]]
    return Table.from_columns(cells)


def _is_cut(values: Floats, present: Ints) -> Mask:
    each = np.arange(len(values))
    least_gaps = np.abs(values[:, 1:])
    np.maximum(least_gaps, np.abs(values[each, present // 2])[:, None], out=least_gaps)
    least_gaps *= SMALLEST_GAP
    least_gaps += values[:, :-1]
    is_cut = np.zeros((len(values), values.shape[1] + 1), dtype=np.bool_)
    np.greater(values[:, 1:], least_gaps, out=is_cut[:, 1:-1])
    is_cut[:, 0] = is_cut[each, present] = True
    return is_cut


def _edges_at(ranks: Ints, inner_ends: Ints, values: Floats, present: Ints) -> Floats:
    """Halfway between the values beside each cut. An end mirrors the nearest of `inner_ends`."""
    last = present[:, None] - 1

    def halfway(cuts: Ints) -> Floats:
        sides = (np.clip(side, 0, np.maximum(last, 0)) for side in (cuts - 1, cuts))
        below, above = (np.take_along_axis(values, side, axis=1) for side in sides)
        return (below + above) / 2

    edges, nearest = halfway(ranks), halfway(inner_ends)
    edges = np.where(ranks == 0, 2 * edges - nearest[:, :1], edges)
    edges = np.where(ranks > last, 2 * edges - nearest[:, 1:], edges)
    beside = np.take_along_axis(values, np.clip(ranks, 0, np.maximum(last, 0)), axis=1)
    return _rounded(edges, np.abs(edges - beside))


def _rounded(edges: Floats, room: Floats) -> Floats:
    """Each edge, moved to a round number by under half of its `room`."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        steps = 10.0 ** np.floor(np.log10(room * 0.9))
        rounded = np.rint(edges / steps) * steps
    return np.where(np.isfinite(rounded), rounded, edges)


def _one_each(values: Floats, cuts: Ints) -> tuple[Bins, list[int]]:
    """A bin for each of a few values. Where they may be shown it is narrow, so any other shows."""
    distinct, rows = values[cuts[:-1]].tolist(), np.diff(cuts).tolist()
    gaps = [later - earlier for earlier, later in pairwise(distinct)]
    if all(
        abs(own) < LARGEST_SHOWN and math.isclose(float(f"{own:.2g}"), own, rel_tol=1e-6)
        for own in distinct
    ):
        margin = min(gaps or [max([1, *map(abs, distinct)]) / 1_000]) / 10
        edges = [edge for value in distinct for edge in (value - margin, value + margin)]
        counts = [count for own in rows for count in (own, 0)]
        return Bins(edges=edges, is_discrete=True), [0, *counts]
    gaps = gaps or [abs(distinct[0]) / 100]
    room = np.array([gaps[0], *gaps[: len(distinct) - 1], gaps[-1]]) / 2
    middles = np.append(distinct[0] - room[0], distinct + room[1:])
    return Bins(edges=_rounded(middles, room).tolist()), [0, *rows, 0]


def _spread(watched: Watched) -> float | None:
    if not isinstance(watched.cells, np.ndarray):
        return None
    scores = watched.cells[~watched.is_blank].clip(-LARGEST, LARGEST)
    scale = float(np.abs(scores).max(initial=0)) or 1.0
    return scale * float((scores / scale).std())


def _reads_alike(trial: Predictor, predictor: Predictor) -> bool:
    """Selection may have kept other columns in each fit."""
    has_text = bool(text_inputs(trial.inputs))
    return has_text and set(trial.features) <= set(predictor.features)


def _disagreement(seen: Observation, trial: Observer, sample: Table) -> float:
    """The distance between two fits' predictions of the same rows. Each tuned its own penalty."""
    own = _distribution(seen.predictions, None, [])
    other = own.bins.count(trial.observe(sample, seen.weights).predictions, seen.weights)
    return distance_of((other - own.counts) / own.rows, own.bins.scale == "numbers")


def _columns(
    observer: Observer, seen: Observation, training_rows: int | None
) -> list[Distribution]:
    """`training_rows` is None where the rows are not among those that the model was fitted on."""
    encoder = observer.scorer.encoder
    means = (seen.contributions / len(seen.weights)).tolist()
    places = encoder.numbers.places
    plain = _of_numbers(seen.numbers.T, 0, [means[place] for place in places])
    by_place = dict(zip(places, plain, strict=True))
    for place, column in zip(encoder.other_places, encoder.others, strict=True):
        watched = seen.watch(place)
        unseen = _unseen(column, watched, training_rows)
        by_place[place] = _distribution(watched, unseen, means[place])
    return [by_place[place] for place in range(len(encoder.inputs))]


def _of_numbers(
    columns: Floats, unseen: int | None, contributions: list[list[float]]
) -> Iterator[Distribution]:
    """From columns × rows, with NaN for a blank."""
    rows = columns.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        totals = np.nan_to_num(columns.sum(axis=1, where=~np.isnan(columns)))
    totals = totals.clip(-LARGEST, LARGEST).tolist()
    for (bins, counts), total, own in zip(number_bins(columns), totals, contributions, strict=True):
        present = sum(counts)
        yield Distribution(
            bins=bins,
            counts=counts,
            rows=rows,
            blank=rows - present,
            unseen=unseen,
            mean=total / present if present >= LEAST_BIN_ROWS else None,
            contributions=own,
        )


def _distribution(watched: Watched, unseen: int | None, contributions: list[float]) -> Distribution:
    cells, is_present = watched.cells, ~watched.is_blank
    if isinstance(cells, np.ndarray):
        return next(_of_numbers(np.where(is_present, cells, np.nan)[None], unseen, [contributions]))
    bins = Bins(levels=common_levels(level_counts(cells, is_present))) if cells else Bins()
    return Distribution(
        bins=bins,
        counts=bins.count(watched, is_present.astype(np.float64)).astype(np.intp).tolist(),
        rows=len(is_present),
        blank=int(watched.is_blank.sum()),
        unseen=unseen,
        contributions=contributions,
    )


def _unseen(column: Input, watched: Watched, training_rows: int | None) -> int | None:
    if training_rows is not None and column.has_words:
        return None
    if training_rows is None or not isinstance(watched.cells, Coded):
        return int(watched.is_unseen.sum())
    # New levels come about as often as those that were seen just once (Good and Turing).
    once = list(level_counts(watched.cells, ~watched.is_blank).values()).count(1)
    # More labels come just once in a sample than in all the rows.
    labels = len(column.known_labels) + len(column.pooled_labels)
    return min(once, math.ceil(labels * len(watched.is_blank) / training_rows))


def _is_plain_sum(predictor: Predictor) -> bool:
    """Whether each contribution has a training mean of 0. That of a text or exposure has not."""
    mixes = predictor.pairs or any(len(term) > 1 for term in predictor.terms)
    return not mixes and all(column.width for column in predictor.inputs)


def _is_calibrated(spec: Spec, predictor: Predictor, bins: Sequence[CalibrationBin]) -> bool:
    """Whether the accuracy that the probabilities promised is near to what was measured."""
    if not predictor.has_probabilities or (spec.options.class_weight and not predictor.calibration):
        return False
    rows = sum(own.rows for own in bins)
    # Below the threshold the other class is predicted, so too high a probability promises less.
    cut = predictor.threshold or 0.0
    excess = sum(
        own.rows * (own.predicted - own.observed) * (1 if own.predicted >= cut else -1)
        for own in bins
    )
    by_chance = 2 * math.sqrt(sum(own.rows * own.predicted * (1 - own.predicted) for own in bins))
    return abs(excess) <= MOST_MISCALIBRATION * rows + by_chance + 1
