"""The form that tries one row on a model, and the answer with its reasons."""

from dataclasses import dataclass, field
from typing import Any

from app.services.scoring import Scored, Scoring, ScoringOptions, ServedModel
from app.settings import Settings
from app.tables.scoring_input.rows import from_rows
from models_core.data.table import Label
from models_core.errors import Notice
from models_core.inputs.base import Input
from models_core.model import Model

COVERAGE = 0.9
FEWEST_ROWS = 9
"""The held-out rows that an interval of that coverage needs."""
MOST_LEVELS = 100
"""A category with more gets a box to type in, which suggests this many."""
MOST_REASONS = 10
MOST_CLASSES = 6


@dataclass(frozen=True)
class Cell:
    """One field of the form. Its name is the column's position."""

    column: str
    has_words: bool
    text: str
    hint: str
    levels: list[str]
    has_all_levels: bool


@dataclass(frozen=True)
class Reason:
    name: str
    cell: str | None
    """What the row has there. The sum of the lesser columns has None."""
    contribution: float
    words: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    prediction: Label
    probabilities: list[tuple[Label, float]]
    """The likeliest classes, with the predicted one first."""
    interval: list[float] | None
    subject: Label | None
    """The class that the contributions speak for."""
    reasons: list[Reason] | None
    """None for a model whose score cannot be split."""
    warnings: list[Notice]


def cells(model: Model, form: dict[str, str] | None) -> list[Cell]:
    """As they were sent, or else filled with an example."""
    found = []
    for at, column in enumerate(model.predictor.inputs):
        schema = column.json_schema()
        levels = schema["examples"] if column.is_one_hot else []
        text = _example(model, column, levels) if form is None else form.get(f"cell-{at}", "")
        text = text.replace("\r\n", "\n")  # A browser sends each line end as both.
        hint = "" if levels or column.has_words else schema["description"]
        if column.rules.decimal == ",":
            hint += " Write a decimal comma."
        is_whole = 0 < len(levels) <= MOST_LEVELS
        offered = levels[:MOST_LEVELS]
        found.append(Cell(column.name, column.has_words, text, hint, offered, is_whole))
    return found


def _example(model: Model, column: Input, levels: list[str]) -> str:
    """From a training row where there is one, since an average row has nothing to explain."""
    sample = model.diagnostics.sample[column.name] if model.diagnostics else []
    value = sample[len(sample) // 2] if sample else None
    if value is None or value == "" or (levels and value not in levels):
        value = column.example()
    if isinstance(value, str):
        return value
    text = f"{value:.10g}"
    return text.replace(".", ",") if column.rules.decimal == "," else text


def answer(model: ServedModel, row: list[Cell], settings: Settings) -> Outcome:
    """A trial is no traffic, so it passes by the dispatcher and the model's monitor."""
    predictor = model.predictor
    has_interval = predictor.task == "regression" and len(predictor.nonconformity) >= FEWEST_ROWS
    coverage = COVERAGE if has_interval else None
    options = ScoringOptions(explain=not predictor.kernel, interval=coverage)
    scoring = Scoring(model, options, predictor.has_probabilities, settings, on_loop=False)
    sent: dict[str, Any] = {cell.column: cell.text.strip() or None for cell in row}
    scored = scoring.score(from_rows([sent], predictor))
    prediction = scored.predictions[0]
    # Python holds the labels true and 1 equal, so they are told apart by identity.
    at = next((n for n, x in enumerate(predictor.score_labels) if x is prediction), 0)
    probabilities = []
    if scored.probabilities is not None:
        pairs = zip(predictor.classes or [], scored.probabilities[0].tolist(), strict=True)
        probabilities = sorted(pairs, key=lambda pair: (pair[0] is not prediction, -pair[1]))
    return Outcome(
        prediction=prediction,
        probabilities=probabilities[:MOST_CLASSES],
        interval=None if scored.intervals is None else scored.intervals[0].tolist(),
        subject=predictor.score_labels[at],
        reasons=_reasons(scored, at, row),
        warnings=scored.warnings,
    )


def _reasons(scored: Scored, score: int, row: list[Cell]) -> list[Reason] | None:
    if scored.explanation is None:
        return None
    words = scored.moving_words[0] if scored.moving_words else {}
    contributions = scored.explanation.contributions[0, score].tolist()
    reasons = [
        Reason(cell.column, cell.text.strip(), contribution, words.get(cell.column, {}))
        for cell, contribution in zip(row, contributions, strict=True)
    ]
    reasons.sort(key=lambda reason: -abs(reason.contribution))
    if len(reasons) > MOST_REASONS:
        rest = reasons[MOST_REASONS - 1 :]
        total = sum(reason.contribution for reason in rest)
        reasons[MOST_REASONS - 1 :] = [Reason(f"{len(rest):,} other columns", None, total)]
    return reasons
