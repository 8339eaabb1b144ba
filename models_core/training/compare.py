"""Two trained models' losses on the same labelled rows, and whether either was trained on them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import LocalBlocks, add_each, draws
from models_core.columns.base import UNSEEN
from models_core.columns.levels import class_finder
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.rows import BLANK_KEY, RawRows, unlabelled_notices
from models_core.fingerprints import Hashes
from models_core.metrics.comparison import (
    UNITS,
    Metric,
    PairedLosses,
    choose_metric,
    have_same_classes,
    losses_of,
    not_comparable,
)
from models_core.metrics.evaluator import Evaluator
from models_core.metrics.uncertainty import Interval
from models_core.model import Model
from models_core.scoring.input_checker import Finding, InputChecker, merged_findings
from models_core.spec_checks import no_rows
from models_core.table import Coded, Table, match_key
from models_core.training.evaluate import Recogniser, Trace, labelled_rows, spelling, without_codes

Loader = Callable[[], Table]

ORDINALS = ("first", "second")
FEW_UNITS = 30
ALL_DISTINCT, LEAST_DISTINCT_ROWS = 0.98, 100
"""Where so many training rows came just once, two rows that are alike count as one."""


@dataclass(frozen=True)
class Compared:
    metric: Metric
    losses: PairedLosses
    interval: Interval | None
    weight: str | None
    """The column that weighted the rows."""
    saw_the_rows: list[bool]
    """For each model, whether the rows themselves show that it was trained on them."""
    notices: list[Notice]


def compare_models(
    models: Sequence[Model],
    loaders: Sequence[Sequence[Loader]],
    metric: Metric | None = None,
    units: Ints | None = None,
) -> Compared:
    """`loaders` has, for each of the two models, the same blocks as that model reads them.

    Rows are weighted, or grouped, if they have the column that served so in either training.
    `units` has a key for each row, which rows share if they are about the same thing.
    """
    first, second = models
    metric = choose_metric(first, second, metric)
    sides = [_Contender(model, at, metric) for at, model in enumerate(models)]
    pairs = zip(*loaders, strict=True)
    blocks = LocalBlocks([partial(_tally, sides, pair, units) for pair in pairs])
    found = blocks.aggregate(lambda tally: tally, add)
    losses = found.losses
    if not losses.rows:
        raise no_rows(first.spec)
    if not np.isfinite([*losses.means, losses.difference]).all():
        detail = f"The {metric} of these rows is too large for a number. Check their values."
        raise DataError("not_finite", detail)
    notices = [
        *_class_notices(first, second),
        *_evidence_notices(losses, metric),
        *unlabelled_notices(first.spec.target, found.unlabelled),
        *_finding_notices(found.findings),
    ]
    saw_the_rows = [
        side.has_seen(own, losses) for side, own in zip(sides, found.traces, strict=True)
    ]
    interval = losses.interval(least_extreme=1.0 if metric == "error_rate" else 0.0)
    return Compared(metric, losses, interval, found.weight, saw_the_rows, notices)


def training_rows(model: Model, loaders: Sequence[Loader], is_earlier: Mask) -> Mask:
    """Marks the rows that the model may have been trained on, if they show that it was on some.

    `is_earlier` marks the rows that are older than the model.
    """
    side = _Contender(model)
    hashes, trace = np.zeros(len(is_earlier), np.uint64), None
    for block in map(side.score, loaders):
        if len(block.hashes):
            hashes[block.raw.positions] = block.hashes
        trace = trace + block.trace if trace else block.trace
    if trace and side.recogniser.has_seen(trace, len(is_earlier), {}):
        return side.recogniser.find_rows(hashes, is_earlier)
    return np.zeros_like(is_earlier)


def row_check(model: Model) -> Callable[[Table], object]:
    """Gives a function that raises a DataError for a block that the model cannot be compared on."""
    side = _Contender(model)
    return lambda table: side.score(lambda: table)


@contextmanager
def reading_for(at: int) -> Iterator[None]:
    """Says in a refusal which model could not read the rows."""
    try:
        yield
    except DataError as error:
        raise DataError(error.code, f"For the {ORDINALS[at]} model: {error.detail}") from None


@dataclass(frozen=True)
class _BlockLosses:
    """One model's view of a block. Each array has an entry for each row that it can use."""

    raw: RawRows
    target: Floats
    """For a classifier, the index of each row's class, or UNSEEN."""
    losses: Floats
    weight: str | None
    """The column that gave `raw` its weights."""
    findings: dict[str, Finding]
    hashes: Hashes
    trace: Trace


class _Contender:
    """One of the two models."""

    def __init__(self, model: Model, at: int = 0, metric: Metric | None = None) -> None:
        self.model, self.at = model, at
        self.metric: Metric = metric or ("error_rate" if model.predictor.classes else "mae")
        self.evaluator = Evaluator.of(model.spec, model.predictor, np.array(model.prior))
        self.checker = InputChecker(self.evaluator.scorer.encoder)
        self.recogniser = Recogniser(model)
        own = self.recogniser.fingerprints
        self.expects_no_repeats = bool(
            own and own.rows >= LEAST_DISTINCT_ROWS and own.once >= ALL_DISTINCT * own.rows
        )
        self.classes = class_finder(model.predictor.classes or [])

    def score(self, load: Loader) -> _BlockLosses:
        predictor, trained, scorer = self.model.predictor, self.model.spec, self.evaluator.scorer
        table = without_codes(predictor, load())
        raw = labelled_rows(predictor, trained, table)
        usable = raw.positions - table.start
        # Every row is examined, so that a warning counts rows as the table does.
        every_row = table.select(raw.table.names).renamed(predictor.features)
        encoded, findings = self.checker.examine(every_row)
        scores = scorer.scores_of(encoded, table.start)[usable]
        target = raw.target
        if isinstance(target, Coded):
            target = self.classes.recode(target).astype(np.float64)
        hashes, trace = self.recogniser.trace(raw.table.renamed(predictor.features), target)
        losses = losses_of(self.metric, self.evaluator, scores, target)
        weight = spelling(trained.weight, table)
        return _BlockLosses(raw, target, losses, weight, findings, hashes, trace)

    def has_seen(self, trace: Trace, losses: PairedLosses) -> bool:
        loss = losses.means[self.at]
        figures: dict[str, float | None] = (
            {"rmse": math.sqrt(loss)} if self.metric == "mse" else {self.metric: loss}
        )
        return self.recogniser.has_seen(trace, losses.rows, figures)


@dataclass(frozen=True)
class _ComparisonSums:
    losses: PairedLosses
    weight: str | None
    unlabelled: int
    findings: list[dict[str, Finding]]
    traces: list[Trace]
    """Like `findings`, one for each model."""

    @property
    def nbytes(self) -> int:
        hashes = sum(2 * trace.counted.hashes.nbytes for trace in self.traces)
        return self.losses.differences.nbytes + self.losses.weights.nbytes + hashes

    def __add__(self, later: Self) -> Self:
        return type(self)(
            self.losses + later.losses,
            self.weight,
            self.unlabelled + later.unlabelled,
            list(map(merged_findings, self.findings, later.findings)),
            add_each(self.traces, later.traces),
        )


def _tally(
    sides: Sequence[_Contender], loaders: Sequence[Loader], units: Ints | None
) -> _ComparisonSums:
    scored = []
    for side, load in zip(sides, loaders, strict=True):
        with reading_for(side.at):
            scored.append(side.score(load))
    first, second = scored
    # One model may leave out a row that the other can use, as for a weight of 0.
    positions, *shared = np.intersect1d(
        first.raw.positions, second.raw.positions, assume_unique=True, return_indices=True
    )
    _check_targets(sides, scored, shared, positions)
    name, weight = _shared_weight(scored, shared)
    losses = PairedLosses.of(
        first.losses[shared[0]],
        second.losses[shared[1]],
        weight,
        _unit_keys(sides, scored, shared, positions, units),
    )
    return _ComparisonSums(
        losses,
        name,
        max(first.raw.unlabelled, second.raw.unlabelled),
        [first.findings, second.findings],
        [first.trace, second.trace],
    )


def _check_targets(
    sides: Sequence[_Contender],
    scored: Sequence[_BlockLosses],
    shared: Sequence[Ints],
    positions: Ints,
) -> None:
    one, other = (side.target[rows] for side, rows in zip(scored, shared, strict=True))
    name, labels = quote(sides[0].model.spec.target), scored[0].raw.target
    if not isinstance(labels, Coded) and len(wrong := np.flatnonzero(one != other)):
        at = wrong[0]
        raise not_comparable(
            f"In row {positions[at] + 1}, the first model reads {name} as {one[at]:g}, and the "
            f"second as {other[at]:g}.",
            "Send it as a JSON number, or set `read.decimal`.",
        )
    if isinstance(labels, Coded) and len(
        wrong := np.flatnonzero((one == UNSEEN) & (other == UNSEEN))
    ):
        label = labels.levels[labels.codes[shared[0][wrong[0]]]]
        raise DataError(
            "unknown_class",
            f"In row {positions[wrong[0]] + 1}, the target {name} holds {quote(label)}, which is a "
            "class of neither model. Correct or remove such rows.",
        )


def _shared_weight(
    scored: Sequence[_BlockLosses], shared: Sequence[Ints]
) -> tuple[str | None, Floats]:
    """The column that weights the rows, if any does, and each row's weight."""
    names = [side.weight for side in scored if side.weight is not None]
    if len(set(map(match_key, names))) > 1:
        raise not_comparable(
            f"The models have different weights, {listing(names)}.",
            "Leave one of those columns out of the rows, and the other weights both.",
        )
    for side, rows in zip(scored, shared, strict=True):
        if side.raw.weight is not None:
            return side.weight, side.raw.weight[rows]
    return None, np.ones(len(shared[0]))


def _unit_keys(
    sides: Sequence[_Contender],
    scored: Sequence[_BlockLosses],
    shared: Sequence[Ints],
    positions: Ints,
    units: Ints | None,
) -> Ints:
    """Rows of one group share a key, and so do copies of one row."""
    for side, rows in zip(scored, shared, strict=True):
        if side.raw.groups is not None:
            hashed = (draws(side.raw.groups[rows], 0) % np.uint64(UNITS)).astype(np.int64)
            return np.where(side.raw.groups[rows] == BLANK_KEY, positions, hashed)
    if units is not None:
        return units[positions]
    telling = [at for at, side in enumerate(sides) if side.expects_no_repeats]
    if telling:
        keys: Ints = np.sum(
            [scored[at].hashes[shared[at]] for at in telling], axis=0, dtype=np.int64
        )
        return keys
    return positions


def _class_notices(first: Model, second: Model) -> Iterator[Notice]:
    if not have_same_classes(first, second):
        message = (
            f"The first model's classes are {listing(first.predictor.classes or [])}, and the "
            f"second's {listing(second.predictor.classes or [])}. A row of a class that a model "
            "does not know counts as its mistake."
        )
        yield Notice(code="classes_changed", message=message, columns=[first.spec.target])


def _evidence_notices(losses: PairedLosses, metric: Metric) -> Iterator[Notice]:
    if losses.units < FEW_UNITS:
        message = (
            f"These rows count as only {losses.units:.0f}, given any weights and groups, so only "
            "a large difference can show. Compare on more."
        )
        yield Notice(code="weak_comparison", message=message)
    elif metric != "error_rate" and losses.is_ruled_by_one:
        milder = "error_rate" if metric == "log_loss" else "mae"
        message = "One row or group makes most of the interval's width. Look for wild values" + (
            "." if metric == milder else f", or set `metric` to {milder}, which they sway less."
        )
        yield Notice(code="weak_comparison", message=message)


def _finding_notices(findings: Sequence[dict[str, Finding]]) -> Iterator[Notice]:
    """What both models find alike is said once."""
    for code in sorted({*findings[0], *findings[1]}):
        if findings[0].get(code) == findings[1].get(code):
            yield findings[0][code].notice(code)
            continue
        for ordinal, own in zip(ORDINALS, findings, strict=True):
            if code in own:
                notice = own[code].notice(code)
                message = f"For the {ordinal} model: {notice.message}"
                yield notice.model_copy(update={"message": message})
