"""How good an alias's answers were, by the outcomes that came for them."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from app.context import Context
from app.db import aliases, decisions
from app.db.database import Database
from app.db.decisions import DAY_SECONDS, StoredDecision
from app.db.journal import Journal
from app.db.models import StoredModel
from app.errors import Refusal
from app.logs import log
from app.services.comparison import Comparison, model_of
from app.services.log_comparison import compare_on_log, id_key, repeated_keys
from app.services.logged_rows import (
    DEFAULT_DAYS,
    OpenLog,
    Spool,
    Window,
    cells_of,
    open_log,
    read_log,
    read_options,
)
from app.services.models import read_model
from app.serving.log import catch_up, cell_of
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
    opened, challenger = await open_log(context, name), None
    if opened.alias.challenger:
        challenger = await asyncio.to_thread(read_model, context, opened.alias.challenger.model_id)
    period = period or ("hour" if days <= 2 else "day" if days <= 180 else "week")
    return await context.query_in_helper(
        opened.size, _with_comparison, opened, challenger, days, by, period
    )


def _with_comparison(
    database: Database,
    opened: OpenLog,
    challenger: StoredModel | None,
    days: float,
    by: str | None,
    period: Period,
) -> Performance:
    found = _measure(database, opened, days, by, period)
    if challenger and found.rows:
        try:
            found.comparison, notices, _ = compare_on_log(database, opened, challenger, days, None)
            found.warnings += [] if found.comparison else notices
        except DataError as error:
            message = f"The challenger cannot be compared. {error.detail}"
            found.warnings.append(Notice(code="nothing_compared", message=message))
    return found


def _measure(
    database: Database, opened: OpenLog, days: float, by: str | None, period: Period
) -> Performance:
    # It is imported here, so that the API's process never loads SciPy.
    from models_core.metrics.measure import measure_parts, split_by

    model = model_of(opened.serving)
    window = Window(database, opened, days, model)
    answers = _Answers(model, window, by, PERIOD_SECONDS[period])
    loaders = answers.blocks()
    found = Performance(
        model_id=opened.serving.id,
        days=days,
        answers=window.answers,
        rows=answers.rows,
        period=period,
        warnings=window.notices(),
    )
    if not loaders:
        return found

    def split(rows: Rows) -> Iterator[tuple[tuple[str, int], Rows]]:
        yield ("all", 0), rows
        for part, codes in zip(_PARTS, rows.table.numbers[:, -len(_PARTS) :].T, strict=True):
            if part != "segment" or by:
                yield from (((part, at), own) for at, own in split_by(codes.astype(np.intp), rows))

    evaluator = GivenAnswers.of(model.spec, model.predictor, np.array(model.prior))
    parts: dict[str, dict[int, tuple[MetricSet, Uncertainty]]] = {part: {} for part in _PARTS}
    for (part, at), own in sorted(measure_parts(evaluator, LocalBlocks(loaders), split).items()):
        parts.setdefault(part, {})[at] = without_probabilities(*own) if answers.are_bare else own
    found.metrics, found.uncertainty = parts["all"][0]
    for at, (scores, intervals) in parts["period"].items():
        start = datetime.fromtimestamp(A_MONDAY + at * PERIOD_SECONDS[period], UTC)
        found.periods.append(PeriodQuality(start=start, metrics=scores, uncertainty=intervals))
    for at, (scores, intervals) in parts["model"].items():
        model_id = list(window.answerers)[at]
        found.models.append(ModelQuality(model_id=model_id, metrics=scores, uncertainty=intervals))
    if answers.segments:
        found.segments = answers.segments.described(parts["segment"], model.predictor.classes)
    return found


class _Answers:
    """Turns a window's rows into blocks for `GivenAnswers`, in the terms of one model."""

    def __init__(self, model: Model, window: Window, by: str | None, period_seconds: int) -> None:
        self._model, self._window, self._period_seconds = model, window, period_seconds
        self._classes = model.predictor.classes or []
        finder = class_finder(self._classes)
        self._class_of = lru_cache(maxsize=None)(lambda text: finder.find(from_json(text)))
        # Where each model's classes are among these. One with other classes cannot be measured.
        self._places = {
            model_id: [finder.find(label) for label in from_json(own.classes) or []]
            for model_id, own in window.answerers.items()
        }
        self._model_codes = {model_id: at for at, model_id in enumerate(window.answerers)}
        self._periods: set[int] = set()
        self._has_by, self._columns = False, list[str]()
        self.segments = Segments(by, model.predictor) if by else None
        self.rows = 0
        self.are_bare = bool(self._classes) and not model.predictor.has_probabilities
        """Whether some classes were answered with no probabilities."""

    def blocks(self) -> list[Callable[[], Rows]]:
        spool, loaders, keys = Spool(), [], []
        waiting: list[Floats] = []
        for page in self._window:
            if measurable := self._measurable(page):
                matrix = self._matrix(measurable)
                # As in `/evaluate`, a row with a weight or an exposure of 0 does not count.
                if (counts := matrix[:, 1:3].all(axis=1)).any():
                    waiting.append(matrix[counts])
                    keys.append(np.array(list(map(id_key, measurable)), np.int64)[counts])
            if sum(own.size for own in waiting) >= BLOCK_CELLS:
                loaders.append(spool.add(self._block(waiting)))
        if waiting:
            loaders.append(spool.add(self._block(waiting)))
        if loaders and self.segments and not self._has_by:
            detail = f"No logged row has {quote(self.segments.column)}."
            raise DataError("unknown_column", f"{detail} The latest has {listed(self._columns)}.")
        groups = repeated_keys(np.concatenate(keys)) if keys else None
        return loaders if groups is None else [partial(_grouped, own, groups) for own in loaders]

    def _measurable(self, page: list[StoredDecision]) -> list[StoredDecision]:
        if self._classes:
            rows = [
                row
                for row in page
                if self._class_of(row.outcome) != UNSEEN
                and UNSEEN not in self._places[row.model_id]
            ]
        else:
            # An outcome may be from when the alias predicted a class.
            rows = [row for row in page if (row.outcome or "")[0] not in '"tf']
        self._window.unlike += len(page) - len(rows)
        return rows

    def _matrix(self, rows: list[StoredDecision]) -> Floats:
        """Rows × (outcome, weight, exposure, prediction, any probabilities, and the parts)."""
        spec, number = self._model.spec, self._class_of if self._classes else float
        cells = list(map(cells_of, rows)) if self.segments or spec.weight or spec.exposure else []
        outcomes = [number(row.outcome or "") for row in rows]
        roles = [self._role(name, rows, cells) for name in (spec.weight, spec.exposure)]
        predictions = [number(row.prediction) for row in rows]
        periods = (np.array([row.scored_at for row in rows]) - A_MONDAY) // self._period_seconds
        self._periods.update(np.unique(periods).tolist())
        if len(self._periods) > MOST_SEGMENTS:
            detail = f"That is over {MOST_SEGMENTS} periods. Ask for fewer days, or longer periods."
            raise DataError("too_many_segments", detail)
        models = [self._model_codes[row.model_id] for row in rows]
        parts = periods, models, self._segment_codes(cells) if self.segments else [0] * len(rows)
        return np.column_stack([outcomes, *roles, predictions, self._chances(rows), *parts])

    def _chances(self, rows: list[StoredDecision]) -> Floats:
        """Rows × classes. An answer with no probabilities stands as an even guess."""
        chances = np.zeros((len(rows), len(self._classes)))
        by_model: dict[str, list[int]] = {}
        for at, row in enumerate(rows if self._classes else []):
            by_model.setdefault(row.model_id, []).append(at)
        for model_id, own in by_model.items():
            if rows[own[0]].probabilities is None:
                chances[own], self.are_bare = 1 / len(self._classes), True
            else:
                given = orjson.loads(f"[{','.join(rows[at].probabilities or '' for at in own)}]")
                chances[np.ix_(own, self._places[model_id])] = given
        return chances

    def _role(
        self, name: str | None, rows: list[StoredDecision], cells: list[dict[str, Any]]
    ) -> Floats:
        """Each row's weight or exposure. It is 1 in a row that has none that could be used."""
        values = np.ones(len(rows))
        if name is None:
            return values
        wanted = RequiredColumns.by(self._model.predictor, self._model.spec)
        column = next(
            own for own in [*wanted.inputs.values(), *wanted.optional] if own.name == name
        )
        for at, (row, own) in enumerate(zip(rows, cells, strict=True)):
            read = read_options(row.read_options)
            rules = (overridden(column, read) if read else column).rules
            with suppress(UnreadableCell, TypeError, OverflowError):
                values[at] = cell_number(cell_of(own, name), rules)
        is_in_range = (values >= 1 / LARGEST_WEIGHT) & (values <= LARGEST_WEIGHT)
        return np.where(is_in_range | (values == 0), values, 1)

    def _segment_codes(self, cells: list[dict[str, Any]]) -> Sequence[int]:
        assert self.segments
        found = [cell_of(own, self.segments.column, absent=...) for own in cells]
        self._has_by |= any(cell is not ... for cell in found)
        self._columns = list(cells[-1])
        return self.segments.numbered(None if cell is ... else cell for cell in found)

    def _block(self, waiting: list[Floats]) -> Rows:
        """Empties `waiting`."""
        matrix, spec = np.concatenate(waiting), self._model.spec
        waiting.clear()
        serials = np.arange(self.rows, self.rows + len(matrix))
        self.rows += len(matrix)
        target, weight, exposure = np.ascontiguousarray(matrix[:, :3].T)
        return Rows(
            answer_table(matrix[:, 3:]),
            target,
            None if (weight == 1).all() else weight,
            serials,
            exposure=exposure if spec.exposure else None,
        )


def _grouped(load: Callable[[], Rows], groups: Ints) -> Rows:
    rows = load()
    return replace(rows, groups=groups[rows.serials])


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
    found, began = [_measure(database, opened, shortest, None, "week")], time.process_time()
    found += [_measure(database, opened, days, None, "week") for days in others]
    return found, time.process_time() - began
