"""Tests whether the text that `transform.auto` found is worth what it costs the other columns.

The fit with text has no pairs, no log link and only coarse curves, and a column of names or
addresses seldom makes up for those.
"""

from models_core.data.splits import EVERY_ROW, TEST, TRAIN
from models_core.errors import DataError, Notice, listing
from models_core.inputs.kinds import KINDS
from models_core.pipeline.learning.calibration import MIN_ROWS_FOR_FOLDS
from models_core.pipeline.learning.cross_validation import Loss, held_out_losses
from models_core.pipeline.learning.partition_fit import learn
from models_core.pipeline.opening.dataset import Dataset
from models_core.pipeline.progress import whole_job
from models_core.schema.additive_checks import is_additive
from models_core.schema.text_checks import declared_text

ENOUGH_HELD_ROWS = 300
"""Folds are tried until they have held out so many rows."""


def unhelpful_text(data: Dataset) -> list[str]:
    """The text columns, if folds of the training rows are predicted better without them."""
    spec = data.spec
    texts = [name for name, kind in data.kinds.items() if KINDS[kind].has_words]
    others = [name for name in data.kinds if name not in texts]
    is_asked_for = declared_text(spec) or not set(texts).isdisjoint(spec.features or [])
    if is_asked_for or not (texts and others and is_additive(spec)):
        return []
    part = TRAIN if data.split.count(TEST) and not data.has_separate_test else EVERY_ROW
    if data.split.count(part) < MIN_ROWS_FOR_FOLDS or len(data.classes or []) > data.limits.classes:
        return []
    with_text, without_text, progress = Loss(), Loss(), whole_job(None)
    try:
        for training in reversed(data.split.without_each_fold(part, "transform.auto")):
            fold = data.fit_inputs(training)
            rivals = [learn(data, own, progress).predictor for own in (fold, fold.keeping(others))]
            first, second = held_out_losses(data, fold, rivals)
            with_text, without_text = with_text + first, without_text + second
            if with_text.rows >= ENOUGH_HELD_ROWS:
                break
    except DataError:
        # There are too few groups or times for folds, or one of the two fits does not apply.
        return []
    return texts if without_text.total < with_text.total else []


def unhelpful_text_notice(names: list[str]) -> Notice:
    message = (
        f"Left out {listing(names)}: held-out rows were predicted better without this text, which "
        "rules out pairs and the log link. To use it anyway, give it the kind `text` in `columns`."
    )
    return Notice(code="free_text_column", message=message, columns=names)
