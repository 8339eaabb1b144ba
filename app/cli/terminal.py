"""What the commands show. Results go to stdout, and all else to stderr."""

import re
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from app.report import wording
from linserve import Client, ClientError
from linserve.decisions import OutcomeCounts, Performance
from linserve.replies import (
    AliasInfo,
    AliasSwitch,
    Comparison,
    DatasetInfo,
    Drift,
    Effect,
    Evaluation,
    ModelInfo,
    Monitor,
    Notice,
    Parameters,
    Scores,
    Segment,
)
from models_core.records import Metrics

MOST_TERMS = 20
MOST_CLASSES = 6
MOST_COLUMNS = 20
MOST_EVALUATIONS = 10
_HINTS: dict[object, str] = {
    401: " Give a key with --key or LINSERVE_KEY.",
    "ambiguous_target": " Here, add --target-kind category or --target-kind number.",
    "has_decisions": " Here, add --force.",
}
"""By status or by code."""
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""What moves a cursor, starts an escape sequence or reorders a line."""


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def say(line: str = "", *, err: bool = False) -> None:
    encoding = sys.stdout.encoding
    typer.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


@contextmanager
def connected(url: str, key: str | None, *, may_store: bool = False) -> Iterator[Client]:
    """Turns each expected failure into one line and exit code 1."""
    if may_store:
        # A `kill` then unwinds as Ctrl-C does, which deletes what was stored for this command.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", err=True)
    try:
        with Client(url, key) as client:
            yield client
    except ClientError as error:
        hint = _HINTS.get(error.status) or _HINTS.get(error.code, "")
        say(f"Error: {error}{hint}", err=True)
        raise typer.Exit(1) from None
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise  # Typer ends quietly, as a command should under `| head`.
        if error.filename is None:
            say(f"Error: {error.strerror or error}.", err=True)
            raise typer.Exit(1) from None
        say(f"Error: Cannot read {error.filename}: {error.strerror}.", err=True)
        raise typer.Exit(1) from None


def train_with_progress(client: Client, file: Path | None, request: dict[str, Any]) -> ModelInfo:
    console = Console(stderr=True)
    stage = TextColumn("{task.description:<18}", markup=False)
    columns = stage, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("uploading", total=None)

        def show(model: ModelInfo) -> None:
            progress = model.progress
            stage, done = (progress.stage, progress.fraction) if progress else (model.status, 0)
            bar.update(task, description=printable(stage), completed=done, total=1)

        queued = client.upload(file, **request) if file else client.train(**request)
        try:
            show(queued)
            return client.wait(queued.id, show)
        except KeyboardInterrupt:
            # It may have just ended, and then there is nothing to cancel.
            with suppress(ClientError):
                client.cancel(queued.id)
                say(f"Cancelled model {queued.id}.", err=True)
            raise


def show_model(client: Client, model: ModelInfo) -> None:
    say(f"Model {model.id} is ready.")
    if model.metrics and model.metrics.train:
        rows = wording.count(model.metrics.train.rows, "row")
        features = wording.count(len(model.features or []), "feature")
        algorithm = wording.ALGORITHMS.get(model.algorithm, model.algorithm)
        say(f"{algorithm} of {model.target}, from {rows} and {features}.")
        if model.parent_id:
            say(f"It was trained like model {model.parent_id}.")
        _show_quality(model, Metrics.model_validate(model.metrics.model_dump(), extra="ignore"))
    if model.spec and model.spec["transform"]["auto"]:
        # The first coefficients would be little but the knots of one curve.
        _show_effects(client.effects(model).effects)
    else:
        _show_coefficients(model.parameters or [])
    show_warnings(model.warnings, err=False)
    say()
    say(f"Report:  {client.url}/models/{model.id}/report")
    say(f"Predict: linserve predict {model.id} FILE")


def show_table(rows: list[list[str]]) -> None:
    say()
    for line in _aligned(rows, text_columns=1):
        say(f"  {line}")


def show_warnings(warnings: Sequence[Notice], *, err: bool) -> None:
    if warnings and not err:
        say()
    for warning in warnings:
        say(f"Warning ({warning.code}): {warning.message}", err=err)


@contextmanager
def csv_output() -> Iterator[IO[bytes]]:
    """A file or a pipe gets the cells exactly as they are. A terminal gets them escaped."""
    if not sys.stdout.isatty():
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        for line in file:
            say(line.decode().removesuffix("\n").removesuffix("\r"))


def show_models(models: list[ModelInfo], limit: int) -> None:
    rows = [
        [
            *(each.id, each.status, each.algorithm, each.target),
            f"{each.headline.name} {wording.figure(each.headline.value)}" if each.headline else "-",
            utc_time(each.created_at),
            each.name or "",
        ]
        for each in models
    ]
    headings = ["ID", "STATUS", "ALGORITHM", "TARGET", "ON TEST ROWS", "CREATED (UTC)", "NAME"]
    _show_list(headings, rows, limit)


def show_datasets(datasets: list[DatasetInfo], limit: int) -> None:
    rows = [
        [each.id, str(each.rows), utc_time(each.created_at), each.name or ""] for each in datasets
    ]
    _show_list(["ID", "ROWS", "CREATED (UTC)", "NAME"], rows, limit)


def show_aliases(aliases: list[AliasInfo]) -> None:
    rows = [
        [each.name, each.model_id, each.previous_model_id or "-", utc_time(each.updated_at)]
        for each in aliases
    ]
    _show_list(["NAME", "MODEL", "PREVIOUS MODEL", "UPDATED (UTC)"], rows, len(rows))


def show_alias(alias: AliasInfo) -> None:
    say(f"{alias.name} now names model {alias.model_id}.")
    show_warnings(alias.warnings, err=True)


def show_settings(alias: AliasInfo) -> None:
    log, rival = "off", "none"
    if alias.log:
        log = f"by {alias.log.id_column}, for {alias.log.days:g} days"
    if challenger := alias.challenger:
        role = f"answering {challenger.share * 100:g}% of IDs" if challenger.share else "in shadow"
        rival = f"{challenger.model_id}, {role}"
    rows = [["Model", alias.model_id], ["Log", log], ["Challenger", rival]]
    for line in _aligned([*rows, ["Strict", "yes" if alias.strict else "no"]], text_columns=2):
        say(line)
    show_warnings(alias.warnings, err=True)


def show_outcomes(counts: OutcomeCounts) -> None:
    blank = f", {counts.blank:,} blank" if counts.blank else ""
    say(f"{counts.matched:,} matched a logged answer, {counts.unmatched:,} did not{blank}.")


def show_performance(found: Performance, by: str | None) -> None:
    say(f"Of {wording.count(found.answers, 'answer')}, {found.rows:,} have an outcome.")
    periods = [(utc_time(each.start), each.metrics) for each in found.periods]
    show_scores("From (UTC)", [*periods, ("In all", found.metrics)])
    if len(found.models) > 1:
        show_scores("Answered by", [(each.model_id, each.metrics) for each in found.models])
    show_segments(found.segments, by)
    if found.comparison:
        say()
        say(found.comparison.summary)
    show_warnings(found.warnings, err=False)


def show_switches(switches: list[AliasSwitch]) -> None:
    rows = [
        [utc_time(each.switched_at), each.action, each.model_id, each.previous_model_id or "-"]
        for each in switches
    ]
    _show_list(["SWITCHED (UTC)", "ACTION", "MODEL", "PREVIOUS MODEL"], rows, len(rows))


def utc_time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else "-"


def show_evaluation(evaluation: Evaluation, by: str | None) -> None:
    say(f"Model {evaluation.model_id}:")
    show_scores("", [("Model", evaluation.metrics), ("Baseline", evaluation.metrics.baseline)])
    show_segments(evaluation.segments, by)
    show_warnings(evaluation.warnings, err=False)


def show_segments(segments: Sequence[Segment] | None, by: str | None) -> None:
    named = [(each.level, each.metrics) for each in segments or []]
    show_scores(by or "", [("(blank)" if k in (None, "") else str(k), v) for k, v in named])


def show_scores(heading: str, named: Sequence[tuple[str, Scores | None]]) -> None:
    """A row for each set of metrics, and a column for each figure that any has."""
    figures = [(name, scores.model_dump()) for name, scores in named if scores]
    shown = [f for f in wording.MEASURES if any(own.get(f) is not None for _, own in figures)]
    rows = [
        [name, f"{own['rows']:,}", *(wording.measured(own.get(f), f) for f in shown)]
        for name, own in figures
    ]
    if rows:
        show_table([[heading, "Rows", *(wording.MEASURES[f][0] for f in shown)], *rows])


def show_comparison(comparison: Comparison, names: tuple[str, str]) -> None:
    say(comparison.summary)
    rows = [
        [name if name == model_id else f"{name} ({model_id})", wording.figure(loss)]
        for name, model_id, loss in zip(names, comparison.models, comparison.losses, strict=True)
    ]
    show_table([[f"On {wording.count(comparison.rows, 'row')}", comparison.metric], *rows])
    show_warnings(comparison.warnings, err=False)


def show_drift(drift: Drift) -> None:
    say(drift.summary)
    # A column that moved is never cut off for one that merely matters more.
    columns = sorted(drift.columns, key=lambda column: not column.drifted)
    rows = [
        [
            column.name,
            "yes" if column.drifted else "no",
            f"{column.distance:.3f}",
            "-" if column.impact is None else wording.figure(round(column.impact, 9)),
        ]
        for column in columns[:MOST_COLUMNS]
    ]
    if rows:
        show_table([["Column", "Drifted", "Distance", "Impact"], *rows])
    if len(columns) > MOST_COLUMNS:
        say(f"  ... and {wording.count(len(columns) - MOST_COLUMNS, 'more column')}")
    if drift.expected_accuracy is not None:
        say()
        say(f"Expected accuracy: {drift.expected_accuracy:.1%}. {drift.assumption or ''}".strip())
    if isinstance(drift, Monitor) and drift.history:
        latest = drift.history[-MOST_EVALUATIONS:]
        show_scores("Evaluated (UTC)", [(utc_time(e.recorded_at), e.metrics) for e in latest])
    show_warnings(drift.warnings, err=False)


def _show_quality(model: ModelInfo, metrics: Metrics) -> None:
    say()
    for sentence in wording.verdict(metrics, classes=model.classes):
        say(sentence)
    if model.tested_by:
        say(f"It was tested on {model.tested_by.describe()}.")
    measures = wording.measures(metrics, model.classes)
    rows = [[measure.name, measure.test, measure.baseline, measure.train] for measure in measures]
    show_table([["", "Test", "Baseline", "Train"], *rows])


def _show_effects(effects: list[Effect]) -> None:
    total = sum(effect.importance for effect in effects) or 1
    rows = [
        [
            "(joint term)"
            if each.kind == "joint"
            else f"{' and '.join(each.columns)} ({each.kind})",
            wording.percent(each.importance / total),
        ]
        for each in effects[:MOST_TERMS]
    ]
    if rows:
        show_table([["Effect of", "Importance"], *rows])
    if len(effects) > MOST_TERMS:
        say(f"  ... and {wording.count(len(effects) - MOST_TERMS, 'more effect')}")


def _show_coefficients(parameters: list[Parameters]) -> None:
    shown = parameters[:MOST_CLASSES]
    terms = list(shown[0].coefficients) if shown else []
    heads = ["Coefficient" if p.label is None else f"For {wording.label(p.label)}" for p in shown]
    rows = [["Term", *heads], ["(intercept)", *(wording.figure(p.intercept) for p in shown)]]
    for term in terms[:MOST_TERMS]:
        rows.append([term, *(wording.figure(p.coefficients[term]) for p in shown)])
    show_table(rows)
    for extra, noun in (len(terms) - MOST_TERMS, "term"), (len(parameters) - MOST_CLASSES, "class"):
        if extra > 0:
            say(f"  ... and {wording.count(extra, f'more {noun}')}")


def _aligned(rows: list[list[str]], text_columns: int) -> Iterator[str]:
    """The first `text_columns` are aligned to the left, and the figures after them to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for at, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(cell))
            padded.append(cell + gap if at < text_columns else gap + cell)
        yield "   ".join(padded).rstrip()


def _show_list(headings: list[str], rows: list[list[str]], limit: int) -> None:
    for line in _aligned([headings, *rows[:limit]], text_columns=len(headings)):
        say(line)
    if len(rows) > limit:
        say("There are more. Raise --limit to see them.", err=True)
