"""What must hold before an alias moves: its callers still work, or the model is better."""

import asyncio
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.context import Context
from app.db.models import StoredModel
from app.documents import Name
from app.errors import Refusal
from app.services.comparison import Comparison, compare_on_dataset, model_of
from app.services.compatibility import AliasChange, changes
from app.services.datasets import read_dataset
from models_core.errors import DataError, Notice
from models_core.metrics.comparison import Metric
from models_core.options import Strict

Requirement = Literal["compatible", "better"]

_UNMOVED = "The alias has not moved."
_NOTHING_COMPARED = Notice(
    code="nothing_compared",
    message="The alias is new, so `require` had no model to check this one against. If it should "
    "have existed, check its name.",
)


class Guard(Strict):
    require: Requirement | Annotated[list[Requirement], Field(max_length=2)] = []
    """`compatible`: callers would not break. `better`: the new model wins a comparison with the
    present one on `dataset_id`, which neither was trained on. A list asks for both. If unmet, it is
    a 409 and nothing moves."""
    dataset_id: Name | None = None
    """For `better`: labelled rows that neither model was trained on."""
    metric: Metric | None = None
    """For `better`: the loss to compare, as in `POST /compare`."""

    @property
    def requirements(self) -> list[Requirement]:
        return self.require if isinstance(self.require, list) else [self.require]

    @model_validator(mode="after")
    def _check_that_better_has_rows(self) -> Self:
        if "better" in self.requirements and self.dataset_id is None:
            raise ValueError('`require: "better"` needs a `dataset_id` to compare the models on')
        if "better" not in self.requirements and (self.dataset_id, self.metric) != (None, None):
            raise ValueError('`dataset_id` and `metric` need `require: "better"`')
        return self


class Checks(BaseModel):
    """What is kept with a switch."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    require: list[Requirement] = []
    """What was checked and found to hold. Nothing is, where the alias had no model before."""
    dataset_id: str | None = None
    """The dataset on which the new model had to be better."""
    comparison: Comparison | None = None
    """What that comparison found. The old model is the first, and the new one the second."""
    warnings: list[Notice] = []
    """Where the old model's callers may break, and what the comparison warned of."""


async def check_switch(
    context: Context, old: StoredModel | None, new: StoredModel, guard: Guard
) -> Checks:
    """Raises a 409 if the guard is unmet. With no old model, nothing is checked or claimed."""
    if old is None:
        if guard.dataset_id is not None:
            await asyncio.to_thread(read_dataset, context, guard.dataset_id)
        return Checks(warnings=[_NOTHING_COMPARED] if guard.requirements else [])
    checks = Checks(require=guard.requirements, dataset_id=guard.dataset_id)
    found = await asyncio.to_thread(_changes, old, new, is_guarded=bool(checks.require))
    breaks = [change.notice.message for change in found if change.is_breaking]
    if breaks and "compatible" in checks.require:
        raise Refusal(409, "alias_incompatible", " ".join([_UNMOVED, *breaks]))
    checks.warnings = [change.notice for change in found]
    if guard.dataset_id is not None:
        if unlike := [change.notice.message for change in found if not change.is_comparable]:
            raise _not_better("The two cannot be compared.", *unlike)
        checks.comparison = await _won(context, old.id, new.id, guard.dataset_id, guard.metric)
        codes = {notice.code for notice in checks.warnings}
        checks.warnings += [n for n in checks.comparison.warnings if n.code not in codes]
    return checks


async def _won(
    context: Context, old: str, new: str, dataset_id: str, metric: Metric | None
) -> Comparison:
    try:
        comparison = await compare_on_dataset(context, [old, new], dataset_id, metric)
    except DataError as error:
        if error.code != "models_not_comparable":
            raise
        raise _not_better(error.detail) from None
    if seen := [notice.message for notice in comparison.warnings if notice.code == "training_data"]:
        raise _not_better(*seen)
    if comparison.better != new:
        raise _not_better(comparison.summary, *(notice.message for notice in comparison.warnings))
    return comparison


def _changes(old: StoredModel, new: StoredModel, *, is_guarded: bool) -> list[AliasChange]:
    after = model_of(new)
    try:
        return changes(model_of(old), after)
    except Refusal:
        if is_guarded:
            raise
        # Moving the alias is the remedy for a damaged model, so it must not be refused.
        return []


def _not_better(*reasons: str) -> Refusal:
    fault = "The new model (the second) is not shown to be better than the present one (the first)."
    return Refusal(409, "alias_not_better", " ".join([_UNMOVED, fault, *reasons]))
