"""Models that are imported as coefficients, on every route."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from app.documents import validated
from app.services.coefficients import EXAMPLE, Coefficients, model_of_coefficients
from app.services.compatibility import changes
from app.settings import Settings
from models_core.blocks import LocalBlocks
from models_core.errors import DataError
from models_core.model import Model
from models_core.table import Table
from models_core.training.imported import measure_import
from tests.exports.engines import Database, score_onnx
from tests.http.helpers import add_dataset
from tests.support.server import body, problem, warning_codes

ROW = {"months": 10, "plan": "pro"}
TERMS = {"months": -0.03, "months=": 0.7, "spend": 0.2, "plan=pro": 0.4, "months*plan=pro": 0.01}
RULED = {
    "algorithm": "linear",
    "target": "value",
    "baselines": {"plan": "(other)"},
    "blanks": {"months": 12, "spend": 1, "plan": "pro"},
    "unseen": {"plan": "(other)"},
    "match_case": ["plan"],
    "parameters": [{"intercept": 2, "coefficients": TERMS | {"plan=basic": -0.5}}],
}


def ruled(row):
    months, plan = 12 if row["months"] is None else row["months"], row["plan"] or "pro"
    spend = 1 if row["spend"] is None else row["spend"]
    own = {"pro": 0.4 + 0.01 * months, "basic": -0.5}.get(plan, 0)
    return 2 - 0.03 * months + 0.7 * (row["months"] is None) + 0.2 * spend + own


def customers(count, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "months": random.uniform(1, 60, count).round(2),
            "spend": random.gamma(4, size=count).round(3),
            "plan": random.choice(["basic", "pro"], count),
        }
    )
    chances = expit(-1.2 - 0.03 * frame["months"] + 0.4 * (frame["plan"] == "pro"))
    return frame.assign(churn=np.where(random.random(count) < chances, "yes", "no"))


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def add(server, document, frame=None, **fields):
    if frame is not None:
        fields["dataset_id"] = add_dataset(server, frame.to_csv(index=False))["id"]
    return body(server.client.post("/models/import", json=document | fields), 201)


def post(server, model, route, **document):
    return server.client.post(f"/models/{model['id']}/{route}", json=document)


def get(server, model, route, **params):
    return server.client.get(f"/models/{model['id']}/{route}", params=params)


def built(**fields):
    return model_of_coefficients(validated(Coefficients, EXAMPLE | fields), Settings())


def terms(*names):
    return {"parameters": [{"coefficients": dict.fromkeys(names, 1)}]}


@pytest.fixture(scope="module")
def bare(server):
    return add(server, EXAMPLE)


@pytest.fixture(scope="module")
def gappy():
    frame = customers(600, 1)
    frame.loc[::7, "months"], frame.loc[::11, "spend"] = np.nan, np.nan
    frame.loc[::13, "plan"], frame.loc[5::17, "plan"] = None, "gold"
    noise = np.random.default_rng(2).normal(0, 0.3, len(frame))
    return frame.assign(value=[ruled(row) for row in records(frame)] + noise)


def test_coefficients_alone_answer_and_claim_no_figure(server, bare):
    answer = server.probability(bare, [ROW, {"months": 1e6, "plan": "Basic"}])
    assert answer["probabilities"][0][1] == pytest.approx(expit(-1.1), rel=1e-12)
    assert not answer.get("warnings")
    assert bare["parameters"] == [EXAMPLE["parameters"][0] | {"class": "yes"}]
    assert [bare[field] for field in ("metrics", "convergence", "headline")] == [None] * 3
    assert warning_codes(bare) == ["no_dataset"]
    row = body(get(server, bare, "summary"))["terms"][2]
    assert (row["odds_ratio"], row["std_error"]) == (pytest.approx(math.exp(0.4)), None)
    assert "training" not in get(server, bare, "schema").text
    assert body(get(server, bare, "monitor"))["drifted"] is None


@pytest.mark.parametrize("cells", [{"months": None}, {"plan": None}, {"plan": "gold"}])
def test_a_cell_with_no_rule_is_refused(server, bare, cells):
    rows, [column] = [ROW, ROW | cells], cells
    refusal = problem(post(server, bare, "predict", rows=rows))
    assert refusal["code"] == "no_stand_in"
    assert column in refusal["detail"]
    assert "row 2" in refusal["detail"]
    assert post(server, bare, "invocations", dataframe_records=rows).is_client_error
    with pytest.raises(DataError, match=column):
        built().scorer().predict(Table.from_columns({n: [r[n] for r in rows] for n in ROW}))


@pytest.mark.parametrize("option", [{"explain": True}, {"interval": 0.9}])
def test_what_needs_a_dataset_says_so(server, bare, option):
    assert "dataset" in problem(post(server, bare, "predict", rows=[ROW], **option))["detail"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"baselines": {}}, "no baseline"),
        ({"baselines": {"plan": "pro"}}, "has a coefficient"),
        ({"classes": None}, "needs `classes`"),
        ({"classes": ["a", "A"]}, "letter case"),
        ({"classes": ["a", "b", "c"]}, "one entry for each"),
        ({"algorithm": "linear"}, "no classes"),
        ({"parameters": [{"class": "no", "coefficients": {"x": 1}}]}, "one entry for"),
        ({"link": "log"}, "`link`"),
        ({"exposure": "years"}, "`exposure`"),
        ({"target": "months"}, "twice"),
        ({"features": ["months"]}, "lacks"),
        ({"blanks": {"month": 3}}, "no column"),
        ({"blanks": {"months": "three"}}, "number"),
        ({"unseen": {"plan": "gold"}}, "levels are"),
        ({"held_out": True}, "`dataset_id`"),
        (terms(), "no coefficients"),
        (terms("(Intercept)"), "intercept"),
        (terms("a*b", "b*a"), "same term"),
        (terms("plan=a*plan=b"), "two levels"),
        (terms("plan=2*4"), "`terms`"),
        (terms("plan"), "for a number"),
        (terms("months="), "`blanks`"),
        (terms("x^30"), "up to 20"),
        (terms("plan=Basic"), "both 'basic' and 'Basic'"),
        (terms("plan=2", "x*plan=2.0"), "both '2' and '2.0'"),
        (terms("planpro"), "`plan=LEVEL`"),
        (terms("C(plan)[T.pro]"), "`plan=LEVEL`"),
        (terms("y") | {"target": "y"}, "y by default"),
    ],
)
def test_coefficients_that_do_not_fit_together_are_refused(fields, words):
    with pytest.raises(DataError, match=words):
        built(**fields)


def test_levels_that_are_spelled_alike_can_be_kept_apart():
    model = built(match_case=["plan"], **terms("plan=01", "plan=1"))
    assert model.predictor.inputs[0].levels == ["basic", "01", "1"]


def test_a_name_may_hold_any_sign():
    model = built(
        features=["a*b", "k=v", "age", "x"],
        baselines={"k=v": "<1", "age": "young"},
        terms={"stars": [["age", "5*"]]},
        **terms("a*b", "k=v=>=65", "stars", "x^2*age=old"),
    )
    cells = {"a*b": [2, 0], "k=v": [">=65", "<1"], "age": ["5*", "old"], "x": [7, 3]}
    assert model.scorer().scores(Table.from_columns(cells)).tolist() == [[4], [9]]


def test_the_alias_guard_notices_a_lost_level_with_no_shares_to_weigh():
    [change] = changes(built(), built(**terms("months", "plan=premium")))
    assert change.is_breaking
    assert "pro" in change.notice.message
    assert changes(built(), built()) == []


def test_one_of_many_classes_may_be_the_reference():
    entries = [{"class": c, "coefficients": {"x": w}} for c, w in (("c", 2), ("b", -1))]
    model = built(classes=["a", "b", "c"], baselines={}, parameters=entries)
    found = model.scorer().probability(Table.from_columns({"x": [0.5]}))
    assert found[0] == pytest.approx(softmax([0, -0.5, 1]))


@pytest.mark.slow
def test_a_model_with_no_dataset_is_evaluated_compared_shown_and_exported(server, bare):
    rows = customers(300, 0)
    chances = expit(-1.2 - 0.03 * rows["months"] + 0.4 * (rows["plan"] == "pro"))
    found = body(post(server, bare, "evaluate", rows=records(rows)))
    assert found["metrics"]["log_loss"] == pytest.approx(log_loss(rows["churn"], chances))
    assert found["metrics"]["baseline"] is None
    assert problem(get(server, bare, "effects"))["code"] == "no_averages"
    assert "dataset" in problem(post(server, bare, "drift", rows=[ROW]), 409)["detail"]
    report = get(server, bare, "report").text
    assert "its quality is not known" in report
    assert "Training raised" not in report
    for page in ("", "/monitor", "/promote"):
        assert server.client.get(f"/ui/models/{bare['id']}{page}").status_code == 200

    copy = body(
        server.client.post("/models/import", content=get(server, bare, "export").content), 201
    )
    assert (copy["metrics"], copy["imported"]) == (None, bare["imported"])
    assert (
        problem(post(server, copy, "predict", rows=[ROW | {"plan": "?"}]))["code"] == "no_stand_in"
    )

    gap = {
        "model_id": bare["id"],
        "dataset_id": add_dataset(server, "months,plan\n1,pro\n,pro")["id"],
    }
    assert (
        body(server.client.post("/scorings?wait=60", json=gap), 202)["error"]["code"]
        == "no_stand_in"
    )

    dataset = add_dataset(server, rows.to_csv(index=False))["id"]
    request = {"like": bare["id"], "dataset_id": dataset}
    trained = body(server.client.post("/models?wait=60", json=request), 202)
    assert (trained["features"], trained["classes"]) == (bare["features"], bare["classes"])
    request = {"models": [bare["id"], trained["id"]], "rows": records(customers(200, 5))}
    assert body(server.client.post("/compare", json=request))["rows"] == 200
    body(server.client.put("/aliases/moved-in", json={"model_id": bare["id"]}))
    guarded = {"require": "compatible"}
    body(server.client.put("/aliases/moved-in", json={"model_id": trained["id"]} | guarded))
    back = server.client.put("/aliases/moved-in", json={"model_id": bare["id"]} | guarded)
    assert all(
        word in problem(back, 409)["detail"] for word in ("`explain`", "`interval`", "blank")
    )


@pytest.mark.slow
def test_a_dataset_gives_metrics_that_are_held_out_only_if_stated(each_server):
    server, rows = each_server, customers(400, 3)
    loss = log_loss(
        rows["churn"], expit(-1.2 - 0.03 * rows["months"] + 0.4 * (rows["plan"] == "pro"))
    )
    unsure, fresh = add(server, EXAMPLE, rows), add(server, EXAMPLE, rows, held_out=True)
    assert unsure["metrics"]["train"]["log_loss"] == pytest.approx(loss)
    assert (unsure["metrics"]["test"], unsure["headline"]) == (None, None)
    assert fresh["metrics"]["test"]["log_loss"] == pytest.approx(loss)
    assert fresh["metrics"]["train"] is None
    for model, codes, own in ((unsure, ["training_data"], ["not_held_out"]), (fresh, [], [])):
        assert warning_codes(model) == own
        found = body(post(server, model, "evaluate", dataset_id=model["dataset_id"]))
        assert warning_codes(found) == codes
        assert ("may have been fitted" in get(server, model, "report").text) == (model is unsure)
        assert server.client.get(f"/ui/models/{model['id']}").status_code == 200

    # With no rule of the model's own, the dataset's averages stand in.
    answer = server.probability(unsure, [{"months": None, "plan": "gold"}], interval=0.9)
    average = -1.2 - 0.03 * rows["months"].mean() + 0.4 * (rows["plan"] == "pro").mean()
    assert answer["probabilities"][0][1] == pytest.approx(expit(average))
    assert sorted(warning_codes(answer)) == ["missing_values", "unseen_category"]


@pytest.mark.slow
def test_a_models_own_rules_hold_in_explanations_effects_intervals_and_drift(server, gappy):
    model, rows = add(server, RULED, gappy), records(gappy)
    answer = server.predict(model, rows, explain=True, interval=0.9, quantiles=[0.5])
    assert answer["predictions"] == pytest.approx([ruled(row) for row in rows], abs=1e-12)
    spend = gappy["spend"].fillna(1)
    for row, own, filled in zip(rows, answer["explanations"], spend, strict=True):
        assert own["baseline"] + sum(own["contributions"].values()) == pytest.approx(ruled(row))
        assert own["contributions"]["spend"] == pytest.approx(0.2 * (filled - spend.mean()))
    low, high = np.transpose(answer["intervals"])
    assert 0.87 < np.mean((low <= gappy["value"]) & (gappy["value"] <= high)) < 0.93

    effects = {tuple(own["columns"]): own for own in body(get(server, model, "effects"))["effects"]}
    assert effects["spend",]["importance"] == pytest.approx(0.2 * spend.std(ddof=0))
    assert effects["months",]["curves"][0]["labels"][-1] is None
    assert "could not be drawn" not in get(server, model, "report").text
    assert body(post(server, model, "drift", rows=rows))["drifted"] is False
    assert body(post(server, model, "drift", rows=records(gappy.assign(plan="new"))))["drifted"]

    server.client.delete(f"/datasets/{model['dataset_id']}")
    exported = Model.from_json(get(server, model, "export").content)
    cells = Table.from_columns({name: [row[name] for row in rows] for name in model["features"]})
    assert exported.scorer().predict(cells) == answer["predictions"]


@pytest.mark.slow
def test_rows_with_no_target_give_averages_and_refused_rows_are_left_out(server, gappy):
    model = add(server, EXAMPLE, gappy.drop(columns="churn"), unseen={"plan": None})
    assert sorted(warning_codes(model)) == ["not_tested", "rows_refused"]
    assert model["metrics"] is None
    assert model["imported"]["rows"] == gappy["plan"].isin(["basic", "pro"]).sum()
    assert server.predict(model, [ROW], explain=True)["explanations"]
    assert problem(post(server, model, "predict", rows=[ROW | {"plan": "gold"}]))
    assert get(server, model, "report").status_code == 200
    dataset = add_dataset(server, gappy.drop(columns="plan").to_csv(index=False))["id"]
    refusal = problem(server.client.post("/models/import", json=EXAMPLE | {"dataset_id": dataset}))
    assert "plan" in refusal["detail"]
    taken = EXAMPLE | {"dataset_id": model["dataset_id"], "owns_dataset": True}
    assert (
        problem(server.client.post("/models/import", json=taken), 409)["code"] == "dataset_in_use"
    )


@pytest.mark.slow
def test_blocks_change_no_figure_even_where_one_is_all_refused(gappy):
    frame = gappy.sort_values("plan", key=lambda plans: plans != "gold", kind="stable")
    model = built(unseen={"plan": None})

    def measured(*cuts):
        tables = [
            replace(Table.from_columns({name: frame[name][a:b] for name in names}), start=a)
            for a, b in pairwise([0, *cuts, len(frame)])
        ]
        blocks = LocalBlocks([lambda table=table: table for table in tables])
        return measure_import(model, blocks, {"plan"}, is_labelled=True, held_out=True)

    names = ["months", "plan", "churn"]
    whole, parts = measured(), measured(20, 300)
    known = frame[frame["plan"].isin(["basic", "pro"])]
    assert parts.rows == whole.rows == len(known)
    assert parts.predictor.inputs[0].mean == pytest.approx(known["months"].mean())
    assert parts.metrics.test.log_loss == pytest.approx(whole.metrics.test.log_loss)
    assert parts.predictor.nonconformity == pytest.approx(whole.predictor.nonconformity)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sqlite", "duckdb", "onnx"])
def test_exports_keep_the_rules_and_give_no_answer_where_there_is_none(server, engine):
    def answers(document, rows):
        model = add(server, document)
        if engine == "onnx":
            found = score_onnx(get(server, model, "export", format="onnx").content, rows)
        else:
            found = Database(engine).score(get(server, model, "export", format="sql").text, rows)
        return [None if own is None or own != own else own for own in found[0]]

    plans = ["pro", "basic", "PRO", "gold", None]
    rows = [{"months": m, "spend": m, "plan": plan} for m in (3.5, None) for plan in plans]
    assert answers(RULED, rows) == pytest.approx([ruled(row) for row in rows])
    strict = EXAMPLE | {"algorithm": "linear", "classes": None}
    expected = [-0.905, -1.305, -0.905, *[None] * 7]
    assert answers(strict, rows) == pytest.approx(expected)
