"""A trained model's metrics on new labelled rows."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.blocks import Blocks
from models_core.columns.base import UNSEEN
from models_core.columns.levels import class_finder
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.rows import (
    RawRows,
    Rows,
    as_blocks,
    group_keys,
    unlabelled_notices,
    usable_rows,
)
from models_core.metrics.evaluator import Evaluator
from models_core.metrics.measure import Tally, tally_of, uncertainty
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.records import Scores, Uncertainty
from models_core.scoring.input_checker import Finding, InputChecker, merged_findings
from models_core.spec import Spec
from models_core.spec_checks import match_columns, no_rows
from models_core.table import Coded, Table, match_key


@dataclass(frozen=True)
class MeasuredRows:
    scores: Scores
    uncertainty: Uncertainty
    notices: list[Notice]


@dataclass(frozen=True)
class Findings:
    """What some blocks add up to."""

    tally: Tally
    unlabelled: int
    doubts: dict[str, Finding]
    """The cells that deserve a warning, by its code."""

    def __add__(self, later: Self) -> Self:
        doubts = merged_findings(self.doubts, later.doubts)
        return type(self)(add(self.tally, later.tally), self.unlabelled + later.unlabelled, doubts)


def evaluate_model(
    model: Model, data: Table | Blocks[Table], threshold: float | None = None
) -> MeasuredRows:
    """Measures the model, at its own threshold unless another is given.

    The rows are weighted if they have the column that weighted the training.
    """
    predictor = model.predictor
    if threshold is not None:
        model.scorer().check_threshold(threshold)
        predictor = predictor.model_copy(update={"threshold": threshold})
    evaluator = Evaluator.of(model.spec, predictor, np.array(model.prior))
    tables = as_blocks(data).derive(partial(without_codes, predictor))
    found = tables.aggregate(partial(_examine, evaluator, model.spec), add)
    if not found.tally.rows:
        raise no_rows(model.spec)
    notices = unlabelled_notices(model.spec.target, found.unlabelled)
    notices += [finding.notice(code) for code, finding in sorted(found.doubts.items())]
    scores = found.tally.measured(evaluator).scores
    blocks = tables.derive(partial(_grouped_rows, predictor, model.spec))
    return MeasuredRows(scores, uncertainty(evaluator, blocks, found.tally, scores), notices)


def without_codes(predictor: Predictor, table: Table) -> Table:
    """Blanks the codes that training took for blanks in the target and the weight."""
    for name, rules in predictor.role_readings.items():
        own = spelling(name, table)
        if own is None or not rules.missing_values:
            continue
        if own in table.coded:
            labels = rules.labels_without_codes(table.coded[own])
            table = replace(table, coded={**table.coded, own: labels})
        else:
            numbers, at = table.numbers.copy(), table.number_names.index(own)
            numbers[:, at] = rules.without_codes(numbers[:, at])
            table = replace(table, numbers=numbers)
    return table


def spelling(name: str | None, table: Table) -> str | None:
    """The table's own name for a column, if it has that column."""
    if name is None or name in table.names:
        return name
    return next((own for own in table.names if match_key(own) == match_key(name)), None)


def spec_for(predictor: Predictor, trained: Spec, table: Table) -> Spec:
    """The roles of the table's columns, in the table's own spelling."""
    spec = Spec(
        algorithm=trained.algorithm,
        target=trained.target,
        features=[column.name for column in predictor.inputs if column.is_feature],
        weight=spelling(trained.weight, table),
        exposure=trained.exposure,
    )
    return match_columns(spec, table.names)


def _examine(evaluator: Evaluator, trained: Spec, table: Table) -> Findings:
    predictor = evaluator.scorer.predictor
    spec = spec_for(predictor, trained, table)
    raw = usable_rows(spec, (), table)
    every_row = table.select(raw.table.names).renamed(predictor.features)
    _, doubts = InputChecker(evaluator.scorer.encoder).examine(every_row)
    return Findings(tally_of(evaluator, _as_rows(predictor, spec, raw)), raw.unlabelled, doubts)


def _grouped_rows(predictor: Predictor, trained: Spec, table: Table) -> Rows:
    """The usable rows, with their groups if the table has the column that grouped the training."""
    spec = spec_for(predictor, trained, table)
    raw = usable_rows(spec, (), table)
    rows = _as_rows(predictor, spec, raw)
    group = spelling(trained.validation.group or trained.options.cluster, table)
    if group is None:
        return rows
    return replace(rows, groups=group_keys(table, group)[raw.positions - table.start])


def _as_rows(predictor: Predictor, spec: Spec, raw: RawRows) -> Rows:
    target, classes = raw.target, predictor.classes
    if isinstance(target, Coded):
        found = class_finder(classes or []).recode(target)
        if len(unknown := target.codes[found == UNSEEN]):
            raise DataError(
                "unknown_class",
                f"The target {quote(spec.target)} holds {quote(target.levels[unknown[0]])}, but "
                f"the model's classes are {listing(classes or [])}. Correct or remove such rows.",
            )
        target = found.astype(np.float64)
    # The model's own spelling of the names may differ from the table's in letter case.
    table = raw.table.renamed(predictor.features)
    return Rows(table, target, raw.weight, serials=raw.positions, exposure=raw.exposure)
