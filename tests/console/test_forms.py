"""The console's forms, as a browser with no script sends them. The API is the oracle."""

import csv
import io
import json
import subprocess
import sys
from uuid import uuid4

import numpy as np
import pytest
from fastapi.routing import iter_route_contexts

from app.http.application import Api
from app.http.console.datasets import MANY_COLUMNS, training_request
from app.http.examples import SCORING_ROWS, TRAINING_CSV
from models_core.table import ColumnProfile
from tests.console.helpers import Page, last_step, upload, visitor
from tests.exports.data import CHURN
from tests.http.helpers import add_dataset, imported
from tests.support.server import body

HOUSES = "".join(f"{50 + n},{n % 30 if n % 7 else -999},{100 + 3 * n}\n" for n in range(60))
ODD_TEXTS = [
    '<img src=x onerror="alert(1)">',
    "it's $(echo run) `echo run` \\ {{7*7}}",
    "価格\N{RIGHT-TO-LEFT OVERRIDE}\n'''",
]


@pytest.fixture(scope="module")
def client(server):
    with visitor(server) as client:
        yield client


@pytest.fixture(scope="module")
def churn(server):
    return server.upload(CHURN, "logistic", "churn")


@pytest.fixture(scope="module")
def odd(server):
    """A model with markup and quotes in every name and level."""
    first, second, target = ODD_TEXTS
    rows = [{first: n % 5, second: ODD_TEXTS[n % 3], target: ODD_TEXTS[n % 2]} for n in range(60)]
    return server.train(
        algorithm="logistic", target=target, rows=rows, name=first, tags={first: second}
    )


def dataset_of(server, page):
    return body(server.client.get(f"/datasets/{last_step(page)}"))


def remedy(page, label):
    (button,) = [b for b in page.find("button", name="remedy") if b.text == label]
    return button.attributes["value"]


def filled(page, prefix):
    """The page's text fields whose IDs begin so, as a browser would send them."""
    fields = [e.attributes for e in page.find("input")]
    return {f["name"]: f["value"] for f in fields if f.get("id", "").startswith(prefix)}


def test_handlers_have_different_names():
    """Each route's known query parameters are kept under its handler's name."""
    names = [route.name for route in iter_route_contexts(Api().routes)]
    assert len(set(names)) == len(names)


def test_remedies_add_up_and_read_the_kept_file_again(server, client):
    content = "size,age,price\nm2,years,EUR\n" + HOUSES
    refused = upload(client, content, status=422)
    warned = upload(client, content, remedy=remedy(refused, "Leave out line 2"))
    assert dataset_of(server, warned)["columns"][1]["minimum"] == -999

    form = filled(warned, "read-") | {"remedy": remedy(warned, "Treat -999 as missing")}
    mended = dataset_of(server, Page(client.post(f"{warned.path}/read", data=form)))
    assert (mended["rows"], mended["warnings"], mended["columns"][1]["missing"]) == (60, [], 9)

    again = Page(client.post(f"{warned.path}/read", data={"title_lines": "two"}), 422)
    assert filled(again, "read-")["title_lines"] == "two"


@pytest.mark.parametrize(
    ("content", "label", "first_column"),
    [
        ("größe,y\n1,2\n3,4\n".encode("cp1252"), "Read it as Western European", ("größe", 3)),
        ('a,y\n"1,234",2\n"2,500",4\n', "Read 1.234,5 as a number", ("a", 2.5)),
        ('a,y\n"1,234",2\n"2,500",4\n', "Read 1,234.5 as a number", ("a", 2500)),
        ("7.5,2.5\n3.5,4\n5,6\n", "The first row is data", ("x1", 7.5)),
        ("a,y\n1,2\n3,4\n5,9\nTotal,15\n", "Leave out line 5", ("a", 5)),
    ],
)
def test_a_refused_file_has_a_button_that_mends_it(server, client, content, label, first_column):
    mended = upload(client, content, remedy=remedy(upload(client, content, status=422), label))
    column = dataset_of(server, mended)["columns"][0]
    assert (column["name"], column["maximum"]) == first_column


def test_reading_options_come_back_as_they_were_typed(server, client):
    typed = {"title_lines": "1", "missing_values": '"n, a", -1', "names": "a, b"}
    page = upload(client, "Title\nn, a\t1\n-1\t2\n3\t3\n", delimiter="tab", **typed)
    assert [(c["name"], c["missing"]) for c in dataset_of(server, page)["columns"]] == [
        ("a", 2),
        ("b", 0),
    ]
    assert typed.items() <= filled(page, "read-").items()


@pytest.mark.parametrize(
    ("type", "distinct", "algorithm"),
    [
        ("text", 3, "logistic"),
        ("number", 2, "logistic"),
        ("number", 3, "linear"),
        ("number", None, "linear"),
    ],
)
def test_the_algorithm_follows_the_target_unless_it_is_chosen(type, distinct, algorithm):
    columns = [ColumnProfile(name="y", type=type, missing=0, distinct=distinct)]
    assert training_request({"target": "0"}, columns, 9)["algorithm"] == algorithm
    assert training_request({"target": "0", "algorithm": "lda"}, columns, 9)["algorithm"] == "lda"


def test_the_training_form_becomes_the_request(server, client):
    page = upload(client, CHURN.read_bytes())
    assert "checked" in page.find("input", name="auto")[0].attributes
    more = '{"seed": 3, "validation": {"test_fraction": 0.3}}'
    form = {"target": "3", "auto": "on", "use-0": "exclude", "use-2": "category", "time": "1"}
    model = server.wait(last_step(Page(client.post(page.path, data=form | {"spec": more}))))
    spec = model["spec"]
    assert (model["status"], spec["target"], spec["seed"]) == ("ready", "churn", 3)
    assert (spec["exclude"], spec["columns"]["support_calls"]["kind"]) == (["plan"], "category")
    assert (spec["validation"]["time"], spec["validation"]["test_fraction"]) == ("months", 0.3)
    assert spec["transform"]["auto"]

    refused = Page(client.post(page.path, data=form | {"algorithm": "linear", "name": "Mine"}), 422)
    assert "'churn'" in refused.find("div", role="alert")[0].text
    assert filled(refused, "name") == {"name": "Mine"}


def test_a_wide_table_lists_every_column(client):
    names = [f"c{n}" for n in range(MANY_COLUMNS + 1)]
    page = upload(client, ",".join(names) + "\n" + ",".join("a" * len(names)))
    assert [cell.text for cell in page.find("th", scope="row")] == names


def test_the_example_is_stored_once_and_has_its_target_chosen(client):
    first, second = (Page(client.post("/ui/example")) for _ in range(2))
    assert first.path == second.path
    assert (
        next(o.text for o in first.find("option", value="3") if "selected" in o.attributes)
        == "churn"
    )


def test_a_tried_row_gets_the_answer_and_the_reasons_of_the_api(server, client, churn):
    row = SCORING_ROWS[0]
    form = {f"cell-{at}": row[name] for at, name in enumerate(churn["features"])}
    page = Page(client.post(f"/ui/models/{churn['id']}", data=form))
    assert body(server.client.get(f"/models/{churn['id']}/monitor"))["rows"] == 0
    answer = server.probability(churn, [row], explain=True)
    assert page.find("p", class_="prediction")[0].text == answer["predictions"][0]
    shown = [e.text.replace("−", "-") for e in page.find("span", class_="size")]
    assert shown[0] == f"{max(answer['probabilities'][0]):.1%}"
    reasons = sorted(answer["explanations"][0]["contributions"].values(), key=abs, reverse=True)
    assert list(map(float, shown[2:])) == pytest.approx(reasons, abs=0.005)

    refused = Page(client.post(page.path, data=form | {"cell-1": "a few"}), 422)
    assert "'a few'" in refused.find("div", role="alert")[0].text


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [
        {"algorithm": "poisson", "target": "count", "exposure": "years"},
        {"algorithm": "linear", "target": "count", "transform": {"auto": True}},
        {"algorithm": "perceptron", "target": "kind", "columns": {"note": {"kind": "text"}}},
        {"algorithm": "logistic", "target": "kind", "transform": {"kernel": {"type": "rbf"}}},
    ],
    ids=lambda spec: spec["algorithm"],
)
def test_every_kind_of_model_answers_the_row_that_its_form_offers(server, client, spec):
    counts = np.random.default_rng(0).poisson(3, 90)
    lines = [
        f"2024-{1 + n % 12:02}-{1 + n % 28:02};{1 + n % 4},25;{n % 9}%;{'abc'[n % 3]};"
        f"{['late bill', 'no signal', 'new phone'][n % 3]} {n};{count}\n"
        for n, count in enumerate(counts)
    ]
    model = server.upload("day;years;share;kind;note;count\n" + "".join(lines), **spec)
    page = Page(client.get(f"/ui/models/{model['id']}"))
    names = [f"cell-{at}" for at in range(len(model["features"]))]
    form = dict.fromkeys(names, "a") | filled(page, "cell-")
    form |= {area.attributes["name"]: "late bill" for area in page.find("textarea")}
    tried = Page(client.post(page.path, data=form))
    row = dict(zip(model["features"], form.values(), strict=True))
    (expected,) = server.predict(model, [row])["predictions"]
    shown = tried.find("p", class_="prediction")[0].text
    assert shown == (expected if model["classes"] else f"{expected:.4g}")
    assert "warning" not in tried.find("section", id="outcome")[0].text


def test_users_text_stays_text_on_every_page(server, client, odd):
    alias, path = uuid4().hex[:8], f"/ui/models/{odd['id']}"
    body(server.client.put(f"/aliases/{alias}", json={"model_id": odd["id"]}))
    server.predict(odd, [{ODD_TEXTS[0]: 1, ODD_TEXTS[1]: ODD_TEXTS[0]}] * 50)
    dataset = body(
        server.client.post(
            "/datasets",
            files={"file": ("<img>.json", json.dumps([dict.fromkeys(ODD_TEXTS, ODD_TEXTS[0])]))},
        ),
        201,
    )
    paths = [
        *("/ui", f"/ui/aliases/{alias}", f"/ui/datasets/{dataset['id']}"),
        *(path + end for end in ("", "/monitor", "/labels", "/promote", "/scorings")),
        f"/ui/compare?model={odd['id']}&model={alias}",
    ]
    for page in (Page(client.get(each)) for each in paths):
        assert ODD_TEXTS[0] in page.text
        assert [len(page.find(tag)) for tag in ("img", "script")] == [1, 1]


@pytest.mark.parametrize("language", ["Shell", "Python"])
def test_a_snippet_runs_and_sends_odd_text_unchanged(server, client, odd, language):
    (code,) = Page(client.get(f"/ui/models/{odd['id']}")).find("pre", **{"data-language": language})
    assert code.text.replace("\n", "").isprintable()
    program = ["sh"] if language == "Shell" else [sys.executable]
    environment = server.env | {"no_proxy": "127.0.0.1"}
    printed = subprocess.check_output([*program, "-c", code.text], text=True, env=environment)
    (example,) = body(server.client.get(f"/models/{odd['id']}/schema"))["examples"]
    answer = server.probability(odd, example["rows"])
    if language == "Shell":
        assert json.loads(printed) == answer
    else:
        assert printed == f"{answer['predictions']} {answer['probabilities']}\n"


def test_a_scored_file_keeps_its_columns_and_all_its_rows(server, client):
    path = f"/ui/models/{imported(server)}/scorings"
    job = last_step(upload(client, "id,rooms\n007,1\n008,2\nTotal,3\n", path))
    body(server.client.get(f"/scorings/{job}?wait=60"))
    page = Page(client.get(f"/ui/scorings/{job}"))
    assert [cell.text for cell in page.find("td")[:3]] == ["007", "15.0", "1"]
    result = client.get(page.find("a", class_="button primary")[0].attributes["href"]).text
    rows = [(row["id"], float(row["prediction"])) for row in csv.DictReader(io.StringIO(result))]
    assert rows == [("007", 15), ("008", 25), ("Total", 35)]

    stored = body(server.client.get("/datasets"))["total"]
    assert "'rooms'" in upload(client, TRAINING_CSV, path, 422).text
    assert body(server.client.get("/datasets"))["total"] == stored
    assert not Page(client.post(f"{page.path}/delete")).find("table")


def test_the_better_model_is_promoted_and_the_worse_is_refused(server, client):
    good, bad, alias = imported(server), imported(server, intercept=50), uuid4().hex[:8]
    Page(client.post(f"/ui/models/{bad}/promote", data={"alias": alias}))
    rows = "rooms,price\n" + "".join(f"{n % 3 + 1},{15 + n % 3 * 10 + n % 2}\n" for n in range(40))
    page = upload(client, rows, f"/ui/compare?model={bad}&model={good}")
    assert "On 40 rows, the second model is better." in page.text
    form_page = Page(client.get(page.find("a", class_="button primary")[0].attributes["href"]))
    (dataset,) = [
        o.attributes["value"] for o in form_page.find("option") if "selected" in o.attributes
    ]
    form = filled(form_page, "alias") | {"dataset": dataset, "compatible": "on"}
    assert "as compatible and better" in Page(client.post(form_page.path, data=form)).text

    assert "alias_not_better" in Page(client.post(f"/ui/models/{bad}/promote", data=form), 409).text
    assert server.predict(alias, [[1]])["model_id"] == good
    Page(client.post(f"/ui/aliases/{alias}/rollback"))
    assert server.predict(alias, [[1]])["model_id"] == bad
    assert "model_in_use" in Page(client.post(f"/ui/models/{bad}/delete"), 409).text
    for path in (f"/aliases/{alias}", f"/models/{bad}", f"/datasets/{dataset}"):
        Page(client.post(f"/ui{path}/delete"))
        body(server.client.get(path), 404)


def test_tags_are_edited_and_filter_the_list(server, client):
    model_id, value = imported(server), f"a&b {uuid4().hex}"
    form = {"name": "Rents", "tag-0": "", "value-0": "gone", "tag-1": "team", "value-1": value}
    page = Page(client.post(f"/ui/models/{model_id}/labels", data=form))
    model = body(server.client.get(f"/models/{model_id}"))
    assert (model["name"], model["tags"]) == ("Rents", {"team": value})
    (chip,) = [a for a in page.find("a") if a.text == f"team: {value}"]
    listed = Page(client.get(chip.attributes["href"])).find("input", name="model")
    assert [box.attributes["value"] for box in listed] == [model_id]


def test_the_monitor_shows_what_drifted_and_what_was_recorded(server, client):
    model = server.upload(CHURN, "logistic", "churn")
    path = f"/models/{model['id']}"
    assert "No rows to show yet" in Page(client.get(f"/ui{path}/monitor")).text
    server.predict(model, [SCORING_ROWS[1]] * 300)
    request = {"dataset_id": add_dataset(server)["id"], "record": True}
    accuracy = body(server.client.post(f"{path}/evaluate", json=request))["metrics"]["accuracy"]
    page = Page(client.get(f"/ui{path}/monitor?hours=168"))
    columns = body(server.client.get(f"{path}/monitor"))["columns"]
    assert page.text.count("Drifted") == sum(column["drifted"] for column in columns) > 0
    assert "300 rows" in [title.text for title in page.find("title")]
    assert page.find("td", **{"data-label": "Accuracy"})[0].text == f"{accuracy:.1%}"


def test_a_failed_training_says_why_and_offers_its_data_again(server, client):
    page = upload(client, "x,y\n1,-1\n2,3\n3,4\n4,0\n")
    model = server.wait(
        last_step(Page(client.post(page.path, data={"target": "1", "algorithm": "gamma"})))
    )
    failed = Page(client.get(f"/ui/models/{model['id']}"))
    assert model["error"]["code"] in failed.text
    assert failed.find("a", href=f"{page.path}?target=y")
