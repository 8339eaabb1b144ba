import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from models_core.fit.base import Level
from tests.fit.designs import ITERATIVE, codes_of, parameters, sample, small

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


@pytest.mark.parametrize("classes", [2, pytest.param(3, marks=pytest.mark.slow)])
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


EIGHT = small(range(1, 9), [0, 0, 1, 0, 1, 0, 1, 1], 2)
far_out = pytest.mark.parametrize("distance", [1e3, 1e6, 99_999_999, 1e12, 1e38, 1e100])


def with_rows(data, dense, y):
    return data.but(dense=np.vstack([data.dense, dense]), y=np.append(data.y, y), codes=None)


def assert_same_fit(found, wanted):
    assert (found.notices, found.convergence.converged, found.dropped) == ([], True, {})
    assert_allclose(parameters(found), parameters(wanted), 1e-6, 1e-9)
    assert_allclose(found.inference.std_errors, wanted.inference.std_errors, 1e-5)


@far_out
@pytest.mark.parametrize(
    ("factors", "y"),
    [([1], [1]), ([-1], [0]), ([1, 1, -1], [1, 1, 0]), ([1, 1e3, 1e9], [1, 1, 1])],
    ids=str,
)
def test_outliers_that_agree_with_the_rest_change_nothing(distance, factors, y):
    found = with_rows(EIGHT, distance * np.c_[factors], y).fit()
    assert found.coefficients[0, 0] == pytest.approx(0.59408436, abs=1e-7)
    assert_same_fit(found, EIGHT.fit())


@pytest.mark.parametrize("solver", ITERATIVE)
def test_every_solver_gets_past_an_outlier(solver):
    assert_same_fit(with_rows(EIGHT, [99_999_999], 1).fit(solver=solver), EIGHT.fit())


@pytest.mark.parametrize(
    ("distance", "classes"), [(99_999_999, 2), (1e38, 2), (1e100, 2), (99_999_999, 3), (1e12, 3)]
)
def test_an_outlier_that_disagrees_flattens_only_its_own_term(distance, classes):
    data = sample(5, classes, levels=())
    least = np.append(np.zeros(3 - classes), data.fit().coefficients[:, 0]).argmin()
    found = with_rows(data, [distance, *data.dense[0, 1:]], least).fit()
    without = data.but(dense=data.dense[:, 1:]).fit()
    assert (found.notices, found.convergence.converged) == ([], True)
    if classes == 2:
        assert_allclose(np.delete(parameters(found), 1, axis=1), parameters(without), 1e-4)
    assert data.fit().deviance < found.deviance < without.deviance + 1e-3


def test_a_minimum_beyond_double_precision_is_not_called_separation():
    data = sample(5, 3, levels=())
    least = data.fit().coefficients[:, 0].argmin()
    assert codes_of(with_rows(data, [1e38, 0, 0, 0], least).fit()) == ["not_converged"]


@pytest.mark.slow
@far_out
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("direction", [[1, 0, 0, 0], [0, -1, 0, 0], [1, 1, 1, 1]], ids=str)
def test_a_row_far_out_in_any_direction(distance, classes, direction):
    data, row = sample(6, classes, levels=()), 100 * distance * np.array(direction)
    plain = data.fit()
    likeliest = np.append(np.zeros(3 - classes), plain.coefficients @ row).argmax()
    assert_same_fit(with_rows(data, row, likeliest).fit(), plain)


def test_a_row_that_is_huge_in_two_terms_does_not_make_them_one():
    data = sample(10, 3, columns=2, levels=())
    for label in range(3):
        found = with_rows(data, [-99_999_999, -99_999_999], label).fit()
        assert (found.notices, found.dropped) == ([], {})


def test_an_outlier_among_many_rows():
    data = sample(7, 2, rows=70_000, levels=())
    plain = data.fit()
    assert_same_fit(with_rows(data, [1e12, 0, 0, 0], plain.coefficients[0, 0] > 0).fit(), plain)


@far_out
def test_an_outlier_does_not_hide_a_separation(distance):
    complete = with_rows(EIGHT.but(y=np.arange(8) > 3), [distance], 1)
    partial = with_rows(EIGHT, [[distance], [3], [4]], [1, 1, 1]).with_terms(np.arange(11) > 8)
    assert (complete.fit().separating, partial.fit().separating) == ([0], [1])
    errors = partial.fit(l2=0.0).inference.std_errors[0]
    assert_allclose(errors, [*EIGHT.fit().inference.std_errors[0], np.nan], 1e-5)


def test_an_outlier_in_a_count_model():
    data = small(range(8), [9, 5, 6, 2, 3, 0, 1, 0])
    assert_same_fit(with_rows(data, [99_999_999], 0).fit("poisson"), data.fit("poisson"))


@pytest.mark.parametrize("rows", [300, 70_000])
@pytest.mark.parametrize("is_baseline", [False, True])
def test_a_rare_level_is_named_and_the_other_terms_keep_their_errors(rows, is_baseline):
    data = sample(8, 2, rows=rows)
    is_rare = np.isin(np.arange(rows), np.flatnonzero(data.y)[:2])
    data = data.but(codes=np.column_stack([data.codes, is_rare != is_baseline]))
    found = data.fit(l2=0.0)
    assert found.separation.levels == [Level([6], is_baseline, rows=2)]
    assert "In 'plan=gold' (2 rows) a class never" in found.separation.notice(["plan=gold"]).message
    wanted = sm.Logit(data.y[~is_rare], data.with_ones[~is_rare, :-1]).fit(disp=0)
    assert_allclose(found.coefficients[0, :-1], wanted.params[1:], 1e-5)
    errors = [np.nan if is_baseline else wanted.bse[0], *wanted.bse[1:], np.nan]
    assert_allclose(found.inference.std_errors[0], errors, 1e-5)
    assert np.isfinite(data.fit(firth=True).inference.std_errors).all()


def test_a_level_that_lacks_one_class_of_three_loses_only_that_error():
    data = sample(9, 3, levels=())
    is_rare = (np.arange(300) < 20) & (data.y != 2)
    data = data.but(codes=is_rare[:, None].astype(int))
    errors = data.fit(l2=0.0).inference.std_errors[1:]
    wanted = sm.MNLogit(data.y, data.with_ones).fit(disp=0, maxiter=20).bse.T
    wanted[1, -1] = np.nan
    assert_allclose(errors, wanted, 1e-5)


def test_one_separable_class_penalises_all_of_one_against_the_rest():
    data = small([1, 2, 3, 4, 5, 6, 20, 21], [0, 1, 0, 1, 1, 0, 2, 2], 3)
    found = data.fit(multiclass="ovr")
    assert codes_of(found) == ["separation"]
    assert_allclose(parameters(found), parameters(data.fit(multiclass="ovr", l2=1.0)))


def test_more_terms_than_rows_keeps_them_all_under_the_fallback():
    found = sample(4, 2, rows=15, columns=40).fit()
    assert (codes_of(found), found.dropped) == (["separation"], {})
    assert found.coefficients.all()
