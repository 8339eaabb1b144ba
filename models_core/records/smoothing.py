"""What the fit of an additive model chose, and how sure it is of each curve and pair."""

from models_core.records.record import Record


class SmoothTerm(Record):
    """One penalised term: a curve, a part of a date, a category's levels, or a pair."""

    columns: list[str]
    """The column, or the two of a pair."""
    parts: list[str | None]
    """For each of those that is a date: `trend`, `season`, `weekday` or `hour`."""
    freedom: float
    """Its effective degrees of freedom: near 0 where it shrank away, and near 1 for a line."""
    std_errors: list[list[float]]
    """For each score, of the centred effect at each knot, level or cell."""


class Smoothing(Record):
    terms: list[SmoothTerm]
    """One for each penalised term."""
    freedom: float
    """The effective degrees of freedom of the whole model."""
    choices: list[str]
    """What was chosen, in sentences."""
