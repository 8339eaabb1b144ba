"""The one small table behind every example in the API's documentation."""

from typing import Any

MODEL_ID = "MODEL_ID"
DATASET_ID = "DATASET_ID"
"""These two stand in an example where the reader must put an ID of their own."""

_COLUMNS = ("plan", "months", "support_calls", "churn")
_CUSTOMERS = [
    ("basic", 1, 2, "yes"), ("basic", 2, 4, "yes"), ("basic", 3, 0, "yes"), ("basic", 5, 3, "yes"),
    ("basic", 7, 3, "no"), ("basic", 9, 1, "yes"), ("basic", 12, 4, "yes"), ("basic", 15, 2, "yes"),
    ("basic", 20, 1, "no"), ("basic", 24, 1, "yes"), ("basic", 30, 2, "no"), ("basic", 42, 0, "no"),
    ("pro", 2, 3, "yes"), ("pro", 4, 1, "yes"), ("pro", 6, 2, "no"), ("pro", 8, 4, "yes"),
    ("pro", 12, 0, "no"), ("pro", 14, 2, "yes"), ("pro", 18, 3, "no"), ("pro", 22, 1, "no"),
    ("pro", 28, 4, "yes"), ("pro", 33, 0, "no"), ("pro", 40, 2, "no"), ("pro", 48, 1, "no"),
]  # fmt: skip


def _csv(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


TRAINING_ROWS: list[dict[str, Any]] = [dict(zip(_COLUMNS, row, strict=True)) for row in _CUSTOMERS]
TRAINING_CSV = _csv(TRAINING_ROWS)
TRAINING = {"algorithm": "logistic", "target": "churn", "rows": TRAINING_ROWS}
TRAININGS = {
    "Rows and a target": {"target": "churn", "rows": TRAINING_ROWS},
    "A named algorithm": TRAINING,
    "Arrays": {"algorithm": "linear", "X": [[1], [2], [3]], "y": [15, 25, 35]},
    "A dataset": {"target": "churn", "dataset_id": DATASET_ID},
    "Retraining": {"like": MODEL_ID, "dataset_id": DATASET_ID, "tags": {"month": "May"}},
}
EVALUATIONS = {
    "Rows": {"rows": TRAINING_ROWS[::3]},
    "A dataset": {"dataset_id": DATASET_ID},
    "Kept in the monitor": {"dataset_id": DATASET_ID, "record": True},
}
PROMOTIONS = {
    "At once": {"model_id": MODEL_ID},
    "Only if compatible": {"model_id": MODEL_ID, "require": "compatible"},
    "Only if better": {"model_id": MODEL_ID, "require": "better", "dataset_id": DATASET_ID},
}

SCORING_ROWS: list[dict[str, Any]] = [
    {"plan": "basic", "months": 3, "support_calls": 4},
    {"plan": "pro", "months": 40, "support_calls": 1},
]

EXPORT: dict[str, Any] = {
    "format": "linserve-model",
    "version": 1,
    "spec": {"algorithm": "linear", "target": "price"},
    "predictor": {
        "inputs": [{"kind": "number", "name": "rooms", "mean": 2, "minimum": 1, "maximum": 3}],
        "array_columns": ["rooms"],
        "terms": [[0]],
        "intercepts": [5],
        "coefficients": [[10]],
        "link": "identity",
    },
    "prior": [25],
    "metrics": {"train": {"rows": 3, "rmse": 0, "mae": 0, "r2": 1}, "test": None},
    "convergence": {
        "converged": True,
        "reason": "exact",
        "solver": "exact",
        "iterations": 1,
        "cost": 0,
        "history": [0],
    },
    "summary": {
        "terms": [
            {"class": None, "term": "(intercept)", "estimate": 5},
            {"class": None, "term": "rooms", "estimate": 10},
        ]
    },
}
"""The exact fit of price = 5 + 10 × rooms to one, two and three rooms."""
