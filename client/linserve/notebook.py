"""How a model is shown in a notebook. It sets no colours, so it suits light and dark themes."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from linserve.replies import Metrics, ModelInfo, Parameters

MOST_TERMS = 30
MOST_CLASSES = 6


def model_html(model: "ModelInfo") -> str:
    facts = f"{model.algorithm} model of {model.target}, {model.status}"
    parts = [f"<p><b>{escape(model.name or model.id)}</b>: {escape(facts)}</p>"]
    if model.name:
        parts.append(f"<p><code>{escape(model.id)}</code></p>")
    if model.tags:
        tags = ", ".join(f"{name}: {value}" for name, value in model.tags.items())
        parts.append(f"<p>{escape(tags)}</p>")
    if model.error:
        parts.append(f"<p>{escape(model.error.detail)}</p>")
    if model.metrics:
        parts.append(_metrics_table(model.metrics))
    parts += [f"<p><b>{escape(w.code)}</b>: {escape(w.message)}</p>" for w in model.warnings]
    if model.parameters:
        table = _coefficients_table(model.parameters)
        parts.append(f"<details><summary>Coefficients</summary>{table}</details>")
    return f"<div>{''.join(parts)}</div>"


def _metrics_table(metrics: "Metrics") -> str:
    baseline = (metrics.test or metrics.train).baseline
    named = {"Test": metrics.test, "Baseline": baseline, "Train": metrics.train}
    columns = {heading: scores.model_dump() for heading, scores in named.items() if scores}
    figures = [name for name, value in columns["Train"].items() if isinstance(value, int | float)]
    rows = [[name, *(column.get(name) for column in columns.values())] for name in figures]
    return _table(["", *columns], rows)


def _coefficients_table(parameters: "list[Parameters]") -> str:
    shown, terms = parameters[:MOST_CLASSES], list(parameters[0].coefficients)
    headings = ["Coefficient" if each.label is None else f"For {each.label}" for each in shown]
    rows: list[list[object]] = [["(intercept)", *(each.intercept for each in shown)]]
    rows += [[term, *(each.coefficients[term] for each in shown)] for term in terms[:MOST_TERMS]]
    table = _table(["Term", *headings], rows)
    if len(terms) > MOST_TERMS or len(parameters) > MOST_CLASSES:
        return f"{table}<p>These are the first few. The rest are in <code>parameters</code>.</p>"
    return table


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    body = "".join(_row("td", row) for row in rows)
    return f"<table><thead>{_row('th', headings)}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(_text(cell))}</{tag}>" for cell in cells) + "</tr>"


def _text(cell: object) -> str:
    if cell is None:
        return "–"
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)
