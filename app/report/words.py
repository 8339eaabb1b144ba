"""Measures and findings in plain words, for the report and for the `train` command."""

from dataclasses import dataclass

from app.report.figures import UNDEFINED, percent
from app.report.figures import count as count
from app.report.figures import figure as figure
from app.report.figures import label as label
from app.report.verdict import verdict as verdict
from models_core.data.table import Label
from models_core.records.results import Convergence, Metrics, Uncertainty

ALGORITHMS = {
    "linear": "Linear regression",
    "logistic": "Logistic regression",
    "perceptron": "Perceptron",
    "lda": "Linear discriminant analysis",
    "poisson": "Poisson regression",
    "gamma": "Gamma regression",
    "tweedie": "Tweedie regression",
}
MEASURES = {
    "accuracy": ("Accuracy", "The share of rows given the right class."),
    "precision": ("Precision", "Of the rows predicted to be {0}, the share that were{1}."),
    "recall": ("Recall", "Of the rows that were {0}, the share that it found{1}."),
    "f1": ("F1", "Precision and recall in one figure; 1 is perfect."),
    "auc": ("AUC", "How well it ranks the rows: 0.5 is chance, 1 is perfect."),
    "log_loss": ("Log loss", "The error of its probabilities; lower is better."),
    "expected_cost": ("Cost", "The average cost of a row, at the stated costs of mistakes."),
    "deviance": ("Deviance", "The error that suits counts and amounts; lower is better."),
    "mae": ("MAE", "The average size of an error, in the target's units."),
    "rmse": ("RMSE", "Like MAE, but large errors count for more."),
    "r2": ("R²", "The share of the variation that it explains; 1 is perfect."),
}
IN_OWN_UNITS = ("mae", "rmse", "deviance", "expected_cost")
SHARES = ("accuracy", "precision", "recall")


@dataclass(frozen=True)
class Measure:
    name: str
    test: str
    baseline: str
    train: str
    meaning: str
    interval: str
    """The test figure's 95% interval, or nothing."""


def measures(
    metrics: Metrics, classes: list[Label] | None, uncertainty: Uncertainty | None = None
) -> list[Measure]:
    """The baseline is on the test rows, where there are any."""
    baseline = (metrics.test or metrics.train).baseline
    subject = ("a class", ", on average")
    if classes and len(classes) == 2:
        subject = (f"“{label(classes[1])}”", "")
    found = []
    for field, (name, meaning) in MEASURES.items():
        values = [getattr(part, field, None) for part in (metrics.test, baseline, metrics.train)]
        test, trivial, train = (measured(value, field) for value in values)
        if (test, train) != (UNDEFINED, UNDEFINED):
            ends = (measured(end, field) for end in (uncertainty or {}).get(field, []))
            found.append(
                Measure(name, test, trivial, train, meaning.format(*subject), " to ".join(ends))
            )
    return found


def measured(value: float | None, field: str) -> str:
    if field in SHARES:
        return percent(value)
    if value is None or field in IN_OWN_UNITS or abs(value) >= 1000:
        return figure(value)
    return f"{round(value, 3) + 0.0:.3f}"


def convergence(report: Convergence) -> str:
    if report.reason == "exact":
        return "The fit was solved exactly, in one step, so there is no cost curve."
    if report.solver == "additive":
        return (
            f"The fit {'converged' if report.converged else 'did not converge'}. It tried several "
            "sets of terms and penalties on the way, so it has no one cost curve."
        )
    steps = count(report.iterations, "iteration")
    ending = f"converged after {steps}" if report.converged else f"had not converged after {steps}"
    reason = report.reason.replace("_", " ")
    return f"The fit {ending} (solver: {report.solver}; stopping rule: {reason})."
