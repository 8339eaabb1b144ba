"""Settles the format of each column of dates, on all the rows, before any part is drawn."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from models_core.data.blocks import Blocks
from models_core.features.rows import RawRows
from models_core.inputs.date_formats import FormatEvidence, remembering
from models_core.schema.spec import Spec

Evidence = dict[str, FormatEvidence]


def settle_dates(
    blocks: Blocks[RawRows], spec: Spec, names: Iterable[str]
) -> tuple[Blocks[RawRows], dict[str, str]]:
    """The same blocks, in which each of these columns knows its format; and those formats."""
    stated = {name: spec.stated_format(name) for name in names}
    if not stated:
        return blocks, {}
    evidence = blocks.aggregate(partial(_evidence, stated), _add_evidence)
    formats = {name: found.settle(name) for name, found in evidence.items()}
    return blocks.derive(partial(_with_formats, formats)), formats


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
