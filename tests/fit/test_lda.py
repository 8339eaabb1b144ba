import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from tests.fit.designs import codes_of, sample


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", [2, 4])
def test_agrees_with_scikit_learn(seed, classes):
    data = sample(seed, classes, levels=(3, 25))
    found, oracle = data.fit("lda"), LinearDiscriminantAnalysis().fit(data.X, data.y)
    assert_allclose(found.coefficients, oracle.coef_, atol=1e-9)
    assert_allclose(found.intercepts, oracle.intercept_, atol=1e-9)
    assert (found.link, found.notices) == ("logistic" if classes == 2 else "softmax", [])


def test_a_term_that_never_varies_within_a_class_decides():
    data = sample(0, 3)
    data = data.with_terms(data.y)
    found = data.fit("lda")
    assert (data.scores(found).argmax(axis=1) == data.y).all()
    assert codes_of(found) == ["singular_covariance"]


def test_more_terms_than_rows_uses_them_all():
    random = np.random.default_rng(0)
    data = sample(0, 2, rows=430, columns=1, levels=()).but(y=np.arange(430) % 2)
    data = data.but(dense=random.normal(size=(430, 200)) + np.outer(data.y, np.arange(200) > 150))
    found = data.take(slice(30)).fit("lda")
    assert np.mean((data.scores(found)[30:, 0] > 0) == data.y[30:]) > 0.9
    assert (found.dropped, codes_of(found)) == ({}, ["singular_covariance"])
