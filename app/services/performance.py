"""How good an alias's answers were, by the outcomes that came for them."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import compress
from typing import Literal

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from app.context import Context
from app.db import aliases, decisions
from app.db.database import Database
from app.db.decisions import DAY_SECONDS, LoggedRows
from app.db.journal import Journal
from app.db.models import StoredModel
from app.errors import Refusal
from app.logs import log
from app.services.comparison import Comparison, model_of
from app.services.log_comparison import PairedRows
from app.services.logged_rows import (
    DEFAULT_DAYS,
    OpenLog,
    Spool,
    Window,
    column_of,
    open_log,
    outcome_reader,
    read_log,
    read_options,
    repeated_keys,
)
from app.services.models import read_model
from app.serving.log import catch_up
from app.tables.names import listed
from app.tables.scoring_input.rows import RequiredColumns, overridden
from models_core.arrays import Floats, Ints
from models_core.blocks import LocalBlocks
from models_core.columns.base import UNSEEN
from models_core.columns.cells import cell_number
from models_core.columns.levels import class_finder
from models_core.columns.parsing import UnreadableCell
from models_core.errors import DataError, Notice, quote
from models_core.features.rows import Rows
from models_core.metrics.answers import GivenAnswers, answer_table, without_probabilities
from models_core.metrics.segments import MOST_SEGMENTS, Segment, Segments
from models_core.model import Model
from models_core.options import LARGEST_WEIGHT
from models_core.records import MetricSet, Uncertainty

Period = Literal["minute", "hour", "day", "week"]

PERIOD_SECONDS = {"minute": 60, "hour": 3_600, "day": DAY_SECONDS, "week": 7 * DAY_SECONDS}
A_MONDAY = 4 * DAY_SECONDS
BLOCK_CELLS = 250_000
_PARTS = ("period", "model", "segment")
"""The last columns of each block's table hold a code for each of these."""


class _Reply(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class _Quality(_Reply):
    metrics: MetricSet
    """How good those answers were."""
    uncertainty: Uncertainty
    """A 95% confidence interval, [low, high], for each figure of `metrics`."""


class PeriodQuality(_Quality):
    start: datetime
    """When the period in which they were given began, in UTC."""


class ModelQuality(_Quality):
    model_id: str
    """The model that gave them."""


class Performance(_Reply):
    model_id: str
    """The model that the alias names now. Its classes and baseline are those of every figure."""
    days: float
    """The window."""
    answers: int
    """How many rows were answered in it."""
    rows: int
    """How many of those have an outcome, and so were measured."""
    metrics: MetricSet | None = None
    """How good those answers were, whichever model gave them. Null if there are none."""
    uncertainty: Uncertainty = {}
    """A 95% confidence interval, [low, high], for each figure of `metrics`."""
    period: Period
    """The length of each of the `periods`."""
    periods: list[PeriodQuality] = []
    """The same for each period that has rows, the oldest first."""
    models: list[ModelQuality] = []
    """The same for each model that answered, in the order of their first answers."""
    segments: list[Segment] = []
    """With `by`: the same for each value of that column, the commonest first."""
    comparison: Comparison | None = None
    """With a challenger: the alias's model, and then it, on the rows that neither was trained on.
    Null if there are no such rows."""
    warnings: list[Notice] = []
    """What deserves a look, each with its remedy."""


async def performance(
    context: Context,
    name: str,
    days: float = DEFAULT_DAYS,
    by: str | None = None,
    period: Period | None = None,
) -> Performance:
    """Measures the answers of the last days, and compares any challenger on the same rows."""
    opened, challenger = await open_log(context, name), None
    if opened.alias.challenger:
        challenger = await asyncio.to_thread(read_model, context, opened.alias.challenger.model_id)
    period = period or ("hour" if days <= 2 else "day" if days <= 180 else "week")
    return await context.query_in_helper(
        opened.size, _measure, opened, days, period, by, challenger
    )


def _measure(
    database: Database,
    opened: OpenLog,
    days: float,
    period: Period,
    by: str | None = None,
    challenger: StoredModel | None = None,
) -> Performance:
    """Runs in a helper, and reads the log once."""
    model = model_of(opened.serving)
    window = Window(database, opened, days, model)
    answers, unfit = _Answers(model, window, by, period), list[Notice]()
    paired = None
    if challenger:
        with _comparing(unfit):
            paired = PairedRows(database, opened, challenger, None)
    for page in window.pages(with_cells=any([paired, by, model.spec.weight, model.spec.exposure])):
        answers.add(page)
        if paired:
            paired.add(page)
    found = Performance(
        model_id=opened.serving.id,
        days=days,
        answers=window.answers,
        rows=answers.rows,
        period=period,
        warnings=window.notices(),
    )
    if found.rows:
        answers.measure_into(found)
        if paired:
            with _comparing(unfit):
                found.comparison, notices, _ = paired.compared()
                found.warnings += [] if found.comparison else notices
        found.warnings += unfit
    return found


@contextmanager
def _comparing(notices: list[Notice]) -> Iterator[None]:
    """A challenger that cannot be compared costs only a warning."""
    try:
        yield
    except DataError as error:
        message = f"The challenger cannot be compared. {error.detail}"
        notices.append(Notice(code="nothing_compared", message=message))


class _Answers:
    """Collects a window's answers on disk, in the terms of one model, and measures them."""

    def __init__(self, model: Model, window: Window, by: str | None, period: Period) -> None:
        self.rows = 0
        self._model, self._window, self._period_seconds = model, window, PERIOD_SECONDS[period]
        self._classes, self._read = model.predictor.classes or [], outcome_reader(model)
        finder = class_finder(self._classes)
        # Where each model's classes are among these. One with other classes cannot be measured.
        self._places = [
            [finder.find(label) for label in from_json(own.classes) or []]
            for own in window.answerers.values()
        ]
        self._model_codes = {model_id: at for at, model_id in enumerate(window.answerers)}
        self._periods: set[int] = set()
        self._segments = Segments(by, model.predictor) if by else None
        self._has_by, self._columns = False, list[str]()
        self._are_bare = bool(self._classes) and not model.predictor.has_probabilities
        """Whether some classes were answered with no probabilities."""
        self._spool, self._loaders = Spool(), list[Callable[[], Rows]]()
        self._waiting: list[Floats] = []
        self._keys: list[Ints] = []

    def add(self, page: LoggedRows) -> None:
        outcomes = self._read(page.outcomes)
        models = np.array([self._model_codes[own] for own in page.model_ids])
        is_known = np.array([UNSEEN not in own for own in self._places])
        is_alike = is_known[models] & np.isfinite(outcomes)
        rows = page.where(is_alike.tolist())
        self._window.unlike += len(page) - len(rows)
        if not rows:
            return
        matrix = self._matrix(rows, outcomes[is_alike], models[is_alike])
        # As in `/evaluate`, a row with a weight or an exposure of 0 does not count.
        if (counts := matrix[:, 1:3].all(axis=1)).any():
            self.rows += int(counts.sum())
            self._waiting.append(matrix[counts])
            self._keys.append(rows.keys[counts])
        if sum(own.size for own in self._waiting) >= BLOCK_CELLS:
            self._end_block()

    def measure_into(self, found: Performance) -> None:
        """Gives the reply its figures: of all the rows, and by period, model and segment."""
        # It is imported here, so that the API's process never loads SciPy.
        from models_core.metrics.measure import measure_parts, split_by

        model, segments = self._model, self._segments
        if segments and not self._has_by:
            detail = f"No logged row has {quote(segments.column)}."
            raise DataError("unknown_column", f"{detail} The latest has {listed(self._columns)}.")
        if self._waiting:
            self._end_block()
        groups = repeated_keys(np.concatenate(self._keys))

        def split(rows: Rows) -> Iterator[tuple[tuple[str, int], Rows]]:
            rows = rows if groups is None else replace(rows, groups=groups[rows.serials])
            yield ("all", 0), rows
            for part, codes in zip(_PARTS, rows.table.numbers[:, -len(_PARTS) :].T, strict=True):
                if part != "segment" or segments:
                    yield from (((part, at), own) for at, own in split_by(codes.astype(int), rows))

        evaluator = GivenAnswers.of(model.spec, model.predictor, np.array(model.prior))
        measured = measure_parts(evaluator, LocalBlocks(self._loaders), split)
        parts: dict[str, dict[int, tuple[MetricSet, Uncertainty]]] = {}
        for (part, at), own in sorted(measured.items()):
            parts.setdefault(part, {})[at] = without_probabilities(*own) if self._are_bare else own
        found.metrics, found.uncertainty = parts["all"][0]
        for at, (metrics, intervals) in parts["period"].items():
            start = datetime.fromtimestamp(A_MONDAY + at * self._period_seconds, UTC)
            found.periods.append(PeriodQuality(start=start, metrics=metrics, uncertainty=intervals))
        found.models = [
            ModelQuality(model_id=[*self._model_codes][at], metrics=metrics, uncertainty=intervals)
            for at, (metrics, intervals) in parts["model"].items()
        ]
        if segments:
            found.segments = segments.described(parts["segment"], model.predictor.classes)

    def _matrix(self, rows: LoggedRows, outcomes: Floats, models: Ints) -> Floats:
        """Rows × (outcome, weight, exposure, prediction, any probabilities, and the parts)."""
        spec = self._model.spec
        roles = [self._role(name, rows) for name in (spec.weight, spec.exposure)]
        periods = (np.array(rows.scored_at) - A_MONDAY) // self._period_seconds
        self._periods.update(np.unique(periods).tolist())
        if len(self._periods) > MOST_SEGMENTS:
            detail = f"That is over {MOST_SEGMENTS} periods. Ask for fewer days, or longer periods."
            raise DataError("too_many_segments", detail)
        answers = self._read(rows.predictions), self._probabilities(rows, models)
        return np.column_stack([outcomes, *roles, *answers, periods, models, self._codes(rows)])

    def _probabilities(self, rows: LoggedRows, models: Ints) -> Floats:
        """Rows × classes. An answer with no probabilities stands as an even guess."""
        found = np.zeros((len(rows), len(self._classes)))
        for code in np.unique(models) if self._classes else []:
            is_own = models == code
            if texts := list(filter(None, compress(rows.probabilities, is_own.tolist()))):
                flat = orjson.loads(f"[{','.join([text[1:-1] for text in texts])}]")
                found[np.ix_(is_own, self._places[code])] = np.reshape(flat, (len(texts), -1))
            else:
                found[is_own], self._are_bare = 1 / len(self._classes), True
        return found

    def _role(self, name: str | None, rows: LoggedRows) -> Floats:
        """Each row's weight or exposure. It is 1 in a row that has none that could be used."""
        values = np.ones(len(rows))
        if name is None:
            return values
        wanted = RequiredColumns.by(self._model.predictor, self._model.spec)
        column = next(
            own for own in [*wanted.inputs.values(), *wanted.optional] if own.name == name
        )
        rules = {
            stored: (overridden(column, read) if (read := read_options(stored)) else column).rules
            for stored in set(rows.read_options)
        }
        for at, cell in enumerate(column_of(rows.objects, name)):
            if cell is not ...:
                with suppress(UnreadableCell, TypeError, OverflowError):
                    values[at] = cell_number(cell, rules[rows.read_options[at]])
        is_in_range = (values >= 1 / LARGEST_WEIGHT) & (values <= LARGEST_WEIGHT)
        return np.where(is_in_range | (values == 0), values, 1)

    def _codes(self, rows: LoggedRows) -> Sequence[int]:
        """Each row's segment."""
        if self._segments is None:
            return [0] * len(rows)
        cells = column_of(rows.objects, self._segments.column)
        self._has_by |= any(cell is not ... for cell in cells)
        self._columns = list(rows.objects[-1])
        return self._segments.numbered(None if cell is ... else cell for cell in cells)

    def _end_block(self) -> None:
        matrix, self._waiting = np.concatenate(self._waiting), []
        target, weight, exposure = np.ascontiguousarray(matrix[:, :3].T)
        block = Rows(
            answer_table(matrix[:, 3:]),
            target,
            None if (weight == 1).all() else weight,
            np.arange(self.rows - len(matrix), self.rows),
            exposure=exposure if self._model.spec.exposure else None,
        )
        self._loaders.append(self._spool.add(block))


SCRAPED_DAYS = (1, 7, 30)
MOST_SCRAPED_ALIASES = 50
SCRAPE_PATIENCE_SECONDS = 2
STALE_SECONDS = 300
REST = 20
"""After measuring an alias, the scraper leaves it for so many times as long as that took."""


@dataclass
class LogFigures:
    journal_bytes: int
    totals: dict[str, decisions.Totals] = field(default_factory=dict)
    quality: dict[str, list[Performance]] = field(default_factory=dict)
    """By alias: a measurement for each of SCRAPED_DAYS."""


@dataclass(frozen=True)
class _Measured:
    state: object
    """While this stays the same, measuring again would find the same."""
    rests_until: float
    found: list[Performance]


class QualityScraper:
    """Gives /metrics its figures by alias. What is not ready in time waits for a later scrape."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: dict[int, _Measured] = {}
        self._refreshing: asyncio.Task[None] | None = None

    async def figures(self, *, has_database: bool) -> LogFigures:
        figures = LogFigures(await asyncio.to_thread(Journal(self._context.settings).size))
        if not has_database:
            return figures
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh())
        await asyncio.wait([self._refreshing], timeout=SCRAPE_PATIENCE_SECONDS)
        with suppress(Refusal):
            for name, (key, totals) in (await asyncio.to_thread(self._totals)).items():
                figures.totals[name] = totals
                figures.quality[name] = self._known[key].found if key in self._known else []
        return figures

    def _totals(self) -> dict[str, tuple[int, decisions.Totals]]:
        """Each alias's log and its totals."""
        with self._context.database.connect() as connection:
            settings = sorted(aliases.settings_by_name(connection).items())
            logs = [(name, own.log) for name, own in settings if own.log][:MOST_SCRAPED_ALIASES]
            return {name: (own.key, decisions.totals(connection, own)) for name, own in logs}

    async def _refresh(self) -> None:
        try:
            with suppress(Refusal):
                if logs := await asyncio.to_thread(self._totals):
                    await catch_up(self._context)
                keys = {key for key, _ in logs.values()}
                self._known = {key: own for key, own in self._known.items() if key in keys}
                for name, (key, totals) in logs.items():
                    known = self._known.get(key)
                    if totals.outcomes and not (known and time.monotonic() < known.rests_until):
                        # One alias whose model is damaged must not hide the others.
                        with suppress(Refusal, DataError):
                            await self._measure(name, known)
        except Exception as error:
            log.error("quality_not_measured", error)

    async def _measure(self, name: str, known: _Measured | None) -> None:
        opened = await asyncio.to_thread(read_log, self._context, name)
        state = opened.serving.id, opened.totals, opened.opened_at // STALE_SECONDS
        if not (known and known.state == state):
            found, seconds = await self._context.query_in_helper(opened.size, _for_scrape, opened)
            self._known[opened.log.key] = _Measured(state, time.monotonic() + REST * seconds, found)


def _for_scrape(database: Database, opened: OpenLog) -> tuple[list[Performance], float]:
    """Also gives about how long that took. The first measurement pays for the imports."""
    shortest, *others = SCRAPED_DAYS
    found, began = [_measure(database, opened, shortest, "week")], time.process_time()
    found += [_measure(database, opened, days, "week") for days in others]
    return found, time.process_time() - began
