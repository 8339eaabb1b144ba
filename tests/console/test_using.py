"""Trying, scoring, exporting and monitoring a model, and the lists. The API is the oracle."""

import csv
import io
import json
import math
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import openpyxl
import pytest

from app.db.database import Database
from app.http.console import lists
from app.http.console.lists import PAGE_SIZE
from app.http.examples import SCORING_ROWS, TRAINING_CSV
from app.settings import Settings
from tests.console.helpers import Page, upload, visit
from tests.exports.data import CHURN
from tests.http.helpers import add_dataset, export, imported
from tests.support.server import body

ODD_TEXTS = [
    '<img src=x onerror="alert(1)">',
    "it's $(echo run) `echo run` \\ {{7*7}}",
    "価格\N{RIGHT-TO-LEFT OVERRIDE}\n'''",
]


@pytest.fixture(scope="module")
def odd(guarded):
    """A model with markup and quotes in every name and level."""
    first, second, target = ODD_TEXTS
    rows = [{first: n % 5, second: ODD_TEXTS[n % 3], target: ODD_TEXTS[n % 2]} for n in range(60)]
    dataset = add_dataset(guarded, json.dumps(rows), filename="<img>.json")["id"]
    labels = {"name": first, "tags": {first: second}}
    return guarded.train(algorithm="logistic", target=target, dataset_id=dataset, **labels)


def overview(client, model):
    return visit(client, f"/ui/models/{model['id']}")


def tried(page, row):
    return page.fill({name: str(cell) for name, cell in row.items()}).press("Predict")


def bars(page, label):
    """Each bar's first word, and its number."""
    (found,) = page.find("ul", **{"aria-label": label})
    lines = [item.words.replace("−", "-").split() for item in found.inner if item.tag == "li"]
    return {words[0]: float(words[-1].rstrip("%")) for words in lines}


def scored_rows(server, client, page):
    body(server.client.get(f"/scorings/{page.id}?wait=60"))
    reply = client.get(visit(client, page.path).link("Download CSV"))
    return list(csv.DictReader(io.StringIO(reply.text))), reply.headers["content-disposition"]


def test_a_tried_row_gets_the_apis_answer_and_a_change_shows_what_moved(guarded, client, churn):
    rows = [SCORING_ROWS[0], SCORING_ROWS[0] | {"months": 40}]
    first = tried(overview(client, churn), rows[0])
    second = tried(first, rows[1])
    assert body(guarded.client.get(f"/models/{churn['id']}/monitor"))["rows"] == 0
    answer = guarded.probability(churn["id"], rows, explain=True)
    before, after = (each["contributions"] for each in answer["explanations"])
    assert first.find("p", class_="prediction")[0].text == answer["predictions"][0]
    assert bars(first, "Contributions") == pytest.approx(before, abs=0.005)
    assert "What moved" not in first.text
    moved = {"months": after["months"] - before["months"]}
    assert bars(second, "What moved") == pytest.approx(moved, abs=0.005)
    assert (
        "went from {:.1%} to {:.1%}".format(*(p[1] for p in answer["probabilities"])) in second.text
    )
    assert (first.url.query, second.url.query) == (b"", b"")

    refused = second.fill({"months": "a few"}).press("Predict", 422)
    assert ("'a few'" in refused.alert, refused.shows("months")) == (True, "a few")


def test_with_three_classes_the_reasons_add_up_to_the_log_odds_against_a_rival(guarded, client):
    random = np.random.default_rng(0)
    rows = [
        {"x": n % 3 + random.normal(), "z": (n % 3 == 1) + random.normal(), "y": "abc"[n % 3]}
        for n in range(150)
    ]
    model, row = guarded.train(algorithm="logistic", target="y", rows=rows), {"x": -1, "z": 0}
    chances = dict(zip("abc", guarded.probability(model, [row])["probabilities"][0], strict=True))
    page = tried(overview(client, model), row)
    for rival in sorted("bc", key=chances.get, reverse=True):
        page = (
            page
            if "“a” over “" + rival in page.text
            else page.fill({"Against": rival}).press("Show")
        )
        start = re.search(
            rf"favours “a” over “{rival}”\. An average row starts at (\S+)\.", page.text
        )
        total = float(start[1].replace("−", "-")) + sum(bars(page, "Contributions").values())
        assert total == pytest.approx(math.log(chances["a"] / chances[rival]), abs=0.02)


def test_a_threshold_holds_for_trying_scoring_and_the_snippets(guarded, client, churn):
    page = tried(overview(client, churn), SCORING_ROWS[0])
    assert page.find("p", class_="prediction")[0].text == "yes"
    page = page.fill({"Threshold": "99.99%"}).press("Use it")
    assert page.find("p", class_="prediction")[0].text == "no"
    assert '"threshold": 0.9999' in page.follow("Call or export").text

    page = page.press("Use 20%").follow("Scored files")
    job = page.press("Score the file", file=TRAINING_CSV, filename="May / 顧客.csv")
    rows, name = scored_rows(guarded, client, job)
    assert any(0.2 < float(row["probability_yes"]) < 0.5 for row in rows)
    assert all(
        (row["prediction"] == "yes") == (float(row["probability_yes"]) >= 0.2) for row in rows
    )
    assert name.endswith(
        """filename="May-__-scored.csv"; filename*=UTF-8''May-%E9%A1%A7%E5%AE%A2-scored.csv"""
    )
    assert (
        "from 0% to 100%"
        in overview(client, churn).fill({"Threshold": "x"}).press("Use it", 422).alert
    )


def test_quantiles_are_tried_and_scored(guarded, client):
    model, row = guarded.upload(CHURN, "linear", "months"), {"support_calls": 2, "plan": "pro"}
    page = tried(overview(client, model), row | {"churn": "no", "Quantiles": "10%, 0.9"})
    ((low, high),) = guarded.predict(model, [row | {"churn": "no"}], quantiles=[0.1, 0.9])[
        "quantiles"
    ]
    assert (
        f"Under {low:.4g}, 10% of the time Under {high:.4g}, 90% of the time"
        in page.text.replace("timeU", "time U")
    )
    rows, _ = scored_rows(guarded, client, page.press("Score the file", file=TRAINING_CSV))
    assert float(rows[0]["quantile_0.1"]) < float(rows[0]["quantile_0.9"])


@pytest.mark.parametrize(
    ("spec", "exports"),
    [
        ({"algorithm": "poisson", "target": "count", "exposure": "years"}, 3),
        ({"algorithm": "linear", "target": "count", "transform": {"auto": True}}, None),
        ({"algorithm": "perceptron", "target": "kind", "columns": {"note": {"kind": "text"}}}, 1),
        (
            {"algorithm": "logistic", "target": "kind", "transform": {"kernel": {"type": "rbf"}}},
            None,
        ),
    ],
    ids=["poisson", "auto", "text", "kernel"],
)
def test_every_kind_of_model_answers_its_example_and_offers_the_exports_that_work(
    guarded, client, spec, exports
):
    counts = np.random.default_rng(0).poisson(3, 90)
    lines = [
        f"{13 + n % 15}/{1 + n % 12:02}/2024;{1 + n % 4},25;{n % 9}%;{'abc'[n % 3]};"
        f"{['late bill', 'no signal', 'new phone'][n % 3]} {n};{n % 7 + 1}224810;{count}\n"
        for n, count in enumerate(counts)
    ]
    model = guarded.upload("day;years;share;kind;note;sum;count\n" + "".join(lines), **spec)
    page = overview(client, model).press("Predict")
    row = {name: page.shows(name) for name in model["features"]}
    (expected,) = guarded.predict(model, [row])["predictions"]
    shown = page.find("p", class_="prediction")[0].text
    assert shown == (expected if model["classes"] else f"{expected:.4g}")
    assert "warning" not in page.find("section", id="outcome")[0].text
    assert not re.search(r"\de[-+]\d|%[dmY]", page.text)

    offered = [
        link["href"]
        for link in page.follow("Call or export").find("a")
        if "/export" in link["href"]
    ]
    paths = [f"/models/{model['id']}/export?format={format}" for format in ("json", "sql", "onnx")]
    assert offered == [path for path in paths if guarded.client.get(path).status_code == 200]
    assert exports in (None, len(offered))
    name = client.get(offered[0]).headers["content-disposition"]
    assert name == f'attachment; filename="{spec["target"]}-{model["id"][:8]}.json"'


def test_a_category_of_many_levels_is_typed(guarded, client):
    rows = [{"shop": f"s{n % 150}", "y": n % 150 + n % 7} for n in range(900)]
    model = guarded.train(algorithm="linear", target="y", rows=rows, categorical=["shop"])
    page = tried(overview(client, model), {"shop": "s99"})
    assert (page.control("shop").tag, len(page.find("datalist")[0].inner)) == ("input", 100)
    (expected,) = guarded.predict(model, [{"shop": "s99"}])["predictions"]
    assert page.find("p", class_="prediction")[0].text == f"{expected:.4g}"


def test_users_text_stays_text_on_every_page(guarded, client, odd):
    alias, path, dataset = uuid4().hex[:8], f"/ui/models/{odd['id']}", odd["dataset_id"]
    body(guarded.client.put(f"/aliases/{alias}", json={"model_id": odd["id"]}))
    body(guarded.client.patch(f"/aliases/{alias}", json={"log": {"id_column": ODD_TEXTS[1]}}))
    guarded.predict(alias, [{ODD_TEXTS[0]: 1, ODD_TEXTS[1]: ODD_TEXTS[0]}] * 50)
    ends = ["/monitor", "/labels", "/promote", "/scorings", "/use", "/again"]
    ends += [f"/{tab}?dataset={dataset}" for tab in ("check", "retrain")]
    paths = [
        *("/ui", "/ui/aliases", f"/ui/aliases/{alias}", f"/ui/delete?model={odd['id']}"),
        f"/ui/aliases/{alias}/decisions?id={ODD_TEXTS[0]}",
        f"/ui/compare?model={odd['id']}&model={imported(guarded)}",
        *(path + end for end in ends),
    ]
    answer = visit(client, path).fill({ODD_TEXTS[1]: ODD_TEXTS[2]}).press("Predict")
    assert "warning" not in answer.find("section", id="outcome")[0].text
    for page in (answer, *(visit(client, each) for each in paths)):
        assert ODD_TEXTS[0] in page.text, page.url
        assert [len(page.find(tag)) for tag in ("img", "script")] == [1, 1]


@pytest.mark.parametrize("language", ["Shell", "Python"])
def test_a_snippet_runs_and_sends_odd_text_unchanged(guarded, client, odd, language):
    page = visit(client, f"/ui/models/{odd['id']}/use?threshold=90")
    (code,) = page.find("pre", **{"data-language": language})
    assert code.text.replace("\n", "").isprintable()
    program = ["sh"] if language == "Shell" else [sys.executable]
    key = guarded.client.headers["authorization"].split()[1]
    environment = guarded.env | {"no_proxy": "127.0.0.1", "LINSERVE_KEY": key}
    printed = subprocess.check_output([*program, "-c", code.text], text=True, env=environment)
    (example,) = body(guarded.client.get(f"/models/{odd['id']}/schema"))["examples"]
    answer = guarded.probability(odd, example["rows"], threshold=0.9)
    if language == "Shell":
        assert json.loads(printed) == answer
    else:
        assert printed == f"{answer['predictions']} {answer['probabilities']}\n"


def test_a_scored_file_keeps_its_columns_and_all_its_rows(guarded, client):
    form = visit(client, f"/ui/models/{imported(guarded)}/scorings")
    job, repeat = (form.press("Score", file="id,rooms\n007,1\n008,2\nTotal,3\n") for _ in range(2))
    assert job.id == repeat.id
    rows, _ = scored_rows(guarded, client, job)
    assert [(row["id"], float(row["prediction"])) for row in rows] == [
        *(("007", 15), ("008", 25), ("Total", 35))
    ]
    page = visit(client, job.path)
    assert [cell.text for cell in page.find("td")[:3]] == ["007", "15.0", "1"]

    stored = body(guarded.client.get("/datasets"))["total"]
    assert "'rooms'" in form.press("Score", 422, TRAINING_CSV).alert
    assert body(guarded.client.get("/datasets"))["total"] == stored
    left = page.follow("Delete this result").press("Yes, delete")
    assert (left.path, left.find("table")) == (form.path, [])


def test_a_line_that_is_no_row_can_be_left_out_of_a_scored_file(guarded, client):
    form = visit(client, f"/ui/models/{imported(guarded)}/scorings").fill({"Lines above": "1"})
    job = form.press("Score", file="Flats,\nrooms,id\n1,a\n2,b\nChecked by Sam,\n")
    assert body(guarded.client.get(f"/scorings/{job.id}?wait=60"))["status"] == "failed"
    rows, _ = scored_rows(guarded, client, visit(client, job.path).press("Leave out line 5"))
    assert [row["id"] for row in rows] == ["a", "b"]


def test_the_monitor_draws_each_column_over_time_and_marks_when_it_moved(guarded, client):
    model = guarded.upload(CHURN, "logistic", "churn")
    path, rows = f"/models/{model['id']}", list(csv.DictReader(io.StringIO(CHURN.read_text())))
    assert "No rows to show yet" in visit(client, f"/ui{path}/monitor").text
    for batch in (rows, rows, [row | {"months": 200} for row in rows]):
        guarded.predict(model, batch)
        body(guarded.client.get(f"{path}/monitor"))
        with closing(sqlite3.connect(guarded.data_dir / "linserve.db")) as database, database:
            # Each hour is moved by itself, the oldest first, as two may not share a number.
            found = "SELECT hour FROM traffic_hours WHERE model_id = ? ORDER BY hour"
            for (hour,) in database.execute(found, [model["id"]]).fetchall():
                older = "UPDATE traffic_hours SET hour = hour - 2 WHERE model_id = ? AND hour = ?"
                database.execute(older, [model["id"], hour])
    page = visit(client, f"/ui{path}/monitor")
    columns = {
        column["name"]: column for column in body(guarded.client.get(f"{path}/monitor"))["columns"]
    }
    assert [name for name, column in columns.items() if column["drifted"]] == ["months"]
    for summary in page.find("summary"):
        drawn = [e for e in summary.inner if e.tag in ("rect", "line")]
        heights = [float(e["height"].rstrip("%")) for e in drawn if e.tag == "rect"]
        if summary.words.startswith("months"):
            assert (max(heights[:2]) < 10, heights[2] > 90) == (True, True)
            assert (drawn[3]["class"], drawn[3]["x1"]) == ("onset", drawn[2]["x"])
        else:
            assert (len(drawn), max(heights) < 10) == (3, True)
    assert len(page.find("summary")) == 3


def test_new_rows_are_measured_split_checked_for_drift_and_recorded_once(guarded, client, churn):
    path, content = f"/models/{churn['id']}", CHURN.read_text().replace(",1", ",9")
    page = visit(client, f"/ui{path}/check").press("Check the file", file=content)
    asked = {"dataset_id": page.control("Rows").value}
    found = body(guarded.client.post(f"{path}/evaluate", json=asked | {"by": "plan"}))
    assert f"Accuracy {found['metrics']['accuracy']:.1%}" in page.text
    assert body(guarded.client.post(f"{path}/drift", json=asked))["summary"] in page.text

    page = page.fill({"Split by": "plan"}).press("Check")
    shown = [cell.text for cell in page.find("td", **{"data-label": "Accuracy"})]
    assert shown == [f"{each['metrics']['accuracy']:.1%}" for each in found["segments"]]
    _, monitor = (page.press("Record it") for _ in range(2))
    (recorded,) = monitor.find("td", **{"data-label": "Accuracy"})
    assert recorded.text == f"{found['metrics']['accuracy']:.1%}"

    unlabelled = "plan,months,support_calls\npro,1,2\n"
    assert (
        "only be checked for drift"
        in page.follow("Check another").press("Check the", file=unlabelled).text
    )


def listed(page):
    return [box["value"] for box in page.find("input", type="checkbox") if "name" in box]


def test_a_list_is_searched_sorted_and_keeps_its_place_through_a_deletion(guarded, client):
    word = f"Größe{uuid4().hex[:6]}"
    ids = [
        body(guarded.client.post(f"/models/import?name={word} {n:02}", json=export()), 201)["id"]
        for n in range(PAGE_SIZE + 3)
    ]
    first = visit(client, "/ui").fill({"Search": word.upper(), "Order": "By name"}).press("Show")
    second = first.follow("Next")
    assert listed(first) + listed(second) == ids

    second.fill({f"Select {word} {n} {ids[n][:8]}": True for n in (PAGE_SIZE, PAGE_SIZE + 1)})
    asked = second.press("Delete")
    for _ in range(2):
        left = asked.press("Yes, delete")
        assert (listed(left), left.shows("Search")) == (ids[-1:], word.upper())
    left.fill({f"Select {word} {PAGE_SIZE + 2} {ids[-1][:8]}": True})
    assert listed(left.press("Delete").press("Yes, delete")) == ids[:PAGE_SIZE]


def test_a_list_to_choose_from_has_the_newest_and_what_was_chosen(guarded, monkeypatch):
    monkeypatch.setattr(lists, "MOST_CHOICES", 2)
    models = [imported(guarded) for _ in range(4)]
    datasets = [add_dataset(guarded)["id"] for _ in range(4)]
    with closing(Database(Settings(data_dir=guarded.data_dir))) as database:
        context = SimpleNamespace(database=database)
        for choices, ids in ((lists.model_choices, models), (lists.dataset_choices, datasets)):
            assert list(choices(context, [ids[0], ids[3], "gone", ""])) == [ids[3], ids[2], ids[0]]


def test_the_list_shows_warnings_and_the_test_and_filters_by_state_and_tag(guarded, client):
    value = f"a&b {uuid4().hex}"
    rows = [
        {"day": f"2024-{1 + n // 28:02}-{1 + n % 28:02}", "x": n % 9, "same": 1, "y": n % 13}
        for n in range(150)
    ]
    model = guarded.train(algorithm="linear", target="y", rows=rows)
    typed = {"Name": "Rents", "Tag 2": "team", "Value 2": value}
    page = overview(client, model).follow("Name and tags").fill(typed).press("Save")
    assert body(guarded.client.get(f"/models/{model['id']}"))["tags"] == {"team": value}
    page = page.follow("team: ")
    assert listed(page) == [model["id"]]
    assert "constant column" in page.text
    assert "on the latest rows by day" in page.text
    assert listed(page.fill({"State": "With warnings"}).press("Show")) == [model["id"]]
    assert listed(visit(client, f"{page.url}&state=Failed")) == []


def test_a_stray_parameter_in_a_link_does_no_harm(guarded, client, churn):
    path, stray = f"/models/{churn['id']}", "utm_source=mail&offset=x&hours=-1&sort=none"
    dataset = upload(client, TRAINING_CSV).path
    for page in ("/ui", dataset, f"/ui{path}", f"/ui{path}/monitor", f"{path}/report"):
        assert visit(client, f"{page}?{stray}").text
    assert guarded.client.get(f"{path}/report?{stray}").status_code == 422


def test_an_error_page_keeps_the_navigation_and_leads_back(guarded, client):
    came_from = f"{guarded.url}/ui?q=mine&offset=50"
    page = Page(client.get("/ui/models/gone", headers={"Referer": came_from}), 404)
    assert (page.link("Go back"), page.link("Aliases")) == (came_from, f"{guarded.url}/ui/aliases")
    assert page.alert == "No model has the ID or alias 'gone'."
    foreign = Page(
        client.get("/ui/models/gone", headers={"Referer": "http://other.example/ui"}), 404
    )
    assert "Go back" not in foreign.text


def test_a_workbook_asks_for_its_sheet_and_a_word_among_numbers_has_a_button(
    guarded, client, churn
):
    book = openpyxl.Workbook()
    for row in (["Year", "Customers"], [2021, 800], [2022, 850]):
        book.active.append(row)
    sheet = book.create_sheet("May")
    for at, row in enumerate(csv.reader(io.StringIO(CHURN.read_text()))):
        sheet.append([row[0], "tbc" if at == 9 else row[1], *row[2:]])
    book.save(saved := io.BytesIO())
    content, path = saved.getvalue(), f"/ui/models/{churn['id']}"

    def sent(page, button):
        asked = visit(client, page).press(button, 422, content)
        return asked.press("Read the sheet “May”", file=content)

    job = sent(f"{path}/scorings", "Score the file")
    assert body(guarded.client.get(f"/scorings/{job.id}?wait=60"))["status"] == "failed"
    mended = visit(client, job.path).press("Treat “tbc” as missing")
    assert len(scored_rows(guarded, client, mended)[0]) == sheet.max_row - 1
    assert "How well it predicts" in sent(f"{path}/check", "Check the").press("Treat “tbc”").text
    assert "will predict 'churn'" in sent(f"{path}/retrain", "Use this").press("Treat “tbc”").text


def test_the_joint_term_is_one_reason_and_rules_out_sql(guarded, client):
    X = np.random.default_rng(0).normal(size=(1200, 3)).round(2)
    model = guarded.train(X=X.tolist(), y=np.tanh(X.prod(axis=1)).tolist())
    row = {"x1": 1, "x2": 1, "x3": -1}
    page = tried(overview(client, model), row)
    (explanation,) = guarded.predict(model, [row], explain=True)["explanations"]
    joint = explanation["contributions"]["(joint)"]
    assert bars(page, "Contributions")["Joint"] == pytest.approx(joint, abs=0.005)
    exports = page.follow("Call or export")
    assert [link.inner[0].text for link in exports.find("a") if "/export" in link["href"]] == [
        *("JSON", "ONNX")
    ]
    assert "format=" not in exports.text
