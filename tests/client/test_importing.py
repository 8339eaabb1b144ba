"""scikit-learn's pipelines, held to their own predictions."""

import json
import re
import subprocess
import sys
from random import Random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from linserve import ClientError
from tests.support.peers import peer_python
from tests.support.processes import ROOT, environment

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS, CATEGORIES = ["age", "a*b", "count"], ["plan", "size", "zone"]
LEVELS = {
    "plan": ["basic", "pro", "Pro", " team", "x=1*2", "rare"],
    "size": [1, 2, 3, 10],
    "zone": ["01", "1", "north"],
}
UNSEEN = {"plan": "BASIC", "size": 7, "zone": "south"}
TARGETS = {
    "amount": [
        lm.Ridge,
        lambda: lm.ElasticNet(0.01),
        lambda: lm.BayesianRidge(fit_intercept=False),
        lambda: lm.PoissonRegressor(solver="newton-cholesky"),
        lambda: lm.GammaRegressor(solver="newton-cholesky"),
        lambda: lm.TweedieRegressor(power=1.4, solver="newton-cholesky"),
        lambda: lm.TweedieRegressor(power=0),
    ],
    "label": [
        lambda: lm.LogisticRegression(max_iter=30),
        lambda: lm.LogisticRegression(max_iter=30, fit_intercept=False),
        lambda: OneVsRestClassifier(lm.LogisticRegression(max_iter=30)),
        lambda: lm.SGDClassifier("log_loss", learning_rate="constant", eta0=1e-4, random_state=0),
        lambda: lm.Perceptron(random_state=0),
        lm.RidgeClassifier,
        LinearSVC,
        lambda: LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
    ],
}

SAVING = """
import json, sys
import mlflow.pyfunc, mlflow.sklearn, pandas
from mlflow.pyfunc.scoring_server.client import ScoringServerClient
from sklearn import compose, linear_model, pipeline, preprocessing

frame = pandas.read_csv("rows.csv")
rows = frame[["age", "plan"]]
encoder = (preprocessing.OneHotEncoder(), ["plan"])
columns = compose.make_column_transformer(encoder, remainder=preprocessing.StandardScaler())
fitted = pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(rows, frame.churn)
mlflow.sklearn.save_model(fitted, "saved", pip_requirements=[])
"""
CALLING = """
reply = ScoringServerClient("127.0.0.1", f"{sys.argv[1]}/models/moved").invoke(rows)
before = mlflow.pyfunc.load_model("saved").predict(rows).tolist()
print(json.dumps([before, reply["predictions"]]))
"""


def table(seed, count, blanks=(), unseen=()):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(4, 1.5, count),
            "plan": random.choice(LEVELS["plan"], count, p=[0.3, 0.3, 0.2, 0.1, 0.06, 0.04]),
            "a*b": random.exponential(1, count),
            "size": random.choice(LEVELS["size"], count, p=[0.5, 0.3, 0.15, 0.05]),
            "count": random.poisson(2, count),
            "zone": random.choice(LEVELS["zone"], count),
        }
    )
    for name in unseen:
        frame[name] = frame[name].mask(random.random(count) < 0.2, UNSEEN[name])
    for name in blanks:
        frame[name] = frame[name].mask(random.random(count) < 0.15)
    return frame


def signal(frame):
    noise = np.random.default_rng(0).normal(0, 0.5, len(frame))
    return (0.3 * frame["age"].fillna(4) + (frame["plan"] == "pro") + noise).to_numpy()


def scaler(random):
    return random.choice(
        [
            pre.StandardScaler(),
            pre.StandardScaler(with_mean=False),
            pre.StandardScaler(with_std=False),
            pre.MinMaxScaler((-1, 2)),
            pre.MaxAbsScaler(),
            pre.RobustScaler(),
            pre.RobustScaler(with_centering=False),
            "passthrough",
        ]
    )


def number_steps(random, has_blanks):
    steps = [scaler(random)]
    if has_blanks:
        strategy = random.choice(["mean", "median", "most_frequent", "constant"])
        imputer = SimpleImputer(strategy=strategy, add_indicator=random.random() < 0.5)
        steps.insert(random.randrange(2), imputer)
    if random.random() < 0.3:
        steps.append(make_pipeline(pre.PolynomialFeatures(2), pre.StandardScaler()))
    return make_pipeline(*steps)


def category_steps(random, handle_unknown):
    encoder = pre.OneHotEncoder(
        drop=random.choice([None, "first", "if_binary"]),
        handle_unknown=handle_unknown,
        sparse_output=False,
        **random.choice([{}, {"min_frequency": 0.12}, {"max_categories": 3}]),
    )
    strategy = random.choice([None, "most_frequent", "constant"])
    imputer = strategy and SimpleImputer(strategy=strategy, add_indicator=random.random() < 0.3)
    return make_pipeline(imputer, encoder)


def generated(seed):
    """A fitted pipeline, its training rows and target, and new rows with all that it accepts."""
    random = Random(seed)
    has_blanks = random.random() < 0.75
    handle_unknown = random.choice(["error", "ignore", "ignore", "infrequent_if_exist", "warn"])
    takes_unseen = handle_unknown != "error"
    numbers = random.sample(NUMBERS, random.randint(1, 3))
    branches = [(number_steps(random, has_blanks), numbers)]
    if random.random() < 0.3:
        branches.append((number_steps(random, has_blanks), numbers[:1]))
    branches += [(category_steps(random, handle_unknown), [name]) for name in CATEGORIES]
    random.shuffle(branches)
    columns = ColumnTransformer(
        [(f"b{at}", *branch) for at, branch in enumerate(branches)],
        remainder=random.choice(["drop", "passthrough", pre.StandardScaler()]),
        transformer_weights=random.choice([None, {"b1": 0.5}]),
    )
    later = [scaler(random)]
    if random.random() < 0.3:
        products = pre.PolynomialFeatures(2, interaction_only=random.random() < 0.5)
        later = [pre.MaxAbsScaler(), products, VarianceThreshold(), *later]
    kind = random.choice(["amount", "label", "label"])
    pipeline = make_pipeline(columns, *later, random.choice(TARGETS[kind])())

    blanks = random.sample(CATEGORIES, 2) + random.sample(numbers, has_blanks)
    frame = table(seed, 150, blanks)
    y = np.exp(signal(frame) / 2)
    if kind == "label":
        labels = random.choice([["no", "yes"], [False, True], [3, 1, 2], ["a", "b", "c", "d"]])
        y = np.array(labels)[pd.qcut(y, len(labels), labels=False)]
    later_blanks = {*blanks, *numbers * has_blanks, *CATEGORIES * takes_unseen}
    rows = table(seed + 1, 80, sorted(later_blanks), CATEGORIES * takes_unseen)
    return pipeline.fit(frame, y), frame, y, rows


def assert_same_answers(client, model, fitted, rows):
    expected = fitted.predict(rows).tolist()
    found = client.predict(model, rows).predictions
    if hasattr(fitted, "predict_proba"):
        chances = client.probability(model, rows).probabilities
        np.testing.assert_allclose(chances, fitted.predict_proba(rows), rtol=0, atol=1e-9)
    if hasattr(fitted, "classes_"):
        assert found == expected
        assert type(found[0]) is type(expected[0])
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 80))]
)
def test_a_generated_pipeline_keeps_its_answers(client, seed):
    pipeline, frame, y, rows = generated(seed)
    given = {"data": frame, "target": y} if seed % 4 == 3 else {}
    model = client.import_model(pipeline, **given)
    assert_same_answers(client, model, pipeline, rows)
    assert (model.metrics is not None) == bool(given)


def encoded(estimator, **options):
    encoder = pre.OneHotEncoder(**options)
    return make_pipeline(
        make_column_transformer((encoder, ["plan"]), ("passthrough", ["age"])), estimator
    )


@pytest.mark.slow
def test_what_the_pipeline_refuses_is_refused_even_with_data(client):
    frame = table(0, 100).assign(y=lambda rows: signal(rows))
    pipeline = encoded(lm.Ridge()).fit(frame, frame["y"])
    before = len(client.datasets())
    model = client.import_model(pipeline, "moved", data=frame, target="y", tags={"team": "risk"})
    assert (model.name, model.tags, model.features) == ("moved", {"team": "risk"}, ["age", "plan"])
    assert model.metrics.train.r2 == pytest.approx(pipeline.score(frame, frame["y"]))
    assert len(client.datasets()) == before
    assert client.monitor(model).rows == 0
    for cells in ({"plan": "gold"}, {"plan": None}, {"age": None}):
        with pytest.raises(ClientError, match="no rule"):
            client.predict(model, [{"plan": "pro", "age": 3} | cells])


@pytest.mark.slow
def test_an_array_has_no_names_unless_the_data_gives_them(client):
    frame = table(0, 100, ["age"])[NUMBERS]
    X, y = frame.to_numpy(), signal(table(0, 100)) > 1.5
    steps = make_union(SimpleImputer(), MissingIndicator(features="all"))
    search = GridSearchCV(make_pipeline(steps, lm.LogisticRegression()), {}, cv=2).fit(X, y)
    model = client.import_model(search, data=X, target=y)
    assert model.features == ["x1", "x2", "x3"]
    assert_same_answers(client, model, search, X)
    named = client.import_model(search, data=pl.from_pandas(frame.assign(won=y)), target="won")
    assert (named.features, named.metrics) == (NUMBERS, model.metrics)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cells", "steps"),
    [
        ([1.5, -1, 3, 4], [SimpleImputer(missing_values=-1, add_indicator=True)]),
        (
            ["a", "?", "b", "b"],
            [SimpleImputer(missing_values="?", strategy="most_frequent"), pre.OneHotEncoder()],
        ),
        (["a", None, "b", "b"], [SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder()]),
        (["a", "", "(other)", "b"], [pre.OneHotEncoder(handle_unknown="ignore")]),
        ([True, False, True, True], [pre.OneHotEncoder(drop="if_binary")]),
        ([True, False, True, True], [pre.StandardScaler()]),
        ([1, 2, 5, 2], [make_union(pre.OneHotEncoder(), pre.PolynomialFeatures(2))]),
        ([2019, 2020, 2024, 2022], [pre.StandardScaler(), pre.PolynomialFeatures(2)]),
    ],
)
def test_an_odd_column_keeps_its_answers(client, cells, steps):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object if None in cells else None)})
    pipeline = make_pipeline(*steps, lm.Ridge(0.1)).fit(frame, [1, 4, 2, 8])
    model = client.import_model(pipeline, data=frame)
    assert_same_answers(client, model, pipeline, frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    "types",
    [
        {"age": "float32", "count": "int8", "plan": "category", "size": "category"},
        {"age": "Float64", "count": "Int64", "size": "Int64", "plan": object},
    ],
)
def test_a_frames_types_and_a_column_called_y_do_not_matter(client, types):
    frame = table(0, 100, ["age", "plan"]).astype(types).rename(columns={"a*b": "y"})
    numbers = make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler())
    columns = make_column_transformer(
        (numbers, ["age", "count", "y"]), (pre.OneHotEncoder(), ["plan", "size", "zone"])
    )
    pipeline = make_pipeline(columns, lm.Ridge()).fit(frame, signal(table(0, 100)))
    model = client.import_model(pipeline, data=frame)
    assert (model.metrics, model.imported.rows) == (None, 100)
    found = client.predict(model, frame).predictions
    np.testing.assert_allclose(found, pipeline.predict(frame), atol=1e-6)


def test_a_tie_goes_to_the_earlier_class_as_in_scikit_learn(client):
    X, y = [[1, 0], [0, 1]], ["a", "b"]
    for estimator in (
        lm.Perceptron(fit_intercept=False),
        lm.LogisticRegression(fit_intercept=False),
    ):
        model = client.import_model(estimator.fit(X, y))
        assert client.predict(model, [[0, 0], [0, 1]]).predictions == ["a", "b"]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([pre.FunctionTransformer(np.log1p), lm.Ridge()], "'functiontransformer'.*log1p"),
        ([pre.MinMaxScaler(clip=True), lm.Ridge()], "clips"),
        (
            [
                make_column_transformer((make_pipeline(KNNImputer()), make_column_selector())),
                lm.Ridge(),
            ],
            "'pipeline__knnimputer'|__knnimputer' .KNNImputer",
        ),
        ([RandomForestRegressor(1)], "RandomForestRegressor"),
        ([lm.SGDClassifier("modified_huber")], "modified_huber"),
    ],
)
def test_a_step_that_cannot_be_expressed_is_named(client, steps, words):
    pipeline = make_pipeline(*steps).fit(pd.DataFrame({"x": [1.0, 2, 3, 4]}), [0, 1, 0, 1])
    with pytest.raises(ClientError, match=words) as error:
        client.import_model(pipeline)
    assert error.value.code == "not_importable"


def test_other_objects_are_refused_clearly(client):
    frame = pd.DataFrame({"plan": ["a", "a ", "b"], "age": [1, 2, 4]})
    for fitted, words in (
        (lm.Ridge(), "not fitted"),
        (object(), "fitted model of"),
        (lm.Ridge().fit([[1], [2]], [[1, 2], [3, 4]]), "several targets"),
        (encoded(lm.Ridge()).fit(frame, [1, 2, 3]), "'a' and 'a '"),
    ):
        with pytest.raises(ClientError, match=words):
            client.import_model(fitted)


def test_a_model_that_answers_otherwise_leaves_nothing_behind(client):
    class Clipped(lm.Ridge):
        def predict(self, X):
            return super().predict(X).clip(min=0)

    X, y = [[-1], [0], [1]], [-5, 0, 5]
    before = len(client.models()), len(client.datasets())
    with pytest.raises(ClientError, match="the object answers") as error:
        client.import_model(Clipped().fit(X, y), data=X, target=y)
    assert error.value.code == "import_mismatch"
    assert (len(client.models()), len(client.datasets())) == before


@pytest.mark.slow
def test_the_client_imports_none_of_the_libraries():
    code = (
        "import sys, linserve; print({'sklearn', 'statsmodels', 'glum', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_the_how_to_moves_a_model_from_mlflow(server, tmp_path):
    page = (ROOT / "docs" / "how-to" / "import.md").read_text()
    [script] = re.findall(r"```python\n(import mlflow.*?)```", page, re.DOTALL)
    script = script.replace("models:/churn@champion", "saved").replace(
        'alias("churn"', 'alias("moved"'
    )
    frame = table(0, 200, ["plan"]).assign(
        churn=lambda rows: np.where(signal(rows) > 1.5, "yes", "no")
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    program = SAVING + script.replace("http://localhost:8000", server.url) + CALLING
    requirements = (
        "mlflow-skinny==3.19.0",
        "scikit-learn==1.9.1",
        "skops",
        "pandas",
        "httpx",
        "narwhals",
    )
    env = environment() | {"PYTHONPATH": str(ROOT / "client"), "MLFLOW_DISABLE_TELEMETRY": "true"}
    command = [peer_python("import-mlflow", *requirements), "-c", program, str(server.port)]
    before, after = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env))
    assert before == after
    assert set(after) == {"no", "yes"}
