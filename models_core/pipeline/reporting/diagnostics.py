"""Samples of rows: for conformal prediction, for the report's plots and for advice."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.data.splits import EVERY_ROW, TEST, Part
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows
from models_core.inputs.base import Input
from models_core.inputs.text import text_inputs
from models_core.metrics.evaluator import Evaluator
from models_core.pipeline.opening.dataset import Dataset, FittedInputs

SCORED_ROWS = 10_000
SAMPLE_ROWS = 1_000
LEAST_SAMPLE_ROWS = 200
SAMPLE_CELLS = 50_000


@dataclass(frozen=True)
class Sample:
    """A random sample of the training table, as the inputs read it."""

    inputs: list[Input]
    columns: Floats
    """Inputs × rows, in random order: each input's values, with NaN for a missing number."""
    target: Floats
    serials: Floats
    """Each row's number among all the usable rows."""

    @classmethod
    def of(cls, encoder: Encoder, described: Floats) -> Self:
        """`described` comes from `describe_rows`."""
        serials, target, columns = described[:, 0], described[:, 1], described[:, 2:].T
        return cls([*encoder.numbers.inputs, *encoder.others], columns, target, serials)

    def by_name(self, names: list[str]) -> dict[str, list[float | None] | list[str]]:
        """The cells of these columns."""
        wanted = set(names)
        return {
            column.name: column.cells_of(values)
            for column, values in zip(self.inputs, self.columns, strict=True)
            if column.name in wanted
        }


def draw_sample(data: Dataset, fitted_inputs: FittedInputs) -> Sample:
    size = min(max(SAMPLE_CELLS // len(fitted_inputs.inputs), LEAST_SAMPLE_ROWS), SAMPLE_ROWS)
    encoder = Encoder(fitted_inputs.inputs)
    if text_inputs(fitted_inputs.inputs):
        # The scores of these rows are stored too, and there is one for each class.
        size = min(size, SAMPLE_CELLS // len(fitted_inputs.prior))
    describe = partial(describe_rows, encoder)
    return Sample.of(encoder, data.sample(EVERY_ROW, fitted_inputs.names, size, describe))


def describe_rows(encoder: Encoder, rows: Rows) -> Floats:
    """For each row: its serial number, its target, and each input's value."""
    encoded = encoder.encode(rows.table, complete=True)
    # Texts come as objects. They stay out, as the sample is stored with the model.
    others = [np.zeros(len(v)) if v.dtype == object else v for v in encoded.others]
    return np.column_stack([rows.serials, rows.target, encoded.numbers, *others])


def score_sample(data: Dataset, evaluator: Evaluator, sample: Sample) -> Floats:
    """Rows × scores for the sample's rows, which the same seed draws again."""
    names = evaluator.scorer.predictor.features
    return data.sample(EVERY_ROW, names, len(sample.target), evaluator.scores)


def draw_predictions(
    data: Dataset, evaluator: Evaluator, part: Part, size: int
) -> tuple[Floats, Floats]:
    """A regression's target and its prediction, for a sample of the part's rows."""
    names = evaluator.scorer.predictor.features
    target, means = data.sample(part, names, size, partial(_predictions, evaluator)).T
    return target, means


def _predictions(evaluator: Evaluator, rows: Rows) -> Floats:
    return np.column_stack([rows.target, evaluator.means(rows)])


def nonconformity(data: Dataset, evaluator: Evaluator) -> list[float]:
    """The nonconformity scores of a sample of the test rows, in rising order."""
    names = evaluator.scorer.predictor.features
    return sorted(
        data.sample(TEST, names, SCORED_ROWS, partial(_nonconformity, evaluator)).tolist()
    )


def _nonconformity(evaluator: Evaluator, rows: Rows) -> Floats:
    return evaluator.scorer.nonconformity(evaluator.scores(rows), rows.target)
