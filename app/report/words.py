"""Figures and findings in plain words, for the report and for the `train` command."""

import math
from dataclasses import dataclass

from models_core.data.table import Label, level_name
from models_core.records.results import ClassificationScores, Convergence, Metrics, RegressionScores

UNDEFINED = "–"
ALGORITHMS = {
    "linear": "Linear regression",
    "logistic": "Logistic regression",
    "perceptron": "Perceptron",
    "lda": "Linear discriminant analysis",
}
MEASURES = {
    "accuracy": ("Accuracy", "The share of rows given the right class."),
    "precision": ("Precision", "Of the rows predicted to be {0}, the share that were{1}."),
    "recall": ("Recall", "Of the rows that were {0}, the share that it found{1}."),
    "f1": ("F1", "Precision and recall in one figure; 1 is perfect."),
    "auc": ("AUC", "How well it ranks the rows: 0.5 is chance, 1 is perfect."),
    "log_loss": ("Log loss", "The error of its probabilities; lower is better."),
    "mae": ("MAE", "The average size of an error, in the target's units."),
    "rmse": ("RMSE", "Like MAE, but large errors count for more."),
    "r2": ("R²", "The share of the variation that it explains; 1 is perfect."),
}
FEW_ROWS = 200
SHARES = ("accuracy", "precision", "recall")


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return UNDEFINED
    plain = 10**digits / 10 <= abs(value) < 1e12
    return f"{value:,.0f}" if plain else f"{value + 0.0:.{digits}g}"


def percent(share: float | None) -> str:
    return UNDEFINED if share is None else f"{share:.1%}"


def p_value(value: float | None) -> str:
    if value is None:
        return UNDEFINED
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def label(value: Label) -> str:
    return level_name(value) or "(blank)"


@dataclass(frozen=True)
class Measure:
    name: str
    test: str
    baseline: str
    train: str
    meaning: str


def measures(metrics: Metrics, classes: list[Label] | None) -> list[Measure]:
    """The baseline is on the test rows, where there are any."""
    baseline = (metrics.test or metrics.train).baseline
    subject = ("a class", ", on average")
    if classes and len(classes) == 2:
        subject = (f"“{label(classes[1])}”", "")
    found = []
    for field, (name, meaning) in MEASURES.items():
        values = [getattr(part, field, None) for part in (metrics.test, baseline, metrics.train)]
        test, trivial, train = (_measured(field, value) for value in values)
        if (test, train) != (UNDEFINED, UNDEFINED):
            found.append(Measure(name, test, trivial, train, meaning.format(*subject)))
    return found


def _measured(field: str, value: float | None) -> str:
    if field in SHARES:
        return percent(value)
    if value is None or field in ("mae", "rmse") or abs(value) >= 1000:
        return figure(value)
    return f"{round(value, 3) + 0.0:.3f}"


def verdict(metrics: Metrics) -> list[str]:
    """Sentences on how good the model is beside the baseline; the first is the headline."""
    scores = metrics.test or metrics.train
    if metrics.test:
        where = f"On {count(scores.rows, 'row')} held back from training"
    else:
        where = f"On the {count(scores.rows, 'row')} that it learnt from"
    if isinstance(scores, ClassificationScores):
        sentences = _classifier_verdict(scores, where)
        if metrics.test and scores.accuracy is not None and 0 < scores.rows < FEW_ROWS:
            sentences.append(_margin_of_error(scores.accuracy, scores.rows))
    else:
        sentences = _regression_verdict(scores, where)
    if not metrics.test:
        sentences.append("No rows were held back for a test, so it may do worse on new ones.")
    return sentences


def _classifier_verdict(scores: ClassificationScores, where: str) -> list[str]:
    sentences = [f"{where}, the model is right {percent(scores.accuracy)} of the time."]
    trivial = scores.baseline.accuracy if scores.baseline else None
    if trivial is not None and scores.accuracy is not None:
        sentences += [
            f"Always answering the commonest class would be right {percent(trivial)} of the time.",
            _gain(1 - scores.accuracy, 1 - trivial, "The model makes {} fewer mistakes than that."),
        ]
    return sentences


def _margin_of_error(share: float, rows: int) -> str:
    """Wilson's 95% interval, which holds near 0% and 100% too."""
    extra = 1.96**2 / rows
    middle = (share + extra / 2) / (1 + extra)
    reach = math.sqrt(max(extra * share * (1 - share), 0) + extra**2 / 4) / (1 + extra)
    return (
        "With so few test rows, its true accuracy may be anywhere from "
        f"{abs(middle - reach):.0%} to {middle + reach:.0%}."
    )


def _regression_verdict(scores: RegressionScores, where: str) -> list[str]:
    sentences = [f"{where}, the model is off by {figure(scores.mae, 3)} on average."]
    trivial = scores.baseline.mae if scores.baseline else None
    if trivial is not None and scores.mae is not None:
        sentences += [
            f"Always answering the mean would be off by {figure(trivial, 3)}.",
            _gain(scores.mae, trivial, "The model's errors are {} smaller than that."),
        ]
    return sentences


def _gain(error: float, trivial_error: float, wording: str) -> str:
    saved = 1 - error / trivial_error if trivial_error else 0
    if saved < 0.01:
        return "By this measure the model does no better than that."
    if error == 0:
        return "The model is never wrong there."
    return wording.format("over 99%" if saved > 0.99 else f"{saved:.0%}")


def convergence(report: Convergence) -> str:
    if report.reason == "exact":
        return "The fit was solved exactly, in one step, so there is no cost curve."
    steps = count(report.iterations, "iteration")
    ending = f"converged after {steps}" if report.converged else f"had not converged after {steps}"
    reason = report.reason.replace("_", " ")
    return f"The fit {ending} (solver: {report.solver}; stopping rule: {reason})."
