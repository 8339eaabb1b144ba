"""From a file to a model, as a browser with no script goes. The API is the oracle."""

import json

import numpy as np
import pytest
from fastapi.routing import iter_route_contexts

from app.http.application import Api
from app.http.console.datasets import MANY_COLUMNS
from tests.console.helpers import Page, messy_workbook, upload, visit
from tests.exports.data import CHURN
from tests.http.helpers import at_once
from tests.support.server import body

HOUSES = "".join(f"{50 + n},{n % 30 if n % 7 else -999},{100 + 3 * n}\n" for n in range(60))
GRADES = "x,grade\n" + "".join(f"{n % 3 + n % 7 / 5},{1 + n % 3}\n" for n in range(60))
POLICIES = "day,owner,years,count,price,claims\n" + "".join(
    f"{1 + n % 12:02}/{1 + n // 10:02}/2024,o{n // 3},{1 + n % 4},{1 + n % 2},"
    f"{n * 7 % 500 + 100 if n % 9 else 999},{claims}\n"
    for n, claims in enumerate(np.random.default_rng(0).poisson(8, 120))
)


def dataset_of(server, page):
    return body(server.client.get(f"/datasets/{page.id}"))


def trained(server, page, button="Train"):
    model = server.wait(page.press(button).id)
    assert model["status"] == "ready", model["error"]
    return model


def count(server, path):
    return body(server.client.get(path))["total"]


def test_handlers_have_different_names():
    """Each route's known query parameters are kept under its handler's name."""
    handlers = {(route.name, route.endpoint) for route in iter_route_contexts(Api().routes)}
    names = [name for name, _ in handlers]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("content", "label", "first_column"),
    [
        ("größe,y\n1,2\n3,4\n".encode("cp1252"), "Read it as Western European", ("größe", 3)),
        ('a,y\n"1,234",2\n"2,500",4\n', "Read 1.234,5 as a number", ("a", 2.5)),
        ('a,y\n"1,234",2\n"2,500",4\n', "Read 1,234.5 as a number", ("a", 2500)),
        ("7.5,2.5\n3.5,4\n5,6\n", "The first row is data", ("x1", 7.5)),
        ("a,y\n1,2\n3,4\n5,9\nTotal,15\n", "Leave out line 5", ("a", 5)),
        ("size,age,price\nm2,years,EUR\n" + HOUSES, "Leave out line 2", ("size", 109)),
        ('"a, b","a, b",y\n1,2,3\n4,5,6\n', "Number the repeated names", ("a, b", 4)),
    ],
)
def test_a_refused_file_has_a_button_that_mends_it(guarded, client, content, label, first_column):
    refused = upload(client, content, 422)
    assert not refused.find("code")
    column = dataset_of(guarded, refused.press(label, file=content))["columns"][0]
    assert (column["name"], column["maximum"]) == first_column


def test_a_refused_files_options_are_not_for_the_next_file(guarded, client):
    content = "größe,age,price\nm2,years,EUR\n".encode("cp1252") + HOUSES.encode()
    refused = upload(client, content, 422).press("Read it as Western", 422, content)
    assert refused.shows("Encoding") == "cp1252"
    refused.fill({"Values that mean missing": "51"})
    other = dataset_of(guarded, refused.press("Leave out line 2", file="größe,b,c\n" + HOUSES))
    column = other["columns"][0]
    assert (other["rows"], column["name"], column["missing"]) == (60, "größe", 1)


@pytest.mark.parametrize(("typed", "missing"), [("-999,0", 1), ("-999,0, 0", 3), ("x,-999,0", 1)])
def test_a_decimal_comma_does_not_split_a_missing_value(guarded, client, typed, missing):
    content = "a;y\n-999,0;1\n0;2\n0;3\n2,5;4\n"
    page = upload(client, content, **{"Values that mean missing": typed})
    assert dataset_of(guarded, page)["columns"][0]["missing"] == missing


def test_reading_options_come_back_as_they_were_typed(guarded, client):
    typed = {
        "Lines above": "1",
        "Values that": '"n, a", -1',
        "Names of": "a, b",
        "Separator": "Tab",
    }
    page = upload(client, "Title\nn, a\t1\n-1\t2\n3\t3\n", **typed)
    columns = dataset_of(guarded, page)["columns"]
    assert [(c["name"], c["missing"]) for c in columns] == [("a", 2), ("b", 0)]
    assert {label: page.shows(label) for label in typed} == typed

    again = page.fill({"Lines above": "two", "Name (": "Mine"}).press("Read it again", 422)
    assert (again.shows("Lines above"), again.shows("Name (")) == ("two", "Mine")


def test_remedies_add_up_keep_the_form_and_leave_readings_that_can_be_told_apart(guarded, client):
    page = upload(client, messy_workbook(), filename="hotel.xlsx").fill({"Name (": "Mine"})
    page = page.press("Read the sheet “Bookings”", 422)
    assert page.text.index("names 2 columns") < page.text.index("still the earlier reading")
    page = page.press("Number the repeated names")
    typed = {"Target": "Cancelled", "Use Refund as": "Leave out", "Date order of Booked on": "Day"}
    assert "Choose the order of day and month" in page.text
    page = page.fill(typed).press("Train", 422).press("Treat “see note”, “tbc” as missing")
    assert [page.shows(label) for label in (*typed, "Name (")] == [
        *("Cancelled", "Leave out", "Day first", "Mine")
    ]
    assert "1 Jan 2023 to 12 Dec 2023" in page.text
    assert dataset_of(guarded, page)["columns"][4]["missing"] == 5
    cells = [cell.text for cell in page.find("table", class_="sheet")[0].inner if cell.tag == "td"]
    assert (cells[:2], cells[-10]) == (["B1-0", "01/01/2023"], "B1-399")

    listed = visit(client, "/ui/datasets?q=HOTEL")
    readings = [cell.words.partition(" · ")[2] for cell in listed.find("td", class_="text")]
    assert len(set(readings)) == len(readings) == 3


def test_a_renamed_column_stays_left_out(client):
    page = upload(client, "a,b,y\n" + HOUSES).fill({"Target": "y", "Use b as": "Leave out"})
    typed = {"Names of": "size, age, price", "First row": "Is the header"}
    shown = page.fill(typed).press("Train")
    assert shown.path.startswith("/ui/datasets/")
    assert (shown.shows("Target"), shown.shows("Use age as")) == ("price", "Leave out")


def test_the_form_asks_whether_a_target_is_classes_or_a_number(guarded, client):
    asked = upload(client, GRADES).fill({"Target": "grade"}).press("Show what will happen")
    assert "could be classes or an amount" in asked.alert
    assert not asked.find("div", id="plan")[0].inner[1].inner
    assert (
        "Linear regression will predict 'grade' as a number" in asked.press("It is a number").text
    )
    classes = asked.fill({"Use grade as": "Category"}).press("Show what will happen")
    assert "as one of 3 classes. It will be tested on 20% of the rows, drawn at" in classes.text
    model = trained(guarded, classes)
    assert (model["algorithm"], model["classes"]) == ("logistic", [1, 2, 3])
    assert (model["spec"]["transform"]["auto"], model["tested_by"]["method"]) == (True, "random")


def test_every_control_reaches_the_request_and_comes_back_to_train_again(guarded, client):
    typed = {
        "Target": "claims",
        "Name (": "Rates",
        "Algorithm": "Poisson regression",
        "Exposure": "years",
        "Weight": "count",
        "Group": "owner",
        "Test on": "The latest rows by day",
        "Share of rows": "30%",
        "Date order of day": "Month first",
        "Means missing in price": "999, -1",
        "Use price as": "Number",
        "Joint term": False,
        "More fields": '{"seed": 3}',
    }
    page = upload(client, POLICIES).fill(typed).press("Show what will happen")
    assert (
        "tested on the latest 30% of the rows by 'day', from other values of 'owner'" in page.text
    )
    model = trained(guarded, page)
    spec = model["spec"]
    assert [spec[name] for name in ("algorithm", "exposure", "weight", "seed", "sentinels")] == [
        *("poisson", "years", "count", 3, {"price": [999, -1]})
    ]
    assert {"time": "day", "group": "owner", "test_fraction": 0.3}.items() <= spec[
        "validation"
    ].items()
    assert (spec["columns"]["day"]["format"], spec["columns"]["price"]["kind"]) == (
        "%m/%d/%Y",
        "number",
    )

    again = visit(client, f"/ui/models/{model['id']}").follow("Change the options and train again")
    assert {label: again.shows(label) for label in typed} == typed | {
        "Algorithm": "Follow the target"
    }
    assert trained(guarded, again)["spec"] == spec


def test_the_positive_class_and_the_threshold_are_chosen(guarded, client):
    content = CHURN.read_text().replace(",no", ",NO", 3).replace(",yes", ",Yes", 2)
    page = upload(client, content).fill({"Target": "churn"}).press("Show what will")
    assert "as one of 2 classes" in page.text
    typed = {"Positive class": "no", "Threshold": "30", "Automatic terms": False}
    model = trained(guarded, page.fill(typed))
    assert (model["classes"], model["spec"]["options"]["threshold"]) == (["yes", "no"], 0.3)
    assert not model["spec"]["transform"]["auto"]


def test_a_failed_training_says_why_and_keeps_the_whole_form(guarded, client):
    typed = {"Target": "years", "Use owner as": "Leave out", "Means missing in price": "none"}
    page = upload(client, POLICIES).fill(typed | {"Use years as": "Number"})
    model = guarded.wait(page.press("Train").id)
    assert model["error"]["code"] == "ambiguous_date"
    failed = visit(client, f"/ui/models/{model['id']}")
    assert "day/month/year or month/day/year" in failed.text
    again = failed.press("Day first")
    assert {label: again.shows(label) for label in typed} == typed
    assert again.shows("Date order of day") == "Day first"


def test_one_page_makes_one_model_and_one_dataset_however_often_it_is_sent(guarded, client):
    page, before = visit(client, "/ui/datasets"), count(guarded, "/datasets")
    pages = at_once(*[lambda: page.press("See its columns", file=CHURN.read_bytes())] * 3)
    assert count(guarded, "/datasets") == before + 1
    form, before = pages[0].fill({"Target": "churn", "Automatic": False}), count(guarded, "/models")
    (model_id,) = {page.id for page in at_once(*[lambda: form.press("Train")] * 3)}
    assert count(guarded, "/models") == before + 1
    assert form.fill({"Use plan as": "Leave out"}).press("Train").id != model_id


def test_retraining_overrides_nothing_and_can_add_the_earlier_rows(guarded, client):
    first = upload(client, CHURN.read_text().replace(",", ";"), Separator="Semicolon")
    asked = {"algorithm": "lda", "target": "churn", "exclude": ["plan"], "seed": 5}
    parent = guarded.train(**asked, dataset_id=first.id, name="Churn")
    page = visit(client, f"/ui/models/{parent['id']}").follow("Retrain")
    assert page.shows("Separator") == "Semicolon"
    page = page.press("Use this file", file=CHURN.read_text().replace(",", ";").replace(";1", ";2"))
    assert "Linear discriminant analysis will predict 'churn'" in page.text
    model = trained(guarded, page.fill({"Add the earlier rows": True}), "Retrain")
    assert (model["spec"], model["parent_id"], model["name"]) == (
        parent["spec"],
        parent["id"],
        "Churn",
    )
    rows = [sum(part["rows"] for part in each["metrics"].values()) for each in (parent, model)]
    assert rows[1] > rows[0]
    again = visit(client, f"/ui/models/{model['id']}").follow("Change the options")
    assert again.shows("Also train on")


def test_a_form_too_long_for_an_address_is_kept_too(client):
    names = [f"c{n}" for n in range(4 * MANY_COLUMNS)]
    page = upload(client, ",".join(names) + "\n" + ",".join("a" * len(names)))
    assert [cell.text for cell in page.find("th", scope="row")] == names
    shown = page.fill({f"Use {name} as": "Leave out" for name in names[1:]}).press("Show what")
    assert (shown.url.query, shown.shows(f"Use {names[-1]} as")) == (b"", "Leave out")


def test_the_example_is_stored_once_and_has_its_target_chosen(client):
    first, second = (Page(client.post("/ui/example")) for _ in range(2))
    assert (first.path, first.shows("Target")) == (second.path, "churn")


def test_coefficients_are_imported_once_and_every_page_copes(guarded, client):
    parameters = [{"intercept": -1.2, "coefficients": {"months": -0.03, "support_calls": 0.4}}]
    asked = {"algorithm": "logistic", "target": "churn", "classes": ["no", "yes"]}
    content = json.dumps(asked | {"parameters": parameters})
    dataset = upload(client, CHURN.read_bytes()).id
    form = visit(client, "/ui").follow("Import").fill({"Name": "From R"})
    assert form.press("Import", 400, "months,churn").shows("Name") == "From R"
    bare = form.press("Import", file=content)
    assert form.press("Import", file=content).id == bare.id
    assert "its quality is not known" in bare.text
    tried = bare.fill({"months": "10", "support_calls": "5"}).press("Predict")
    assert f"{1 / (1 + np.exp(-0.5)):.1%}" in tried.text
    assert "no average row" in tried.text

    measured = form.fill({"Rows to measure": dataset}).press("Import", file=content)
    assert "that it was imported with" in measured.text
    assert measured.press("Predict").find("ul", **{"aria-label": "Contributions"})
    for tab in ("Scored files", "New rows", "Promote", "Monitor", "Call or export", "Retrain"):
        assert "From R" in bare.follow(tab).text
    assert "From R" in visit(client, f"/ui/compare?model={bare.id},{measured.id}").text
