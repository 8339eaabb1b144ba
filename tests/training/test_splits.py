import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from models_core.splits import TEST, TRAIN, RandomSplit
from tests.training.support import fitted, refusal, warned


def mask(split, part, classes):
    return split.mask(part, classes, split.places(classes, 0 * split.sizes))


@settings(max_examples=40)
@given(st.lists(st.integers(1, 90), min_size=1, max_size=5), st.integers(2, 7), st.integers(0, 99))
def test_parts_are_apart_complete_and_stratified(sizes, folds, seed):
    sizes = np.array([40, *sizes])
    classes = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    split = RandomSplit.plan(sizes, 0.25, folds, seed)
    test, train = mask(split, TEST, classes), mask(split, TRAIN, classes)
    assert (test ^ train).all()
    assert (np.abs(np.bincount(classes, test) - sizes / 4) < 1).all()

    trained = np.bincount(classes, train)
    times_held = np.zeros(len(classes))
    for part in split.without_each_fold(TRAIN, "selection"):
        fitting, held = mask(split, part, classes), mask(split, part.complement(), classes)
        assert (fitting.astype(int) + held == train).all()
        assert (fitting.sum(), held.sum()) == (split.count(part), split.count(part.complement()))
        assert np.bincount(classes, fitting).all()
        assert (np.abs(np.bincount(classes, held) - trained / folds) < 1).all()
        times_held += held
    assert (times_held == train & (trained[classes] > 1)).all()


def test_every_row_and_pair_of_rows_is_as_likely_to_be_tested():
    sizes, classes = np.array([100]), np.zeros(100, dtype=np.intp)
    masks = np.array(
        [mask(RandomSplit.plan(sizes, 0.2, 5, seed), TEST, classes) for seed in range(1000)]
    )
    assert stats.chisquare(masks.sum(axis=0)).pvalue > 0.01
    correlations = np.corrcoef(masks.T)[np.triu_indices(100, 1)]
    assert np.abs(correlations).max() < 0.16


def test_too_few_rows_give_no_test_and_a_lone_row_is_named():
    model = fitted({"x": [1, 2, 3, 5, 4, 6, 7, 8, 9], "y": list("aaaabbbbc")}, "logistic")
    assert model.metrics.test is None
    assert len(model.predictor.intercepts) == 3
    assert "'c'" in next(n.message for n in model.warnings if n.code == "class_not_tested")


def test_a_lone_row_stays_in_every_fit():
    x = np.random.default_rng(0).normal(size=61)
    columns = {"x": x, "y": ["a", "b"] * 30 + ["c"]}
    model = fitted(columns, "logistic", options={"l2": "auto"})
    assert np.sum(model.metrics.test.confusion_matrix, axis=1).tolist() == [6, 6, 0]
    assert "class_not_tested" in warned(model)


def test_cross_validation_on_too_few_rows_names_the_option():
    error = refusal({"x": [1, 2, 3], "y": [1, 2, 4]}, "linear", options={"l2": "auto"})
    assert (error.code, "options.l2" in error.detail) == ("too_few_rows", True)


def test_a_test_fit_that_fails_costs_only_the_test_metrics():
    columns = {"x": range(10), "y": [1, 3, 2, 5, 4, 7, 6, 9, 8, 11]}
    model = fitted(columns, "linear", options={"l2": "auto"}, validation={"test_fraction": 0.8})
    assert model.metrics.test is None
    assert "not_tested" in warned(model)
