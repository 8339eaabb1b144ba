"""`like`: what a training takes from an earlier model, and how its data is read."""

from dataclasses import dataclass
from typing import Self

from app.services.models import not_ready
from app.storage.models import StoredModel
from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.inputs.numerals import DecimalMark
from models_core.schema.inheritance import Precedent

LAYOUT = {"delimiter", "encoding", "sheet", "header", "names"}
"""The `read` options that hold for each file from one source, as does a count in `skip_rows`.
The numbers of lines to leave out, and `keep_totals`, speak of one file alone."""


@dataclass(frozen=True)
class Parent:
    """The model that `like` names. It is small, as it goes to a helper."""

    id: str
    precedent: Precedent
    layout: ReadOptions
    decimal: DecimalMark | None
    """The mark of its numbers, if training showed one and no other."""
    missing_values: list[str | float]

    @classmethod
    def of(cls, stored: StoredModel) -> Self:
        if stored.model is None:
            raise not_ready(stored)
        predictor, read = stored.model.predictor, stored.read_options(ReadOptions)
        rules = [*(column.rules for column in predictor.inputs), *predictor.role_readings.values()]
        marks = {rule.decimal for rule in rules if rule.decimal}
        kept = LAYOUT | ({"skip_rows"} if isinstance(read.skip_rows, int) else set())
        return cls(
            stored.id,
            Precedent.of(stored.model.spec, predictor),
            ReadOptions(**read.model_dump(include=kept, exclude_defaults=True)),
            marks.pop() if len(marks) == 1 else None,
            list(dict.fromkeys(code for rule in rules for code in rule.missing_values)),
        )

    def read_options(self, stated: ReadOptions, *, with_layout: bool) -> ReadOptions:
        """A point is not passed on here, as it would refuse a file that proves to have commas."""
        given = stated.model_dump(exclude_unset=True, exclude_none=True)
        inherited = self.layout.model_dump(exclude_defaults=True) if with_layout else {}
        if stated.header or stated.names:
            inherited = {k: value for k, value in inherited.items() if k not in ("header", "names")}
        cells = {
            "missing_values": self.missing_values,
            "decimal": "," if self.decimal == "," else None,
        }
        return stated.model_copy(update=inherited | cells | given)

    def rereading(self, profile: DatasetProfile) -> ReadOptions | None:
        """The rules that a dataset lacks, as it was read before anything named this model."""
        codes = [] if profile.missing_values else self.missing_values
        is_in_doubt = any(
            c.reading and not c.reading.decimal_is_known for c in profile.layout.columns
        )
        decimal = self.decimal if self.decimal == "," and is_in_doubt else None
        if not codes and not decimal:
            return None
        return ReadOptions().model_copy(update={"decimal": decimal, "missing_values": codes})
