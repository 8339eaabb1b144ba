"""A stored dataset as the blocks that a model scores, read by the rules of its training."""

import os
import pickle
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from app.settings import Settings
from app.tables.names import find_columns, spellings
from app.tables.profile import DatasetProfile, number_field, text_field
from app.tables.scoring_input.rows import RequiredColumns
from app.tables.store.dataset import (
    DatasetColumn,
    Field,
    columns_of,
    field_of,
    in_own_format,
    loaders_of,
    reading_rules,
    training_fields,
)
from models_core.columns.cells import are_numbers, numbers_of_labels
from models_core.columns.parsing import NO_RULES, ReadingRules
from models_core.errors import DataError, Notice, quote
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.spec import Spec
from models_core.table import BLANK, Coded, Table

Loaders = list[Callable[[], Table]]


class _Wanted(NamedTuple):
    """How a model reads one column."""

    holds_numbers: bool
    rules: ReadingRules
    words_are_blank: bool
    """Whether NA and the like are blanks among its labels."""


class _StoredFields(NamedTuple):
    """Where a wanted column's cells are stored: as numbers, as text, or some as each."""

    wanted: _Wanted
    numbers: Field | None
    text: Field | None


def evaluation_loaders(
    url: str, profile: DatasetProfile, model: Model, notices: list[Notice] | None = None
) -> Loaders:
    """Loads the model's inputs, its target and any weight, under the model's names.

    It adds to `notices` where a reading could surprise.
    """
    required = RequiredColumns.by(model.predictor, model.spec)
    required.add_optional_in(columns_of(profile))
    return _as_scored(url, profile, required, model.spec.target, notices)


def input_loaders(url: str, profile: DatasetProfile, predictor: Predictor) -> Loaders:
    """Loads the model's inputs alone, under the model's names."""
    return _as_scored(url, profile, RequiredColumns.by(predictor, None), None, None)


def _as_scored(
    url: str,
    profile: DatasetProfile,
    required: RequiredColumns,
    target: str | None,
    notices: list[Notice] | None,
) -> Loaders:
    """Gives the values that a scoring job would read from the dataset's upload.

    The stored blocks are quicker, and serve wherever they are sure to hold the same numbers.
    """
    columns = columns_of(profile)
    found = find_columns(required.numbers, columns)
    is_read_alike = not profile.read.get("date_format") and all(
        _is_read_alike(columns[own], required.inputs[name].rules, profile)
        for name, own in found.items()
    )
    if profile.kept_upload is None or is_read_alike:
        return _loaders(url, profile, _wanted(required), target)
    # These load pyarrow, which the API's process may never need.
    import fsspec

    from app.tables.scoring_input.files import from_upload

    # Metrics take two passes, so the blocks wait on disk. The file goes when its loaders do.
    spool, loaders = tempfile.TemporaryFile(), Loaders()  # noqa: SIM115
    found_notices: dict[tuple[str, ...], Notice] = {}
    with fsspec.open(f"{url.removesuffix('.parquet')}.upload") as upload:
        for _, table, own_notices in from_upload(upload, profile, required, Settings()):
            start = spool.tell()
            pickle.dump(table, spool)
            loaders.append(partial(_unspool, spool, start, spool.tell() - start))
            found_notices = {(n.code, *n.columns): n for n in own_notices} | found_notices
    spool.flush()
    if notices is not None:
        notices += found_notices.values()
    return loaders


def _is_read_alike(column: DatasetColumn, rules: ReadingRules, profile: DatasetProfile) -> bool:
    """Whether a model's rules give each cell the number that the dataset stored for it."""
    stored, mark = column.stored, profile.read.get("decimal") or rules.decimal
    if column.profile.type == "boolean":
        return True
    if not stored.reading or stored.invalid_cells or stored.reading.has_both_marks:
        return False
    return mark == stored.reading.decimal or not (
        mark or stored.spelled or stored.reading.decimal == ","
    )


def _unspool(spool: IO[bytes], start: int, size: int) -> Table:
    table: Table = pickle.loads(os.pread(spool.fileno(), size, start))
    return table


def _wanted(required: RequiredColumns) -> dict[str, _Wanted]:
    return {
        name: _Wanted(column.holds_numbers, column.rules, are_numbers(column.known_labels))
        for name, column in required.inputs.items()
    }


def validation_loaders(
    url: str, profile: DatasetProfile, training: DatasetProfile, spec: Spec
) -> Loaders:
    """Loads a test set by the training set's types and rules.

    It may lack any column but the target, since the model may turn out not to need it.
    """
    rules, columns = reading_rules(training, spec), columns_of(training)
    fields = training_fields(training, spec)
    present = spellings([field.name for field in fields], columns_of(profile))
    fields = [field for field in fields if present[field.name] or field.name == spec.target]
    found = find_columns([field.name for field in fields], columns)
    wanted = {}
    for field in fields:
        is_numeric = columns[found[field.name]].profile.type == "number"
        wanted[field.name] = _Wanted(not field.levels, rules.get(field.name, NO_RULES), is_numeric)
    return _loaders(url, profile, wanted, spec.target)


def _loaders(
    url: str, profile: DatasetProfile, wanted: Mapping[str, _Wanted], target: str | None
) -> Loaders:
    columns, sources = columns_of(profile), {}
    for name, own in find_columns(list(wanted), columns).items():
        column = columns[own]
        if (invalid := column.stored.invalid_cells) and invalid.nested:
            raise DataError(invalid.problem.code, invalid.problem.message)
        if wanted[name].holds_numbers:
            sources[name] = _number_source(name, column, wanted[name])
        else:
            field = field_of(name, column, is_category=True, is_target=name == target)
            if field.levels != "integer":
                field = field._replace(words_are_blank=wanted[name].words_are_blank)
            sources[name] = _StoredFields(wanted[name], None, in_own_format(field, column, profile))
    fields = [field for s in sources.values() for field in (s.numbers, s.text) if field]
    return [partial(_load, load, sources) for load in loaders_of(url, profile, fields)]


def _number_source(name: str, column: DatasetColumn, wanted: _Wanted) -> _StoredFields:
    """The dataset's own numbers stand, but for cells that it could not read or had to guess."""
    stored, rules = column.stored, wanted.rules
    numbers = Field(name, number_field(column.at), None)
    # A NUL is in no column's name.
    text = Field(f"{name}\0", text_field(column.at), "text")
    if column.profile.type != "number":
        return _StoredFields(wanted, None, text)
    reading, holds = stored.reading, f"Column {quote(column.profile.name)} holds"
    if reading and not rules.accepts_unit(reading.unit):
        fault = rules.wrong_unit()
        raise DataError(fault.code, f"{holds} values in {reading.unit}, {fault.why}")
    if reading and reading.ambiguous and rules.decimal not in (None, reading.decimal):
        if not stored.spelled or stored.labels == "float":
            detail = f"{holds} {reading.ambiguous}, which the model reads with a decimal comma."
            raise DataError("ambiguous_number", f"{detail} Upload it again with `read.decimal`.")
        return _StoredFields(wanted, None, text)
    if reading and reading.has_both_marks and rules.decimal:
        return _StoredFields(wanted, None, text)
    if stored.invalid_cells and not (stored.spelled and rules.missing_values):
        raise DataError(stored.invalid_cells.problem.code, stored.invalid_cells.problem.message)
    return _StoredFields(wanted, numbers, text if stored.invalid_cells else None)


def _load(load: Callable[[], Table], sources: Mapping[str, _StoredFields]) -> Table:
    block = load()
    stored_numbers = dict(zip(block.number_names, block.numbers.T, strict=True))
    numbers, coded = [], {}
    for name, source in sources.items():
        wanted, text = source.wanted, block.coded[source.text.name] if source.text else None
        if text and not wanted.holds_numbers:
            coded[name] = wanted.rules.labels_without_codes(text)
            continue
        values = stored_numbers[name] if source.numbers else np.full(len(block), np.nan)
        if text:
            unread = Coded(np.where(np.isnan(values), text.codes, BLANK), text.levels)
            from_text = numbers_of_labels(unread, name, block.start, wanted.rules)
            values = np.where(np.isnan(values), from_text, values)
        numbers.append(wanted.rules.without_codes(values))
    matrix = np.array(numbers).reshape(len(numbers), len(block)).T
    return Table(tuple(sources), matrix, coded, block.start)
