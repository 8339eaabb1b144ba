"""What the API leaves in the queue for a trainer."""

from collections.abc import Iterator
from typing import Self

from app.tables.options import ReadOptions
from app.tables.profile import DatasetProfile
from models_core.data.table import match_key
from models_core.errors import Notice
from models_core.schema.spec import Spec


class TrainingJob(Spec):
    """A spec, with what `like` adds. It extends one, as an older release queued a bare spec."""

    reread: ReadOptions | None = None
    """The decimal mark and the codes for a blank to read the stored cells by."""
    notices: list[Notice] = []
    """Warnings for the model, which were found as the request was accepted."""

    @classmethod
    def of(cls, spec: Spec, **more: object) -> Self:
        return cls.model_validate({f: getattr(spec, f) for f in spec.model_fields_set} | more)

    def spec(self) -> Spec:
        given = self.model_fields_set & set(Spec.model_fields)
        return Spec.model_validate({field: getattr(self, field) for field in given})


def as_reread(profile: DatasetProfile, read: ReadOptions, spec: Spec) -> DatasetProfile:
    """The profile of a table that had been read with these options. Its own proofs stand."""
    reread = profile.model_copy(deep=True)
    for column in reread.layout.columns:
        if read.decimal and column.reading and not column.reading.decimal_is_known:
            column.reading.decimal, column.reading.decimal_is_known = read.decimal, True
    if read.missing_values:
        reread.missing_values = read.missing_values
        settled = list(_pass_over_words(reread, spec))
        reread.warnings = [
            each
            for each in reread.warnings
            if each.code != "sentinel_value" and each not in settled
        ]
    return reread


def _pass_over_words(profile: DatasetProfile, spec: Spec) -> Iterator[Notice]:
    """Words among numbers may be codes for a blank. The loader refuses any that is not."""
    labelled = set(map(match_key, spec.label_columns))
    for column, stored in zip(profile.columns, profile.layout.columns, strict=True):
        invalid = stored.invalid_cells
        if (
            invalid
            and stored.spelled
            and not invalid.nested
            and match_key(column.name) not in labelled
        ):
            stored.invalid_cells = None
            yield invalid.problem
