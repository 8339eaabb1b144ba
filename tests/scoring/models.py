"""Small models of each kind, shared by the scoring and protocol tests."""

from functools import cache

import numpy as np

PLANS = ["basic", "pro", "team"]


def customers(count=300, seed=0):
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        plan, months, spend = random.integers(3), random.integers(1, 60), random.normal(50, 10)
        signal = 1.5 - 0.06 * months - 0.5 * plan + 0.05 * (spend - 50)
        rows.append(
            {
                "plan": PLANS[plan],
                "months": int(months),
                "spend": round(spend, 2),
                "churn": "yes" if signal + random.logistic() > 0 else "no",
                "tier": int(np.digitize(signal + random.normal(), [-1.5, 0])),
                "value": signal + 0.001 * months * spend + random.normal(),
            }
        )
    return rows


def numbers(count=200, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 3))
    return X, (X @ [1, -1, 0.5] + random.logistic(size=count) > 0).astype(int)


def _on_customers(algorithm, target, **spec):
    features = ["plan", "months", "spend"]
    return {
        "algorithm": algorithm,
        "target": target,
        "features": features,
        "rows": customers(),
        **spec,
    }


def _on_numbers(algorithm, labels=(0, 1), **spec):
    X, y = numbers()
    return {"algorithm": algorithm, "X": X.tolist(), "y": [labels[at] for at in y], **spec}


REQUESTS = {
    "binary": _on_customers("logistic", "churn"),
    "three_classes": _on_customers("logistic", "tier"),
    "regression": _on_customers("linear", "value"),
    "cubic": _on_customers("linear", "value", transform={"degree": 3}, options={"l2": 1}),
    "pca": _on_customers("logistic", "tier", transform={"degree": 2, "pca": 4}),
    "kernel": _on_customers(
        "logistic", "churn", transform={"kernel": {"type": "rbf", "components": 9}}
    ),
    "perceptron": _on_customers("perceptron", "churn"),
    "calibrated": _on_customers("perceptron", "churn", options={"calibrate": True}),
    "many_levels": {
        "algorithm": "linear",
        "target": "y",
        "rows": [{"shop": f"s{n % 90}", "y": n % 7} for n in range(2000)],
    },
    "numeric": _on_numbers("logistic"),
    "boolean": _on_numbers("lda", labels=(False, True)),
}


@cache
def trained(server, kind):
    """Trained once for each server."""
    return server.train(**REQUESTS[kind])
