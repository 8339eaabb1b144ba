"""The kind that `transform.auto` gives a column of which the request says nothing."""

import re

from models_core.inputs.date_formats import looks_like_dates
from models_core.inputs.kinds import default_kind
from models_core.inputs.numerals import is_missing
from models_core.pipeline.opening.scan import ColumnScan
from models_core.schema.additive_checks import is_additive
from models_core.schema.spec import Spec
from models_core.schema.text_checks import may_choose_text

LEAST_DATE_SHARE = 0.8
"""Where so many labels are dates, the others are mistakes, and are refused by row."""
DATE_EXAMPLES = 30
FIRST_COMPACT_DATE, LAST_COMPACT_DATE = 1900_01_01, 2100_01_01


def guess_kind(spec: Spec, scan: ColumnScan, name: str) -> str:
    holds_numbers = name in scan.tally.positions
    if not spec.transform.auto:
        return default_kind(holds_numbers)
    if _holds_compact_dates(scan, name) if holds_numbers else _holds_dates(scan, name):
        return "date"
    if may_choose_text(spec) and scan.tally.is_free_text(name):
        return "text"
    return "curve" if holds_numbers and is_additive(spec) else default_kind(holds_numbers)


def _holds_dates(scan: ColumnScan, name: str) -> bool:
    examples = list(dict.fromkeys(scan.tally.first_cells[name]))
    examples = [label for label in examples if not is_missing(label)][:DATE_EXAMPLES]
    if all(map(_is_year_span, examples)):
        return False
    dates = [label for label in examples if looks_like_dates([label])]
    return bool(dates) and len(dates) >= LEAST_DATE_SHARE * len(examples)


def _is_year_span(label: str) -> bool:
    """Such as the school year 2011-12, which would otherwise be read as December 2011."""
    span = re.fullmatch(r"[0-9]{2}([0-9]{2})[-/]([0-9]{2})", label)
    return span is not None and (int(span[1]) + 1) % 100 == int(span[2])


def _holds_compact_dates(scan: ColumnScan, name: str) -> bool:
    """Such as 20240131. An amount whose least and greatest values both spell dates is rare."""
    numbers, at = scan.tally.numbers, scan.tally.positions[name]
    ends = float(numbers.minimum[at]), float(numbers.maximum[at])
    if not all(FIRST_COMPACT_DATE <= end <= LAST_COMPACT_DATE and end.is_integer() for end in ends):
        return False
    return name not in scan.id_values and looks_like_dates([int(end) for end in ends])
