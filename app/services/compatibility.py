"""What the callers of one model would notice if another answered them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from models_core.columns.base import Input
from models_core.columns.date import DateCells
from models_core.columns.date_parsing import ISO
from models_core.columns.number import NumericInput
from models_core.columns.parsing import NO_RULES, ReadingRules
from models_core.drift.reference import Distribution
from models_core.errors import Notice, listing, quote
from models_core.importing import rules_withdrawn
from models_core.metrics.comparison import have_same_classes
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.records import RegressionScores
from models_core.table import Table, match_key

RARE_LEVELS_LOST = 0.25
"""Rare levels count together, if so much more of the rows is lost than chance would explain."""
LEAST_LEVEL_ROWS = 5
LEAST_LEVELS_LOST = 0.02
"""The share of the old training rows whose levels the new model may lack."""
MOST_LEVELS_LOST = 0.5
"""With more lost, one of the two cannot read any rows that they are compared on."""
UNIT_FACTOR, TELLING_ROWS, MOST_UNIT_FACTOR = 3.0, 200, 20.0
"""Values that are so many times larger or smaller, in so many rows, are in another unit."""


class Span(NamedTuple):
    """Where most of a column's training values lie."""

    low: float
    high: float
    is_steady: bool
    """Whether nothing shows that they move with time."""


class AliasChange(NamedTuple):
    notice: Notice
    is_breaking: bool = True
    """Whether `require: "compatible"` refuses it."""
    is_comparable: bool = True
    """Whether the same rows mean the same to both models. If not, `"better"` refuses it."""


def changes(old: Model, new: Model) -> list[AliasChange]:
    """What the old model's callers would notice if the new one answered them."""
    return [
        *_answer_changes(old, new),
        *_column_changes(old, new),
        *_order_changes(old.predictor, new.predictor),
    ]


def _change(
    code: str, message: str, columns: list[str] | None = None, *, is_comparable: bool = True
) -> AliasChange:
    notice = Notice(code=code, message=message, columns=columns or [])
    return AliasChange(notice, is_comparable=is_comparable)


def _answer_changes(old: Model, new: Model) -> Iterator[AliasChange]:
    before, after = old.predictor, new.predictor
    if before.task != after.task:
        yield _change(
            "task_changed",
            f"The new model is a {after.task} of {quote(new.spec.target)}, and the old one a "
            f"{before.task} of {quote(old.spec.target)}, so callers get another kind of answer.",
            is_comparable=False,
        )
        return
    if match_key(old.spec.target) != match_key(new.spec.target):
        yield _change(
            "target_changed",
            f"The new model predicts {quote(new.spec.target)}, and the old one "
            f"{quote(old.spec.target)}, so its answers may mean something else.",
            [new.spec.target],
            is_comparable=False,
        )
    elif before.task == "regression" and (why := _other_target_unit(old, new)):
        yield _change(
            "target_changed",
            f"The new model predicts {quote(new.spec.target)} {why}, so callers would misread its "
            "answers. Convert the target, and train again.",
            [new.spec.target],
            is_comparable=False,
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
            is_comparable=have_same_classes(old, new),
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
            "The new model had no test rows, so `interval` is refused. Train it with some, or "
            "import it with a dataset.",
        )
    for withdrawn in rules_withdrawn(before, after):
        yield _change("answers_withdrawn", withdrawn)


def _column_changes(old_model: Model, new_model: Model) -> Iterator[AliasChange]:
    old, new = old_model.predictor, new_model.predictor
    by_name = {match_key(c.name): c for c in old.inputs} | {c.name: c for c in old.inputs}
    pairs = [(by_name.get(c.name) or by_name.get(match_key(c.name)), c) for c in new.inputs]
    if added := [column.name for before, column in pairs if before is None]:
        yield _change(
            "new_required_column",
            f"The new model needs {listing(added)}, which the old one did not, so rows without "
            "that are refused. Have callers send it first.",
            added,
        )
    shared = [(before, column) for before, column in pairs if before]
    rows = _fewest_rows(old_model, new_model)
    scales = _scales(old_model), _scales(new_model)
    units = {
        c.name: why
        for before, c in shared
        if (
            why := _other_unit(before.rules, c.rules)
            or _other_scale(scales[0].get(before.name), scales[1].get(c.name), rows)
        )
    }
    reasons = units | {c.name: why for before, c in shared if (why := _misreading(before, c))}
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
            f"or misread.{others} Write the cells as the old model's were, and train with `like`.",
            [*reasons],
            is_comparable=not units,
        )
    if lost := {c.name: found for before, c in shared if (found := _lost_levels(before, c, rows))}:
        name, levels = next(iter(lost.items()))
        others = f" It also lacks levels of {listing([*lost][1:])}." if len(lost) > 1 else ""
        yield _change(
            "levels_changed",
            f"The new model does not know {listing(list(levels))} in {quote(name)}, which made up "
            f"{sum(levels.values()):.0%} of the old one's rows, so callers that send them get the "
            f"column's average.{others} Spell them as before, or train on rows that have them.",
            [*lost],
            is_comparable=all(sum(own.values()) < MOST_LEVELS_LOST for own in lost.values()),
        )


def _fewest_rows(*models: Model) -> int:
    """A model that was imported with no dataset has no rows, and no figure that rests on them."""
    return min((model.rows for model in models if model.rows), default=1)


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
    if lost := [code for code in before.missing_values if not after.is_code(code)]:
        return f"without taking {listing(lost)} for a blank"
    return None


def _lost_levels(old: Input, new: Input, rows: int) -> dict[str, float]:
    """The old levels that the new input does not know, with their shares, the commonest first."""
    shares = old.level_shares()
    labels = [label for label in shares if label][: -1 if old.pooled_labels else None]
    if not labels or not new.is_one_hot:
        return {}
    found = new.values(Table.from_columns({new.name: labels}))
    count = len(new.known_labels)
    lost = [label for label, at in zip(labels, found, strict=True) if not 0 <= at < count]
    # A rare level is missing from other rows by chance, which halves with each further row it had.
    by_chance = sum(
        shares[label] / 2 ** min(max(shares[label] * rows - 1, 0), 60) for label in labels
    )
    is_beyond_chance = sum(map(shares.__getitem__, lost)) > by_chance + RARE_LEVELS_LOST
    if len(lost) < len(labels) and not is_beyond_chance:
        lost = [label for label in lost if shares[label] >= min(LEAST_LEVEL_ROWS / rows, 0.1)]
    lost.sort(key=lambda label: -shares[label])
    is_much = sum(shares[label] for label in lost) >= LEAST_LEVELS_LOST
    return {label: shares[label] for label in lost} if is_much else {}


def _other_unit(before: ReadingRules, after: ReadingRules) -> str | None:
    if after.accepts_unit(before.unit):
        return None
    return f"in {after.unit or 'plain numbers'}, not in {before.unit}"


def _other_target_unit(old: Model, new: Model) -> str | None:
    rules = (model.predictor.role_readings.get(model.spec.target, NO_RULES) for model in (old, new))
    rows = _fewest_rows(old, new)
    return _other_unit(*rules) or _other_scale(_target_scale(old), _target_scale(new), rows)


def _scales(model: Model) -> dict[str, Span]:
    """Where most of each number's training values lie. A clock moves on, so it is left out."""
    inputs, reference = model.predictor.inputs, model.reference
    found = {}
    for at, column in enumerate(inputs):
        own = reference.columns[at] if reference else None
        if isinstance(column, NumericInput) and not (own and own.is_clock):
            # Under a long tail, the extremes are mostly luck.
            middle = own.quantiles([0.1, 0.9]) if own and _is_even(own) else None
            low, high = middle or (column.minimum, column.maximum)
            found[column.name] = Span(low, high, is_steady=not (own and own.persistence))
    return found


def _is_even(own: Distribution) -> bool:
    """Whether no bin holds so many rows that its quantiles are unknown."""
    return 2 * max(own.counts, default=0) <= sum(own.counts) and not own.bins.is_discrete


def _target_scale(model: Model) -> Span | None:
    """The mean, give or take the mean distance from it. A trend may carry it anywhere."""
    train = model.metrics.train or model.metrics.test
    if not isinstance(train, RegressionScores) or not train.baseline or not train.baseline.mae:
        return None
    return Span(model.prior[0] - train.baseline.mae, model.prior[0] + train.baseline.mae, False)


def _other_scale(old: Span | None, new: Span | None, rows: int) -> str | None:
    """Another unit changes both the values' size and their spread. Few rows must show more."""
    if not old or not new or old.low == old.high or new.low == new.high:
        return None
    sizes = [max(-span.low, span.high) for span in (old, new)]
    ratios = sizes[1] / sizes[0], (new.high - new.low) / (old.high - old.low)
    factor = max(min(ratios), 1 / max(ratios))
    least = min(UNIT_FACTOR ** max(math.sqrt(TELLING_ROWS / rows), 1), MOST_UNIT_FACTOR)
    if old.is_steady and new.is_steady and (new.low > old.high or new.high < old.low):
        least /= 2
    if factor < least:
        return None
    now, was = (f"{span.low:.3g} to {span.high:.3g}" for span in (new, old))
    return f"on another scale (mostly {now}, not {was})"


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
