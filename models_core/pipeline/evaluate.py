"""A trained model's metrics on new labelled rows."""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.data.blocks import Blocks
from models_core.data.table import Coded, Table, match_key
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.rows import (
    Rows,
    as_blocks,
    unlabelled_notices,
    usable_rows,
)
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.levels import class_finder
from models_core.metrics.evaluator import Errors, Evaluator, Outcomes
from models_core.model import Model
from models_core.records.results import Scores
from models_core.schema.checks import no_rows
from models_core.schema.roles import match_columns
from models_core.schema.spec import Spec
from models_core.scoring.input_checker import Finding, InputChecker


@dataclass(frozen=True)
class Findings:
    tally: Errors | Outcomes
    unlabelled: int
    doubts: dict[str, Finding]
    """By warning code."""

    def __add__(self, later: Self) -> Self:
        both = {c: self.doubts[c] + later.doubts[c] for c in self.doubts.keys() & later.doubts}
        doubts = self.doubts | later.doubts | both
        return type(self)(add(self.tally, later.tally), self.unlabelled + later.unlabelled, doubts)


def evaluate(model: Model, data: Table | Blocks[Table]) -> tuple[Scores, list[Notice]]:
    """The rows are weighted if they have the column that weighted the training."""
    evaluator = Evaluator(model.scorer(), np.array(model.prior))
    found = as_blocks(data).aggregate(partial(_examine, evaluator, model.spec), add)
    if not found.tally.rows:
        raise no_rows(model.spec)
    notices = unlabelled_notices(model.spec.target, found.unlabelled)
    notices += [finding.notice(code) for code, finding in sorted(found.doubts.items())]
    return found.tally.measured(evaluator).scores, notices


def _examine(evaluator: Evaluator, trained: Spec, table: Table) -> Findings:
    scorer, features = evaluator.scorer, evaluator.scorer.predictor.features
    is_weighted = trained.weight and match_key(trained.weight) in map(match_key, table.names)
    spec = Spec(
        algorithm=trained.algorithm,
        target=trained.target,
        features=features,
        weight=trained.weight if is_weighted else None,
    )
    spec = match_columns(spec, table.names)
    raw = usable_rows(spec, (), table)
    target, classes = raw.target, scorer.predictor.classes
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
    rows = Rows(raw.table.renamed(features), target, raw.weight, np.arange(len(raw.table)))
    every_row = table.select(spec.features or []).renamed(features)
    _, doubts = InputChecker(scorer.encoder).examine(every_row)
    return Findings(evaluator.tally(rows), raw.unlabelled, doubts)
