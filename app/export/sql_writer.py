"""The steps of `models_core.writer.Writer`, in SQL. Scores are one expression for each score."""

from collections.abc import Sequence

from app.export import sql_reading
from app.export.sql_query import Query
from app.export.sql_text import at_largest, case, lookup, number, total
from models_core.arrays import Floats
from models_core.inputs.category import CategoryInput
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.number import NumericInput

EXP_LIMIT = 500
"""PostgreSQL raises an error where EXP, or a product with its result, overflows or underflows."""
NOTHING = ""
"""An effect that adds nothing to its score."""


class SqlWriter:
    language = "SQL"

    def __init__(self, query: Query) -> None:
        self.query = query

    def read_number(self, column: NumericInput, blank: float) -> str:
        return sql_reading.read_number(self.query, column, blank)

    def read_level(self, column: CategoryInput) -> str:
        return sql_reading.read_level(self.query, column)

    def indicators(self, level: str, average: Sequence[float]) -> list[str]:
        return [lookup(level, {at: 1, UNSEEN: share}) for at, share in enumerate(average, 1)]

    def scale(self, value: str, weights: Floats) -> list[str]:
        return [f"{number(weight)} * {value}" if weight else NOTHING for weight in weights]

    def look_up(self, level: str, table: Floats) -> list[str]:
        effects = []
        for values in table.T:
            by_level = {at: value for at, value in enumerate(values[:UNSEEN]) if value}
            effect = lookup(level, by_level | {UNSEEN: values[UNSEEN]})
            effects.append(effect if values.any() else NOTHING)
        return effects

    def exp(self, scores: list[str]) -> list[str]:
        return [_within_exp_limit(z, below="0", between=f"EXP({z})", above="NULL") for z in scores]

    def both_sigmoids(self, score: list[str]) -> list[str]:
        (z,) = score
        return self.query.define_each("p", [_sigmoid(f"(-{z})"), _sigmoid(z)])

    def log_sigmoid(self, scores: list[str]) -> list[str]:
        return self.query.define_each("log", [_log_sigmoid(score) for score in scores])

    def softmax(self, scores: list[str]) -> list[str]:
        top = self.query.define("top", at_largest(scores, scores))
        odds = self.query.define_each("odds", [decay(f"{score} - {top}") for score in scores])
        whole = self.query.define("whole", total(odds))
        return self.query.define_each("p", [f"{part} / {whole}" for part in odds])


def decay(exponent: str) -> str:
    """EXP of a value that is not above zero."""
    return case((f"{exponent} < -{EXP_LIMIT}", "0"), otherwise=f"EXP({exponent})")


def _sigmoid(z: str) -> str:
    return _within_exp_limit(z, below="0", between=f"1 / (1 + EXP(-{z}))", above="1")


def _log_sigmoid(z: str) -> str:
    return _within_exp_limit(z, below=z, between=f"-LN(1 + EXP(-{z}))", above="0")


def _within_exp_limit(z: str, *, below: str, between: str, above: str) -> str:
    return case((f"{z} < -{EXP_LIMIT}", below), (f"{z} > {EXP_LIMIT}", above), otherwise=between)
