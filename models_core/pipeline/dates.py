"""Settles the format of each column of dates, on all the rows, before any part is drawn."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from models_core.data.blocks import Blocks
from models_core.errors import DataError
from models_core.features.rows import RawRows
from models_core.inputs.date_formats import FormatEvidence, date_format, remembering
from models_core.schema.spec import Spec

Evidence = dict[str, FormatEvidence]


def settle_dates(blocks: Blocks[RawRows], spec: Spec, names: Iterable[str]) -> Blocks[RawRows]:
    """The same blocks, in which each of these columns knows its format."""
    stated = {name: stated_format(spec, name) for name in names}
    if not stated:
        return blocks
    evidence = blocks.aggregate(partial(_evidence, stated), _add_evidence)
    formats = {name: found.settle(name) for name, found in evidence.items()}
    return blocks.derive(partial(_with_formats, formats))


def stated_format(spec: Spec, name: str) -> str | None:
    pattern = spec.columns[name].format if name in spec.columns else None
    try:
        return None if pattern is None else date_format(pattern).pattern
    except ValueError as error:
        raise DataError("invalid_format", f"`columns.{name}.format` {error}.") from None


def _evidence(stated: dict[str, str | None], rows: RawRows) -> Evidence:
    return {
        name: FormatEvidence.of(rows.table.categories(name), rows.positions, pattern)
        for name, pattern in stated.items()
    }


def _add_evidence(first: Evidence, second: Evidence) -> Evidence:
    return {name: evidence + second[name] for name, evidence in first.items()}


def _with_formats(formats: dict[str, str], rows: RawRows) -> RawRows:
    table = rows.table
    dates = {name: remembering(table.categories(name), formats[name]) for name in formats}
    coded = {**table.coded, **dates}
    numbers = table.matrix([name for name in table.names if name not in coded])
    return replace(rows, table=replace(table, numbers=numbers, coded=coded))
