"""Prometheus metrics. Requests are counted in each worker, and the rest in the database.

prometheus_client's own multi-process mode takes locks on every request, and writes through a memory
map, which kills the process when the disk is full. So each worker counts in a dict and saves it to
a file, and a scrape adds the files up.
"""

import asyncio
import math
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from uuid import uuid4

import numpy as np
import orjson
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import generate_latest
from prometheus_client.utils import floatToGoString

from app.services.drift import ModelFigures
from app.services.health import JobFigures
from app.services.performance import LogFigures

BOUNDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, math.inf)
SAVE_SECONDS = 0.1

Series = tuple[str, str, int]
"""A request's method, route and status."""


@dataclass(slots=True)
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * len(BOUNDS))
    """The requests in each bucket of BOUNDS."""
    seconds: float = 0


class RequestCounts:
    def __init__(self) -> None:
        self._histograms: dict[Series, Histogram] = defaultdict(Histogram)
        self._changed = asyncio.Event()
        self._saving = asyncio.Lock()
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        # A dead worker's file stays, so that no counter falls.
        self._file = Path(folder, f"{uuid4().hex}.json") if folder else None

    def add(self, series: Series, seconds: float) -> None:
        histogram = self._histograms[series]
        histogram.counts[bisect_left(BOUNDS, seconds)] += 1
        histogram.seconds += seconds
        self._changed.set()

    async def keep_saved(self) -> None:
        while True:
            await self.save()
            await self._changed.wait()
            await asyncio.sleep(SAVE_SECONDS)

    async def save(self) -> bytes:
        async with self._saving:
            self._changed.clear()
            snapshot = orjson.dumps(list(self._histograms.items()))
            if self._file:
                await asyncio.to_thread(_replace, self._file, snapshot)
            return snapshot

    async def of_all_workers(self) -> list[tuple[Series, Histogram]]:
        files = self._file.parent.glob("*.json") if self._file else []
        others = [file for file in files if file != self._file]
        if others:
            # By then they have saved every request that ended before this one began.
            await asyncio.sleep(2 * SAVE_SECONDS)
        snapshots = [await self.save(), *(file.read_bytes() for file in others)]
        return [
            (tuple(series), Histogram(**histogram))
            for snapshot in snapshots
            for series, histogram in orjson.loads(snapshot)
        ]


class Scrape:
    def __init__(
        self,
        requests: Iterable[tuple[Series, Histogram]],
        jobs: JobFigures | None,
        models: ModelFigures | None,
        logs: LogFigures,
    ) -> None:
        self._requests = requests
        self._jobs = jobs
        self._models = models
        self._logs = logs

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from _request_metrics(self._requests)
        up = self._jobs is not None
        yield GaugeMetricFamily("linserve_database_up", "1 if the database answers.", value=up)
        if self._jobs:
            yield from _job_metrics(self._jobs)
        if self._models:
            yield from _model_metrics(self._models)
        yield from _log_metrics(self._logs)


def _replace(file: Path, content: bytes) -> None:
    draft = file.with_suffix(".draft")
    with suppress(OSError):
        draft.write_bytes(content)
        draft.replace(file)


def _request_metrics(histograms: Iterable[tuple[Series, Histogram]]) -> Iterator[Metric]:
    by_status: dict[Series, float] = defaultdict(float)
    by_route: dict[tuple[str, str], list[Histogram]] = defaultdict(list)
    for (method, route, status), histogram in histograms:
        by_status[method, route, status] += sum(histogram.counts)
        by_route[method, route].append(histogram)
    requests = CounterMetricFamily(
        "linserve_requests", "Requests answered.", labels=["method", "route", "status"]
    )
    for (method, route, status), count in sorted(by_status.items()):
        requests.add_metric([method, route, str(status)], count)
    durations = HistogramMetricFamily(
        "linserve_request_duration_seconds", "Time to answer.", labels=["method", "route"]
    )
    for labels, parts in sorted(by_route.items()):
        counts = np.sum([part.counts for part in parts], axis=0).tolist()
        seconds = sum(part.seconds for part in parts)
        buckets = zip(BOUNDS, accumulate(counts), strict=True)
        durations.add_metric(labels, _spelled(buckets), seconds)
    yield from (requests, durations)


def _job_metrics(jobs: JobFigures) -> Iterator[Metric]:
    depth, running = jobs.depth["queued"], jobs.depth["running"]
    yield GaugeMetricFamily("linserve_queue_depth", "Jobs that wait for a trainer.", value=depth)
    yield GaugeMetricFamily("linserve_jobs_running", "Jobs that a trainer holds.", value=running)
    ended = CounterMetricFamily("linserve_jobs", "Jobs that have ended.", labels=["status"])
    durations = HistogramMetricFamily(
        "linserve_job_duration_seconds", "Time that a job's last attempt ran.", labels=["status"]
    )
    for status, outcomes in jobs.outcomes.items():
        ended.add_metric([status], outcomes.count)
        durations.add_metric([status], _spelled(outcomes.buckets), outcomes.seconds)
    yield from (ended, durations)


def _model_metrics(figures: ModelFigures) -> Iterator[Metric]:
    """A label is a model's ID or a warning's code, and never a caller's text."""
    rows = CounterMetricFamily("linserve_model_rows", "Rows scored.", labels=["model"])
    warnings = CounterMetricFamily(
        "linserve_model_warnings", "Scoring replies with a warning.", labels=["model", "code"]
    )
    for model_id, totals in sorted(figures.totals.items()):
        rows.add_metric([model_id], totals.rows)
        for code, count in sorted(totals.warnings.items()):
            warnings.add_metric([model_id, code], count)
    gauge = partial(GaugeMetricFamily, labels=["model"])
    drifted = gauge("linserve_model_drifted", "1 if the last day's rows have drifted.")
    columns = gauge("linserve_model_drifted_columns", "Columns that drifted in the last day.")
    distance = gauge("linserve_model_drift_distance", "The last day's largest column distance.")
    for model_id, verdict in sorted(figures.verdicts.items()):
        drifted.add_metric([model_id], verdict.drifted)
        columns.add_metric([model_id], verdict.drifted_columns)
        distance.add_metric([model_id], verdict.distance)
    yield from (rows, warnings, drifted, columns, distance)


def _log_metrics(figures: LogFigures) -> Iterator[Metric]:
    waiting = "Logged rows in this server's journal."
    yield GaugeMetricFamily("linserve_journal_bytes", waiting, value=figures.journal_bytes)
    decisions = CounterMetricFamily("linserve_alias_decisions", "Rows logged.", labels=["alias"])
    outcomes = CounterMetricFamily("linserve_alias_outcomes", "Outcomes taken.", labels=["alias"])
    for alias, totals in figures.totals.items():
        decisions.add_metric([alias], totals.decisions)
        outcomes.add_metric([alias], totals.outcomes)
    rows = GaugeMetricFamily(
        "linserve_alias_measured_rows", "Answers that have outcomes.", labels=["alias", "days"]
    )
    gauge = partial(GaugeMetricFamily, labels=["alias", "days", "metric"])
    quality = gauge("linserve_alias_quality", "A figure of the answers that have outcomes.")
    lower = gauge("linserve_alias_quality_lower", "The lower end of its 95% interval.")
    upper = gauge("linserve_alias_quality_upper", "The upper end of its 95% interval.")
    for alias, windows in figures.quality.items():
        for found in windows:
            labels = [alias, f"{found.days:g}"]
            rows.add_metric(labels, found.rows)
            for name, value in found.metrics or ():
                if type(value) is float:
                    quality.add_metric([*labels, name], value)
            for name, (low, high) in found.uncertainty.items():
                lower.add_metric([*labels, name], low)
                upper.add_metric([*labels, name], high)
    yield from (decisions, outcomes, rows, quality, lower, upper)


def _spelled(buckets: Iterable[tuple[float, float]]) -> list[tuple[str, float]]:
    return [(floatToGoString(bound), count) for bound, count in buckets]  # type: ignore[no-untyped-call]
