"""A row to try: its form, its answer, what led to that, and what a change of it moved."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from app.documents import validated
from app.http.console.forms import Form, items, percentage
from app.http.console.words import CONTROLS
from app.report.wording import in_digits
from app.serving.model import ServedModel
from app.serving.pipeline import Scored, Scoring, ScoringOptions
from app.settings import Settings
from models_core.arrays import Floats
from models_core.columns.base import Input
from models_core.errors import Notice
from models_core.model import Model
from models_core.predictor import Predictor
from models_core.table import Label, level_name

COVERAGE = 0.9
FEWEST_ROWS = 9
"""The held-out rows that an interval of that coverage needs."""
MOST_LEVELS = 100
"""A category with more gets a box to type in, which suggests this many."""
MOST_REASONS = 10
MOST_CLASSES = 6


@dataclass(frozen=True)
class Entry:
    """One field of the form. Its name is the column's position."""

    column: str
    has_words: bool
    text: str
    earlier: str
    """What the row that was tried before had there."""
    hint: str
    levels: list[str]
    has_all_levels: bool


@dataclass(frozen=True)
class Reason:
    name: str
    contribution: float
    cell: Entry | None = None
    """None for the joint term, and for the sum of the lesser columns."""
    words: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """From the row that was tried before."""

    prediction: Label
    probability: float | None
    """What that row had for the class that `Answer.subject` names."""
    moves: list[Reason]
    """How far each contribution moved."""


@dataclass(frozen=True)
class Answer:
    """What the model says of the row, and why."""

    prediction: Label
    probabilities: list[tuple[Label, float]]
    """The likeliest classes, with the predicted one first."""
    interval: list[float] | None
    quantiles: list[tuple[float, float]]
    subject: Label | None
    """The class that the contributions speak for."""
    probability: float | None
    """That class's."""
    rival: Label | None
    """The class that they speak against. None if it is all the others together."""
    start: float
    """The score of an average row, to which the contributions add."""
    reasons: list[Reason] | None
    """None for a model whose score cannot be split."""
    change: Change | None
    warnings: list[Notice]


def options_of(form: Form) -> dict[str, Any]:
    """The options of scoring that a form gives, for a row, a file or a snippet."""
    levels = filter(None, items(form["quantiles"]))
    options = {
        "threshold": form.share("threshold", CONTROLS["threshold"]),
        "quantiles": [percentage(text, CONTROLS["quantiles"]) for text in levels] or None,
    }
    return {name: value for name, value in options.items() if value is not None}


def abilities(predictor: Predictor) -> set[str]:
    """The options of scoring that the model can serve."""
    able = {
        "threshold": len(predictor.classes or []) == 2 and predictor.has_probabilities,
        "quantiles": predictor.task == "regression" and len(predictor.nonconformity) >= FEWEST_ROWS,
        "explain": not predictor.kernel and predictor.has_averages,
    }
    return {name for name, can in able.items() if can}


def cells_of(model: Model, form: Form) -> list[Entry]:
    """As they were sent, or else filled with an example."""
    found = []
    for at, column in enumerate(model.predictor.inputs):
        schema = column.json_schema()
        levels = schema["examples"] if column.is_one_hot else []
        text = form[f"cell-{at}"] if f"cell-{at}" in form else _example(model, column, levels)
        hint = "" if levels or column.has_words else schema["description"]
        if column.holds_numbers:
            hint = re.sub(r"(?<![\d.])\d{5,}", lambda n: f"{int(n[0]):,}", in_digits(hint))
        if column.rules.decimal == ",":
            hint = re.sub(r"(?<=\d)[.,](?=\d)", lambda mark: ",."[mark[0] == ","], hint)
            hint += " Write a decimal comma."
        if len(levels) > MOST_LEVELS:
            hint = "Type any of its levels."
        is_whole = 0 < len(levels) <= MOST_LEVELS and text in ("", *levels)
        earlier, offered = form.get(f"was-{at}", text), levels[:MOST_LEVELS]
        found.append(Entry(column.name, column.has_words, text, earlier, hint, offered, is_whole))
    return found


def answer(model_id: str, model: Model, row: list[Entry], form: Form, settings: Settings) -> Answer:
    """A trial is no traffic, so it passes by the dispatcher and the model's monitor."""
    predictor, classes = model.predictor, model.predictor.classes or []
    served, can = ServedModel(model_id, predictor), abilities(predictor)
    always = {"explain": "explain" in can, "interval": COVERAGE if "quantiles" in can else None}
    options = validated(ScoringOptions, options_of(form) | always)
    scoring = Scoring(served, options, predictor.has_probabilities, settings, on_loop=False)
    now = scoring.of_rows([{cell.column: cell.text.strip() or None for cell in row}])
    subject, rival = _sides(now, form["against"])
    start, contributions = _split(now, subject, rival)
    change = None
    if any(cell.earlier != cell.text for cell in row):
        before = scoring.of_rows([{cell.column: cell.earlier.strip() or None for cell in row}])
        moves = _reasons(now, contributions - _split(before, subject, rival)[1], row)
        moves = [each for each in moves if each.contribution or _is_changed(each.cell)]
        change = Change(before.predictions[0], _probability(before, subject), moves)
    shares = [] if now.probabilities is None else now.probabilities[0].tolist()
    chosen = int(now.outcomes.chosen[0]) if classes else 0
    order = sorted(range(len(shares)), key=lambda at: (at != chosen, -shares[at]))
    quantiles = [] if now.quantiles is None else now.quantiles[0].tolist()
    return Answer(
        prediction=now.predictions[0],
        probabilities=[(classes[at], shares[at]) for at in order[:MOST_CLASSES]],
        interval=None if now.intervals is None else now.intervals[0].tolist(),
        quantiles=list(zip(options.quantiles or [], quantiles, strict=True)),
        subject=classes[subject] if classes else None,
        probability=_probability(now, subject),
        rival=None if rival is None else classes[rival],
        start=start,
        reasons=_reasons(now, contributions, row, with_words=True) if now.explanation else None,
        change=change,
        warnings=now.warnings,
    )


def _sides(scored: Scored, against: str) -> tuple[int, int | None]:
    """The class that the reasons speak for, and the one that they speak against.

    Under softmax, only the difference of two scores means anything: it is their log odds.
    """
    classes = scored.model.predictor.classes or []
    if len(classes) <= 2:
        return (1, 0) if classes else (0, None)
    chosen = int(scored.outcomes.chosen[0])
    if scored.model.measured_against != "mean_of_classes" or scored.probabilities is None:
        return chosen, None
    others = [at for at in np.argsort(-scored.probabilities[0]).tolist() if at != chosen]
    return chosen, next((at for at in others if level_name(classes[at]) == against), others[0])


def _split(scored: Scored, subject: int, rival: int | None) -> tuple[float, Floats]:
    """The score of an average row, and each contribution."""
    if scored.explanation is None:
        return 0.0, np.zeros(len(scored.model.contributors))
    parts = np.column_stack([scored.explanation.baselines, scored.explanation.contributions[0]])
    own = parts[0]
    if len(parts) > 1:
        own = parts[subject] if rival is None else parts[subject] - parts[rival]
    return float(own[0]), own[1:]


def _probability(scored: Scored, subject: int) -> float | None:
    return None if scored.probabilities is None else float(scored.probabilities[0, subject])


def _reasons(
    scored: Scored, contributions: Floats, row: list[Entry], *, with_words: bool = False
) -> list[Reason]:
    words = scored.moving_words[0] if with_words and scored.moving_words else {}
    cells = {cell.column: cell for cell in row}
    reasons = [
        Reason(name, contribution, cells.get(name), words.get(name, {}))
        for name, contribution in zip(
            scored.model.contributors, contributions.tolist(), strict=True
        )
    ]
    reasons.sort(key=lambda reason: (-abs(reason.contribution), not _is_changed(reason.cell)))
    if len(reasons) > MOST_REASONS:
        rest = reasons[MOST_REASONS - 1 :]
        total = sum(reason.contribution for reason in rest)
        reasons[MOST_REASONS - 1 :] = [Reason(f"{len(rest):,} other columns", total)]
    return reasons


def _is_changed(cell: Entry | None) -> bool:
    return cell is not None and cell.earlier != cell.text


def _example(model: Model, column: Input, levels: list[str]) -> str:
    """From a training row where there is one, since an average row has nothing to explain."""
    sample = model.diagnostics.sample.get(column.name, []) if model.diagnostics else []
    value = sample[len(sample) // 2] if sample else None
    if value is None or value == "" or (levels and value not in levels):
        value = column.example()
    if isinstance(value, str):
        return value
    text = np.format_float_positional(value, precision=10, fractional=False, trim="-")
    return text.replace(".", ",") if column.rules.decimal == "," else text
