"""A kind of column or a family is one file, and the rest of the library does not know it."""

import re

import numpy as np
import pytest
import statsmodels.api as sm

from app.export.sql import to_sql
from app.http.routes.scoring import input_schema
from models_core import DataError, Model, Table
from models_core.columns import kinds
from models_core.families import register, unregister
from models_core.scoring.explain import Explainer
from tests.support.processes import ROOT
from tests.training.support import coefficients, fitted
from tests.training.toys.angle import AngleInput, on_circle
from tests.training.toys.geometric import Geometric

RANDOM = np.random.default_rng(0)
WIND, SIZE = RANDOM.uniform(0, 360, 400), RANDOM.normal(size=400)
SCORE = 1 + on_circle(WIND) @ [0.5, -0.8] + 0.3 * SIZE
TERMS = sm.add_constant(np.column_stack([on_circle(WIND), SIZE]))
AS_ANGLE = {"wind": {"kind": "angle"}}


@pytest.fixture(autouse=True)
def toy_kind():
    kinds.register_kind(AngleInput)
    yield
    del kinds.KINDS["angle"]


def assert_scores_and_explains(model, columns, expected):
    scorer, table = Model.from_json(model.to_json()).scorer(), Table.from_columns(columns)
    assert list(coefficients(model)) == ["sin(wind)", "cos(wind)", "size"]
    assert list(coefficients(model).values()) == pytest.approx(expected.params[1:], rel=1e-5)
    assert scorer.predict(table) == pytest.approx(expected.fittedvalues, rel=1e-5)
    explanation = Explainer(scorer).explain(scorer.encoder.encode(table))
    of_wind = (TERMS[:, 1:3] - TERMS[:, 1:3].mean(axis=0)) @ expected.params[1:3]
    assert explanation.contributions[:, 0, 0] == pytest.approx(of_wind, abs=1e-5)
    total = explanation.baselines + explanation.contributions.sum(axis=2)
    assert total == pytest.approx(scorer.scores(table))


def test_a_toy_kind_trains_scores_and_explains():
    columns = {"wind": WIND, "size": SIZE, "y": SCORE + np.random.default_rng(1).normal(size=400)}
    model = fitted(columns, "linear", columns=AS_ANGLE)
    assert_scores_and_explains(model, columns, sm.OLS(columns["y"], TERMS).fit())
    assert input_schema("id", model.predictor)["examples"][0]["rows"][0]["wind"] == 90
    with pytest.raises(DataError, match="SQL cannot express the angle column 'wind'"):
        to_sql(model.predictor, "rows")


def test_a_toy_family_trains_scores_and_explains_with_a_toy_kind():
    counts = np.random.default_rng(2).geometric(1 / (1 + np.exp(SCORE))) - 1
    columns = {"wind": WIND, "size": SIZE, "y": counts}
    expected = sm.GLM(counts, TERMS, sm.families.NegativeBinomial(alpha=1)).fit(tol=1e-12)
    register(Geometric)
    try:
        assert_scores_and_explains(
            fitted(columns, "geometric", columns=AS_ANGLE), columns, expected
        )
    finally:
        unregister("geometric")


def test_hardly_any_code_outside_the_kinds_tests_a_kind():
    names = "|".join(kind.__name__ for kind in kinds.KINDS.values())
    by_class = rf"(isinstance\(.*|type\(.*\) (is|==) )({names})"
    by_name = rf"kind(s\[\w+\])? (==|!=|in|not in) \(?\"({'|'.join(kinds.KINDS)})\""
    test = re.compile(f"{by_class}|{by_name}")
    sources = [*(ROOT / "app").rglob("*.py"), *(ROOT / "models_core").rglob("*.py")]
    outside = [path for path in sources if path.parent.name != "columns"]
    assert len(outside) > 100
    assert len([path for path in outside for _ in test.finditer(path.read_text())]) <= 3
