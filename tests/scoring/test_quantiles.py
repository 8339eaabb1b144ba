"""`quantiles`, and intervals whose width and skew follow the row."""

import numpy as np
import pytest
from scipy import signal, stats

from models_core import DataError, Model, Table
from tests.training.support import fitted, named

LEVELS = [0.1, 0.5, 0.9]


@pytest.fixture(scope="module")
def uneven():
    """The noise grows with a number that has no effect on the mean, and in one of two shops."""
    random = np.random.default_rng(0)
    x, shop = random.uniform(size=(8_000, 2)), random.choice(["a", "b"], 8_000)
    noise = random.normal(size=8_000) * np.exp(1.5 * x[:, 1]) * np.where(shop == "b", 2, 1)
    return fitted(named(x, shop=shop.tolist(), y=20 * x[:, 0] + noise), "linear")


def test_quantiles_are_those_of_each_rows_own_noise(uneven):
    rows = Table.from_columns({"x1": [0.5] * 3, "x2": [0.1, 0.9, 0.9], "shop": ["a", "a", "b"]})
    deviations = np.exp(1.5 * np.array([0.1, 0.9, 0.9])) * [1, 1, 2]
    found = Model.from_json(uneven.to_json()).scorer().quantiles(rows, LEVELS)
    assert (found - 10) / deviations[:, None] == pytest.approx(
        np.tile(stats.norm.ppf(LEVELS), (3, 1)), abs=0.25
    )
    assert uneven.scorer().intervals(rows, 0.8) == pytest.approx(found[:, ::2])
    assert {table.column for table in uneven.predictor.spread.tables} == {"x2", "shop"}


def test_blanks_and_unseen_levels_have_the_same_quantiles_alone_or_in_a_batch(uneven):
    columns = {"x1": [0.2, None, 9.0], "x2": [None, 0.5, -4.0], "shop": ["new", None, "b"]}
    together = uneven.scorer().quantiles(Table.from_columns(columns), LEVELS)
    assert (np.diff(together) > 0).all()
    for at, found in enumerate(together):
        alone = Table.from_columns(columns).take(np.array([at]))
        assert uneven.scorer().quantiles(alone, LEVELS).tolist() == [found.tolist()]


def test_the_skew_follows_the_prediction():
    random = np.random.default_rng(0)
    x = random.uniform(size=20_000)
    y = 50 * x + (random.exponential(size=len(x)) - 1) * np.where(x > 0.5, 1, -1)
    scorer = fitted({"x": x[:8_000], "y": y[:8_000]}, "linear").scorer()
    is_under = y[8_000:, None] < scorer.quantiles(Table.from_columns({"x": x[8_000:]}), [0.1, 0.9])
    for fifth in np.array_split(is_under[np.argsort(x[8_000:])], 5):
        assert fifth.mean(axis=0) == pytest.approx([0.1, 0.9], abs=0.05)


@pytest.mark.parametrize(("shift", "is_floored"), [(0, True), (-1, False)])
def test_only_a_target_that_is_never_negative_stops_at_zero(shift, is_floored):
    random = np.random.default_rng(0)
    x = random.uniform(0, 5, 300)
    scorer = fitted({"x": x, "y": np.abs(x + random.normal(size=300)) + shift}, "linear").scorer()
    rows = Table.from_columns({"x": [-3.0, 0.0]})
    bounds = np.hstack([scorer.intervals(rows, 0.9), scorer.quantiles(rows, [0.05])])
    assert (bounds.min() == 0) == is_floored


def test_a_model_of_an_earlier_release_has_quantiles_about_its_prediction(uneven):
    old = {"spread": None, "nonconformity": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]}
    scorer = uneven.model_copy(
        update={"predictor": uneven.predictor.model_copy(update=old)}
    ).scorer()
    rows = Table.from_columns({"x1": [0.5], "x2": [0.5], "shop": ["a"]})
    assert scorer.quantiles(rows, LEVELS)[0] - scorer.predict(rows) == pytest.approx([-8, 0, 8])


@pytest.mark.parametrize(
    ("algorithm", "levels", "code"),
    [("linear", [0.01], "too_few_rows"), ("logistic", [0.5], "option_not_applicable")],
)
def test_refusals(algorithm, levels, code):
    model = fitted({"x": np.arange(50.0), "y": np.arange(50) % 2}, algorithm)
    with pytest.raises(DataError) as caught:
        model.scorer().quantiles(Table.from_columns({"x": [1.0]}), levels)
    assert caught.value.code == code


def test_a_spread_that_does_not_fit_its_model_is_refused(uneven):
    with pytest.raises(DataError, match="`spread` does not fit"):
        Model.from_json(uneven.to_json().replace('"column":"shop"', '"column":"x1"'))


def test_intervals_hold_on_the_later_rows_of_a_wandering_series_and_widen_with_the_horizon():
    inside, growth = [], []
    for seed in range(20):
        random = np.random.default_rng(seed)
        day = np.arange(500.0)
        y = signal.lfilter([1], [1, -0.95], random.normal(size=500)) + random.normal(size=500)
        model = fitted({"day": day[:400], "y": y[:400]}, "linear", validation={"time": "day"})
        low, high = model.scorer().intervals(Table.from_columns({"day": day[400:]}), 0.9).T
        inside.append(np.mean((low <= y[400:]) & (y[400:] <= high)))
        growth.append((high - low)[-1] / (high - low)[0])
    assert 0.85 < np.mean(inside) < 0.97
    assert np.median(growth) > 1.2
