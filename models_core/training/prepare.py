"""Decides which columns become inputs and of what kind, and says what was done to each."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import chain

from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.columns.date_detection import DATE_EXAMPLES, are_mostly_dates
from models_core.columns.date_parsing import NOT_A_DATE
from models_core.columns.kinds import KINDS, default_kind
from models_core.columns.levels import LevelCounts
from models_core.columns.names import is_named_like_id
from models_core.columns.parsing import is_missing
from models_core.columns.text import text_inputs
from models_core.columns.time_of_day import read_hours
from models_core.errors import DataError, Notice, listing, quote
from models_core.spec import Spec
from models_core.spec_checks import is_additive, may_choose_text
from models_core.training.scan import ColumnScan, keeps_every_level

FEW_TIMES = 6
"""So few different times of day, such as the starts of shifts, are levels."""

LARGEST_TERM = 1e150
"""The square of a term, summed over the rows, must still be a number."""
ID_SHARE = 0.9
FREE_TEXT_SHARE = 0.5
FREE_TEXT_WORDS = 4
FEW_ROWS = 10
"""In fewer rows, any category may have a different level in each."""

WHY_LEFT_OUT = {
    "constant_column": "Left out {}: the value never varies, so there is nothing to learn from.",
    "duplicate_column": "Left out {}: the values repeat an earlier column's",
    "id_column": "Left out {}: nearly every row has its own value, like an ID, which says nothing "
    "of new rows. If it is a measurement after all, name it in `features`.",
    "free_text_column": "Left out {}: this is free text, which seldom repeats. To learn from its "
    "words, give it the kind `text` in `columns`. `transform.auto` does so where the algorithm and "
    "its options take text.",
    "date_column": "Left out {}: a date is neither a number nor a category. To use its trend, "
    "season, weekday and hour, set `transform.auto` with linear or logistic regression.",
    "too_many_levels": "Left out {}: there are too many different values, each with too few rows. "
    "Group them into fewer levels. `transform.auto` takes up to a million.",
}


def guess_kind(spec: Spec, scan: ColumnScan, name: str, codes: Collection[str]) -> str:
    """The kind of a column for which the request states none."""
    holds_numbers = name in scan.columns.positions
    if not spec.transform.auto:
        return default_kind(holds_numbers)
    if holds_numbers and holds_compact_dates(scan, name):
        return "date"
    if not holds_numbers and name not in codes and _holds_dates(scan, name):
        return "date"
    if not holds_numbers and _holds_times(scan, name):
        return "time"
    if may_choose_text(spec) and scan.columns.is_free_text(name):
        return "text"
    return "curve" if holds_numbers and is_additive(spec) else default_kind(holds_numbers)


def holds_compact_dates(scan: ColumnScan, name: str) -> bool:
    """Whether a numeric column spells dates, and is not named like a code."""
    return name not in scan.id_values and spans_compact_dates(scan, name)


def spans_compact_dates(scan: ColumnScan, name: str) -> bool:
    """Whether the numbers spell days, as 20240131 does, or months, as 202401 does."""
    numbers, at = scan.columns.numbers, scan.columns.positions[name]
    return bool(numbers.minimum[at] < numbers.maximum[at]) and name not in scan.not_dates


def choose_kinds(
    spec: Spec, scan: ColumnScan, dates: list[str], codes: Collection[str] = ()
) -> tuple[dict[str, str], list[Notice]]:
    """The kind of each column that is worth using, and a warning for those that are not."""
    _check_sizes(spec, scan)
    kinds, declared = {}, spec.declared_kinds
    asked_for = _asked_for(spec)
    left_out = defaultdict(list, {"date_column": dates} if dates else {})
    chosen = {n: declared.get(n) or guess_kind(spec, scan, n, codes) for n in scan.names}
    for at, (name, kind) in enumerate(chosen.items()):
        code = _fault(spec, scan, chosen, asked_for, at)
        if KINDS[kind].is_one_hot and not code:
            code = _single_level_fault(spec, scan, name)
        if code:
            left_out[code].append(name)
        else:
            kinds[name] = kind
    notices = [_left_out_notice(code, names, scan) for code, names in left_out.items()]
    if not kinds:
        reasons = " ".join(notice.message for notice in notices)
        raise DataError("no_features", f"No column is left to learn from. {reasons}")
    if spec.transform.auto and not is_additive(spec):
        message = (
            f"With {spec.algorithm}, `transform.auto` chooses no curves, dates or pairs. For "
            "those, use the algorithm logistic."
        )
        notices.append(Notice(code="no_automatic_terms", message=message))
    return kinds, notices


def is_id(scan: ColumnScan, name: str) -> bool:
    """Whether a numeric column is named like an ID or a code, and nearly each row has its own."""
    values, present = scan.id_values.get(name), scan.rows - scan.columns.missing(name)
    if values is None or (values % 1).any() or (present < FEW_ROWS and not is_named_like_id(name)):
        return False
    return len(values) >= min(ID_SHARE * present, scan.columns.most_levels + 1)


def ids_of_copies(
    spec: Spec, scan: ColumnScan, kinds: dict[str, str], distinct: float
) -> list[Notice]:
    """A warning for the categories that are IDs once copies count as one of `distinct` rows."""
    counts = {n: scan.columns.levels.get(n) for n, kind in kinds.items() if KINDS[kind].is_one_hot}
    shares = {name: len(own.rows) / distinct for name, own in counts.items() if own}
    ids = [name for name, share in shares.items() if ID_SHARE <= share <= 1 / ID_SHARE]
    ids = [name for name in ids if name not in _asked_for(spec)]
    return [_left_out_notice("id_column", ids, scan)] if 0 < len(ids) < len(kinds) else []


def cleaning_notices(spec: Spec, scan: ColumnScan, inputs: list[Input]) -> list[Notice]:
    """Warns of the blanks that were filled, and the levels that were merged or pooled."""
    notices = []
    filled = [column.name for column in inputs if not column.is_smooth]
    if gaps := {name: count for name in filled if (count := scan.columns.missing(name))}:
        message = (
            f"Missing numbers in {listing([*gaps])} ({sum(gaps.values())} in all) were replaced "
            "by the column's mean. Fill them in if you know better values."
        )
        notices.append(Notice(code="missing_values", message=message, columns=[*gaps]))

    # The warning quotes values, and must not quote a whole text.
    texts = {column.name for column in text_inputs(inputs)}
    counted = {spec.target: scan.label_counts} | {
        column.name: counts
        for column in inputs
        if column.name not in texts and (counts := scan.columns.levels.get(column.name))
    }
    variants = {
        name: groups[0]
        for name, counts in counted.items()
        if counts.has_variants
        and (groups := [group for group in counts.spellings() if len(group) > 1])
    }
    if variants:
        example = next(iter(variants.values()))
        message = (
            f"Values of {listing([*variants])} that differ only in letter case or Unicode form "
            f"were merged, such as {quote(example[1])} into {quote(example[0])}. Rename any that "
            "should stay apart."
        )
        notices.append(Notice(code="merged_levels", message=message, columns=[*variants]))

    pooled = {c.name: len(c.pooled_labels) for c in inputs if c.pooled_labels}
    if pooled:
        message = (
            f"{sum(pooled.values())} rare levels of {listing([*pooled])} were pooled into one "
            "level for each column. Group them yourself. `transform.auto` keeps up to a million "
            "apart, and naming the column in `categorical` up to 1,000."
        )
        notices.append(Notice(code="pooled_levels", message=message, columns=[*pooled]))
    return notices


def _holds_dates(scan: ColumnScan, name: str) -> bool:
    examples = list(dict.fromkeys(scan.columns.first_cells[name]))
    examples = [label for label in examples if not is_missing(label)][:DATE_EXAMPLES]
    if all(map(_is_year_span, examples)):
        return False
    return are_mostly_dates(examples)


def _holds_times(scan: ColumnScan, name: str) -> bool:
    """Every cell must be one, as 25:10 shows that the others are minutes and seconds."""
    counts = scan.columns.levels[name]
    if not counts or len(counts.rows) <= FEW_TIMES:
        return False
    return all(read_hours(label) != NOT_A_DATE for label in counts.rows)


def _is_year_span(label: str) -> bool:
    """Such as the school year 2011-12, which would otherwise be read as December 2011."""
    span = re.fullmatch(r"[0-9]{2}([0-9]{2})[-/]([0-9]{2})", label)
    return span is not None and (int(span[1]) + 1) % 100 == int(span[2])


def _single_level_fault(spec: Spec, scan: ColumnScan, name: str) -> str | None:
    counts = scan.columns.levels[name]
    assert counts
    if keeps_every_level(spec):
        return None if len(counts.merged().rows) > 1 else "constant_column"
    column = CategoryInput.from_stats(name, counts, spec.column_options(name))
    if column.width:
        return None
    return "too_many_levels" if column.pooled else "constant_column"


def _check_sizes(spec: Spec, scan: ColumnScan) -> None:
    numbers = scan.columns.numbers
    largest = LARGEST_TERM ** (1 / spec.transform.degree)
    too_large = [
        name
        for name, at in scan.columns.positions.items()
        if max(numbers.maximum[at], -numbers.minimum[at]) > largest
    ]
    if scan.largest_target > LARGEST_TERM:
        too_large.append(spec.target)
    if too_large:
        raise DataError(
            "not_finite",
            f"The values of {listing(too_large)} are too large to fit at degree "
            f"{spec.transform.degree}. Express them in larger units.",
        )


def _fault(
    spec: Spec, scan: ColumnScan, kinds: dict[str, str], asked_for: set[str], at: int
) -> str | None:
    """Why the column at this place is of no use, if it is not."""
    name = scan.names[at]
    if KINDS[kinds[name]].is_smooth and not is_additive(spec):
        fault: str | None = "date_column"
    elif name in scan.columns.positions:
        fault = _number_fault(spec, scan, name, kinds[name], name in asked_for)
    elif not KINDS[kinds[name]].is_one_hot:
        counts = scan.columns.levels[name]
        fault = "constant_column" if counts and len(counts.rows) < 2 else None
    elif counts := scan.columns.levels[name]:
        fault = None if name in asked_for else _text_fault(name, counts)
    else:
        fault = "id_column" if is_named_like_id(name) else "too_many_levels"
    first = scan.twins[at]
    if not fault and first != at and not _fault(spec, scan, kinds, asked_for, first):
        return "duplicate_column"
    return fault


def _number_fault(
    spec: Spec, scan: ColumnScan, name: str, kind: str, is_asked_for: bool
) -> str | None:
    numbers, at = scan.columns.numbers, scan.columns.positions[name]
    low, high = numbers.minimum[at], numbers.maximum[at]
    # Without an intercept, a constant is the caller's own intercept.
    is_intercept = low == high != 0 and not spec.options.intercept
    # A curve gives a blank its own effect, so it can learn from a tick box of 1 or nothing.
    is_tick_box = low == high and KINDS[kind].is_smooth and scan.columns.missing(name) > 0
    if not low < high and not is_intercept and not is_tick_box:
        return "constant_column"
    return "id_column" if not is_asked_for and is_id(scan, name) else None


def _asked_for(spec: Spec) -> set[str]:
    return {*spec.declared_kinds, *(spec.features or []), *chain(*spec.transform.interactions)}


def _text_fault(name: str, counts: LevelCounts) -> str | None:
    levels = [level for level in counts.rows if level]
    present = counts.rows.total() - counts.rows[""]
    if len(levels) < 2 or len(levels) <= FREE_TEXT_SHARE * present:
        return None
    is_unique = len(levels) >= ID_SHARE * present
    words = sum(len(level.split()) for level in levels) / len(levels)
    if words >= FREE_TEXT_WORDS and (is_unique or len(levels) >= FEW_ROWS):
        return "free_text_column"
    return "id_column" if is_unique and (present >= FEW_ROWS or is_named_like_id(name)) else None


def _left_out_notice(code: str, names: list[str], scan: ColumnScan) -> Notice:
    message = WHY_LEFT_OUT[code].format(listing(names))
    if code == "duplicate_column":
        twins = dict(zip(scan.names, scan.twins, strict=True))
        message += f" ({listing([scan.names[twins[name]] for name in names])}). Keep only one."
    return Notice(code=code, message=message, columns=names)
