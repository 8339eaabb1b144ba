"""What must hold before an alias moves: its callers still work, or the model is better."""

import asyncio
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.context import Context
from app.db.aliases import StoredAlias
from app.db.models import StoredModel
from app.documents import Name
from app.errors import Refusal
from app.services.comparison import Comparison, compare_on_dataset, model_of
from app.services.compatibility import AliasChange, changes
from app.services.datasets import read_dataset
from app.services.log_comparison import compare_on_log
from app.services.logged_rows import DEFAULT_DAYS, Days, open_log
from models_core.errors import DataError, Notice
from models_core.metrics.comparison import Metric
from models_core.options import Strict

Requirement = Literal["compatible", "better"]

MOST_REFUSED = 0.01
"""A model that refuses a larger share of the logged rows is not better, whatever its loss."""

_UNMOVED = "The alias has not moved."
_WITHOUT_CELLS = {"training_rows_left_out", "weak_comparison", "classes_changed"}
"""The warnings of a comparison that quote no row."""
_NOTHING_COMPARED = Notice(
    code="nothing_compared",
    message="The alias is new, so `require` had no model to check this one against. If it should "
    "have existed, check its name.",
)


class Guard(Strict):
    require: Requirement | Annotated[list[Requirement], Field(max_length=2)] = []
    """`compatible`: callers would not break. `better`: the new model wins a comparison with the
    present one, on `dataset_id` or else on the alias's logged outcomes. A list asks for both. If
    unmet, it is a 409 and nothing moves."""
    dataset_id: Name | None = None
    """For `better`: labelled rows that neither model was trained on."""
    days: Days | None = None
    """For `better` on the log: take the answers of so many days; 30 if left out."""
    metric: Metric | None = None
    """For `better`: the loss to compare, as in `POST /compare`."""

    @property
    def requirements(self) -> list[Requirement]:
        return self.require if isinstance(self.require, list) else [self.require]

    @model_validator(mode="after")
    def _check_the_options_of_better(self) -> Self:
        is_given = (self.dataset_id, self.days, self.metric) != (None, None, None)
        if is_given and "better" not in self.requirements:
            raise ValueError('`dataset_id`, `days` and `metric` need `require: "better"`')
        if self.dataset_id is not None and self.days is not None:
            raise ValueError("`days` is for the alias's log, so it cannot go with `dataset_id`")
        return self


class Checks(BaseModel):
    """What is kept with a switch."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    require: list[Requirement] = []
    """What was checked and found to hold. Nothing is, where the alias had no model before."""
    dataset_id: str | None = None
    """The dataset on which the new model had to be better; null where the log served."""
    comparison: Comparison | None = None
    """What that comparison found. The old model is the first, and the new one the second."""
    warnings: list[Notice] = []
    """Where the old model's callers may break, and what the comparison warned of."""


async def check_switch(
    context: Context,
    alias: StoredAlias | None,
    old: StoredModel | None,
    new: StoredModel,
    guard: Guard,
) -> Checks:
    """Raises a 409 if the guard is unmet. With no old model, nothing is checked or claimed."""
    if "better" in guard.requirements and not (guard.dataset_id or (alias and alias.kept_log)):
        detail = '`require: "better"` needs a `dataset_id`, or an alias with a log, to compare on.'
        raise Refusal(422, "invalid_request", detail)
    if alias is None or old is None:
        if guard.dataset_id is not None:
            await asyncio.to_thread(read_dataset, context, guard.dataset_id)
        return Checks(warnings=[_NOTHING_COMPARED] if guard.requirements else [])
    checks = Checks(require=guard.requirements, dataset_id=guard.dataset_id)
    found = await asyncio.to_thread(_changes, old, new, is_guarded=bool(checks.require))
    breaks = [change.notice.message for change in found if change.is_breaking]
    if breaks and "compatible" in checks.require:
        raise Refusal(409, "alias_incompatible", " ".join([_UNMOVED, *breaks]))
    checks.warnings = [change.notice for change in found]
    if "better" in checks.require:
        if unlike := [change.notice.message for change in found if not change.is_comparable]:
            raise _not_better("The two cannot be compared.", *unlike)
        checks.comparison = await _won(context, alias.name, old, new, guard)
        if guard.dataset_id is None:
            checks.comparison.warnings = list(map(_without_cells, checks.comparison.warnings))
        codes = {notice.code for notice in checks.warnings}
        checks.warnings += [n for n in checks.comparison.warnings if n.code not in codes]
    return checks


def challenger_notice(new: StoredModel, challenger: StoredModel) -> Notice | None:
    """Says why, if the challenger can no longer share callers with the alias's new model."""
    for change in _changes(challenger, new, is_guarded=False):
        if not change.is_comparable or change.notice.code == "classes_changed":
            message = (
                "The challenger's share is now 0, as its answers would not mean the same as the "
                f"new model's ({change.notice.code}). Set another challenger, or none."
            )
            return Notice(code="nothing_compared", message=message)
    return None


def _without_cells(notice: Notice) -> Notice:
    """An alias's history is kept beyond the reach of erasure and expiry."""
    if notice.code in _WITHOUT_CELLS:
        return notice
    message = "Some logged rows drew this warning. Its details quote them, so are not kept."
    return Notice(code=notice.code, message=message, columns=notice.columns)


async def _won(
    context: Context, name: str, old: StoredModel, new: StoredModel, guard: Guard
) -> Comparison:
    try:
        if guard.dataset_id is None:
            comparison = await _on_the_log(context, name, old, new, guard)
        else:
            ids = [old.id, new.id]
            comparison = await compare_on_dataset(context, ids, guard.dataset_id, guard.metric)
    except DataError as error:
        if error.code != "models_not_comparable":
            raise
        raise _not_better(error.detail) from None
    if seen := [notice.message for notice in comparison.warnings if notice.code == "training_data"]:
        raise _not_better(*seen)
    if comparison.better != new.id:
        raise _not_better(comparison.summary, *(notice.message for notice in comparison.warnings))
    return comparison


async def _on_the_log(
    context: Context, name: str, old: StoredModel, new: StoredModel, guard: Guard
) -> Comparison:
    opened, days = replace(await open_log(context, name), serving=old), guard.days or DEFAULT_DAYS
    comparison, notices, refused_share = await context.query_in_helper(
        opened.size, compare_on_log, opened, new, days, guard.metric
    )
    reasons = [notice.message for notice in notices]
    if refused_share > MOST_REFUSED:
        raise _not_better(f"It refuses {refused_share:.0%} of the logged rows.", *reasons)
    if comparison is None:
        lack = f"The last {days:g} days have no logged rows with outcomes to compare them on."
        raise _not_better(lack, *reasons)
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
