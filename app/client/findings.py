"""What `compare` and `drift` show."""

from app.client.terminal import say, show_table, show_warnings, utc_time
from app.report import words
from linserve.replies import Comparison, Drift, Monitor, RecordedEvaluation

MOST_COLUMNS = 20
MOST_EVALUATIONS = 10


def show_comparison(comparison: Comparison, names: tuple[str, str]) -> None:
    say(comparison.summary)
    rows = [
        [name if name == model_id else f"{name} ({model_id})", words.figure(loss)]
        for name, model_id, loss in zip(names, comparison.models, comparison.losses, strict=True)
    ]
    show_table([[f"On {words.count(comparison.rows, 'row')}", comparison.metric], *rows])
    show_warnings(comparison.warnings, err=False)


def show_drift(drift: Drift) -> None:
    say(drift.summary)
    # A column that moved is never cut off for one that merely matters more.
    columns = sorted(drift.columns, key=lambda column: not column.drifted)
    rows = [
        [
            column.name,
            "yes" if column.drifted else "no",
            f"{column.distance:.3f}",
            "-" if column.impact is None else words.figure(round(column.impact, 9)),
        ]
        for column in columns[:MOST_COLUMNS]
    ]
    if rows:
        show_table([["Column", "Drifted", "Distance", "Impact"], *rows])
    if len(columns) > MOST_COLUMNS:
        say(f"  ... and {words.count(len(columns) - MOST_COLUMNS, 'more column')}")
    if drift.expected_accuracy is not None:
        say()
        say(f"Expected accuracy: {drift.expected_accuracy:.1%}. {drift.assumption or ''}".strip())
    if isinstance(drift, Monitor) and drift.history:
        _show_history(drift.history[-MOST_EVALUATIONS:])
    show_warnings(drift.warnings, err=False)


def _show_history(history: list[RecordedEvaluation]) -> None:
    figures = [each.metrics.model_dump() for each in history]
    shown = [name for name in words.MEASURES if figures[-1].get(name) is not None]
    rows = [
        [utc_time(each.recorded_at), f"{each.rows:,}", *(words.figure(own.get(n)) for n in shown)]
        for each, own in zip(history, figures, strict=True)
    ]
    show_table([["Evaluated (UTC)", "Rows", *(words.MEASURES[name][0] for name in shown)], *rows])
