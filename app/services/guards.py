"""What must hold before an alias moves: its callers still work, or the model is better."""

import asyncio
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.context import Context
from app.db.models import StoredModel
from app.documents import Name
from app.errors import Refusal
from app.services.comparison import Comparison, compare_on_dataset, model_of
from app.services.datasets import read_dataset
from models_core.columns.base import Input
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import ISO
from models_core.columns.parsing import is_same_unit
from models_core.errors import DataError, Notice, listing, quote
from models_core.metrics.comparison import Metric
from models_core.model import Model
from models_core.options import Strict
from models_core.predictor import Predictor
from models_core.table import match_key

Requirement = Literal["compatible", "better"]

_UNMOVED = "The alias has not moved."


class AliasChange(NamedTuple):
    notice: Notice
    is_breaking: bool = True
    """Whether `require: "compatible"` refuses it."""


def changes(old: Model, new: Model) -> list[AliasChange]:
    return [
        *_answer_changes(old, new),
        *_column_changes(old.predictor, new.predictor),
        *_order_changes(old.predictor, new.predictor),
    ]


class Guard(Strict):
    require: Requirement | Annotated[list[Requirement], Field(max_length=2)] = []
    """`compatible`: callers would not break. `better`: the new model wins a comparison with the
    present one on `dataset_id`. A list asks for both. If unmet, it is a 409 and nothing moves."""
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
    """What the switch was guarded by."""
    dataset_id: str | None = None
    """The dataset on which the new model had to be better."""
    comparison: Comparison | None = None
    """What that comparison found. The old model is the first, and the new one the second."""
    warnings: list[Notice] = []
    """Where the old model's callers may break, and what the comparison warned of."""


async def check_switch(
    context: Context, old: StoredModel | None, new: StoredModel, guard: Guard
) -> Checks:
    """Raises a 409 if the guard is unmet. With no old model to fall short of, it is met."""
    checks = Checks(require=guard.requirements, dataset_id=guard.dataset_id)
    if old is None:
        if guard.dataset_id is not None:
            await asyncio.to_thread(read_dataset, context, guard.dataset_id)
        return checks
    found = await asyncio.to_thread(_changes, old, new, is_guarded=bool(checks.require))
    breaks = [change.notice.message for change in found if change.is_breaking]
    if breaks and "compatible" in checks.require:
        raise Refusal(409, "alias_incompatible", " ".join([_UNMOVED, *breaks]))
    checks.warnings = [change.notice for change in found]
    if guard.dataset_id is not None:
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
    if comparison.better != new:
        raise _not_better(comparison.summary, *(notice.message for notice in comparison.warnings))
    return comparison


def _change(code: str, message: str, columns: list[str] | None = None) -> AliasChange:
    return AliasChange(Notice(code=code, message=message, columns=columns or []))


def _answer_changes(old: Model, new: Model) -> Iterator[AliasChange]:
    before, after = old.predictor, new.predictor
    if before.task != after.task:
        yield _change(
            "task_changed",
            f"The new model is a {after.task} of {quote(new.spec.target)}, and the old one a "
            f"{before.task} of {quote(old.spec.target)}, so callers get another kind of answer.",
        )
        return
    if match_key(old.spec.target) != match_key(new.spec.target):
        yield _change(
            "target_changed",
            f"The new model predicts {quote(new.spec.target)}, and the old one "
            f"{quote(old.spec.target)}, so its answers may mean something else.",
            [new.spec.target],
        )
    # To Python, true is 1; to a caller it is not.
    was, now = ([(isinstance(c, bool), c) for c in p.classes or []] for p in (before, after))
    if was != now:
        effect = "callers get labels that they do not know, or miss some that they expect"
        if set(was) == set(now):
            effect = "probabilities come in another order, and a threshold may speak of another"
        yield _change(
            "classes_changed",
            f"The new model's classes are {listing(after.classes or [])}, and the old one's "
            f"{listing(before.classes or [])}, so {effect}.",
            [new.spec.target],
        )
    if before.has_probabilities and not after.has_probabilities:
        yield _change(
            "answers_withdrawn",
            "The new model has no probabilities, so /probability and `threshold` are refused. "
            "Train it with `options.calibrate`.",
        )
    if before.nonconformity and not after.nonconformity:
        yield _change(
            "answers_withdrawn",
            "The new model had no test rows, so `interval` is refused. Train it with some.",
        )


def _column_changes(old: Predictor, new: Predictor) -> Iterator[AliasChange]:
    by_name = {match_key(c.name): c for c in old.inputs} | {c.name: c for c in old.inputs}
    pairs = [(by_name.get(c.name) or by_name.get(match_key(c.name)), c) for c in new.inputs]
    if added := [column.name for before, column in pairs if before is None]:
        yield _change(
            "new_required_column",
            f"The new model needs {listing(added)}, which the old one did not, so rows without "
            "that are refused. Have callers send it first.",
            added,
        )
    reasons = {c.name: why for before, c in pairs if before and (why := _misreading(before, c))}
    if reasons:
        name, why = next(iter(reasons.items()))
        others = (
            f" It also reads {listing([*reasons][1:])} differently."
            if reasons.keys() - {name}
            else ""
        )
        yield _change(
            "reading_changed",
            f"The new model reads {quote(name)} {why}, so cells that callers send may be refused "
            f"or misread.{others} Train with `like` to keep the old model's reading.",
            [*reasons],
        )


def _misreading(old: Input, new: Input) -> str | None:
    """How the new input would read a cell differently, in words that follow the column's name."""
    if _sort_of_cell(old) != _sort_of_cell(new):
        return f"as {_sort_of_cell(new)}, not as {_sort_of_cell(old)}"
    if isinstance(old, DateCells) and isinstance(new, DateCells):
        is_still_read = old.format == new.format or (old.format == ISO and new.reader.accepts_iso)
        if not is_still_read:
            return f"in the format {new.format}, not {old.format}"
    before, after = old.rules, new.rules
    # Release 1.0.0 kept no rules, so nothing is known of its callers' marks.
    has_comma = after.decimal == ","
    if old.holds_numbers and old.reading and (before.decimal == ",") != has_comma:
        return "with a decimal comma" if has_comma else "without its decimal comma"
    if before.unit and after.unit and not is_same_unit(before.unit, after.unit):
        return f"in {after.unit}, not in {before.unit}"
    if lost := [code for code in before.missing_values if not after.is_code(code)]:
        return f"without taking {listing(lost)} for a blank"
    return None


def _sort_of_cell(column: Input) -> str:
    if column.is_time:
        return "dates"
    return "numbers" if column.holds_numbers else "labels"


def _order_changes(old: Predictor, new: Predictor) -> Iterator[AliasChange]:
    before, after = (list(map(match_key, model.array_columns)) for model in (old, new))
    has_new_column = not set(map(match_key, new.features)) <= set(map(match_key, old.features))
    # Arrays of the same width would be misread in silence. Otherwise they are refused, which
    # counts only where the columns have no names to be sent by.
    is_silent = len(before) == len(after)
    if before == after or (has_new_column and not is_silent):
        return
    is_unnamed = before == [f"x{at + 1}" for at in range(len(before))]
    message = (
        f"An array row must now be {listing(new.array_columns)}, and not "
        f"{listing(old.array_columns)}, so callers that send arrays are "
        f"{'misread' if is_silent else 'refused'}. Rows sent as objects are not affected."
    )
    yield AliasChange(Notice(code="array_order_changed", message=message), is_silent or is_unnamed)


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
