"""Reads a file's column by a model's rules: `ReadingRules.number`, for all its cells at once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.tables.column_types.parsing import Parsed
from models_core.arrays import Floats, Mask
from models_core.columns.parsing import FLAGS, DecimalMark, ReadingRules


def read_numbers(parsed: Parsed, rules: ReadingRules) -> tuple[Floats, Mask]:
    """Gives the values, with NaN for a blank, and marks the cells that the rules refuse."""
    cells = parsed.cells
    preferred, other = parsed.by_mark(rules.decimal or ".")
    values = preferred if other is preferred else np.where(np.isnan(preferred), other, preferred)
    is_refused = np.isnan(values) & ~parsed.missing
    if parsed.unit_codes is not None:
        is_accepted = np.array([rules.accepts_unit(unit) for unit in parsed.units])
        is_refused |= ~is_accepted[parsed.unit_codes]
    if rules.decimal is None:
        is_refused |= are_ambiguous(parsed, ",")
    if rules.flags and is_refused.any():
        lowered = pc.ascii_lower(cells.text)
        for word, number in FLAGS.items():
            is_word = pc.equal(lowered, word).to_numpy(zero_copy_only=False)
            values, is_refused = np.where(is_word, number, values), is_refused & ~is_word
    if rules.missing_values and (cells.is_text or is_refused.any()):
        codes = pa.array(rules.missing_values, pa.string())
        is_code = pc.is_in(cells.text, codes).to_numpy(zero_copy_only=False)
        values, is_refused = np.where(is_code, np.nan, values), is_refused & ~is_code
    return rules.without_codes(values), is_refused


def are_ambiguous(parsed: Parsed, sign: DecimalMark) -> Mask:
    """Marks the cells in which this sign could be a decimal mark or could separate thousands."""
    as_decimal, as_separator = parsed.by_mark(sign)
    return np.abs(as_decimal) < np.abs(as_separator)
