"""What raises an alarm, what does not, and what the figures are."""

import json
import re
from datetime import date, timedelta
from itertools import product

import numpy as np
import pytest
from scipy import stats

from models_core.drift.changes import ordered_p_value, share_p_value
from models_core.drift.learning import number_bins
from models_core.errors import DataError
from models_core.model import Model
from models_core.table import Table
from tests.drift.support import as_classes, by_name, drift_of, drifted, normal_columns
from tests.text.data import TOPICS, tickets
from tests.text.data import fit as fit_text
from tests.training.support import coefficients, customers, fitted, read_columns

UNTESTED = {"validation": {"test_fraction": 0}}


@pytest.fixture(scope="module")
def model():
    return fitted(customers(3_000, classes=2), "logistic", features=["age", "plan", "spend"])


def test_a_share_is_tested_as_scipy_does():
    table = [[30, 170], [100, 900]]
    expected = stats.chi2_contingency(table, lambda_="log-likelihood").pvalue
    assert share_p_value(np.array([0.1]), 1_000, np.array([0.15]), 200) == pytest.approx(expected)


def test_a_shift_is_tested_as_by_mann_and_whitney():
    before, now = np.full(10, 100), np.arange(10, 30, 2)
    samples = (np.repeat(np.arange(10), counts) for counts in (before, now))
    expected = stats.mannwhitneyu(*samples, use_continuity=False).pvalue
    found = ordered_p_value(before / 1_000, 1_000, now / now.sum(), now.sum())
    assert found == pytest.approx(2 * expected, rel=0.02)


def test_half_a_standard_deviation_in_one_of_twenty_columns_is_named():
    random = np.random.default_rng(0)
    model = fitted(normal_columns(random, 2_000, 20), "linear")
    windows = [normal_columns(random, 200, 20) for _ in range(30)]
    assert sum(drift_of(model, window).drifted for window in windows) <= 1
    named = [drifted(drift_of(model, own | {"x7": own["x7"] + 0.5})) for own in windows]
    assert named.count(["x7"]) >= 27


def test_a_shift_too_small_to_matter_is_no_alarm_in_many_rows(model):
    rows = customers(100_000, seed=1)
    drift = drift_of(model, rows | {"age": rows["age"] + 1})
    assert not drift.drifted
    samples = customers(3_000)["age"], rows["age"] + 1
    kuiper = sum(stats.ks_2samp(*samples, side).statistic for side in ("less", "greater"))
    assert by_name(drift)["age"].distance == pytest.approx(kuiper, abs=0.01)


@pytest.mark.parametrize("training_rows", [12, 40, 150])
def test_a_tiny_training_table_and_an_overfit_cry_no_wolf(training_rows):
    random = np.random.default_rng(training_rows)
    later = normal_columns(random, 5_000, 30)
    for _ in range(3):
        model = fitted(
            as_classes(normal_columns(random, training_rows, 30)), "logistic", **UNTESTED
        )
        assert not drift_of(model, later).drifted


@pytest.mark.parametrize("levels", [30, 400, 3_000])
def test_many_rare_levels_cry_no_wolf_but_new_ones_do(levels):
    random = np.random.default_rng(levels)

    def shops(rows, prefix="s"):
        names = [f"{prefix}{at}" for at in random.integers(levels, size=rows)]
        return {"shop": names, "x": random.normal(size=rows), "y": random.normal(size=rows)}

    kinds = {"shop": {"kind": "category"}} if levels < 1_000 else {}
    model = fitted(shops(2_000), "linear", features=["shop", "x"], columns=kinds, **UNTESTED)
    for own in (model, model.model_copy(update={"reference": None})):
        assert not drift_of(own, shops(20_000)).drifted
        assert drifted(drift_of(own, shops(500, "new"))) == ["shop"]


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("age", lambda age: age / 12, "check its units"),
        ("age", lambda age: 40 + 2 * (age - 40), "spread differently"),
        ("age", lambda age: np.where(np.arange(500) < 60, np.nan, age), "blank in 12%"),
        ("age", lambda age: np.where(np.arange(500) < 35, 999, age), "far outside"),
        ("spend", lambda spend: np.where(np.arange(500) < 100, 20, spend), "'spend'"),
        ("plan", lambda plans: ["pro"] * 150 + plans[150:], "'plan' is 'pro' in"),
        ("plan", lambda plans: ["gold"] * 40 + plans[40:], "never saw in 8%"),
        ("plan", lambda plans: [plan or "basic" for plan in plans], "blank in 0%"),
    ],
)
def test_each_kind_of_change_is_found_and_told(model, name, change, words):
    rows = customers(500, seed=2)
    assert not drift_of(model, rows).drifted
    drift = drift_of(model, rows | {name: change(rows[name])})
    assert drifted(drift) == [name]
    assert words in drift.summary


@pytest.mark.parametrize("training_rows", [1_000, 20_000])
def test_impact_is_the_change_in_the_mean_score_and_ranks_the_columns(training_rows):
    random = np.random.default_rng(1)
    training, rows = normal_columns(random, training_rows, 5), normal_columns(random, 400, 5)
    model = fitted(training, "linear")
    rows |= {"x1": rows["x1"] - 1, "x4": rows["x4"] + 3}
    drift = drift_of(model, rows)
    assert drifted(drift) == ["x1", "x4"]
    for name, column in by_name(drift).items():
        expected = coefficients(model)[name] * (rows[name].mean() - training[name].mean())
        assert (column.score_change, column.impact) == pytest.approx((expected, abs(expected)))


@pytest.mark.parametrize(
    ("kind", "auto"), [*product(["flag", "level", "wild"], [False, True]), ("one wild row", False)]
)
def test_few_rows_that_move_the_answers_are_drift(kind, auto):
    random = np.random.default_rng(8)

    def draw(rows, share=0.01):
        flag, x = (random.random(rows) < share).astype(int), random.uniform(10, 20, rows)
        cause = np.where(flag, "vip", "usual").tolist() if kind == "level" else flag
        if "wild" in kind:
            return {
                "cause": x,
                "z": random.normal(size=rows),
                "y": 2 * x + random.normal(size=rows),
            }
        return {"cause": cause, "z": x, "y": 10 + 500 * flag + random.normal(size=rows)}

    model, rows = fitted(draw(2_000), "linear", transform={"auto": auto}), draw(500, 0.09)
    assert not drift_of(model, draw(500)).drifted
    if "wild" in kind:
        rows["cause"][: 20 if kind == "wild" else 1] *= 1_000
    drift = drift_of(model, rows)
    assert drifted(drift) == ["cause"]
    mean = drift.predictions.mean
    assert drift.predictions.drifted or mean.now < 1.1 * mean.training
    assert " 0%" not in drift.summary


@pytest.mark.parametrize("classes", [2, 3])
def test_few_rows_that_change_the_predicted_classes_are_drift(classes):
    random = np.random.default_rng(9)

    def draw(rows, share):
        flag, x = random.random(rows) < share, random.normal(size=rows)
        usual = (x + random.logistic(size=rows) > 0) * (classes - 2)
        is_last = random.random(rows) < np.where(flag, 0.9, 0.01)
        return {"flag": flag.astype(int), "x": x, "y": np.where(is_last, classes - 1, usual)}

    model = fitted(draw(3_000, 0.01), "logistic")
    assert not drift_of(model, draw(1_000, 0.01)).drifted
    assert drifted(drift_of(model, draw(1_000, 0.09))) == ["flag"]


def test_few_rows_that_move_no_answer_are_no_drift():
    random = np.random.default_rng(10)
    training, rows = normal_columns(random, 3_000, 3), normal_columns(random, 3_000, 3)
    model = fitted(training | {"flag": np.arange(3_000) < 30}, "linear")
    assert not drift_of(model, rows | {"flag": np.arange(3_000) < 270}).drifted


@pytest.mark.parametrize("tail", ["lognormal", "pareto"])
def test_a_long_tail_cries_no_wolf(tail):
    random, alarms = np.random.default_rng(11), 0

    def draw(rows):
        x = random.lognormal(0, 2, rows) if tail == "lognormal" else random.pareto(1.2, rows)
        return {"x": x, "y": x + random.normal(size=rows)}

    for _ in range(15):
        model = fitted(draw(300), "linear", **UNTESTED)
        alarms += sum(drift_of(model, draw(rows)).drifted for rows in (20, 200, 2_000) * 4)
    assert alarms <= 3


@pytest.mark.parametrize(("distinct", "each"), [(3, 1), (8, 1), (8, 40), (30, 1), (30, 10)])
@pytest.mark.parametrize("step", [1, 1_000])
def test_a_reference_holds_no_training_value(distinct, each, step):
    random = np.random.default_rng(distinct)
    salaries = step * random.choice(np.arange(30_000 // step, 90_000 // step), distinct, False)
    column = np.repeat(salaries, each).astype(float)
    model = fitted({"salary": column, "y": column}, "linear", **UNTESTED)
    drift = drift_of(model, {"salary": column})
    text = model.reference.model_dump_json() + " ".join(own.label for own in drift.columns[0].bins)
    numbers = np.array(re.findall(r"\d+\.?\d*(?:e[-+]?\d+)?", text), dtype=float)
    assert np.abs(numbers[:, None] - salaries).min() > 0.01
    assert not drift.drifted


def test_columns_that_move_together_show_in_the_predictions():
    random = np.random.default_rng(2)
    training, rows = normal_columns(random, 3_000, 3), normal_columns(random, 2_000, 3)
    drift = drift_of(fitted(training, "linear"), rows | {"x1": rows["x0"], "x2": rows["x0"]})
    assert (drifted(drift), drift.predictions.drifted, drift.drifted) == ([], True, True)


def test_single_precision_moves_no_discrete_value_but_another_coding_does():
    random = np.random.default_rng(3)
    rate = random.choice([0.1, 0.2, 0.3], 1_000)
    model = fitted({"rate": rate, "y": rate + random.normal(size=1_000)}, "linear")
    assert drift_of(model, {"rate": rate.astype(np.float32)}).columns[0].distance == 0
    assert [own.label for own in drift_of(model, {"rate": rate}).columns[0].bins] == [
        "0.1", "0.2", "0.3",
    ]  # fmt: skip
    assert drift_of(model, {"rate": np.where(rate == 0.3, 0.27, rate)}).drifted


def test_later_dates_are_no_drift_but_earlier_ones_are():
    random = np.random.default_rng(4)

    def sales(days):
        dates = [str(date(2022, 1, 1) + timedelta(int(day))) for day in days]
        x = random.normal(size=len(days))
        return {"day": dates, "x": x, "y": x + days / 100 + 3 * np.sin(days / 58)}

    model = fitted(
        sales(random.integers(700, size=1_500)), "linear", columns={"day": {"kind": "date"}}
    )
    for day in (701, 830, 3_000):
        assert not drift_of(model, sales(np.full(2_000, day))).drifted
    assert drifted(drift_of(model, sales(np.full(100, -19_000)))) == ["day"]


def test_weights_and_rows_with_no_exposure_cry_no_wolf():
    random = np.random.default_rng(5)

    def policies(rows):
        x, years = random.normal(size=rows), random.choice([0, 0.5, 1], rows)
        return {"x": x, "years": years, "w": np.exp(x), "y": random.poisson(years * np.exp(x / 2))}

    model = fitted(policies(2_000), "poisson", exposure="years", weight="w")
    rows = policies(5_000)
    drift = drift_of(model, rows)
    assert (drift.rows, drift.drifted) == (5_000, False)
    assert max(column.impact for column in drift.columns) < 0.05
    in_days = drift_of(model, rows | {"years": rows["years"] * 365})
    assert by_name(in_days)["years"].impact == pytest.approx(np.log(365), abs=0.05)
    assert not drift_of(model, rows | {"years": np.zeros(5_000)}).columns


def test_few_groups_count_as_few_rows():
    random = np.random.default_rng(6)

    def visits(patients):
        patient = np.repeat(np.arange(patients), 100)
        x = random.normal(size=patients)[patient]
        return {"patient": patient, "x": x, "y": x + random.normal(size=len(x))}

    model = fitted(visits(20), "linear", validation={"group": "patient"})
    assert not drift_of(model, visits(200)).drifted


def test_new_texts_cry_no_wolf_but_another_language_or_subject_does():
    model = fit_text(tickets(450, noise=0.2), validation={"test_fraction": 0.25})
    assert not drift_of(model, tickets(600, seed=1)).drifted
    foreign = tickets(100, filler=["bitte", "heute", "meine", "wieder", "danke", "noch"])
    assert "mostly unknown words" in drift_of(model, foreign).summary
    one_topic = drift_of(model, tickets(100, topics={"login": TOPICS["login"]}))
    assert one_topic.predictions.drifted
    assert "'login'" in one_topic.summary


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["logistic", "linear"])
def test_real_texts_cry_no_wolf_though_each_fit_tunes_its_own_penalty(reference, algorithm):
    table = read_columns(reference / "text" / "nusax_indonesian.csv")
    texts, target = np.array(table["text"]), np.array(table["label"]) == "positive"
    for seed in range(3):
        training, later = np.split(np.random.default_rng(seed).permutation(len(texts)), [400])
        rows = {"text": texts[training].tolist(), "topic": target[training].astype(int)}
        model = fit_text(rows, algorithm, validation={"test_fraction": 0.2})
        assert not drift_of(model, {"text": texts[later].tolist()}).drifted


@pytest.mark.parametrize("classes", [2, 4])
def test_the_expected_accuracy_follows_the_real_one_as_the_mix_changes(classes):
    features = ["age", "plan", "spend"]
    model = fitted(customers(4_000, classes=classes), "logistic", features=features)
    rows = customers(20_000, seed=1, classes=classes)
    accuracies = []
    for is_chosen in (abs(rows["age"] - 40) < 3, abs(rows["age"] - 40) > 15):
        some = {name: np.array(rows[name])[is_chosen].tolist() for name in [*features, "y"]}
        drift = drift_of(model, some)
        predicted = model.scorer().predict(Table.from_columns(some))
        accuracies.append(np.mean(np.array(predicted) == some["y"]))
        assert drift.expected_accuracy == pytest.approx(accuracies[-1], abs=0.04)
        assert "assumes" in drift.assumption
    assert accuracies[1] - accuracies[0] > 0.1


@pytest.mark.parametrize(
    ("algorithm", "options"), [("logistic", {"class_weight": "balanced"}), ("perceptron", {})]
)
def test_no_accuracy_is_expected_without_true_probabilities(algorithm, options):
    rows = customers(300, classes=2)
    drift = drift_of(fitted(rows, algorithm, options=options), rows)
    assert drift.expected_accuracy is None
    assert "probabilities" in drift.assumption


@pytest.mark.parametrize("shape", [(40, 10), (1_000, 400)])
def test_an_overfit_expects_no_accuracy(shape):
    rows = as_classes(normal_columns(np.random.default_rng(7), *shape))
    assert drift_of(fitted(rows, "logistic", options={"l2": 1e-6}), rows).expected_accuracy is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda reference: reference["columns"].pop(),
        lambda reference: reference["columns"].append(reference["columns"].pop(0)),
        lambda reference: reference["columns"][0]["counts"].append(0),
        lambda reference: reference["columns"][0]["bins"]["edges"].reverse(),
        lambda reference: reference["columns"][0].update(rows=0),
        lambda reference: reference["columns"][0].update(blank=10**6),
        lambda reference: reference["columns"][0].update(contributions=[]),
        lambda reference: reference.update(answers=[1]),
    ],
)
def test_an_import_whose_reference_does_not_fit_is_refused(model, damage):
    document = json.loads(model.to_json())
    assert Model.from_json(json.dumps(document)).reference == model.reference
    damage(document["reference"])
    with pytest.raises(DataError, match="reference"):
        Model.from_json(json.dumps(document))


@pytest.mark.parametrize("rows", [1, 2, 11, 57, 1_000])
def test_the_counts_of_learnt_bins_are_a_histograms(rows):
    random = np.random.default_rng(rows)
    normal = random.normal(size=rows)
    columns = np.array(
        [
            *(np.full(rows, value) for value in (np.nan, 0, -7e20)),
            *(normal.round(digits) * scale for digits in (0, 1, 9) for scale in (1e-200, 1e200)),
            np.where(normal < 1, np.nan, normal),
            np.maximum(normal, 1.5),
            np.minimum(normal, -1.5),
            1.7e9 + np.arange(rows),
        ]
    )
    for values, (bins, counts) in zip(columns, number_bins(columns), strict=True):
        present = values[~np.isnan(values)]
        assert counts == np.histogram(present, [-np.inf, *bins.edges, np.inf])[0].tolist()
    assert rows < 1_000 or counts == [0, *[50] * 20, 0]
