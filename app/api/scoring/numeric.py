"""Reads a JSON array of numbers straight into a matrix, with no Python object for each value.

It takes only bodies that it is sure of. All others, valid or not, are left to the schema's path,
which alone refuses anything.
"""

from typing import Any

import numpy as np

from models_core.arrays import Floats

try:
    import simdjson
except ImportError:  # It has no build for the newest Pythons.
    simdjson = None  # type: ignore[assignment]

FEWEST_BYTES = 1_500
"""In a shorter body, the checks here cost more than they save."""

_SCALARS = (str, int, float, bool, type(None))


def split_numeric_rows(body: bytes) -> tuple[dict[str, Any], Floats] | None:
    """The fields beside `rows`, and `rows` itself if it is a full rectangle of numbers."""
    if simdjson is None or len(body) < FEWEST_BYTES or not body.startswith(b"{"):
        return None
    # simdjson flattens any nesting in silence, so count the arrays: one, and one for each row.
    arrays = np.count_nonzero(np.frombuffer(body, np.uint8) == ord("["))
    if arrays < 2:
        return None
    try:
        document: Any = simdjson.Parser().parse(body)
        fields = {key: document[key] for key in document}
        rows: Any = fields.pop("rows")
        values = np.frombuffer(rows.as_buffer(of_type="d"))
        (width,) = set(map(len, rows))
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return None
    has_repeated_key = len(document) != len(fields) + 1
    if has_repeated_key or not all(isinstance(value, _SCALARS) for value in fields.values()):
        return None
    if not width or arrays != len(rows) + 1:
        return None
    return fields, values.reshape(-1, width)
