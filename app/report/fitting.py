"""Plots of how the model was fitted."""

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from app.report import canvas, figures
from app.report.canvas import Plot
from models_core.records.results import Convergence, PcaReport, SelectionReport
from models_core.schema.spec import Algorithm

LOSSES = {
    "log_loss": "log loss",
    "error_rate": "error rate",
    "mse": "squared error",
    "deviance": "deviance",
}
MOST_BARS = 12


def cost_curve(report: Convergence, algorithm: Algorithm) -> Plot:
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
        f"{figures.count(len(report.kept), 'feature')}."
    )
    return canvas.finish(axes, "Selection path", caption)


def selection_effects(report: SelectionReport) -> Plot:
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
        f"The model uses {figures.count(report.components, 'principal component')}, holding "
        f"{figures.percent(shares.sum())} of the variance."
    )
    legend = [(canvas.BLUE, "Each component"), (canvas.ORANGE, "Running total")]
    return canvas.finish(axes, "PCA variance", caption, legend)
