"""The reference that later rows are compared with, from a seeded sample of the training rows."""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Ints
from models_core.data.blocks import draws
from models_core.data.splits import EVERY_ROW, TEST, Part
from models_core.data.table import Table
from models_core.drift.learning import learn_reference
from models_core.drift.reference import Reference
from models_core.drift.samples import compacted, joined
from models_core.errors import DataError
from models_core.features.rows import Rows
from models_core.inputs.text import text_inputs
from models_core.metrics.evaluator import Evaluator
from models_core.pipeline.learning.fitted import PartitionFit
from models_core.pipeline.opening.dataset import Dataset
from models_core.records.results import CalibrationBin
from models_core.schema.predictor import Predictor

MOST_ROWS = 5_000
"""Their shares are within about 0.02 of the whole table's, and an alarm needs 0.1."""
LEAST_ROWS = 1_000
SAMPLE_CELLS = 100_000


class _Drawn(NamedTuple):
    keys: NDArray[np.uint64]
    table: Table
    groups: Ints | None


def training_reference(
    data: Dataset, served: PartitionFit, trial: Evaluator | None, calibration: list[CalibrationBin]
) -> Reference | None:
    """`trial` holds the fit that never saw the test rows. Values that overflow give None."""
    predictor = served.predictor
    sample, groups = _sample(data, EVERY_ROW, predictor)
    held_out = None
    if trial and text_inputs(predictor.inputs):
        tested = trial.scorer.predictor
        held_out = tested, _sample(data, TEST, tested)[0]
    try:
        return learn_reference(
            data.spec,
            predictor,
            sample,
            training_rows=data.split.count(EVERY_ROW),
            freedom=served.smoothing.freedom if served.smoothing else None,
            calibration=calibration,
            groups=groups if data.spec.validation.group else None,
            held_out=held_out,
        )
    except DataError:
        return None


def _sample(data: Dataset, part: Part, predictor: Predictor) -> tuple[Table, int | None]:
    """The rows with the least random keys, the same for any blocks; and their number of groups."""
    size = min(max(SAMPLE_CELLS // max(len(predictor.inputs), 1), LEAST_ROWS), MOST_ROWS)
    if text_inputs(predictor.inputs):
        size = LEAST_ROWS
    # The margin makes a shortfall all but impossible.
    share = (size + 6 * size**0.5) / data.split.count(part)
    blocks = data.rows(part, predictor.features, share)
    drawn = blocks.aggregate(partial(_draw, data.spec.seed), add)
    chosen = np.argsort(np.concatenate([block.keys for block in drawn]))[:size]
    return joined([block.table for block in drawn]).take(chosen), _count_groups(drawn, chosen)


def _draw(seed: int, rows: Rows) -> list[_Drawn]:
    return [_Drawn(draws(rows.serials, seed), compacted(rows.table), rows.groups)]


def _count_groups(drawn: Sequence[_Drawn], chosen: Ints) -> int | None:
    groups = [block.groups for block in drawn if block.groups is not None]
    return len(np.unique(np.concatenate(groups)[chosen])) if groups else None
