"""Comparing, promoting and rolling back, and an alias's log. The API is the oracle."""

from uuid import uuid4

import pytest

from tests.console.helpers import visit
from tests.http.helpers import at_once, imported
from tests.support.server import body

PRICES = "rooms,price\n" + "".join(f"{n % 3 + 1},{15 + n % 3 * 10 + n % 2}\n" for n in range(40))


@pytest.fixture
def alias():
    return uuid4().hex[:12]


def point(server, alias, *model_ids):
    for model_id in model_ids:
        body(server.client.put(f"/aliases/{alias}", json={"model_id": model_id}))


def named(server, alias):
    return body(server.client.get(f"/aliases/{alias}"))["model_id"]


def promotion(client, model_id):
    return visit(client, f"/ui/models/{model_id}/promote")


def test_the_verdict_of_compare_is_carried_to_promote(guarded, client, alias):
    good, bad = imported(guarded), imported(guarded, intercept=50)
    point(guarded, alias, bad)
    page = visit(client, f"/ui/compare?model={bad}&model={good}").press(
        "Test on the file", file=PRICES
    )
    assert f"On 40 rows, the second (Predicting price, {good[:8]}) is better." in page.text
    assert "as compatible and better" in page.follow("Promote the second").press("Promote").text
    assert named(guarded, alias) == good

    loser = visit(client, page.url).follow("Promote the first")
    assert f"It lost to “Predicting price” ({good[:8]})." in loser.text
    refused = loser.press("Promote", 409)
    assert named(guarded, alias) == good
    refused.fill({"Promote it all the same": True}).press("Promote")
    assert named(guarded, alias) == bad


def test_compare_shows_the_settings_that_differ_as_the_form_does(guarded, client):
    rows = [
        {"day": f"{1 + n % 12:02}/{1 + n // 12:02}/2024", "x": n, "y": n % 7} for n in range(60)
    ]
    stated = {
        "columns": {"day": {"format": "%d/%m/%Y"}},
        "sentinels": {"x": [-9]},
        "options": {"l2": 1e-06},
        "validation": {"test_fraction": 0.3},
    }
    model = guarded.train(algorithm="linear", target="y", rows=rows, **stated)
    page = visit(client, f"/ui/compare?model={model['id']},{imported(guarded)}")
    shown = {
        row.inner[0].words: row.inner[1].words
        for row in page.find("tr")
        if row.inner[0].tag == "th"
    }
    assert (
        shown.items()
        >= {
            "Date order of day": "day/month/year",
            "Means missing in x": "-9",
            "options l2": "0.000001",
            "Share of rows to test on": "30%",
        }.items()
    )


def test_a_model_that_would_break_callers_needs_consent(guarded, client, alias, churn):
    point(guarded, alias, old := imported(guarded))
    refused = promotion(client, churn["id"]).fill({alias: True}).press("Promote", 409)
    assert "callers get another kind of answer" in refused.text
    assert named(guarded, alias) == old


def test_a_mistyped_alias_is_not_made_in_silence(guarded, client):
    old, new = imported(guarded), imported(guarded)
    point(guarded, "production", old)
    asked = promotion(client, new).fill({"Name of the new": "Prodution"}).press("Promote", 409)
    body(guarded.client.get("/aliases/Prodution"), 404)
    taken = promotion(client, new).fill({"Name of the new": "production"}).press("Promote", 409)
    assert ("exists already" in taken.alert, named(guarded, "production")) == (True, old)
    asked.press("I meant production").press("Promote")
    assert named(guarded, "production") == new
    spaced = promotion(client, old).fill({"Name of the new": "my model"}).press("Show what")
    assert ("needs another name" in spaced.text, "will be made" in spaced.text) == (True, False)
    promotion(client, old).fill({"Name of the new": "staging"}).press("Promote")
    assert named(guarded, "staging") == old


def test_a_double_click_rolls_back_once_and_a_stale_page_does_nothing(guarded, client, alias):
    first, second, third = (imported(guarded) for _ in range(3))
    point(guarded, alias, first)
    promoting = promotion(client, second).fill({alias: True})
    page, _ = at_once(*[lambda: promoting.press("Promote")] * 2)
    at_once(*[lambda: page.press("Roll back")] * 3)
    assert "Undo the rollback" in page.press("Roll back").text
    assert named(guarded, alias) == first
    assert len(body(guarded.client.get(f"/aliases/{alias}"))["history"]) == 3

    assert "has changed since" in promoting.press("Promote", 409).alert
    point(guarded, alias, third)
    assert "has changed since" in page.press("Roll back", 409).alert
    assert named(guarded, alias) == third


def test_deleting_says_what_an_alias_needs(guarded, client, alias):
    old, new = imported(guarded), imported(guarded)
    stale = visit(client, f"/ui/models/{old}").follow("Delete this model")
    point(guarded, alias, old, new)
    asked = stale.press("Yes, delete", 409)
    assert f"The alias '{alias}' rolls back to this model." in asked.text
    assert "Yes, delete" not in visit(client, f"/ui/delete?model={new}").text
    asked.press("Yes, delete")
    page = visit(client, f"/ui/aliases/{alias}")
    assert "cannot be rolled back" in page.text
    assert page.follow("Delete this alias").press("Yes, delete").path == "/ui/aliases"
    for path in (f"/aliases/{alias}", f"/models/{old}"):
        body(guarded.client.get(path), 404)


def test_the_log_leads_from_a_decision_to_a_challenger_that_is_promoted(guarded, client, alias):
    bad, good = imported(guarded, intercept=50), imported(guarded)
    point(guarded, alias, bad)
    page = visit(client, f"/ui/aliases/{alias}")
    assert "keeps no log" in page.follow("Live quality").text
    form, stale = page.follow("Log and challenger"), page.follow("Log and challenger")
    refused = form.fill({"ID column": "order", "Days": "soon", "Challenger": good}).press(
        "Save", 422
    )
    assert ("“Days to keep”" in refused.alert, refused.shows("ID column")) == (True, "order")
    page = refused.fill({"Days": "7"}).press("Save")
    assert "logged by order, for 7 days" in page.text
    assert "has changed since" in stale.fill({"Strict": True}).press("Save", 409).alert

    rows = [{"order": f"o/{n}", "rooms": n % 3 + 1, "town": "ab"[n % 2]} for n in range(40)]
    guarded.predict(alias, rows)
    outcomes = "".join(f"o/{n},{15 + n % 3 * 10 + n % 2}\n" for n in range(41))
    quality = page.follow("Live quality").press("Send the", file=f"order,price\n{outcomes}")
    assert "40 outcomes matched a logged answer, and 1 did not" in quality.text
    live = body(guarded.client.get(f"/aliases/{alias}/performance?by=town"))
    quality = quality.fill({"Split by": "town"}).press("Show")
    shown = [cell.text for cell in quality.find("td", **{"data-label": "MAE"})]
    assert shown[-2:] == [f"{each['metrics']['mae']:.4g}" for each in live["segments"]]
    assert "On 40 rows, the challenger is better." in quality.text

    found = page.follow("Decisions").fill({"Find a decision": "o/4"}).press("Find")
    assert found.find("p", class_="prediction")[0].text == "70"
    assert "The outcome was 25." in found.text
    for _ in range(2):
        assert "were erased" in found.press("Yes, erase").text
    assert found.press("Find", 404).alert

    retraining, repeat = (quality.press("Retrain from the log") for _ in range(2))
    assert retraining.url == repeat.url
    assert "(39 rows" in retraining.shows("Rows to train on")
    assert (
        "as compatible and better" in quality.follow("Promote the challenger").press("Promote").text
    )
    assert named(guarded, alias) == good

    asked = visit(client, f"/ui/delete?model={bad}")
    assert "logged decisions" in asked.text
    asked.press("Yes, delete")
    body(guarded.client.get(f"/models/{bad}"), 404)
