"""Which of two models predicts the same rows better. All of the work is done in a helper."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from pydantic import BaseModel, ConfigDict

from app.context import Context
from app.db.models import StoredModel
from app.services.datasets import run_on_dataset
from app.services.models import not_ready, read_model
from app.tables.profile import DatasetProfile
from models_core.arrays import Ints
from models_core.errors import Notice
from models_core.metrics.comparison import Metric, choose_metric
from models_core.model import Model
from models_core.table import Table

_METRIC_NAMES: dict[Metric, str] = {
    "log_loss": "log loss",
    "error_rate": "error rate",
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "deviance": "mean deviance",
}


class Comparison(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    models: list[str]
    """The two models' IDs in the order given, even if the request gave aliases."""
    rows: int
    """How many rows were compared."""
    metric: Metric
    """The loss that was compared. Lower is better."""
    weight: str | None
    """The column that weighted the rows, if any did."""
    losses: list[float]
    """Each model's mean loss."""
    difference: float
    """The second's loss less the first's, so it is negative where the second does better."""
    lower: float | None
    """The lower end of the difference's 95% interval. Null if there is only one row or group."""
    upper: float | None
    """The upper end of that interval."""
    better: str | None
    """The better model's ID; null if the interval includes 0, or it was trained on the rows."""
    summary: str
    """The result in words."""
    warnings: list[Notice]
    """What deserves a look, each with its remedy."""


async def read_ready(context: Context, names: Sequence[str]) -> list[StoredModel]:
    """Leaves the documents unparsed, for the helper."""
    found = [await asyncio.to_thread(read_model, context, name) for name in names]
    for stored in found:
        if stored.status != "ready":
            raise not_ready(stored)
    return found


async def compare_on_dataset(
    context: Context, names: Sequence[str], dataset_id: str, metric: Metric | None = None
) -> Comparison:
    stored = await read_ready(context, names)
    compare = partial(_of_dataset, stored, dataset_id, metric)
    return await run_on_dataset(context, dataset_id, compare)


def _of_dataset(
    stored: Sequence[StoredModel],
    dataset_id: str,
    metric: Metric | None,
    url: str,
    profile: DatasetProfile,
) -> Comparison:
    from app.tables.scoring_input.datasets import evaluation_loaders

    def read(model: Model) -> tuple[Sequence[Callable[[], Table]], Sequence[Notice]]:
        notices: list[Notice] = []
        return evaluation_loaders(url, profile, model, notices), notices

    return compare(stored, read, metric, profile.sha256, dataset_id)


def compare(
    stored: Sequence[StoredModel],
    read: Callable[[Model], tuple[Sequence[Callable[[], Table]], Sequence[Notice]]],
    metric: Metric | None,
    sha256: str | None = None,
    dataset_id: str | None = None,
    units: Ints | None = None,
) -> Comparison:
    """`read` gives the rows' blocks as one model reads them, and the reader's warnings."""
    # It is imported here, like the dataset's reader, so that the API process never loads SciPy.
    from models_core.training.compare import ORDINALS, compare_models, reading_for

    first, second = models = [model_of(each) for each in stored]
    # Unrelated models are refused as such, and not for a column that one of them misses.
    metric = choose_metric(first, second, metric)
    loaders, notices = [], list[Notice]()
    for at, model in enumerate(models):
        with reading_for(at):
            blocks, own_notices = read(model)
        loaders.append(blocks)
        notices += [notice for notice in own_notices if notice not in notices]
    found = compare_models(models, loaders, metric, units)
    trained = [
        saw or each.was_trained_on(dataset_id, sha256)
        for each, saw in zip(stored, found.saw_the_rows, strict=True)
    ]
    lower, upper = found.interval or (None, None)
    better, verdict = None, "neither model is clearly better"
    if lower is not None and upper is not None and not lower <= 0 <= upper:
        at = 0 if lower > 0 else 1
        better, verdict = stored[at].id, f"the {ORDINALS[at]} model is better"
        if trained[at]:
            better, verdict = (
                None,
                f"no winner can be named, as the {ORDINALS[at]} model has seen them",
            )
    comparison = Comparison(
        models=[each.id for each in stored],
        rows=found.losses.rows,
        metric=found.metric,
        weight=found.weight,
        losses=found.losses.means,
        difference=found.losses.difference,
        lower=lower,
        upper=upper,
        better=better,
        summary="",
        warnings=[*_training_notices(stored, trained), *notices, *found.notices],
    )
    comparison.summary = _in_words(comparison, verdict)
    return comparison


def model_of(stored: StoredModel) -> Model:
    if stored.model is None:
        raise not_ready(stored)
    return stored.model


def _training_notices(stored: Sequence[StoredModel], trained: Sequence[bool]) -> list[Notice]:
    ids = [each.id for each, was in zip(stored, trained, strict=True) if was]
    if not ids:
        return []
    ordinal = "first" if trained[0] else "second"
    subject = "Both models were" if all(trained) else f"The {ordinal} model, {ids[0]}, was"
    message = (
        f"{subject} trained on (or imported with) some or all of these rows, or rows of the same "
        "dates that cannot be told from them. That flatters a model. Compare on rows that neither "
        "saw."
    )
    return [Notice(code="training_data", message=message)]


def _in_words(comparison: Comparison, verdict: str) -> str:
    first, second = comparison.losses
    interval = ""
    if comparison.lower is not None and comparison.upper is not None:
        interval = f" (95% interval: {comparison.lower:+.3g} to {comparison.upper:+.3g})"
    rows = "1 row" if comparison.rows == 1 else f"{comparison.rows:,} rows"
    return (
        f"On {rows}, {verdict}. The {_METRIC_NAMES[comparison.metric]} is {first:.4g} for the "
        f"first and {second:.4g} for the second, a difference of "
        f"{comparison.difference:+.3g}{interval}."
    )
