"""Plots of how the model was fitted, and of how well its answers match the truth."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from app.report import canvas, wording
from app.report.boundary import PlottedRows, leads_over_rivals
from app.report.canvas import Plot
from models_core.arrays import Floats
from models_core.records import Convergence, Diagnostics, PcaReport, SelectionReport
from models_core.spec import Algorithm
from models_core.table import Label

DOT_AREA = 16
LARGEST_DOT_AREA = 400

LOSSES = {
    "log_loss": "log loss",
    "error_rate": "error rate",
    "mse": "squared error",
    "deviance": "deviance",
}
MOST_BARS = 12


def roc(diagnostics: Diagnostics, classes: list[Label]) -> Plot:
    """The ROC curve of the later class, or of each against the rest."""
    axes = _unit_square("False positive rate", "True positive rate")
    for curve in diagnostics.roc:
        colour = canvas.colour(classes.index(curve.label))
        axes.plot(curve.false_positive_rates, curve.true_positive_rates, color=colour, lw=1.8)
    caption = (
        f"Rows caught against false alarms as the cut-off moves, on the {_rows(diagnostics)}. "
        "The top left corner is perfect; the diagonal is chance."
    )
    legend = canvas.class_legend(classes) if len(classes) > 2 else []
    return canvas.finish(axes, "ROC curve", caption, legend)


def calibration(diagnostics: Diagnostics, classes: list[Label]) -> Plot:
    """How often each predicted probability came true."""
    subject = f"“{canvas.short(classes[1], 18)}”" if len(classes) == 2 else "the predicted class"
    axes = _unit_square(f"Predicted probability of {subject}", "Observed share")
    bins = diagnostics.calibration
    predicted, observed = [b.predicted for b in bins], [b.observed for b in bins]
    rows = np.array([b.rows for b in bins])
    axes.plot(predicted, observed, color=canvas.BLUE, linewidth=1.2)
    axes.scatter(predicted, observed, 14 + 90 * rows / max(rows.max(), 1), canvas.BLUE, zorder=3)
    if 0 < (highest := max(*predicted, *observed)) < 0.5:
        # The probabilities of a rare class would all crowd into one corner.
        limits = (-0.03 * highest, 1.1 * highest)
        axes.set(xlim=limits, ylim=limits)
    caption = (
        f"The {_rows(diagnostics)}, grouped by predicted probability; a larger dot has more rows. "
        "Near the diagonal, the probabilities mean what they say."
    )
    return canvas.finish(axes, "Calibration", caption)


def probability_curve(sample: PlottedRows, classes: list[Label]) -> Plot:
    """For two classes."""
    axes = canvas.new_axes("Score", f"Probability of “{canvas.short(classes[1], 18)}”")
    grid = np.linspace(min(sample.scores.min(), -1), max(sample.scores.max(), 1), 200)[:, None]
    axes.plot(grid, sample.scorer.probabilities(grid)[:, 1], color=canvas.INK, linewidth=1.8)
    threshold = sample.predictor.threshold or 0
    axes.axhline(threshold, color=canvas.LIGHT, linestyle="--", linewidth=1)
    for at in (0, 1):
        scores = sample.scores[sample.target == at, 0]
        axes.plot(scores, np.full(len(scores), at), "|", color=canvas.colour(at), alpha=0.45)
    caption = (
        "How a score becomes a probability. Each tick is a row, at its true class. "
        f"From the dashed line up ({wording.probability(threshold)}), "
        f"the model answers “{wording.label(classes[1])}”."
    )
    return canvas.finish(
        axes, "Probability curve", caption + sample.note, canvas.class_legend(classes)
    )


def probability_by_lead(sample: PlottedRows, classes: list[Label]) -> Plot:
    """For more than two classes, where no one score settles a probability."""
    axes = canvas.new_axes("Its score, less the best rival's", "Probability of the true class")
    own = np.arange(len(sample.target)), sample.target.astype(np.intp)
    leads = leads_over_rivals(sample.scores)[own]
    probabilities = sample.scorer.probabilities(sample.scores)[own]
    axes.axvline(0, color=canvas.LIGHT, linestyle="--", linewidth=1)
    axes.scatter(leads, probabilities, 14, [canvas.colour(at) for at in own[1]], alpha=0.6, lw=0)
    axes.set_ylim(-0.03, 1.03)
    caption = (
        "Each dot is a row. The further its true class leads the others in score, the higher its "
        "probability. Left of the dashed line, another class scores higher."
    )
    return canvas.finish(
        axes, "Probability curve", caption + sample.note, canvas.class_legend(classes)
    )


def score_spread(sample: PlottedRows, classes: list[Label]) -> Plot:
    """For two classes without probabilities."""
    axes = canvas.new_axes("Score", "Rows")
    edges = np.histogram_bin_edges(np.append(sample.scores, 0), 30).tolist()
    for at in (0, 1):
        scores = sample.scores[sample.target == at, 0]
        axes.hist(scores, edges, histtype="stepfilled", color=canvas.colour(at), alpha=0.55)
    axes.axvline(0, color=canvas.INK, linestyle="--", linewidth=1)
    caption = f"From the dashed line up, the model answers “{wording.label(classes[1])}”."
    return canvas.finish(
        axes, "Scores by true class", caption + sample.note, canvas.class_legend(classes)
    )


def predicted_against_actual(sample: PlottedRows) -> Plot:
    """Each row's target against its prediction."""
    name = canvas.short(sample.target_name, 30)
    axes = canvas.new_axes(f"Predicted {name}", f"Actual {name}")
    both = np.concatenate([sample.predictions, sample.target])
    ends = [both.min(), both.max()]
    axes.plot(ends, ends, color=canvas.GREY, linestyle="--", linewidth=1)
    caption = "Each dot is a training row. On the dashed line, the prediction is exact."
    caption += _counted_dots(axes, sample.predictions, sample.target) + sample.note
    return canvas.finish(axes, "Predicted against actual", caption)


def residuals(sample: PlottedRows) -> Plot:
    """Each row's error against its prediction."""
    errors, name = sample.target - sample.predictions, "Actual less predicted"
    caption = "The error on each of those rows"
    if power := sample.predictor.spread_power:
        errors, name = errors / sample.predictions**power, f"{name}, scaled"
        caption += f", over the prediction to the power {power:.2g}, as errors grow with it here"
    axes = canvas.new_axes(f"Predicted {canvas.short(sample.target_name, 30)}", name)
    axes.axhline(0, color=canvas.GREY, linestyle="--", linewidth=1)
    caption += (
        ". An even band about zero is healthy; a bend means a missed curve, and a funnel means "
        "errors that grow."
    )
    caption += _counted_dots(axes, sample.predictions, errors)
    return canvas.finish(axes, "Residuals", caption)


def over_time(sample: PlottedRows, column: str) -> Plot:
    """For a regression with a date."""
    axes = canvas.new_axes(column, sample.target_name)
    days = sample.column(sample.rows, column)
    canvas.show_date_part(axes, "trend")
    axes.scatter(days, sample.target, 10, canvas.BLUE, alpha=0.5, linewidths=0)
    axes.scatter(days, sample.predictions, 10, canvas.ORANGE, alpha=0.5, linewidths=0)
    caption = "Each training row has a dot of each colour, at its date." + sample.note
    legend = [(canvas.BLUE, "Actual"), (canvas.ORANGE, "Predicted")]
    return canvas.finish(axes, "Over time", caption, legend)


def cost_curve(report: Convergence, algorithm: Algorithm) -> Plot:
    """The cost at each of the solver's steps."""
    axes = canvas.new_axes("Iteration", "Cost")
    history = report.history
    # A long history is thinned evenly; it may or may not begin with the cost before any step.
    steps = np.linspace(
        0 if len(history) > report.iterations else 1, report.iterations, len(history)
    )
    axes.plot(steps, history, color=canvas.BLUE, marker="o" if len(history) < 40 else "", ms=4)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    caption = "The error that training brings down. A flat tail means that it has settled."
    if algorithm == "perceptron":
        caption = "The share of the rows that the perceptron got wrong in each pass over them."
    return canvas.finish(axes, "Cost curve", caption)


def selection_path(report: SelectionReport) -> Plot:
    """The validation loss as each feature is dropped."""
    loss = f"Validation {LOSSES[report.metric]}"
    losses = np.array([report.score, *(step.score for step in report.steps)])
    names = ["every feature", *(f"− {step.dropped}" for step in report.steps)]
    if len(names) <= 2 * MOST_BARS:
        axes = canvas.ranked_axes(loss, names)
        across, up = losses, np.arange(len(losses), dtype=float)
    else:
        axes = canvas.new_axes("Features dropped", loss)
        across, up = np.arange(len(losses), dtype=float), losses
    axes.plot(across, up, color=canvas.BLUE, marker="o", markersize=4)
    axes.locator_params(axis="x", nbins=4)
    axes.plot(across[-1], up[-1], "o", color=canvas.ORANGE, markersize=9)
    caption = (
        "The loss as the least useful feature is dropped, again and again, while that costs no "
        "more than noise. The model, in orange, keeps "
        f"{wording.count(len(report.kept), 'feature')}."
    )
    return canvas.finish(axes, "Selection path", caption)


def selection_effects(report: SelectionReport) -> Plot:
    """The rise in validation loss without each feature."""
    features, effects = list(report.effects), np.array(list(report.effects.values()))
    shown = np.argsort(-effects, kind="stable")[:MOST_BARS]
    names = [features[at] for at in shown]
    axes = canvas.ranked_axes(f"Rise in {LOSSES[report.metric]}", names)
    colours = [canvas.BLUE if name in report.kept else canvas.LIGHT for name in names]
    axes.barh(range(len(shown)), effects[shown], 0.62, color=colours)
    axes.locator_params(axis="x", nbins=4)
    caption = "How much worse the model is without each feature alone."
    if len(features) > MOST_BARS:
        caption += f" These are the largest {MOST_BARS} of {len(features):,} features."
    legend = [(canvas.BLUE, "Kept"), (canvas.LIGHT, "Dropped")]
    return canvas.finish(axes, "Leaving one feature out", caption, legend)


def pca_variance(report: PcaReport) -> Plot:
    """Each component's share of the variance."""
    axes = canvas.new_axes("Component", "Share of the variance")
    shares = np.array(report.variance_shares)
    components = np.arange(1, len(shares) + 1)
    if len(shares) <= 50:
        axes.bar(components, shares, 0.7, color=canvas.BLUE)
    else:
        axes.fill_between(components, shares, step="mid", color=canvas.BLUE)
    marker = "." if len(shares) <= 50 else ""
    axes.plot(components, shares.cumsum(), color=canvas.ORANGE, marker=marker)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, 1.03)
    caption = (
        f"The model uses {wording.count(report.components, 'principal component')}, holding "
        f"{wording.percent(shares.sum())} of the variance."
    )
    legend = [(canvas.BLUE, "Each component"), (canvas.ORANGE, "Running total")]
    return canvas.finish(axes, "PCA variance", caption, legend)


def _unit_square(across: str, up: str) -> Axes:
    axes = canvas.new_axes(across, up)
    axes.plot([0, 1], [0, 1], color=canvas.LIGHT, linestyle="--", linewidth=1)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    return axes


def _rows(diagnostics: Diagnostics) -> str:
    return "test rows" if diagnostics.held_out else "training rows"


def _counted_dots(axes: Axes, across: Floats, up: Floats) -> str:
    """Draws equal points as one larger dot, and gives a sentence that says so if there are any."""
    points, counts = np.unique(np.column_stack([across, up]), axis=0, return_counts=True)
    # Dots of one size share one shape in the SVG, which keeps the page small.
    for count in np.unique(counts):
        area = min(DOT_AREA * count**0.7, LARGEST_DOT_AREA)
        alike = points[counts == count]
        axes.scatter(alike[:, 0], alike[:, 1], area, canvas.BLUE, alpha=0.45, linewidths=0)
    return " A larger dot stands for several equal rows." if counts.max() > 1 else ""
