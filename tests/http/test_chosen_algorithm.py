"""Training with no `algorithm`."""

import json
from uuid import uuid4

import pytest

from app.http.examples import TRAINING, TRAINING_ROWS
from app.services.algorithms import chosen_spec
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.store.ingest import ingest_file
from models_core.errors import DataError
from models_core.options import Limits
from tests.http.helpers import add_dataset, post_file
from tests.support.server import body, problem

GRADES = [1, 2, 3, 4, 5]
AMOUNTS = [n / 4 for n in range(40)]
EXPOSED = {"exposure": "years"}
AS_CLASSES = {"columns": {"y": {"kind": "category"}}}
AS_NUMBER = {"columns": {"y": {"kind": "number"}}}


def table(values):
    return "x,years,y\n" + "".join(f"{at},1,{value}\n" for at, value in enumerate([*values] * 8))


@pytest.fixture
def choose(tmp_path):
    def choose(values, **stated):
        source = tmp_path / "data.csv"
        source.write_text(table(values))
        profile = ingest_file(source, "data.csv", tmp_path / "stored", ReadOptions(), Settings())
        return chosen_spec({"target": "y"} | stated, profile, Limits())

    return choose


@pytest.mark.parametrize(
    ("values", "stated", "algorithm"),
    [
        (["no", "yes", "maybe"], {}, "logistic"),
        (["TRUE", "FALSE"], {}, "logistic"),
        ([0, 1, ""], {}, "logistic"),
        ([-1, 0, 1], {"sentinels": {"Y": [-1]}}, "logistic"),
        (["007", "012", "300"], {}, "logistic"),
        (range(11), {}, "linear"),
        ([1, 2.5, 7], {}, "linear"),
        (["$10", "$20", "$30", "$50"], {}, "linear"),
        (GRADES, AS_CLASSES, "logistic"),
        (GRADES, {"categorical": ["Y"]}, "logistic"),
        (GRADES, AS_NUMBER, "linear"),
        ([0, 1], AS_NUMBER, "linear"),
        (range(26), AS_CLASSES, "logistic"),
        ([0, 1], EXPOSED, "poisson"),
        (["0.0", "1.0", "2.0"], EXPOSED, "poisson"),
        (AMOUNTS, EXPOSED, "tweedie"),
        (AMOUNTS[1:], EXPOSED, "gamma"),
        (GRADES, {"options": {"class_weight": "balanced"}}, "logistic"),
        (GRADES, {"options": {"power": 1.2}} | EXPOSED, "tweedie"),
    ],
)
def test_the_target_and_what_is_stated_decide(choose, values, stated, algorithm):
    spec = choose(values, **stated)
    assert (spec.algorithm, spec.transform.auto, spec.transform.joint) == (algorithm, True, True)


@pytest.mark.parametrize(
    "values", [[1, 2, 3], range(10), ["-1.0", "0.0", "5.0"], [*GRADES, -999]], ids=str
)
def test_a_few_whole_numbers_are_in_doubt(choose, values):
    with pytest.raises(DataError, match=r"columns\.y\.kind.*category.*number") as refusal:
        choose(values, options={"l2": 1})
    assert refusal.value.code == "ambiguous_target"


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"algorithm": "logistic"}, ("logistic", False, False)),
        ({"transform": {"auto": False}}, ("logistic", False, False)),
        ({"transform": {"joint": False}}, ("logistic", True, False)),
        ({"transform": {"degree": 2}}, ("logistic", False, False)),
        ({"options": {"l1": "auto"}}, ("logistic", False, False)),
        ({"options": {"solver": "exact"}}, ("linear", False, False)),
        ({"options": {"calibrate": True}}, ("perceptron", True, False)),
    ],
)
def test_a_default_gives_way_to_what_is_stated(choose, stated, expected):
    spec = choose([0, 1], **stated)
    assert (spec.algorithm, spec.transform.auto, spec.transform.joint) == expected


def choices(model):
    transform = model["spec"]["transform"]
    assert model["algorithm"] == model["spec"]["algorithm"]
    return model["algorithm"], transform["auto"], transform.get("joint", False)


def uploaded(server, content, **form):
    model = server.wait(body(post_file(server, "/models/upload", content, data=form), 202)["id"])
    assert model["status"] == "ready", model["error"]
    return model


@pytest.mark.slow
def test_each_way_to_send_data_needs_only_a_target(server):
    named = server.train(**TRAINING, transform={"auto": True, "joint": True})
    content = json.dumps(TRAINING_ROWS)
    for model in (
        server.train(rows=TRAINING_ROWS, target="churn", algorithm=None),
        server.train(dataset_id=add_dataset(server, content)["id"], target="CHURN"),
        uploaded(server, content, target="churn", algorithm=""),
    ):
        assert (model["spec"], model["metrics"]) == (named["spec"], named["metrics"])
    arrays = server.train(X=[[x] for x in range(40)], y=AMOUNTS)
    assert choices(arrays) == ("linear", True, True)
    assert server.predict(arrays, [[10]])["predictions"] == pytest.approx([2.5], abs=0.01)


def test_a_stated_default_counts_and_makes_another_request(server):
    def post(**transform):
        form = {"target": "churn", "spec": json.dumps({"transform": transform})}
        return post_file(server, "/models/upload", data=form, headers={"Idempotency-Key": key})

    key = uuid4().hex
    first = body(post(joint=False), 202)
    assert choices(first) == ("logistic", True, False)
    assert body(post(joint=False), 202)["id"] == first["id"]
    assert problem(post())["code"] == "idempotency_key_reused"
    server.client.delete(f"/models/{first['id']}")


def test_refusals_say_what_to_state(server):
    def refusal(values, **spec):
        form = {"target": "y", "spec": json.dumps(spec)}
        return problem(post_file(server, "/models/upload", table(values), data=form))

    assert "(1, 2, 3, 4, 5)" in refusal(GRADES)["detail"]
    assert "linear was chosen" in refusal(AMOUNTS, options={"threshold": 0.3})["detail"]
    assert "l1" in refusal([0, 1], options={"l1": 1}, transform={"auto": True})["detail"]
    assert refusal(["a", "b"], **AS_NUMBER)["code"] == "not_a_number"
    assert refusal([0, 1], exclude=["z"])["code"] == "unknown_column"


@pytest.mark.slow
def test_like_keeps_the_choices_until_the_request_outdates_them(server):
    first = uploaded(server, table(GRADES), target="y", spec=json.dumps(AS_CLASSES))

    def like(values=GRADES, **spec):
        return choices(uploaded(server, table(values), like=first["id"], spec=json.dumps(spec)))

    assert like([1, 2]) == like(range(12)) == ("logistic", True, True)
    assert like(**AS_NUMBER) == like(algorithm="linear") == ("linear", True, True)
    assert like(target="x", features=["y"]) == ("linear", True, True)
    assert like(transform={"auto": False}) == ("logistic", False, False)
    assert like(transform={"joint": False}) == ("logistic", True, False)
    assert like(options={"l1": 1}) == ("logistic", False, False)
