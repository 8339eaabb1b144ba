"""Plots of what drives the predictions."""

import numpy as np
from matplotlib.axes import Axes

from app.report import canvas, words
from app.report.canvas import Plot
from app.report.sample import Sample
from models_core.arrays import Floats
from models_core.model import Model
from models_core.records.results import TermEstimate
from models_core.schema.predictor import Predictor, Term

MOST_BARS = 12
MOST_CLASSES = 5
WIDE_LABEL = 48
STRIPE = "#f5f7fa"


def ranked_axes(across: str, names: list[str], width: float, row_height: float = 0.26) -> Axes:
    """Axes with a named row at 0, 1, 2 and so on, from the top down."""
    height = max(0.8 + row_height * len(names), 1.6)
    axes = canvas.new_axes(across, "", width=width, height=height)
    room = WIDE_LABEL if width > canvas.HALF else 24
    axes.set_yticks(range(len(names)), [canvas.short(name, room) for name in names])
    axes.tick_params(axis="y", length=0, labelcolor=canvas.INK)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="x")
    return axes


def largest(sizes: Floats) -> list[int]:
    order: list[int] = np.argsort(-sizes, kind="stable")[:MOST_BARS].tolist()
    return order


def only_the_largest(total: int, noun: str) -> str:
    return f" These are the largest {MOST_BARS} of {total:,} {noun}." if total > MOST_BARS else ""


def feature_influence(sample: Sample) -> Plot:
    features, shown = sample.predictor.features, largest(sample.influence)
    axes = ranked_axes("Typical change in the score", [features[at] for at in shown], canvas.FULL)
    axes.barh(range(len(shown)), sample.influence[shown], 0.62, color=canvas.BLUE)
    caption = "How far each feature moves the model's score, over a sample of the rows."
    caption += only_the_largest(len(features), "features")
    return canvas.finish(axes, "Features that matter most", caption)


def coefficients(model: Model, sample: Sample | None) -> Plot:
    """The sample puts the terms on one scale."""
    predictor = model.predictor
    names = predictor.coefficient_names()
    steps = sample.term_steps() if sample else np.ones(len(names))
    effects = np.array(predictor.coefficients) * steps
    moving = [at for at, row in enumerate(effects) if row.any()] or [0]
    scores = moving[:MOST_CLASSES]
    shown = largest(np.abs(effects[scores]).max(axis=0))
    labels = [_with_baseline(names[at], predictor, predictor.terms[at]) for at in shown]
    axes = ranked_axes(_effect_name(model), labels, canvas.FULL, 0.2 + 0.06 * len(scores))
    axes.axvline(0, color=canvas.GREY, linewidth=0.8)
    for row in range(0, len(shown), 2):
        axes.axhspan(row - 0.5, row + 0.5, color=STRIPE, linewidth=0, zorder=0)
    estimates = {(term.label, term.term): term for term in model.summary.terms}
    for place, score in enumerate(scores):
        rows = np.arange(len(shown)) + (place - (len(scores) - 1) / 2) * 0.7 / len(scores)
        colour = canvas.colour(score)
        for row, at in zip(rows, shown, strict=True):
            term = estimates.get((predictor.score_labels[score], names[at]))
            if term and term.lower is not None and term.upper is not None:
                axes.hlines(row, term.lower * steps[at], term.upper * steps[at], colour, lw=1.6)
        axes.plot(effects[score, shown], rows, "o", color=colour, markersize=5.5)
    classes = predictor.classes or []
    legend = [(canvas.colour(at), words.label(classes[at])) for at in scores if len(effects) > 1]
    caption = _caption(model, is_scaled=sample is not None) + only_the_largest(len(names), "terms")
    if moving[0] > 0:
        caption += f" Each class is measured against “{words.label(classes[0])}”."
    if len(moving) > MOST_CLASSES:
        caption += f" Only {MOST_CLASSES} of the {len(classes)} classes are drawn."
    return canvas.finish(axes, "Coefficients", caption, legend)


def _with_baseline(name: str, predictor: Predictor, term: Term) -> str:
    """A term that is one level also names the level that it is measured against, if that fits."""
    owners = [column for column in predictor.inputs for _ in range(column.width)]
    baseline = owners[term[0]].baseline()
    if baseline is None or len(term) > 1:
        return name
    full = f"{name} vs {words.label(baseline)}"
    return full if len(full) <= WIDE_LABEL else name


def _effect_name(model: Model) -> str:
    classes, target = model.predictor.classes, canvas.short(model.spec.target, 24)
    if model.predictor.task == "regression" or not classes:
        return f"Change in {target}"
    if len(classes) > 2:
        return "Change in the class's score"
    first, second = (canvas.short(label, 18) for label in classes)
    return f"← towards “{first}”  ·  towards “{second}” →"


def _caption(model: Model, *, is_scaled: bool) -> str:
    step = "one standard deviation" if is_scaled else "one unit"
    text = f"A dot is the effect of raising a term by {step}"
    if any(column.baseline() is not None for column in model.predictor.inputs):
        text += ", or of one level in place of another"
    if has_intervals(model.summary.terms):
        return text + ". Its line is the 95% interval: one that crosses zero may be chance."
    return text + "."


def has_intervals(terms: list[TermEstimate]) -> bool:
    return any(term.lower is not None for term in terms)
