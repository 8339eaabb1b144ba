"""What a dataset tells of a model that was imported as coefficients. No coefficient changes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from operator import add
from typing import Any, Self, cast

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.blocks import Blocks, is_drawn
from models_core.columns.imported import ImportedInput
from models_core.drift.learning import learn_reference
from models_core.drift.reference import Reference
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.rows import Rows
from models_core.fingerprints import learn_fingerprints
from models_core.metrics.evaluator import Evaluator
from models_core.metrics.measure import measure, measure_with_uncertainty
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.records import Diagnostics, Imported, Metrics, TestedBy
from models_core.table import Table
from models_core.training.dataset import share_for
from models_core.training.diagnostics import (
    LEAST_ROWS,
    REFERENCE_CELLS,
    RowSample,
    reference_size,
    sample_size,
    shuffled,
)
from models_core.training.evaluate import measurable_rows, without_codes
from models_core.training.spread import (
    SCORED_ROWS,
    class_nonconformity,
    describe_errors,
    with_spread,
)

_MAY_BE_SEEN = Notice(
    code="not_held_out",
    message="The model may have been fitted on the dataset's rows. If so, its metrics flatter it "
    "and its intervals are too narrow. If it was not, import it with `held_out`.",
)


def measure_import(
    model: Model, tables: Blocks[Table], ruled: Collection[str], is_labelled: bool, held_out: bool
) -> Model:
    """The model with averages and a drift reference and, given labels, metrics and intervals.

    In a feature that is not `ruled`, the average now stands in for a blank or an unseen level. Rows
    that the model refuses are left out, as they will have been from its fit.
    """
    tables = tables.derive(partial(without_codes, model.predictor))
    refusing = [own for own in _inputs(model.predictor) if own.name in ruled or not own.is_feature]
    notices = _refusal_notices(tables, refusing)
    tables = tables.derive(partial(_without_refused, refusing))
    read = (
        partial(measurable_rows, model.predictor, model.spec) if is_labelled else _unlabelled_rows
    )
    blocks = tables.derive(read)
    sums = blocks.aggregate(partial(_Sums.of, model.predictor), add)
    if not sums.rows:
        raise DataError("no_rows", f"No row has a value of the target {quote(model.spec.target)}.")
    measured = [
        column.with_sums(own, sums.rows)
        for column, own in zip(_inputs(model.predictor), sums.columns, strict=True)
    ]
    inputs = [own if own.name in ruled else own.with_average_as_rule() for own in measured]
    notices += _unknown_level_notices(inputs, sums)
    predictor = model.predictor.model_copy(update={"inputs": inputs})
    source = model.imported.source if model.imported else None
    imported = Imported(source=source, rows=sums.rows, held_out=held_out)
    model = model.model_copy(update={"predictor": predictor, "imported": imported})
    sample = _sample(blocks, sums.rows, len(inputs))
    if is_labelled:
        model = _with_metrics(model, blocks, sums.targets / sums.exposure, sample, held_out)
        notices += [] if held_out else [_MAY_BE_SEEN]
    else:
        message = (
            f"The dataset has no column {quote(model.spec.target)}, so the model has no metrics or "
            "intervals. To gain those, import it with rows that have its `target`."
        )
        notices.append(Notice(code="not_tested", message=message))
    reference = _reference(model, sample)
    return Model.model_validate(dict(model) | {"reference": reference, "warnings": notices})


def _reference(model: Model, sample: Rows) -> Reference:
    predictor, bins = model.predictor, model.diagnostics.calibration if model.diagnostics else []
    rows = sample.take(slice(reference_size(predictor.inputs)))
    found = learn_reference(
        model.spec,
        predictor,
        rows.table,
        training_rows=model.rows,
        freedom=None,
        calibration=bins,
        serials=rows.serials,
    )
    # Unlike training rows, these may have levels that the model does not know.
    columns = list(found.columns)
    for at, column in enumerate(predictor.inputs):
        if column.is_one_hot:
            unseen = int(column.watch(column.values(rows.table), rows.table).is_unseen.sum())
            update = {"unseen": max(unseen, columns[at].unseen or 0)}
            columns[at] = columns[at].model_copy(update=update)
    is_calibrated = found.is_calibrated and bool(bins)
    return found.model_copy(update={"columns": columns, "is_calibrated": is_calibrated})


def _inputs(predictor: Predictor) -> Sequence[ImportedInput]:
    return cast(Sequence[ImportedInput], predictor.inputs)


def _count_refused(refusing: Sequence[ImportedInput], table: Table) -> Ints:
    """How many rows there are, how many the model refuses, and how many for each column."""
    by_column = [column.has_no_rule(table) for column in refusing]
    return np.array([len(table), np.any(by_column, axis=0).sum(), *map(np.sum, by_column)])


def _without_refused(refusing: Sequence[ImportedInput], table: Table) -> Table:
    is_refused = np.zeros(len(table), np.bool_)
    for column in refusing:
        is_refused |= column.has_no_rule(table)
    return table.take(np.flatnonzero(~is_refused)) if is_refused.any() else table


def _refusal_notices(tables: Blocks[Table], refusing: Sequence[ImportedInput]) -> list[Notice]:
    total, refused, *by_column = tables.aggregate(partial(_count_refused, refusing), add).tolist()
    names = sorted(column.name for column in compress(refusing, by_column))
    fault = f"a blank or an unseen level in {listing(names)}, which the model refuses"
    if refused == total:
        raise DataError("no_stand_in", f"Every row has {fault}. Check their spelling.")
    message = f"Left out {refused:,} of the dataset's {total:,} rows, for {fault}."
    return [Notice(code="rows_refused", message=message, columns=names)] if refused else []


def _unlabelled_rows(table: Table) -> Rows:
    return Rows(table, np.zeros(len(table)), None, table.start + np.arange(len(table)))


@dataclass(frozen=True)
class _Sums:
    rows: int
    columns: list[Any]
    """Each input's own `sums`."""
    targets: Floats
    """The target's sum, or the rows of each class."""
    exposure: float
    """Its sum, with 1 for each row if there is none."""

    @classmethod
    def of(cls, predictor: Predictor, rows: Rows) -> Self:
        count, targets = len(rows.target), rows.target.sum(keepdims=True)
        if predictor.classes:
            targets = rows.totals_by(rows.target.astype(np.intp), len(predictor.classes))
        exposure = count if rows.exposure is None else float(rows.exposure.sum())
        columns = [own.sums(rows.table) for own in _inputs(predictor)] if count else []
        return cls(count, columns, targets, exposure)

    def __add__(self, other: Self) -> Self:
        if not self.rows or not other.rows:
            return self if self.rows else other
        columns = list(map(add, self.columns, other.columns))
        totals = self.targets + other.targets, self.exposure + other.exposure
        return type(self)(self.rows + other.rows, columns, *totals)


def _unknown_level_notices(inputs: Sequence[ImportedInput], sums: _Sums) -> list[Notice]:
    names = [
        column.name
        for column, own in zip(inputs, sums.columns, strict=True)
        if column.is_one_hot and own.sum() < sums.rows
    ]
    message = (
        f"The dataset has blanks or levels in {listing(names)} that the model has no term for, so "
        "the average stands in for them. Check the terms' spelling, or give `unseen`."
    )
    return [Notice(code="unseen_category", message=message, columns=names)] if names else []


def _sample(blocks: Blocks[Rows], rows: int, columns: int) -> Rows:
    """Some rows in random order: fewer, the wider the table."""
    size = min(max(10 * REFERENCE_CELLS // columns, LEAST_ROWS), SCORED_ROWS)
    return shuffled(blocks.derive(partial(_draw, share_for(size, rows))), 0).take(slice(size))


def _draw(share: float, rows: Rows) -> Rows:
    return rows.take(np.flatnonzero(is_drawn(rows.serials, share)))


def _with_metrics(
    model: Model, blocks: Blocks[Rows], prior: Floats, sample: Rows, held_out: bool
) -> Model:
    """Rows that are not known to be held out are treated as a training's own rows are."""
    predictor = model.predictor
    evaluator = Evaluator.of(
        model.spec, predictor, prior, rows=model.rows, with_thresholds=held_out
    )
    found = (measure_with_uncertainty if held_out else measure)(evaluator, blocks)
    if predictor.classes:
        errors = sorted(class_nonconformity(evaluator, sample).tolist())
        predictor = predictor.model_copy(update={"nonconformity": errors})
    else:
        scorer = evaluator.scorer
        predictor = with_spread(scorer, describe_errors(scorer, evaluator)(sample))
    plotted = RowSample.of(predictor.inputs, sample.take(slice(sample_size(predictor.inputs))))
    scores = found.scores
    return model.model_copy(
        update={
            "predictor": predictor,
            "prior": prior.tolist(),
            "metrics": Metrics(
                train=None if held_out else scores, test=scores if held_out else None
            ),
            "tested_by": TestedBy(method="dataset") if held_out else None,
            "uncertainty": found.uncertainty,
            "thresholds": found.thresholds,
            "fingerprints": None if held_out else learn_fingerprints(predictor.inputs, blocks),
            "diagnostics": Diagnostics(
                held_out=held_out,
                roc=found.roc,
                calibration=found.calibration,
                sample=plotted.by_name(),
                sample_target=plotted.target.tolist(),
            ),
        }
    )
