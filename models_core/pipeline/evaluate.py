"""A trained model's metrics on new labelled rows."""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Self

import numpy as np

from models_core.data.blocks import Blocks
from models_core.data.table import Coded, Table, match_key
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.encoding import UNSEEN, class_finder
from models_core.features.rows import (
    Rows,
    as_blocks,
    unlabelled_notices,
    usable_rows,
)
from models_core.metrics.evaluator import Errors, Evaluator, Outcomes
from models_core.model import Model
from models_core.records.results import Scores
from models_core.schema.checks import no_rows
from models_core.schema.spec import Spec

GAPS = {
    "missing_values": "Missing numbers in {} were replaced by the training mean.",
    "unseen_category": "Levels of {} that training never saw count as the training average.",
}


@dataclass(frozen=True)
class Findings:
    tally: Errors | Outcomes
    unlabelled: int
    gaps: set[tuple[str, str]]
    """Warning codes, each with a column."""

    def __add__(self, other: Self) -> Self:
        tally = add(self.tally, other.tally)
        return type(self)(tally, self.unlabelled + other.unlabelled, self.gaps | other.gaps)


def evaluate(model: Model, data: Table | Blocks[Table]) -> tuple[Scores, list[Notice]]:
    """The rows are weighted if they have the column that weighted the training."""
    evaluator = Evaluator(model.scorer(), np.array(model.prior))
    spec = model.spec.model_copy(update={"features": model.predictor.features, "categorical": []})
    found = as_blocks(data).aggregate(partial(_examine, evaluator, spec), add)
    if not found.tally.rows:
        raise no_rows(spec)
    notices = unlabelled_notices(spec.target, found.unlabelled)
    for code, message in GAPS.items():
        if columns := [name for name in model.predictor.features if (code, name) in found.gaps]:
            notices.append(
                Notice(code=code, message=message.format(listing(columns)), columns=columns)
            )
    return found.tally.measured(evaluator).scores, notices


def _examine(evaluator: Evaluator, spec: Spec, table: Table) -> Findings:
    if spec.weight is not None and match_key(spec.weight) not in map(match_key, table.names):
        spec = spec.model_copy(update={"weight": None})
    raw = usable_rows(spec, (), table)
    # The model's own spelling of the names, which may differ from the table's in letter case.
    features = raw.table.renamed(evaluator.scorer.predictor.features)
    target, classes = raw.target, evaluator.scorer.predictor.classes
    if isinstance(target, Coded):
        found = class_finder(classes or []).recode(target)
        if len(unknown := target.codes[found == UNSEEN]):
            raise DataError(
                "unknown_class",
                f"The target {quote(spec.target)} holds {quote(target.levels[unknown[0]])}, but "
                f"the model's classes are {listing(classes or [])}. Correct or remove such rows.",
            )
        target = found.astype(np.float64)
    rows = Rows(features, target, raw.weight, np.arange(len(features)))
    return Findings(evaluator.tally(rows), raw.unlabelled, _gaps(evaluator, features))


def _gaps(evaluator: Evaluator, table: Table) -> set[tuple[str, str]]:
    encoder = evaluator.scorer.encoder
    missing = np.isnan(table.matrix(encoder.number_names)).any(axis=0)
    unseen = (encoder.encode(table, complete=True).levels == UNSEEN).any(axis=0)
    return set(
        [("missing_values", encoder.numeric[at].name) for at in np.flatnonzero(missing)]
        + [("unseen_category", encoder.categorical[at].name) for at in np.flatnonzero(unseen)]
    )
