from fractions import Fraction
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from models_core import Model, Table
from models_core.columns.category import CategoryInput
from models_core.columns.number import NumberInput
from models_core.features.encoding import Products
from models_core.features.terms import list_terms
from models_core.spec import Transform
from models_core.spec_checks import count_terms
from tests.training.support import coefficients, customers, fitted, named, predict, refusal


def correlated(seed, rows=120, width=5):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) @ random.normal(size=(width, width))
    score = x @ random.normal(size=width)
    return x * 10.0 ** np.arange(width) + 3, score / score.std() + random.normal(size=rows)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(1, 4), st.booleans())
def test_terms_are_counted_as_they_are_listed(sizes, degree, interactions_only):
    inputs = [
        CategoryInput(name=f"c{at}", levels=list("abcd"[:size]), shares=[1 / size] * size)
        if size > 1
        else NumberInput(name=f"n{at}", mean=0, minimum=0, maximum=1)
        for at, size in enumerate(sizes)
    ]
    transform = Transform(degree=degree, interactions_only=interactions_only)
    counted = count_terms(sizes.count(1), [size - 1 for size in sizes], transform)
    assert counted == len({tuple(term) for term in list_terms(inputs, transform)})


def test_indicators_are_never_squared_or_multiplied_within_a_category():
    random = np.random.default_rng(0)
    kind, x = random.choice(list("abc"), 40), random.normal(size=40)
    y = 2 * (kind == "b") + 3 * x + 4 * x * (kind == "c") + 5 * x**2
    model = fitted({"k": kind.tolist(), "x": x, "y": y}, "linear", transform={"degree": 2})
    expected = {"k=b": 2, "k=c": 0, "x": 3, "k=b*x": 0, "k=c*x": 4, "x^2": 5}
    assert list(coefficients(model)) == list(expected)
    assert coefficients(model) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("interactions_only", [False, True])
def test_polynomials_agree_with_scikit_learn(interactions_only):
    x, y = correlated(0, width=3)
    transform = {"degree": 3, "interactions_only": interactions_only}
    model = fitted(named(x, y=y), "linear", transform=transform, options={"l2": 2})
    expand = PolynomialFeatures(3, interaction_only=interactions_only, include_bias=False)
    oracle = make_pipeline(expand, StandardScaler(), Ridge(2)).fit(x, y)
    assert list(coefficients(model).values()) == pytest.approx(oracle[2].coef_ / oracle[1].scale_)


def test_rounding_errors_make_products_exact_to_twice_the_digits():
    columns, terms = np.random.default_rng(0).normal(size=(5, 2)), [[0], [0, 1], [0] * 7 + [1] * 3]
    products = Products(terms)
    for row, *parts in zip(
        columns, products(columns), products.rounding_error(columns), strict=True
    ):
        for term, value, error in zip(terms, *parts, strict=True):
            exact = prod(Fraction(row[at]) for at in term)
            assert abs((Fraction(value) + Fraction(error)) / exact - 1) < 1e-29


@hypothesis_settings(max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([1, 3, 5, 0.6, 0.95]), st.booleans())
def test_pca_agrees_with_scikit_learn(seed, components, standardize):
    x, y = correlated(seed)
    transform = {"pca": components, "standardize": standardize}
    model = fitted(named(x, y=y), "linear", transform=transform, options={"l2": 3})
    steps = StandardScaler(with_std=standardize), PCA(components, svd_solver="full"), Ridge(3)
    oracle = make_pipeline(*steps).fit(x, y)
    assert predict(model, **named(x)) == pytest.approx(oracle.predict(x), abs=1e-6)
    assert model.pca.variance_shares == pytest.approx(oracle[1].explained_variance_ratio_, abs=1e-9)


def test_pca_of_categories_agrees_with_scikit_learn():
    columns = customers(300, classes=2)
    model = fitted(
        columns, "logistic", features=["plan", "age"], transform={"pca": 3}, options={"l2": 1}
    )
    plan = np.array(columns["plan"])
    x = np.column_stack([plan == "", plan == "plus", plan == "pro", columns["age"]])
    logistic = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    oracle = make_pipeline(StandardScaler(), PCA(3), logistic).fit(x, columns["y"])
    ours = model.scorer().probability(Table.from_columns(columns))
    assert ours == pytest.approx(oracle.predict_proba(x), abs=1e-6)


def test_more_components_than_terms_are_refused():
    x, y = correlated(0)
    assert "pca" in refusal(named(x, y=y), "linear", transform={"pca": 6}).detail


@pytest.mark.parametrize(("kind", "error"), [("rbf", 0.05), ("polynomial", 1e-5)])
def test_with_a_landmark_for_every_row_the_fit_is_kernel_ridge_though_none_is_a_row(kind, error):
    x, y = correlated(1, rows=60, width=3)
    model = fitted(
        named(x, y=y),
        "linear",
        transform={"kernel": {"type": kind, "components": 60}},
        options={"l2": 0.5, "intercept": False},
    )
    oracle = make_pipeline(StandardScaler(), KernelRidge(alpha=0.5, kernel=kind)).fit(x, y)
    reloaded = Model.from_json(model.to_json())
    answers = predict(reloaded, **named(x * 0.9))
    assert np.std(answers - oracle.predict(x * 0.9)) < error * y.std()
    points, landmarks = oracle[0].transform(x), np.array(model.predictor.kernel.landmarks)
    assert cdist(points, landmarks).min() > 1e-3
    # On its own landmarks, the fit is exactly scikit-learn's.
    mapped = Nystroem(kind, n_components=60).fit(landmarks).transform
    ridge = Ridge(alpha=0.5, fit_intercept=False).fit(mapped(points), y)
    assert answers == pytest.approx(ridge.predict(mapped(oracle[0].transform(x * 0.9))), abs=1e-4)


def test_a_perceptron_solves_xor_with_degree_two():
    xor = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}
    assert not fitted(xor, "perceptron").convergence.converged
    assert fitted(xor, "perceptron", transform={"degree": 2}).metrics.train.accuracy == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_perceptron_solves_rings_with_the_rbf_kernel(seed):
    random = np.random.default_rng(seed)
    ring, angle = np.arange(450) % 3, random.uniform(0, 2 * np.pi, 450)
    radius = 1 + 2 * ring + random.normal(0, 0.15, 450)
    columns = {"a": radius * np.cos(angle), "b": radius * np.sin(angle), "y": ring % 2}
    model = fitted(columns, "perceptron", transform={"kernel": {"type": "rbf"}})
    assert model.metrics.test.accuracy > 0.97


def test_initial_follows_the_order_of_the_terms():
    columns = {"k": list("ababab"), "x": [1, 2, 3, 5, 8, 13], "y": [3, 15, 7, 21, 17, 37]}
    options = {"solver": "gd", "initial": [1, 10, 2], "max_iterations": 1}
    model = fitted(columns, "linear", options=options)
    assert coefficients(model) == pytest.approx({"k=b": 10, "x": 2})
    assert "3 numbers" in refusal(columns, "linear", options={"initial": [0, 0]}).detail
