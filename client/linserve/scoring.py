"""Scores a table of any size in pieces, shows its progress, and lays the answers out as columns."""

import io
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from linserve.replies import ClientError, DataWarning, Notice, Predictions
from linserve.tables import Columns, Table, piece_rows

ScorePiece = Callable[[str, list[Any] | bytes], Predictions]
"""Sends some rows, or a Parquet file of them, to the model with this ID or alias."""

MOST_WARNING_ROWS = 20
_RECURS = " Later pieces of the table have this too, and are not in that count."
_ROW_FIELDS = ("predictions", "probabilities", "intervals", "sets", "explanations", "kept")
ShowProgress = Callable[[str, float], None]
"""Told the stage, and the fraction of the whole that is done."""

DELAY_SECONDS = 0.5


def score_in_pieces(
    score_piece: ScorePiece, model: str, table: Table, needs_json: bool, show: ShowProgress | None
) -> Predictions:
    """Scores all the rows with one model. A piece that is too large for the server is halved.

    From about a megabyte of JSON, a frame goes as Parquet, which is several times quicker.
    """
    as_parquet = not needs_json and len(table) > piece_rows(table) // 4
    whole: Predictions | None = None
    start, size = 0, min(piece_rows(table, as_parquet), len(table))
    while whole is None or start < len(table):
        stop = min(start + size, len(table))
        file = io.BytesIO()
        if as_parquet and not table.write_parquet(file, start, stop):
            as_parquet, size = False, min(size, piece_rows(table))
            continue
        rows = file.getvalue() if as_parquet else table.rows(start, stop)
        place = f"In rows {start + 1} to {stop}, counted from 1 again: " if start else ""
        try:
            # An alias may move meanwhile, so the later pieces go to the model that took the first.
            piece = score_piece(whole.model_id if whole else model, rows)
        except ClientError as error:
            if error.status == 413 and stop - start > 1:
                size = (stop - start) // 2
                continue
            if error.status == 422 and start:
                raise ClientError(error.code, place + error.detail, error.status) from None
            raise
        if whole is None:
            whole = piece
        else:
            _append(whole, piece, start, place)
        start = stop
        if show:
            show("scoring", start / len(table))
    return whole


def _append(whole: Predictions, piece: Predictions, start: int, place: str) -> None:
    for field in _ROW_FIELDS:
        if values := getattr(piece, field):
            getattr(whole, field).extend(values)
    earlier = {(warning.code, *warning.columns): warning for warning in whole.warnings}
    for warning in piece.warnings:
        rows = [start + row for row in warning.rows]
        if same := earlier.get((warning.code, *warning.columns)):
            same.rows = (same.rows + rows)[:MOST_WARNING_ROWS]
            same.message = same.message.removesuffix(_RECURS) + _RECURS
        else:
            message = place + warning.message
            whole.warnings.append(
                Notice(code=warning.code, message=message, columns=warning.columns, rows=rows)
            )


def answer_columns(answers: Predictions, keep: Sequence[str]) -> Columns:
    """The columns have the names that they have in the server's CSV."""
    columns: Columns = {"prediction": answers.predictions}
    if answers.probabilities:
        names = [f"probability_{label}" for label in answers.classes or []]
        columns |= _transposed(names, answers.probabilities)
    if answers.intervals:
        columns |= _transposed(["low", "high"], answers.intervals)
    if answers.sets:
        columns["set"] = answers.sets
    if explanations := answers.explanations:
        for name in ("score", "baseline"):
            columns[name] = [each[name] for each in explanations]
        for name in explanations[0]["contributions"]:
            columns[f"contribution_{name}"] = [each["contributions"][name] for each in explanations]
        for name in explanations[0].get("words", {}):
            columns[f"words_{name}"] = [_compact(each["words"][name]) for each in explanations]
    renamed: Columns = {}
    for name, values in columns.items():
        # A kept column may itself be called `prediction`.
        while name in keep or name in renamed:
            name += "_"
        renamed[name] = values
    return renamed


def issue_warnings(notices: Sequence[Notice]) -> None:
    """Each is blamed on the line that called the client."""
    for notice in notices:
        warning = DataWarning(notice.code, notice.message, notice.columns, notice.rows)
        warnings.warn(warning, stacklevel=3)


def _compact(words: dict[str, float]) -> str:
    """As text, since a frame would make a field of every word that any row has."""
    return json.dumps(words, ensure_ascii=False, separators=(",", ":"))


def _transposed(names: Sequence[str], rows: Sequence[Sequence[float]]) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(names)}


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[ShowProgress | None]:
    """Yields None where there is no bar. By default, slow work has one if a person is watching."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if wanted is None else wanted):
        yield None
        return
    from tqdm import tqdm

    layout = "{desc:<18} {percentage:3.0f}% |{bar}| {elapsed}"
    delay = 0 if wanted else DELAY_SECONDS
    with tqdm(total=1, bar_format=layout, leave=False, delay=delay, miniters=0) as bar:

        def show(stage: str, fraction: float) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(fraction - bar.n)

        yield show
