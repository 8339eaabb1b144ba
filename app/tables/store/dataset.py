"""A stored dataset: its checksums, the fields that a training needs, and loading their blocks."""

import os
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain
from operator import not_
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np

from app.tables.names import find_columns, name_key
from app.tables.profile import (
    DatasetProfile,
    LabelType,
    NumberReading,
    Seal,
    StoredColumn,
    number_field,
    text_field,
)
from models_core.columns.date_parsing import remembering, training_format
from models_core.columns.levels import FLAG_WORDS
from models_core.columns.names import is_named_like_id
from models_core.columns.parsing import (
    NO_RULES,
    SECONDS,
    ReadingRules,
    is_missing,
    plain_level,
)
from models_core.errors import DataError, Notice, quote
from models_core.spec import MOST_SENTINELS, Spec
from models_core.table import (
    BLANK,
    LARGEST_EXACT_INTEGER,
    LONGEST_NORMALISED,
    Coded,
    ColumnProfile,
    Label,
    Table,
    level_name,
    match_key,
)

_MAGIC = b"PAR1"
_LENGTH_AND_MAGIC_BYTES = 8
"""A Parquet file ends with its metadata, that metadata's length, and the magic bytes."""

LEAST_SEALED_BYTES = 1 << 20
"""A small file is sealed whole, since much of it is page headers, which have no checksums."""


CELLS_READ_AT_ONCE = 1 << 17

Levels = LabelType | Literal["level", "code"]
"""The type of a column's labels; for a feature, `level` if it is text and `code` if numeric."""

_FLAGS = {"true": True, "false": False}
_FLAG_PAIRS = (*FLAG_WORDS, ("true", "false"), ("1", "0"))
_AS_LABEL: dict[Levels, Callable[[Any], Label]] = {
    "integer": int,
    "float": float,
    "boolean": lambda text: _FLAGS.get(text.lower(), text),
    "text": level_name,
    # So that a term has one name, whichever system saved its accents.
    "level": lambda text: text if len(text) > LONGEST_NORMALISED else normalize("NFC", text),
    "code": plain_level,
}


LEAST_CLASS_SHARE = 0.1
"""Among numeric labels, words that are rarer than this are mistakes and not classes."""

MOST_CODE_CHARACTERS = 1 << 21

_NOT_FOR_TRAINING = {"title_rows", "leading_zeros"}
_ABOUT_MIXTURES = {"mixed_values", "not_a_number"}
_ABOUT_NUMBERS = {
    "date_as_number",
    "duration_values",
    "mixed_decimal_marks",
    "percent_values",
    "sentinel_value",
}


def seal_of(path: Path) -> Seal:
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        file.seek(file_bytes - _LENGTH_AND_MAGIC_BYTES)
        footer_bytes = int.from_bytes(file.read(4), "little") + _LENGTH_AND_MAGIC_BYTES
        tail_bytes = min(max(footer_bytes, LEAST_SEALED_BYTES), file_bytes)
        file.seek(file_bytes - tail_bytes)
        crc32 = zlib.crc32(file.read())
    return Seal(file_bytes=file_bytes, tail_bytes=tail_bytes, tail_crc32=crc32)


def checked_tail(file: IO[bytes], seal: Seal) -> bytes:
    """Gives the file's end, once its size and both its ends are as they were written."""
    if file.seek(0, os.SEEK_END) != seal.file_bytes:
        raise damaged("it no longer has the size that it was written with")
    file.seek(0)
    start = file.read(len(_MAGIC))
    file.seek(seal.file_bytes - seal.tail_bytes)
    tail = file.read(seal.tail_bytes)
    if start != _MAGIC or zlib.crc32(tail) != seal.tail_crc32:
        raise damaged("it fails its checksum")
    return tail


def damaged(sign: str) -> DataError:
    return DataError(
        "dataset_damaged",
        f"The dataset's stored file is damaged: {sign}. Upload the data again, or restore the "
        "file from a backup.",
    )


class Field(NamedTuple):
    """Says how to load one column."""

    name: str
    stored_as: str
    levels: Levels | None
    """The type of its levels, or None to load numbers."""
    words_are_blank: bool = False
    """Whether NA and the like mean "missing", as they do among numbers."""
    sentinels: tuple[float, ...] = ()
    """The numbers that are loaded as blanks."""
    date_format: str | None = None
    """That of `read.date_format`, for a column of dates."""

    @property
    def is_text(self) -> bool:
        return self.stored_as.startswith("text")


class StoredFile(NamedTuple):
    url: str
    seal: Seal | None
    """None for a file of version 1, which has no checksums."""

    @property
    def is_remote(self) -> bool:
        return "://" in self.url


def load_block(file: StoredFile, fields: tuple[Field, ...], index: int, rows: range) -> Table:
    """Raises `DataError` for a damaged file, and `OSError` for one that cannot be reached."""
    numbers = np.empty((sum(1 for field in fields if field.levels is None), len(rows)))
    places, coded = iter(numbers), {}
    for field, column in _read_columns(file, fields, index, len(rows)):
        rules = NO_RULES.overridden(None, field.sentinels)
        if field.levels:
            labels = _coded(column, field, _AS_LABEL[field.levels])
            labels = rules.labels_without_codes(labels)
            coded[field.name] = (
                remembering(labels, field.date_format) if field.date_format else labels
            )
        else:
            next(places)[:] = rules.without_codes(column.to_numpy())
    return Table(tuple(field.name for field in fields), numbers.T, coded, rows.start)


def _read_columns(
    file: StoredFile, fields: tuple[Field, ...], index: int, rows: int
) -> Iterator[tuple[Field, Any]]:
    """Reads a few columns at a time from a disk, to stay in the cache, or all in one fetch."""
    # The API imports this module to name its functions, and has no use for pyarrow.
    import pyarrow.parquet as pq

    step = len(fields) if file.is_remote else max(CELLS_READ_AT_ONCE // rows, 1)
    changed_at = 0 if file.is_remote else Path(file.url).stat().st_mtime_ns
    with _open(file) as source, _damage_named():
        parquet = pq.ParquetFile(
            source,
            metadata=_metadata(file, changed_at),
            read_dictionary=[field.stored_as for field in fields if field.is_text],
            pre_buffer=file.is_remote,
            page_checksum_verification=True,
        )
        for at in range(0, len(fields), step):
            some = fields[at : at + step]
            block = parquet.read_row_group(index, [f.stored_as for f in some], use_threads=False)
            block.validate(full=True)
            if len(block) != rows:
                raise damaged("a block has lost rows")
            yield from ((field, block[field.stored_as]) for field in some)


@contextmanager
def _damage_named() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, LookupError, UnicodeError) as error:
        # Arrow's own complaints about a file are plain OSErrors that have no error number.
        is_outage = isinstance(error, OSError) and (type(error) is not OSError or error.errno)
        if is_outage or isinstance(error, MemoryError):
            raise
        raise damaged("a block fails its checksum or cannot be decoded") from error


def coded_text(column: Any, as_label: Callable[[str], Label | None]) -> Coded:
    """Turns an Arrow dictionary array into levels and codes. `as_label` gives None for a blank."""
    labels = list(map(as_label, column.dictionary.to_pylist()))
    codes = column.indices.to_numpy()
    levels = [label for label in labels if label is not None]
    if len(levels) < len(labels):
        recoded = np.full(len(labels), BLANK, dtype=np.int32)
        recoded[np.array([label is not None for label in labels])] = np.arange(len(levels))
        codes = recoded[codes]
    return Coded(codes, levels)


def _coded(column: Any, field: Field, as_label: Callable[[Any], Label]) -> Coded:
    if field.is_text:
        is_blank = is_missing if field.words_are_blank else not_
        return coded_text(column.combine_chunks(), lambda t: None if is_blank(t) else as_label(t))
    coded = Coded.from_numbers(column.to_numpy())
    return Coded(coded.codes, [as_label(level) for level in coded.levels])


def _open(file: StoredFile) -> Any:
    import pyarrow as pa

    if not file.is_remote:
        return pa.OSFile(file.url)
    import fsspec

    files, path = fsspec.url_to_fs(file.url)
    # Reading ahead would fetch the neighbouring blocks too.
    return files.open(path, "rb", cache_type="none")


@lru_cache(maxsize=4)
def _metadata(file: StoredFile, changed_at: int) -> Any:
    """The footer grows with the blocks, so it is parsed again only if the file has changed."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with _open(file) as source:
        if file.seal is None:
            return pq.read_metadata(source)
        return pq.read_metadata(pa.BufferReader(checked_tail(source, file.seal)))


class DatasetColumn(NamedTuple):
    at: int
    profile: ColumnProfile
    stored: StoredColumn


def check_columns(profile: DatasetProfile, spec: Spec) -> None:
    """Refuses a training that would use cells that cannot be read, or a target that is unclear."""
    labelled = spec.label_columns
    for name, column in _used(columns_of(profile), spec).items():
        if name == spec.target and spec.is_classifier and name not in spec.declared_kinds:
            _check_one_pair(column.profile)
        invalid = column.stored.invalid_cells
        if not invalid:
            continue
        is_common = invalid.count >= LEAST_CLASS_SHARE * profile.rows
        is_asked_for = name != spec.target or name in spec.declared_kinds
        if name in labelled and not invalid.nested and (is_asked_for or is_common):
            continue
        remedy = ""
        if name not in spec.roles.values():
            remedy = " To train without the column, list it in `exclude`."
            if not invalid.nested:
                remedy += " To use it as categories, list it in `categorical`."
        raise DataError(invalid.problem.code, invalid.problem.message + remedy)


def _check_one_pair(target: ColumnProfile) -> None:
    """Refuses classes such as yes, no, 1 and 0, which a model could not score as two."""
    levels = {match_key(level_name(top.level)) for top in target.top_levels or []}
    pairs = [pair for pair in _FLAG_PAIRS if levels.issuperset(pair)]
    if len(pairs) > 1 and levels == set(chain(*pairs)):
        spelled = " and also ".join(f"{quote(yes)} and {quote(no)}" for yes, no in pairs)
        raise DataError(
            "similar_levels",
            f"The target {quote(target.name)} holds {spelled}, which may be the same two answers. "
            "Spell each answer in one way. If they are different classes, set "
            f"`columns.{target.name}.kind` to `category`.",
        )


def with_sentinels(profile: DatasetProfile, spec: Spec) -> Spec:
    """Adds the numbers that surely stand for a blank, and refuses to guess at others."""
    columns, labelled = columns_of(profile), _label_columns(profile, spec)
    stated = find_columns(list(spec.sentinels), columns, "unknown_column")
    sentinels = {own: spec.sentinels[name] for name, own in stated.items()}
    keys = {spec.validation.group, spec.validation.time, spec.options.cluster}
    for name, (_, column, stored) in _used(columns, spec).items():
        found, listed = stored.sentinels, sentinels.get(column.name)
        if not found or name in labelled or name in keys or listed == []:
            continue
        unread = [v for v in found.values if v not in (listed or [])]
        declared = NO_RULES.overridden(None, profile.missing_values).blank_codes
        if declared.issuperset(unread):
            continue
        if found.are_sure:
            sentinels[column.name] = [*(listed or []), *unread][:MOST_SENTINELS]
        elif listed is None:
            raise DataError("sentinel_value", f"{found.describe(name)} {found.choice(name)}")
    return spec.model_copy(update={"sentinels": sentinels}) if sentinels else spec


def training_notices(profile: DatasetProfile, spec: Spec) -> list[Notice]:
    """The reader's warnings that bear on this training."""
    columns = _used(columns_of(profile), spec)
    used = columns.keys()
    categories = _label_columns(profile, spec)
    notices = []
    for notice in profile.warnings:
        about = set(notice.columns)
        is_moot = (notice.code in _ABOUT_NUMBERS and about & categories) or (
            notice.code in _ABOUT_MIXTURES and about & categories & spec.declared_kinds.keys()
        )
        is_chosen = notice.code == "sentinel_value" and any(
            _were_chosen(columns_of(profile)[name], spec) for name in about
        )
        if notice.code not in _NOT_FOR_TRAINING and about <= used and not (is_moot or is_chosen):
            notices.append(notice)
    spellings = columns[spec.target].stored.spellings
    if spec.is_classifier and spellings and spellings.alike:
        alike = "; ".join(" and ".join(map(quote, texts)) for texts in spellings.alike)
        message = (
            f"The target {quote(spec.target)} spells one number in several ways, which count as "
            f"different classes: {alike}. If they are the same class, spell them alike."
        )
        notices.append(Notice(code="similar_levels", message=message, columns=[spec.target]))
    return notices


def _were_chosen(column: DatasetColumn, spec: Spec) -> bool:
    """Whether the request settled what a column's sentinels are, which leaves nothing to tell."""
    found, listed = column.stored.sentinels, spec.sentinels.get(column.profile.name)
    return listed is not None and not (listed and found and found.are_sure)


def column_profiles(profile: DatasetProfile, spec: Spec) -> list[ColumnProfile]:
    """The profiles as this training sees them: as labels, 1.1 and 1.10 are two values."""
    target = name_key(spec.target) if spec.is_classifier else None
    return [
        column.model_copy(update={"distinct": stored.spellings.distinct})
        if stored.spellings and name_key(column.name) == target
        else _without_sentinels(column, stored, spec)
        for column, stored in zip(profile.columns, profile.layout.columns, strict=True)
    ]


def _without_sentinels(column: ColumnProfile, stored: StoredColumn, spec: Spec) -> ColumnProfile:
    found, listed = stored.sentinels, spec.sentinels.get(column.name)
    if not found or listed == [] or column.name in spec.label_columns:
        return column
    if not (found.are_sure or set(found.values) <= set(listed or [])):
        return column
    distinct = column.distinct and column.distinct - len(found.values)
    counts = {"missing": column.missing + found.cells, "distinct": distinct}
    return column.model_copy(update=counts | found.model_dump(include={"minimum", "maximum"}))


def reading_rules(profile: DatasetProfile, spec: Spec) -> dict[str, ReadingRules]:
    """How each column of this training was read. A dataset of version 1 did not record it."""
    columns = _used(columns_of(profile), spec)
    if profile.layout.version == 1:
        listed = {name: spec.sentinels.get(own.profile.name) for name, own in columns.items()}
        return {name: NO_RULES.overridden(None, own) for name, own in listed.items() if own}
    codes = NO_RULES.overridden(None, profile.missing_values).missing_values
    if len(columns) * sum(map(len, codes)) > MOST_CODE_CHARACTERS:
        raise DataError(
            "too_many_codes",
            f"A model keeps `read.missing_values` for each of its {len(columns)} columns, which "
            f"may take {MOST_CODE_CHARACTERS} characters in all. Upload the file with fewer codes.",
        )
    rules = {}
    for name, column in columns.items():
        reading = column.stored.reading or NumberReading()
        rules[name] = ReadingRules(
            # A mark that was only assumed still counts if a value rests on it.
            decimal=reading.decimal if reading.decimal_is_known or reading.ambiguous else None,
            unit=SECONDS if reading.has_durations else reading.unit,
            missing_values=codes,
            flags=column.profile.type == "boolean",
        ).overridden(None, spec.sentinels.get(column.profile.name, []))
    return rules


def block_loaders(url: str, profile: DatasetProfile, spec: Spec) -> list[Callable[[], Table]]:
    return loaders_of(url, profile, training_fields(profile, spec))


def training_fields(profile: DatasetProfile, spec: Spec) -> list[Field]:
    """The features come first, so that they lie side by side in a block.

    A date that is no feature comes last, as the rows may still be tested by it.
    """
    labelled, columns = _label_columns(profile, spec), columns_of(profile)
    used = _used(columns, spec)
    places = {column.at for column in used.values()}
    is_open = not (spec.validation.random or spec.validation.time or spec.validation.group)
    for name, column in columns.items():
        if column.profile.type == "date" and column.at not in places and is_open:
            used[name] = column
    return [
        in_own_format(
            field_of(name, column, name in labelled, name == spec.target), column, profile
        )._replace(sentinels=tuple(spec.sentinels.get(column.profile.name, [])))
        for name, column in used.items()
    ]


def _label_columns(profile: DatasetProfile, spec: Spec) -> set[str]:
    """Those that the spec asks for, and the features that are codes, which a float would spoil."""
    warned = {n for each in profile.warnings if each.code == "leading_zeros" for n in each.columns}
    labelled = set(spec.label_columns)
    for name, (_, column, stored) in _used(columns_of(profile), spec).items():
        if stored.spelled and name not in spec.declared_kinds and name not in spec.roles.values():
            is_long_id = (column.maximum or 0) >= LARGEST_EXACT_INTEGER and is_named_like_id(name)
            if stored.holds_codes or column.name in warned or is_long_id:
                labelled.add(name)
    return labelled


def columns_of(profile: DatasetProfile) -> dict[str, DatasetColumn]:
    pairs = enumerate(zip(profile.columns, profile.layout.columns, strict=True))
    return {column.name: DatasetColumn(at, column, stored) for at, (column, stored) in pairs}


def _used(columns: dict[str, DatasetColumn], spec: Spec) -> dict[str, DatasetColumn]:
    """The features, and then the columns that have other roles, as the spec spells them."""
    roles = find_columns(list(dict.fromkeys(spec.roles.values())), columns, "unknown_column")
    offered = find_columns(spec.feature_names(list(columns)), columns, "unknown_column")
    features = {n: own for n, own in offered.items() if n in roles or own not in roles.values()}
    return {name: columns[own] for name, own in (features | roles).items()}


def field_of(name: str, column: DatasetColumn, is_category: bool, is_target: bool) -> Field:
    is_numeric, stored = column.profile.type == "number", column.stored
    if is_numeric and not is_category:
        return Field(name, number_field(column.at), None)
    if is_numeric and (not stored.spelled or stored.labels == "float"):
        return Field(name, number_field(column.at), stored.labels)
    if is_numeric:
        spelling: Levels = "code" if stored.labels == "text" and not is_target else stored.labels
        return Field(name, text_field(column.at), spelling, words_are_blank=True)
    if is_target:
        return Field(name, text_field(column.at), stored.labels)
    # As a feature, a file's TRUE is the same level as JSON's true.
    is_boolean = column.profile.type == "boolean"
    return Field(name, text_field(column.at), "boolean" if is_boolean else "level")


def in_own_format(field: Field, column: DatasetColumn, profile: DatasetProfile) -> Field:
    """The field with any `read.date_format` of its upload, if it holds dates."""
    stated = profile.read.get("date_format")
    if not stated or column.profile.type != "date":
        return field
    return field._replace(date_format=training_format(stated))


def loaders_of(
    url: str, profile: DatasetProfile, fields: Collection[Field]
) -> list[Callable[[], Table]]:
    file, shared = StoredFile(url, profile.layout.seal), tuple(fields)
    return [partial(load_block, file, shared, at, rows) for at, rows in enumerate(profile.blocks)]
