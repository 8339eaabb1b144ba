"""Robust and clustered standard errors, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from models_core.fit import inference as sandwich
from tests.fit.designs import Data, amounts, sample
from tests.fit.test_glm import oracle

every_kind = pytest.mark.parametrize(
    "options", [{"covariance": "robust"}, {"cluster": "firm"}], ids=str
)


def clustered(data):
    """Keys of any size and sign, spread over every block."""
    keys = np.random.default_rng(0).integers(-(2**63), 2**63, 40)
    return data.but(clusters=np.random.default_rng(1).choice(keys, len(data.y)), cuts=(0, 90, 200))


def like(data, options):
    if "cluster" not in options:
        return {"cov_type": "HC1"}
    groups = np.unique(data.clusters, return_inverse=True)[1]
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


@every_kind
@pytest.mark.parametrize("seed", range(4))
def test_linear(options, seed):
    data = clustered(sample(seed, weighted=seed % 2, levels=(3, 1 + 15 * seed)))
    weight = 1.0 if data.weight is None else data.weight
    wanted = sm.WLS(data.y, data.with_ones, weight).fit(**like(data, options))
    inference = data.fit(**options).inference
    assert_allclose(inference.std_errors[0], wanted.bse, 1e-8)
    assert inference.degrees_of_freedom == (39 if "cluster" in options else wanted.df_resid)


@every_kind
@pytest.mark.parametrize("algorithm", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("weighted", [False, True])
def test_log_link(options, algorithm, weighted):
    data = clustered(amounts(1, algorithm, weighted=weighted, exposed=True))
    wanted = oracle(data, algorithm, **like(data, options))
    assert_allclose(data.fit(algorithm, **options).inference.std_errors[0], wanted.bse, 1e-7)


@every_kind
@pytest.mark.parametrize(("classes", "multiclass"), [(2, None), (3, "ovr")])
def test_logistic(options, classes, multiclass):
    data = clustered(sample(2, classes))
    wanted = sm.Logit(data.y == classes - 1, data.with_ones).fit(disp=0, **like(data, options))
    errors = data.fit(multiclass=multiclass, **options).inference.std_errors
    assert_allclose(errors[-1], wanted.bse, 1e-7)


@every_kind
@pytest.mark.parametrize("levels", [(3,), (14,)])
def test_multinomial(options, levels):
    data = clustered(sample(3, 3, rows=900, levels=levels, signal=0.3))
    wanted = sm.MNLogit(data.y, data.with_ones).fit(disp=0, **like(data, options))
    errors = data.fit(**options).inference.std_errors
    assert np.isnan(errors[0]).all()
    assert_allclose(errors[1:], wanted.bse.T, 1e-7)


def test_a_logistic_weight_is_as_many_independent_rows():
    data, counts = sample(4, 2), np.random.default_rng(0).integers(1, 4, 300)
    weighted, repeated = data.but(weight=counts * 1.0), data.take(np.arange(300).repeat(counts))
    errors = [each.fit(covariance="robust").inference.std_errors for each in (weighted, repeated)]
    assert_allclose(*errors, 1e-7)


def test_clusters_past_the_memory_bound_take_more_passes(monkeypatch):
    data = clustered(sample(5, 3))
    at_once = data.fit(cluster="firm").inference.std_errors
    monkeypatch.setattr(sandwich, "CLUSTER_CELLS", 150)
    assert_allclose(data.fit(cluster="firm").inference.std_errors, at_once, 1e-10)


def test_nearly_dependent_terms_keep_their_digits():
    data = sample(6, columns=2, levels=())
    first, second = data.dense.T
    near = Data(np.column_stack([first, first + 1e-8 * second]), data.y)
    errors = [each.fit(covariance="robust").inference.std_errors[0, 2] for each in (data, near)]
    assert errors[1] * 1e-8 == pytest.approx(errors[0], rel=1e-5)


@pytest.mark.parametrize("classes", [0, 2])
def test_one_cluster_gives_a_reason_and_no_errors(classes):
    fitted = sample(7, classes).but(clusters=np.zeros(300, np.int64)).fit(cluster="firm")
    assert fitted.inference is None
    assert "same cluster" in fitted.no_inference_reason
