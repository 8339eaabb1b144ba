"""Sentences on how good a model is beside its baseline."""

import math

from app.report.figures import count, figure, percent
from models_core.records.results import ClassificationScores, Metrics, RegressionScores, Uncertainty

FEW_ROWS = 200
LEAST_CHANGE = 0.01
"""A smaller relative change in an error is called no better."""


def verdict(
    metrics: Metrics, uncertainty: Uncertainty | None = None, has_exposure: bool = False
) -> list[str]:
    """The first sentence is the headline."""
    scores = metrics.test or metrics.train
    if metrics.test:
        where = f"On {count(scores.rows, 'row')} held back from training"
    else:
        where = f"On the {count(scores.rows, 'row')} that it learnt from"
    if isinstance(scores, ClassificationScores):
        sentences = _classifier_verdict(scores, where)
        if metrics.test and scores.accuracy is not None and 0 < scores.rows < FEW_ROWS:
            low, high = (uncertainty or {}).get("accuracy") or _wilson(scores.accuracy, scores.rows)
            sentences.append(
                f"With so few test rows, its true accuracy may be anywhere "
                f"from {low:.0%} to {high:.0%}."
            )
    else:
        sentences = _regression_verdict(scores, where, "mean rate" if has_exposure else "mean")
    if not metrics.test:
        sentences.append("No rows were held back for a test, so it may do worse on new ones.")
    return sentences


def _classifier_verdict(scores: ClassificationScores, where: str) -> list[str]:
    headline = f"{where}, the model is right {percent(scores.accuracy)} of the time."
    baseline = scores.baseline
    if baseline and scores.expected_cost is not None and baseline.expected_cost is not None:
        return [
            headline,
            f"Its mistakes cost {figure(scores.expected_cost, 3)} a row, and always answering the "
            f"cheapest class would cost {figure(baseline.expected_cost, 3)}.",
            _compared(
                scores.expected_cost, baseline.expected_cost, "costs {} less", "costs {} more"
            ),
        ]
    if not baseline or baseline.accuracy is None or scores.accuracy is None:
        return [headline]
    errors = 1 - scores.accuracy, 1 - baseline.accuracy
    return [
        headline,
        f"Always answering the commonest class would be right "
        f"{percent(baseline.accuracy)} of the time.",
        _compared(*errors, "makes {} fewer mistakes", "makes {} more mistakes"),
    ]


def _wilson(share: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval, which holds near 0% and 100% too."""
    extra = 1.96**2 / rows
    middle = (share + extra / 2) / (1 + extra)
    reach = math.sqrt(max(extra * share * (1 - share), 0) + extra**2 / 4) / (1 + extra)
    return abs(middle - reach), middle + reach


def _regression_verdict(scores: RegressionScores, where: str, baseline_answer: str) -> list[str]:
    sentences = [f"{where}, the model is off by {figure(scores.mae, 3)} on average."]
    baseline = scores.baseline
    if baseline and baseline.mae is not None and scores.mae is not None:
        sentences += [
            f"Always answering the {baseline_answer} would be off by {figure(baseline.mae, 3)}.",
            _compared(scores.mae, baseline.mae, "has {} smaller errors", "has {} larger errors"),
        ]
    if baseline and baseline.deviance and scores.deviance is not None:
        change = scores.deviance / baseline.deviance - 1
        sentences.append(
            f"Its deviance, a fairer measure for counts and amounts, is {abs(change):.1%} "
            f"{'above' if change > 0 else 'below'} the baseline's."
        )
    return sentences


def _compared(error: float, baseline_error: float, better: str, worse: str) -> str:
    """`better` and `worse` say what the model does, with a place for the size of the change."""
    if error > baseline_error * (1 + LEAST_CHANGE):
        size = f"{error / baseline_error - 1:,.0%}" if baseline_error else "far"
        return f"By this measure the model does worse than that: it {worse.format(size)}."
    if error >= baseline_error * (1 - LEAST_CHANGE):
        return "By this measure the model does no better than that."
    if error == 0:
        return "The model is never wrong there."
    saved = 1 - error / baseline_error
    return f"The model {better.format('over 99%' if saved > 0.99 else f'{saved:.0%}')} than that."
