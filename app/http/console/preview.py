"""What a dataset's page shows of its rows: both ends, its dates, and words among numbers."""

import math
from dataclasses import dataclass, field
from datetime import date
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from app.context import Context
from app.http.console.pages import Remembered
from app.report.wording import day, in_digits
from app.services.datasets import run_on_dataset
from app.tables.profile import DatasetProfile, number_field, text_field
from app.tables.store.dataset import Field, loaders_of
from models_core.columns.date_detection import FormatEvidence
from models_core.columns.date_parsing import EPOCH_ORDINAL
from models_core.columns.parsing import is_missing, is_number
from models_core.errors import DataError, Notice
from models_core.table import BLANK, Table, level_name

FIRST_ROWS, LAST_ROWS = 5, 2
MOST_COLUMNS = 60
MOST_BLOCKS = 4
"""Of a larger dataset, the first blocks and the last stand for all."""
MOST_WORDS = 50
LONGEST_WORD = 100

_PREVIEWS: Remembered["Preview"] = Remembered()


class Cell(NamedTuple):
    text: str
    is_invalid: bool = False


@dataclass(frozen=True)
class Dates:
    """What the cells of one column show."""

    ranges: dict[str, str]
    """From the earliest to the latest, by each format that reads them all."""
    format: str | None
    doubt: Notice | None
    """Why there is no `format`."""

    def span(self, chosen: str) -> str | None:
        return self.ranges.get(chosen or self.format or "")


@dataclass
class Preview:
    rows: dict[int, list[Cell]] = field(default_factory=dict)
    """By their number, from 1."""
    dates: dict[str, Dates] = field(default_factory=dict)
    words: dict[str, list[str]] = field(default_factory=dict)
    """By column, the different cells that are not numbers, where the others are."""
    is_whole: bool = True
    """Whether `dates` and `words` cover every row."""


async def preview_of(context: Context, dataset_id: str) -> Preview:
    return await _PREVIEWS.get(dataset_id, partial(run_on_dataset, context, dataset_id, _look))


def _look(url: str, profile: DatasetProfile) -> Preview:
    mixed = {
        name for each in profile.warnings if each.code == "mixed_values" for name in each.columns
    }
    columns = list(zip(profile.columns, profile.layout.columns, strict=True))
    dated = [at for at, (column, _) in enumerate(columns) if column.type == "date"]
    worded = [
        at
        for at, (column, stored) in enumerate(columns)
        if column.name in mixed or (stored.invalid_cells and stored.spelled)
    ]
    shown = range(min(len(columns), MOST_COLUMNS))
    fields = []
    for at in sorted({*shown, *dated, *worded}):
        column, stored = columns[at]
        if column.type == "number":
            fields.append(Field(number_field(at), number_field(at), None))
        if column.type != "number" or stored.spelled:
            fields.append(Field(text_field(at), text_field(at), "text"))
    loaders = loaders_of(url, profile, fields)
    tables = [load() for load in (*loaders[:-1][: MOST_BLOCKS - 1], loaders[-1])]
    preview = Preview(is_whole=len(tables) == len(loaders))
    ends = {*range(FIRST_ROWS), *range(profile.rows - LAST_ROWS, profile.rows)}
    for table in tables:
        for row in sorted(row for row in ends if 0 <= row - table.start < len(table)):
            preview.rows[row + 1] = [_cell(table, row - table.start, at, profile) for at in shown]
    for at in dated:
        preview.dates[profile.columns[at].name] = _dates(tables, at, profile.columns[at].name)
    for at in worded:
        words = list(dict.fromkeys(word for table in tables for word in _words(table, at)))
        if len(words) <= MOST_WORDS and all(len(word) <= LONGEST_WORD for word in words):
            preview.words[profile.columns[at].name] = words
    return preview


def _cell(table: Table, row: int, at: int, profile: DatasetProfile) -> Cell:
    labels, stored = table.coded.get(text_field(at)), profile.layout.columns[at]
    text = ""
    if labels is not None and labels.codes[row] != BLANK:
        text = level_name(labels.levels[labels.codes[row]])[:LONGEST_WORD]
    if profile.columns[at].type != "number" or (stored.holds_codes and text):
        return Cell(text)
    value = float(table.matrix([number_field(at)])[row, 0])
    if math.isnan(value):
        return Cell("") if is_missing(text) else Cell(text, is_invalid=True)
    return Cell(in_digits(f"{value:.15g}"))


def _words(table: Table, at: int) -> list[str]:
    labels = table.coded[text_field(at)]
    if number_field(at) in table.names:
        unread = labels.codes[np.isnan(table.matrix([number_field(at)])[:, 0])]
        texts = [level_name(labels.levels[code]) for code in np.unique(unread[unread != BLANK])]
    else:
        texts = [text for text in map(level_name, labels.levels) if not is_number(text)]
    return [text for text in texts if not is_missing(text)]


def _dates(tables: list[Table], at: int, name: str) -> Dates:
    def evidence(stated: str | None) -> FormatEvidence:
        blocks = (
            (each.coded[text_field(at)], each.start + np.arange(len(each))) for each in tables
        )
        return reduce(add, (FormatEvidence.of(cells, rows, stated) for cells, rows in blocks))

    found, settled, doubt = evidence(None), None, None
    try:
        settled = found.settle(name)
    except DataError as error:
        doubt = Notice(code=error.code, message=error.detail, columns=[name])
    ranges = {}
    for pattern, trial in found.trials.items():
        if not trial.failures and math.isfinite(trial.earliest):
            # Settling names the century of two-digit years, which may move the ends.
            exact = FormatEvidence({pattern: trial}).settle(name)
            ends = trial if exact == pattern else evidence(exact).trials[exact]
            ranges[pattern] = ranges[exact] = f"{_day(ends.earliest)} to {_day(ends.latest)}"
    return Dates(ranges, settled, doubt)


def _day(days: float) -> str:
    ordinal = math.floor(days) + EPOCH_ORDINAL
    return day(date.fromordinal(min(max(ordinal, 1), date.max.toordinal())))
