"""The one small table behind every example in the API's documentation."""

from typing import Any

MODEL_ID = "MODEL_ID"
"""Stands in an example where the reader must put the ID of their own model."""

_CUSTOMERS = [
    ("basic", 1, "yes"), ("basic", 2, "yes"), ("basic", 3, "yes"), ("basic", 5, "yes"),
    ("basic", 7, "no"), ("basic", 9, "yes"), ("basic", 12, "yes"), ("basic", 15, "yes"),
    ("basic", 20, "no"), ("basic", 24, "yes"), ("basic", 30, "no"), ("basic", 42, "no"),
    ("pro", 2, "yes"), ("pro", 4, "yes"), ("pro", 6, "no"), ("pro", 8, "yes"),
    ("pro", 12, "no"), ("pro", 14, "yes"), ("pro", 18, "no"), ("pro", 22, "no"),
    ("pro", 28, "no"), ("pro", 33, "no"), ("pro", 40, "no"), ("pro", 48, "no"),
]  # fmt: skip

TRAINING_ROWS: list[dict[str, Any]] = [
    {"plan": plan, "months": months, "churn": churn} for plan, months, churn in _CUSTOMERS
]
TRAINING_CSV = "plan,months,churn\n" + "".join(f"{p},{m},{c}\n" for p, m, c in _CUSTOMERS)
TRAINING = {"algorithm": "logistic", "target": "churn", "rows": TRAINING_ROWS}

SCORING_ROWS: list[dict[str, Any]] = [{"plan": "basic", "months": 3}, {"plan": "pro", "months": 40}]
SCORING_CSV = "plan,months\nbasic,3\npro,40\n"
