import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from tests.solvers.designs import ITERATIVE, codes_of, parameters, sample, small

SPLIT = small([0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1], 2, standardize=False)


def is_separable(data):
    """By linear programming: can margins over the other classes be all ≥ 0, and not all 0?"""
    X, unit = data.with_ones / np.abs(data.with_ones).max(axis=0), np.eye(data.classes)
    margins = np.array(
        [
            np.kron(unit[y] - unit[k], x)
            for x, y in zip(X, data.y, strict=True)
            for k in range(data.classes)
        ]
    )
    best = linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return -best.fun > 1e-6


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("whole_numbers", [False, True], ids=["continuous", "ties"])
def test_agrees_with_linear_programming(classes, whole_numbers):
    verdicts = []
    for seed in range(60):
        data = sample(
            seed, classes, rows=12 * classes, columns=2, levels=(2,) * (seed % 2), signal=1.3
        )
        if whole_numbers:
            data = data.but(dense=np.round(data.dense / data.dense.std(axis=0)))
        if len(set(data.y)) == classes:
            verdicts.append(is_separable(data))
            assert ("separation" in codes_of(data.fit())) == verdicts[-1], seed
    assert 5 < sum(verdicts) < len(verdicts) - 5


@pytest.mark.parametrize("solver", ["auto", *ITERATIVE])
def test_falls_back_to_a_penalty_and_says_so(solver):
    found = SPLIT.fit(solver=solver)
    assert_allclose(parameters(found)[0], [-0.549107, 1.098215], atol=2e-6)
    assert (codes_of(found), found.separating, found.penalty.l2) == (["separation"], [0], 1)
    assert "`l2: 1`" in found.notices[0].message
    assert found.inference is None
    assert "separation" in found.no_inference_reason


@pytest.mark.parametrize("solver", ["auto", *ITERATIVE])
def test_without_a_penalty_it_does_not_converge(solver):
    found = SPLIT.fit(solver=solver, l2=0.0, max_iterations=200)
    assert (found.convergence.converged, found.convergence.reason) == (False, "separation")
    assert (codes_of(found), found.penalty) == (["separation"], None)
    assert ((SPLIT.scores(found)[:, 0] > 0) == SPLIT.y).all()


@pytest.mark.parametrize("rows", [300, 70_000])
@pytest.mark.parametrize("kind", ["number", "level", "baseline"])
def test_two_rows_among_many_are_enough(rows, kind):
    data = sample(1, 2, rows=rows, levels=())
    flag = np.zeros(rows, int)
    flag[np.flatnonzero(data.y)[:2]] = 1
    codes = {"level": flag[:, None], "baseline": 1 - flag[:, None]}
    found = (data.with_terms(flag) if kind == "number" else data.but(codes=codes[kind])).fit()
    assert (codes_of(found), found.separating) == (["separation"], [4])


@pytest.mark.parametrize("rows", [300, 70_000])
def test_complete_separation_is_found_at_any_size(rows):
    data = sample(2, 2, rows=rows)
    score = data.dense[:, 0] - data.dense[:, 1]
    found = data.but(y=score > np.median(score)).fit()
    assert (codes_of(found), found.convergence.converged) == (["separation"], True)


@pytest.mark.parametrize("rows", [2_000, 70_000])
def test_a_strong_signal_is_no_alarm(rows):
    found = sample(3, 2, rows=rows, signal=25).fit()
    assert found.notices == []
    assert found.inference is not None


@pytest.mark.parametrize("distance", [1e2, 1e4, 1e6])
def test_a_far_outlier_is_no_alarm(distance):
    plain = small([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1], 2)
    found = small([*plain.dense[:, 0], distance], [*plain.y, 1], 2).fit()
    assert found.notices == []
    assert_allclose(parameters(found), parameters(plain.fit()), 1e-4)


def test_one_separable_class_penalises_all_of_one_against_the_rest():
    data = small([1, 2, 3, 4, 5, 6, 20, 21], [0, 1, 0, 1, 1, 0, 2, 2], 3)
    found = data.fit(multiclass="ovr")
    assert codes_of(found) == ["separation"]
    assert_allclose(parameters(found), parameters(data.fit(multiclass="ovr", l2=1.0)))


def test_more_terms_than_rows_keeps_them_all_under_the_fallback():
    found = sample(4, 2, rows=15, columns=40).fit()
    assert (codes_of(found), found.dropped) == (["separation"], {})
    assert found.coefficients.all()
