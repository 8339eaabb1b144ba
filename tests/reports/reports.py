"""Models for the report's tests, trained and rendered with no server."""

from datetime import date, timedelta
from functools import cache
from types import SimpleNamespace

import numpy as np

from app.report.page import render
from tests.training.support import fitted

NEW_YEAR_2024 = 1_704_067_200


def report_of(model):
    times = {"created_at": NEW_YEAR_2024, "finished_at": NEW_YEAR_2024}
    data = {
        "dataset_ids": ["d1"],
        "sources": None,
        "parent_id": None,
        "data_name": "sales.csv",
        "data_sha256": None,
    }
    return render(SimpleNamespace(model=model, id="m1", name=None, **times, **data))


@cache
def daily_sales():
    """An additive model with the log link, a date, a curve, a category and a pair."""
    random, days = np.random.default_rng(0), np.arange(1_200)
    heat, shop = random.uniform(-3, 3, len(days)), random.choice(["east", "west"], len(days))
    score = np.sin(heat) / 2 + heat * (shop == "west") / 4 + days / 1_000 + (days % 7 == 0)
    columns = {
        "day": [str(date(2021, 1, 3) + timedelta(int(day))) for day in days],
        "heat": heat,
        "shop": shop.tolist(),
        "y": 100 * np.exp(score + random.normal(0, 0.1, len(days))),
    }
    return fitted(columns, "linear", transform={"auto": True})


@cache
def rare_failures():
    """A plain classifier with costs, one real cause, and two columns of noise that are twins."""
    random = np.random.default_rng(1)
    load, noise = random.normal(size=(2, 3_000))
    columns = {
        "twin": noise,
        "other twin": noise + random.normal(0, 0.01, len(load)),
        "load": load * 1e6,
        "y": np.where(random.logistic(size=len(load)) > 4 + load, "fails", "works").tolist(),
    }
    options = {"costs": {"false_positive": 1, "false_negative": 30}}
    return fitted(columns, "logistic", positive="fails", options=options)
