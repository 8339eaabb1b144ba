"""Selection by downdates and warm starts gives the report that refitting every choice gives."""

from contextlib import nullcontext

import numpy as np
import pytest

from models_core import train
from models_core.training import select as downdating
from models_core.training import select as selection
from tests.training.support import customers, flatten, in_blocks, spec_of

CASES = {
    "least squares": ("linear", {}),
    "ridge in the columns' units": (
        "linear",
        {"options": {"l2": 30}, "transform": {"standardize": False}},
    ),
    "products": ("linear", {"transform": {"interactions": [["age", "spend"]]}}),
    "logistic": ("logistic", {"options": {"class_weight": "balanced"}}),
    "penalised logistic": ("logistic", {"options": {"l2": 5}}),
    "poisson": ("poisson", {"exposure": "years"}),
    "gamma": ("gamma", {}),
}


def select(algorithm, fields):
    random = np.random.default_rng(1)
    columns = customers(400) | {"noise": random.normal(1e4, 3, 400)}
    # One fold's fit lacks this level, and its held rows have it.
    columns["plan"][7], columns["w"][7] = "trial" if algorithm == "linear" else "pro", 1
    if algorithm == "logistic":
        columns["y"] = columns["y"] > 1
    elif algorithm != "linear":
        columns["y"] = np.exp(columns["y"] / 3)
    if "exposure" in fields:
        columns["years"] = random.uniform(0.5, 2, 400)
    asked = {
        "selection": {"method": "leave_one_out"},
        "validation": {"test_fraction": 0, "folds": 3},
    }
    model = train(in_blocks(columns, 250), spec_of(algorithm, weight="w", **asked, **fields))
    return flatten(model.selection.model_dump())


def by_refitting(monkeypatch, name):
    monkeypatch.setattr(selection, "downdated_fold", lambda *_: nullcontext())
    return {
        path: pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
        for path, value in select(*CASES[name]).items()
    }


@pytest.mark.parametrize("name", CASES)
def test_no_candidate_is_refitted_and_the_report_is_the_same(monkeypatch, name):
    refits, refit = [], selection._refit_loss
    monkeypatch.setattr(selection, "_refit_loss", lambda *args: refits.append(1) or refit(*args))
    found = select(*CASES[name])
    assert len(refits) == 3, "Only each fold's fit with every column starts from nothing."
    assert found == by_refitting(monkeypatch, name)


def test_terms_that_nearly_repeat_one_another_are_refitted(monkeypatch):
    refits, refit = [], selection._refit_loss
    monkeypatch.setattr(selection, "_refit_loss", lambda *args: refits.append(1) or refit(*args))
    select("linear", {"transform": {"interactions": [["plan", "noise"]]}})
    assert len(refits) > 3


def test_a_candidate_that_does_not_converge_is_refitted(monkeypatch):
    monkeypatch.setattr(downdating, "MOST_STEPS", 3)
    assert select(*CASES["logistic"]) == by_refitting(monkeypatch, "logistic")
