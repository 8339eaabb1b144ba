"""Makes a model's reference from a sample of its training rows."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import Coded, Table
from models_core.drift.bins import Bins, level_counts
from models_core.drift.counting import Tally
from models_core.drift.observing import Observation, Observer
from models_core.drift.reference import Distribution, Reference
from models_core.inputs.base import Input
from models_core.inputs.text import TextInput, text_inputs
from models_core.inputs.watched import Watched
from models_core.records.results import CalibrationBin, Diagnostics
from models_core.schema.predictor import Predictor
from models_core.schema.spec import Spec
from models_core.scoring.scorer import Scorer

HELD_OUT_LEEWAY = 0.05
"""Held-out predictions come from a fit on fewer rows, which differs a little from the model."""
MOST_MISCALIBRATION = 0.05


def learn_reference(
    spec: Spec,
    predictor: Predictor,
    sample: Table,
    *,
    training_rows: int,
    freedom: float | None,
    calibration: Sequence[CalibrationBin],
    groups: int | None = None,
    held_out: tuple[Predictor, Table] | None = None,
) -> Reference:
    """Rows count alike whatever their training weight, as the rows to be scored have none.

    `freedom` is the number of terms in effect, where smoothing makes that fewer than there are.
    A model of text knows its own rows far better than new ones. So it also needs `held_out`: a fit
    that never saw some rows, and a sample of those.
    """
    seen = _observe(predictor, sample)
    columns = _columns(predictor, seen, training_rows)
    if len(sample) < training_rows and spec.weight is None and not _mixes_inputs(predictor):
        columns = [_centred(*pair) for pair in zip(predictor.inputs, columns, strict=True)]
    # A fit leans towards its own rows by about its terms for each row: their mean leverage.
    terms = freedom or int(np.any(predictor.coefficients, axis=0).sum())
    leeway = min(terms / training_rows, 1.0)
    if text_inputs(predictor.inputs):
        leeway = 1.0
    if held_out:
        trial, rows = held_out
        seen, leeway = _observe(trial, rows), HELD_OUT_LEEWAY
        fresh = dict(zip(trial.features, _columns(trial, seen, None), strict=True))
        columns = [
            fresh.get(column.name, own) if isinstance(column, TextInput) else own
            for column, own in zip(predictor.inputs, columns, strict=True)
        ]
    return Reference(
        columns=columns,
        predictions=_distribution(seen.watched[-1], seen.weights),
        answers=(seen.answers / len(seen.weights)).tolist(),
        leeway=leeway,
        groups=groups,
        is_calibrated=_is_calibrated(spec, predictor, calibration),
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


def _observe(predictor: Predictor, sample: Table) -> Observation:
    return Observer(Scorer(predictor)).observe(sample, np.ones(len(sample)))


def _columns(
    predictor: Predictor, seen: Observation, training_rows: int | None
) -> list[Distribution]:
    """`training_rows` is None where the rows are not among those that the model was fitted on."""
    means = (seen.contributions / len(seen.weights)).tolist()
    return [
        _distribution(watched, seen.weights, _unseen(column, watched, training_rows), mean)
        for column, watched, mean in zip(predictor.inputs, seen.watched[:-1], means, strict=True)
    ]


def _distribution(
    watched: Watched, ones: Floats, unseen: int | None = None, contributions: Sequence[float] = ()
) -> Distribution:
    bins = Bins.learn(watched)
    tally = Tally.of(bins, watched, ones)
    present = tally.counts.sum()
    return Distribution(
        bins=bins,
        counts=tally.counts.astype(np.intp).tolist(),
        rows=len(ones),
        blank=int(tally.blank),
        unseen=unseen,
        mean=tally.total / present if present and bins.scale == "numbers" else None,
        contributions=list(contributions),
    )


def _unseen(column: Input, watched: Watched, training_rows: int | None) -> int | None:
    if training_rows is not None and isinstance(column, TextInput):
        return None
    if training_rows is None or not isinstance(watched.cells, Coded):
        return int(watched.is_unseen.sum())
    # New levels come about as often as those that were seen just once (Good and Turing).
    once = list(level_counts(watched.cells, ~watched.is_blank).values()).count(1)
    # More labels come just once in a sample than in all the rows.
    labels = len(column.known_labels) + len(column.pooled_labels)
    return min(once, math.ceil(labels * len(watched.is_blank) / training_rows))


def _mixes_inputs(predictor: Predictor) -> bool:
    return bool(predictor.pairs) or any(len(term) > 1 for term in predictor.terms)


def _centred(column: Input, own: Distribution) -> Distribution:
    """A contribution is measured from the mean over all the rows, so there its own mean is 0."""
    if not column.width:
        return own
    return own.model_copy(update={"contributions": [0.0] * len(own.contributions)})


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
