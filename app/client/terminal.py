"""What the commands show. Results go to stdout, and all else to stderr."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from app.report import words
from linserve import Client, ClientError
from linserve.replies import AliasInfo, DatasetInfo, ModelInfo, Notice, Parameters, ScoredFile
from models_core.records.results import Metrics

MOST_TERMS = 20
MOST_CLASSES = 6
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""What moves a cursor, starts an escape sequence or reorders a line."""


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def _say(line: str = "", *, err: bool = False) -> None:
    encoding = sys.stdout.encoding
    typer.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


@contextmanager
def connected(url: str, key: str | None) -> Iterator[Client]:
    """Turns each expected failure into one line and exit code 1."""
    try:
        with Client(url, key) as client:
            yield client
    except ClientError as error:
        hint = " Give a key with --key or LINSERVE_KEY." if error.status == 401 else ""
        _say(f"Error: {error}{hint}", err=True)
        raise typer.Exit(1) from None
    except OSError as error:
        if error.filename is None:
            raise
        _say(f"Error: Cannot read {error.filename}: {error.strerror}.", err=True)
        raise typer.Exit(1) from None


def train_with_progress(
    client: Client, file: Path, algorithm: str, target: str, spec: dict[str, Any]
) -> ModelInfo:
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

        queued = client.upload(file, algorithm, target, **spec)
        try:
            show(queued)
            return client.wait(queued.id, show)
        except KeyboardInterrupt:
            # It may have just ended, and then there is nothing to cancel.
            with suppress(ClientError):
                client.cancel(queued.id)
                _say(f"Cancelled model {queued.id}.", err=True)
            raise


def show_model(model: ModelInfo, url: str) -> None:
    _say(f"Model {model.id} is ready.")
    if model.metrics:
        rows = words.count(model.metrics.train.rows, "row")
        features = words.count(len(model.features or []), "feature")
        algorithm = words.ALGORITHMS.get(model.algorithm, model.algorithm)
        _say(f"{algorithm} of {model.target}, from {rows} and {features}.")
        _show_quality(model, Metrics.model_validate(model.metrics.model_dump(), extra="ignore"))
    _show_coefficients(model.parameters or [])
    _show_warnings(model.warnings, err=False)
    _say()
    _say(f"Report:  {url}/models/{model.id}/report")
    _say(f"Predict: linserve predict {model.id} FILE")


def _show_quality(model: ModelInfo, metrics: Metrics) -> None:
    _say()
    for sentence in words.verdict(metrics):
        _say(sentence)
    measures = words.measures(metrics, model.classes)
    rows = [[measure.name, measure.test, measure.baseline, measure.train] for measure in measures]
    _show_table([["", "Test", "Baseline", "Train"], *rows])


def _show_coefficients(parameters: list[Parameters]) -> None:
    shown = parameters[:MOST_CLASSES]
    terms = list(shown[0].coefficients) if shown else []
    heads = ["Coefficient" if p.label is None else f"For {words.label(p.label)}" for p in shown]
    rows = [["Term", *heads], ["(intercept)", *(words.figure(p.intercept) for p in shown)]]
    for term in terms[:MOST_TERMS]:
        rows.append([term, *(words.figure(p.coefficients[term]) for p in shown)])
    _show_table(rows)
    for extra, noun in (len(terms) - MOST_TERMS, "term"), (len(parameters) - MOST_CLASSES, "class"):
        if extra > 0:
            _say(f"  ... and {words.count(extra, f'more {noun}')}")


def _show_table(rows: list[list[str]]) -> None:
    _say()
    for line in _aligned(rows, text_columns=1):
        _say(f"  {line}")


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


def _show_warnings(warnings: Sequence[Notice], *, err: bool) -> None:
    if warnings and not err:
        _say()
    for warning in warnings:
        _say(f"Warning ({warning.code}): {warning.message}", err=err)


def show_predictions(scored: ScoredFile) -> None:
    if sys.stdout.isatty():
        for line in scored.csv.removesuffix("\n").split("\n"):
            _say(line.removesuffix("\r"))
    else:
        # A file or a pipe gets the cells exactly as they are.
        typer.echo(scored.csv.encode(), nl=False)
    _show_warnings(scored.warnings, err=True)


def show_models(models: list[ModelInfo], limit: int) -> None:
    rows = [
        [each.id, each.status, each.algorithm, each.target, _time(each.created_at), each.name or ""]
        for each in models
    ]
    _show_list(["ID", "STATUS", "ALGORITHM", "TARGET", "CREATED (UTC)", "NAME"], rows, limit)


def show_datasets(datasets: list[DatasetInfo], limit: int) -> None:
    rows = [[each.id, str(each.rows), _time(each.created_at), each.name or ""] for each in datasets]
    _show_list(["ID", "ROWS", "CREATED (UTC)", "NAME"], rows, limit)


def show_aliases(aliases: list[AliasInfo]) -> None:
    rows = [
        [each.name, each.model_id, each.previous_model_id or "-", _time(each.updated_at)]
        for each in aliases
    ]
    _show_list(["NAME", "MODEL", "PREVIOUS MODEL", "UPDATED (UTC)"], rows, len(rows))


def show_alias(alias: AliasInfo) -> None:
    _say(f"{alias.name} now names model {alias.model_id}.")


def _show_list(headings: list[str], rows: list[list[str]], limit: int) -> None:
    for line in _aligned([headings, *rows[:limit]], text_columns=len(headings)):
        _say(line)
    if len(rows) > limit:
        _say("There are more. Raise --limit to see them.", err=True)


def _time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else "-"
