"""Seeded tables with numbers, categories of each stored type, and blanks."""

import numpy as np

from tests.support.processes import ROOT

CHURN = ROOT / "examples" / "churn.csv"
NEW_CUSTOMERS = ROOT / "examples" / "new_customers.csv"
FEATURES = ["age", "size m²", "plan", "member", "floor"]


def customers(count=240, seed=0):
    """With a target for each kind of model: `spend`, `leaves` and `tier`."""
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        age, size = int(rng.integers(18, 80)), round(float(rng.normal(90, 25)), 2)
        plan = str(rng.choice(["Basic", "pro", "O'Neil", "Équipe"]))
        member, floor = bool(rng.integers(2)), int(rng.integers(1, 4))
        signal = (age - 50) / 15 - (size - 90) / 25 + (plan == "pro") + member - floor / 2
        signal += float(rng.normal())
        cells = [age, size, plan, member, floor]
        cells = [None if rng.random() < 0.04 else cell for cell in cells]
        targets = {
            "spend": round(100 + 20 * signal, 2),
            "leaves": "yes" if signal > 0 else "no",
            "tier": int(np.digitize(signal, [-1, 1])),
        }
        rows.append(dict(zip(FEATURES, cells, strict=True)) | targets)
    return rows


def new_customers():
    """Fresh rows, then blanks, unseen levels, other spellings and far values."""
    odd = [
        [None, None, None, None, None],
        [40, 80.5, "never seen", True, 9],
        [40, 80.5, " PRO ", False, 2],
        [40, 80.5, "ÉQUIPE", True, 1],
        [40, 80.5, "", True, 3],
        [4_000, -9_000.0, "Basic", False, 1],
    ]
    fresh = [[row[name] for name in FEATURES] for row in customers(40, seed=1)]
    return [dict(zip(FEATURES, cells, strict=True)) for cells in fresh + odd]
