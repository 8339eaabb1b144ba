"""Numbers, measures and findings in plain words, for the report, the console and the commands."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from models_core.records import (
    ClassificationScores,
    Convergence,
    Metrics,
    RegressionScores,
    TestedBy,
    Uncertainty,
)
from models_core.table import Label, level_name

UNDEFINED = "–"
BLANK = "(blank)"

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
    "average_precision": (
        "Average precision",
        "Its precision over every threshold. Chance gives the share of rows that are {0}.",
    ),
    "brier": ("Brier score", "The mean squared error of its probabilities; lower is better."),
    "log_loss": ("Log loss", "The error of its probabilities; lower is better."),
    "expected_cost": ("Cost", "The average cost of a row, at the stated costs of mistakes."),
    "deviance": ("Deviance", "The error that suits counts and amounts; lower is better."),
    "mae": ("MAE", "The average size of an error, in the target's units."),
    "rmse": ("RMSE", "Like MAE, but large errors count for more."),
    "r2": ("R²", "The share of the variation that it explains; 1 is perfect."),
}
IN_OWN_UNITS = ("mae", "rmse", "deviance", "expected_cost")
SHARES = ("accuracy", "precision", "recall")

FEW_ROWS = 200
DOMINANT_SHARE = 0.8
"""Where one class is so much of the rows, accuracy flatters."""
LEAST_CHANGE = 0.01
"""A smaller relative change in an error is called no better."""
LEAST_PERCENT = Decimal("0.001")

_EXPONENT = re.compile(r"(?<![\w.,])(\d+(?:\.\d+)?)e([-+−]\d{2,3})\b(%?)")
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def in_digits(text: str) -> str:
    """Writes out each number that has an exponent, such as 8.22481e+06 or 4.2e-20%."""
    return _EXPONENT.sub(_written_out, text)


def _written_out(number: re.Match[str]) -> str:
    digits, exponent, percent = number[1], int(number[2].replace("−", "-")), number[3]
    value = Decimal(digits).scaleb(exponent)
    if percent and value < LEAST_PERCENT:
        return f"under {LEAST_PERCENT}%"
    if -9 <= exponent < 15:
        return f"{value:,f}{percent}"
    return f"{digits} × 10{str(exponent).translate(_RAISED)}{percent}"


def figure(value: float | None, digits: int = 4) -> str:
    """A number to so many significant digits, or whole with commas if it is larger."""
    if value is None:
        return UNDEFINED
    plain = 10**digits / 10 <= abs(value) < 1e12
    return f"{value:,.0f}" if plain else in_digits(f"{value + 0.0:.{digits}g}")


def ratio(value: float | None) -> str:
    """A ratio near 1 gets more digits, as a column in small units would always show as 1."""
    if value is None or not 0 < abs(value - 1) < 0.01:
        return figure(value)
    return f"{value:.{min(1 - math.floor(math.log10(abs(value - 1))), 9)}f}"


def cell(value: float) -> str:
    """A value of a column. Four digits get no comma, since they may be a year."""
    return figure(value).replace(",", "") if abs(value) < 10_000 else figure(value)


def move(change: float, link: str, largest: float) -> str:
    """A change in the score, with its sign, and to as many places as suit the `largest` beside it.

    Under the log link it is the factor that it makes.
    """
    if link == "log":
        factor = math.exp(min(change, math.log(sys.float_info.max)))
        return f"×{factor:.2f}" if 0.1 <= factor < 100 else f"×{figure(factor, 2)}"
    if not 1e-4 <= largest < 1e12:
        return in_digits(f"{change:+.2g}").replace("-", "−")
    places = max(2 - math.floor(math.log10(largest)), 0)
    return f"{change:+z,.{places}f}".replace("-", "−")


def brief(value: float) -> str:
    """For the ticks of an axis, such as 30k."""
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1_000 * size:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def probability(value: float) -> str:
    """Four digits with no exponent, so that a column of thresholds reads in order."""
    return f"{Decimal(f'{value:.4g}'):f}" if value >= 1e-9 else figure(value)


def percent(share: float | None) -> str:
    """A share to a tenth of a percent, or to two digits if it is smaller."""
    if share is None:
        return UNDEFINED
    return in_digits(f"{100 * share:.2g}%") if 0 < share < 0.001 else f"{share:.1%}"


def rough_percent(share: float) -> str:
    """A share to a whole percent."""
    return "< 1%" if share < 0.005 else f"{share:.0%}"


def p_value(value: float | None) -> str:
    """Three places, or a bound."""
    if value is None:
        return UNDEFINED
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def count(number: int, noun: str) -> str:
    """A number with its noun, such as “3 classes”."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}es" if noun.endswith("s") else f"{number:,} {noun}s"


def label(value: Label) -> str:
    """A level or a class as people read it."""
    return level_name(value) or BLANK


def clock(hours: float) -> str:
    """Hours since midnight, as 8:30."""
    whole, minutes = divmod(round(hours * 60), 60)
    return f"{whole}:{minutes:02}"


def day_of_year(days: float) -> str:
    """`days` counts from 1 January of a leap year."""
    day = date(2000, 1, 1) + timedelta(int(days) % 366)
    return f"{day.day} {day:%B}"


def moment(seconds: float) -> str:
    """Seconds since 1970, as 5 Jan 2024, 14:30 UTC."""
    time = datetime.fromtimestamp(seconds, UTC)
    return f"{day(time)}, {time:%H:%M}\xa0UTC"


def day(when: date) -> str:
    """A date, as 5 Jan 2024."""
    return f"{when.day}\xa0{when:%b}\xa0{when.year}"


@dataclass(frozen=True)
class Measure:
    """One line of the table of metrics, in words."""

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
    scores = metrics.test or metrics.train
    baseline = scores.baseline if scores else None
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
    """The value of this field of the metrics, in the form that suits it."""
    if field in SHARES:
        return percent(value)
    if value is None or field in IN_OWN_UNITS or abs(value) >= 1000:
        return figure(value)
    return f"{round(value, 3) + 0.0:.3f}"


def convergence(report: Convergence) -> str:
    """How the solver ended, in a sentence."""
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


def verdict(
    metrics: Metrics,
    uncertainty: Uncertainty | None = None,
    has_exposure: bool = False,
    classes: Sequence[Label] | None = None,
    is_imported: bool = False,
    tested_by: TestedBy | None = None,
) -> list[str]:
    """How good the model is, in sentences. The first is the headline."""
    scores = metrics.test or metrics.train
    if scores is None:
        return ["This model was imported with no labelled rows, so its quality is not known."]
    if metrics.test:
        where = _tested_on(count(scores.rows, "row"), tested_by)
    elif is_imported:
        where = f"On the {count(scores.rows, 'row')} that it was imported with"
    else:
        where = f"On the {count(scores.rows, 'row')} that it learnt from"
    if isinstance(scores, ClassificationScores) and _has_rare_class(scores):
        sentences = _rare_class_verdict(scores, where, classes)
    elif isinstance(scores, ClassificationScores):
        sentences = _classifier_verdict(scores, where)
        if metrics.test and scores.accuracy is not None and 0 < scores.rows < FEW_ROWS:
            low, high = (uncertainty or {}).get("accuracy") or _wilson(scores.accuracy, scores.rows)
            sentences.append(
                f"With so few test rows, its true accuracy may be anywhere "
                f"from {low:.0%} to {high:.0%}."
            )
    else:
        sentences = _regression_verdict(scores, where, "mean rate" if has_exposure else "mean")
    if not metrics.test and is_imported:
        sentences.append("It may have been fitted on them, and then may do worse on new ones.")
    elif not metrics.test:
        sentences.append("No rows were held back for a test, so it may do worse on new ones.")
    return sentences


def _tested_on(rows: str, tested_by: TestedBy | None) -> str:
    match tested_by and tested_by.method:
        case "time":
            return f"On the latest {rows}, held back from training"
        case "group":
            return f"On {rows} of groups held back from training"
        case "dataset":
            return f"On {rows} of a separate dataset"
    return f"On {rows} held back from training{' at random' if tested_by else ''}"


def _has_rare_class(scores: ClassificationScores) -> bool:
    sizes = [sum(row) for row in scores.confusion_matrix]
    # An imported model's matrix may be of any shape.
    is_square = all(len(row) == len(sizes) for row in scores.confusion_matrix)
    return (
        is_square and len(sizes) > 1 and sum(sizes) > max(sizes) >= DOMINANT_SHARE * sum(sizes) > 0
    )


def _rare_class_verdict(
    scores: ClassificationScores, where: str, classes: Sequence[Label] | None
) -> list[str]:
    """Leads with the rare rows that were found, since accuracy would hide that none was."""
    matrix = scores.confusion_matrix
    sizes = [sum(row) for row in matrix]
    rare = [at for at in range(len(sizes)) if at != sizes.index(max(sizes))]
    found, rows = sum(matrix[at][at] for at in rare), sum(sizes[at] for at in rare)
    answers = sum(row[at] for row in matrix for at in rare)
    name = "the rare classes" if len(rare) > 1 else "the rare class"
    if len(rare) == 1 and classes and len(classes) == 2:
        name = f"“{label(classes[rare[0]])}”"
    headline = f"{where}, the model finds {percent(found / rows) if found else 'none'} of {name}"
    if found > 0 and answers > 0:
        headline += f", and {percent(found / answers)} of those answers are right"
    sentences = [f"{headline}.", *_classifier_verdict(scores, "In all")]
    if rare == [1] and scores.average_precision is not None:
        sentences.append(
            f"Its average precision is {measured(scores.average_precision, 'average_precision')}, "
            f"where chance gives {measured(rows / sum(sizes), 'average_precision')}."
        )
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
