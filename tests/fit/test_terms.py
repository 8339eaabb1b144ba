"""What every algorithm shares: blocks, weights, offsets, and terms that add nothing."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from models_core.blocks import LocalBlocks, MemoryBudget, draws, one_blas_thread
from models_core.errors import DataError
from models_core.fit.moments import covariance, moments
from models_core.options import Options
from tests.fit.designs import amounts, fit, parameters, sample

METHODS = [("linear", 0), ("logistic", 2), ("logistic", 3), ("lda", 3)]
exact_methods = pytest.mark.parametrize(("algorithm", "classes"), METHODS)
every_method = pytest.mark.parametrize(("algorithm", "classes"), [*METHODS, ("perceptron", 3)])


@pytest.mark.parametrize("levels", [(3, 4), (50, 60)])
@pytest.mark.parametrize("order", "CF")
def test_moments_agree_with_numpy(levels, order):
    data = sample(0, rows=5000, levels=levels, weighted=True).but(cuts=(0, 1, 1, 4000))
    data = data.but(dense=np.asarray(data.dense, order=order))
    found = moments(data.design)
    assert found.weight == pytest.approx(data.weight.sum())
    assert_allclose(found.means, np.average(data.X, axis=0, weights=data.weight), 1e-12)
    assert_allclose(found.scales, data.scales, 1e-12)
    wanted = np.cov(data.X.T, aweights=data.weight, bias=True)
    assert_allclose(covariance(data.design), wanted, atol=1e-12)


@every_method
def test_blocks_and_memory_order_do_not_matter(algorithm, classes):
    data = sample(1, classes, rows=900, levels=(3, 30), weighted=True, signal=0.2)
    cut = data.but(cuts=(0, 1, 1, 77, 600, 900), dense=np.asfortranarray(data.dense))
    assert_allclose(parameters(cut.fit(algorithm)), parameters(data.fit(algorithm)), 1e-8, 1e-11)


class Shipped(LocalBlocks):
    """Sends all work and results through pickle, as a cluster does."""

    def map(self, work):
        return (copied(result) for result in super().map(copied(work)))

    def in_one_place(self, work):
        return copied(super().in_one_place(copied(work)))


def copied(value):
    return pickle.loads(pickle.dumps(value))


@every_method
def test_work_can_be_sent_to_another_process(algorithm, classes):
    data = sample(2, classes).but(cuts=(100,))
    design = replace(data.design, blocks=data.design.blocks.in_one_place(Shipped))
    shipped = fit(design, algorithm, Options(), seed=0, infer=True, on_iteration=lambda *_: None)
    assert (parameters(shipped) == parameters(data.fit(algorithm))).all()


@pytest.mark.parametrize("options", [{}, {"covariance": "robust"}, {"cluster": "firm"}], ids=str)
@pytest.mark.parametrize("algorithm", ["linear", "poisson", "gamma"])
def test_standard_errors_can_be_worked_out_in_another_process(algorithm, options):
    data = amounts(2, "gamma").but(cuts=(100,), clusters=np.arange(300) % 20)
    design = replace(data.design, blocks=data.design.blocks.in_one_place(Shipped))
    shipped = fit(design, algorithm, Options(**options), infer=True)
    assert (
        shipped.inference.std_errors == data.fit(algorithm, **options).inference.std_errors
    ).all()


@exact_methods
def test_a_weight_is_as_many_copies_of_the_row(algorithm, classes):
    data, counts = sample(3, classes), np.random.default_rng(0).integers(1, 4, 300)
    options = {} if algorithm == "lda" else {"l2": 5.0}
    weighted = data.but(weight=counts * 1.0).fit(algorithm, **options)
    repeated = data.take(np.arange(300).repeat(counts)).fit(algorithm, **options)
    assert_allclose(parameters(weighted), parameters(repeated), 1e-8)


@exact_methods
def test_a_huge_offset_costs_no_digits(algorithm, classes):
    data = sample(4, classes).but(cuts=(100,))
    data = data.but(dense=np.round(data.dense * 8))
    moved = data.but(dense=data.dense + np.array([1.7e12, 0, -1e9, 0])).fit(algorithm)
    assert not moved.dropped
    # With several classes, only the differences between their coefficients mean anything.
    gaps = moved.coefficients - data.fit(algorithm).coefficients
    assert_allclose(gaps - gaps[0] * (classes > 2), 0, atol=1e-9)


@exact_methods
def test_extreme_units_only_rescale(algorithm, classes):
    data, units = sample(4, classes), np.array([1e-120, 1e120, 1, 1, 1, 1])
    scaled = data.but(dense=data.dense * units[:4]).fit(algorithm)
    assert_allclose(scaled.coefficients * units, data.fit(algorithm).coefficients, 1e-8)


def test_values_too_large_to_square_are_refused():
    data = sample(4)
    with pytest.raises(DataError, match="Rescale"):
        data.but(dense=data.dense * 1e200).fit()


@every_method
def test_constants_and_duplicates_are_dropped(algorithm, classes):
    data = sample(5, classes, levels=(), weighted=True).but(cuts=(7, 100))
    nearly_constant = np.where(np.arange(300) % 2, 0.1 + 0.2, 0.3)
    padded = data.with_terms(np.full(300, 0.1), 32 - 1.8 * data.dense[:, 1], nearly_constant)
    found = padded.fit(algorithm)
    assert {term: list(of) for term, of in found.dropped.items()} == {4: [], 5: [1], 6: []}
    assert not found.coefficients[:, 4:].any()
    assert_allclose(parameters(found)[:, :5], parameters(data.fit(algorithm)), 1e-8)


@exact_methods
@pytest.mark.parametrize("offset", [0, 1e7])
def test_a_combination_names_its_parts(algorithm, classes, offset):
    data = sample(6, classes)
    data = data.but(dense=data.dense + offset)
    total = data.dense[:, 0] + 0.3 * data.dense[:, 2]
    found = data.with_terms(total, data.codes[:, 0] > 0).fit(algorithm)
    assert found.dropped == {4: [0, 2], 7: [5, 6]}
    if found.inference:
        assert np.isnan(found.inference.std_errors[-1]).nonzero()[0].tolist() == [5, 8]


@pytest.mark.parametrize("classes", [0, 2])
def test_a_penalty_keeps_a_combination(classes):
    data = sample(6, classes)
    found = data.with_terms(data.dense[:, 0] + data.dense[:, 2]).fit(l2=1.0)
    assert not found.dropped
    assert found.coefficients.all()


@pytest.mark.parametrize("classes", [0, 2])
def test_without_an_intercept_a_constant_takes_its_place(classes):
    data = sample(7, classes, levels=())
    found = data.with_terms(np.full(300, 2.0), np.zeros(300)).fit(intercept=False)
    assert (list(found.dropped), found.intercepts[0]) == ([5], 0)
    assert_allclose(data.fit().intercepts, 2 * found.coefficients[:, 4])


def test_blocks_past_the_budget_are_loaded_again():
    loads = []

    def load():
        loads.append(1)
        return np.ones(10)

    with LocalBlocks([load] * 5, MemoryBudget(160)).kept() as blocks:
        totals = [blocks.derive(np.negative, np.square).aggregate(np.sum, np.add)]
        loads.clear()
        totals.append(blocks.aggregate(np.sum, np.add))
    assert (totals, len(loads)) == ([0, 50], 3)


def test_draws_are_even_and_depend_only_on_row_and_seed():
    rows = np.arange(100_000)
    assert (draws(rows[500:], 1) == draws(rows, 1)[500:]).all()
    assert abs(np.corrcoef(draws(rows, 1) * 1.0, draws(rows, 2) * 1.0)[0, 1]) < 0.02
    assert np.mean(draws(rows, 1) < 2**62) == pytest.approx(0.25, abs=0.01)


def test_the_limit_on_blas_threads_lasts_until_the_outermost_exit():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before = threads()
        with one_blas_thread():
            sample(0).fit()
            assert threads() <= {1}
        assert threads() == before


@exact_methods
def test_the_order_of_preference_decides_which_repeat_is_dropped(algorithm, classes):
    data = sample(8, classes)
    repeated = data.with_terms(data.codes[:, 0] > 0)
    assert repeated.fit(algorithm).dropped == {6: [4, 5]}
    preferring = repeated.but(preference=np.array([0, 1, 2, 3, 5, 6, 4])).fit(algorithm)
    assert preferring.dropped == {4: [5, 6]}
    assert_allclose(
        np.delete(parameters(preferring), 5, axis=1), parameters(data.fit(algorithm)), 1e-7
    )
