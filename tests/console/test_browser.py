"""The console and Swagger UI in a real browser, with keys on and at a phone's width."""

import json
import re
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from app.http.examples import SCORING_ROWS
from tests.console.helpers import BOOKING_COLUMNS, FULL, bookings, messy_workbook
from tests.exports.data import CHURN
from tests.http.helpers import ENDLESS, add_dataset, export, imported, queue
from tests.http.proxy import PREFIX, behind_nginx
from tests.reports.helpers import HIDDEN_OR_CUT_CELLS, contrast, offline_page
from tests.support.server import Server, body
from tests.tables.helpers import xlsx_of

DROP = """(zone, text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "dropped.csv"));
  zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
# One text stands for all of the same look, as each costs a transfer and a calculation.
TEXTS = """() => JSON.stringify([...new Map([...document.querySelectorAll("body *")]
  .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
  .map(e => {
    const backgrounds = [];
    for (let under = e; under; under = under.parentElement)
      backgrounds.unshift(getComputedStyle(under).backgroundColor);
    const {fontSize, color} = getComputedStyle(e);
    const look = {size: parseFloat(fontSize), color};
    look.backgrounds = backgrounds.filter(layer => layer != "rgba(0, 0, 0, 0)");
    return [JSON.stringify(look), {text: e.textContent.slice(0, 40), ...look}];
  })).values()])"""
# The preview of a wide table scrolls sideways by design.
CUT_CELLS = HIDDEN_OR_CUT_CELLS.replace('"td"', '"td:not(.scroll td)"')
FOR_PROGRAMS = re.compile(r"\de[-+]\d\d\b|%[dmY]|`|\b(read|validation|transform)\.[a-z]")
UNLABELLED = """() => [...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
  .filter(field => !field.labels.length && !field.ariaLabel).map(field => field.name)"""


@pytest.fixture
def signed_out(browser):
    with offline_page(browser) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        yield page


@pytest.fixture
def page(signed_out, guarded):
    """Signed in, with a session of its own, and at no page yet."""
    signed_out.request.post(f"{guarded.url}/ui/sign-in", form={"key": FULL}, max_redirects=0)
    return signed_out


@pytest.fixture(scope="module")
def replica(guarded, tmp_path_factory):
    """A second server on the same database, with two workers, under a prefix behind nginx."""
    folder, flags = tmp_path_factory.mktemp("replica"), ["--workers", 2, "--trainers", 0]
    settings = {"data_dir": guarded.data_dir, "api_keys": FULL, "root_path": PREFIX}
    with Server(folder, flags=flags, **settings) as server, behind_nginx(server, folder) as proxy:
        yield proxy


def sign_in(page):
    page.get_by_label("API key").fill(FULL)
    page.keyboard.press("Enter")


def press(page, label):
    page.get_by_role("button", name=label, exact=True).first.click()


def follow(page, label):
    page.get_by_role("link", name=label).first.click()


def see(page, text):
    expect(page.locator("main")).to_contain_text(text)


def send(page, button, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("[type=file]").set_input_files(file)
    press(page, button)


def total(server, path):
    return body(server.client.get(path))["total"]


def train_and_predict(page):
    """Goes from the file's columns to a prediction, and gives the model's ID."""
    expect(page.get_by_role("rowheader", name="support_calls")).to_be_visible()
    page.get_by_label("Target").select_option(label="churn")
    press(page, "Train")
    for column, value in SCORING_ROWS[0].items():
        field = page.get_by_label(column, exact=True)
        field.select_option(value) if column == "plan" else field.fill(str(value))
    page.keyboard.press("Enter")
    expect(page.locator(".prediction")).to_have_text("yes")
    expect(page.get_by_role("region", name="Prediction")).to_be_focused()
    return re.search("[0-9a-f]{32}", page.url)[0]


def test_a_messy_workbook_becomes_a_promoted_and_monitored_model(page, guarded):
    alias, models = uuid4().hex[:12], total(guarded, "/models")
    page.goto(f"{guarded.url}/ui")
    send(page, "See its columns", "bookings.xlsx", messy_workbook())
    press(page, "Read the sheet “Bookings”")
    press(page, "Number the repeated names")
    see(page, "400 rows")
    page.get_by_label("Target").select_option(label="Cancelled")
    page.get_by_label("Name (optional)").fill("Cancellations")
    page.get_by_label("Use Note 2 as").select_option("exclude")
    press(page, "Treat “see note”, “tbc” as missing")
    see(page, "with “see note” or “tbc” as missing")
    page.get_by_label("Date order of Booked on").select_option(label="Day first")
    see(page, "1 Jan 2023 to 12 Dec 2023")
    see(page, "tested on the latest 20% of the rows by 'Booked on'")
    assert_legible_everywhere(page)
    page.get_by_role("button", name="Train", exact=True).dblclick()
    expect(page.locator("main > section").first).to_contain_text("it is a leak")
    press(page, "Leave out Refund")
    see(page, "Left out: 'Refund', 'Note 2'")
    press(page, "Train")
    see(page, "Tested on the latest rows by Booked on")
    assert total(guarded, "/models") == models + 2
    model = guarded.wait(re.search("[0-9a-f]{32}", page.url)[0])
    assert (model["name"], {"Refund", "Note 2"} & {*model["features"]}) == ("Cancellations", set())

    follow(page, "Promote")
    page.get_by_label("Name of the new alias").fill(alias)
    see(page, f"A new alias, {alias}, will be made")
    press(page, "Promote")
    see(page, "It names Cancellations")
    rows = [dict(zip(BOOKING_COLUMNS, row, strict=True)) for row in bookings(300, 3, 2024)]
    guarded.predict(alias, [row | {"Lead days": 300, "Note": "vip"} for row in rows])
    follow(page, "Monitor its traffic")
    moved = page.locator("summary", has_text="Lead days")
    expect(moved).to_contain_text("Drifted")
    expect(moved.locator(".onset")).to_be_attached()

    follow(page, "Retrain")
    send(page, "Use this file", "2024.xlsx", messy_workbook(2, 2024))
    press(page, "Number the repeated names")
    see(page, "Left out: 'Refund', 'Note 2'")
    press(page, "Retrain")
    see(page, "Try a row")
    follow(page, "Promote")
    page.get_by_role("radio", name=alias).check()
    see(page, f"{alias} will move to this model")
    press(page, "Promote")
    page.get_by_role("button", name="Roll back").dblclick()
    see(page, "Rolled back.")
    assert body(guarded.client.get(f"/aliases/{alias}"))["model_id"] == model["id"]


def test_a_dropped_file_is_mended_and_its_options_are_not_the_next_ones(page, guarded):
    header, rows = CHURN.read_text().split("\n", 1)
    page.goto(f"{guarded.url}/ui")
    page.locator(".drop").evaluate(DROP, f"{header}\nname,months,calls,answer\n{rows}x,1,2,3,4\n")
    press(page, "Leave out line 303")
    expect(page.get_by_label("Lines to leave out")).to_have_value("303")
    page.locator("[type=file]").set_input_files(CHURN)
    expect(page.get_by_label("Lines to leave out")).to_have_value("")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.locator(".drop").evaluate(DROP, f"{header}\nname,months,calls,answer\n{rows}")
    press(page, "Leave out line 2")
    see(page, "lines left out: 2")
    page.go_back()
    expect(page.get_by_text("Drop a file here to train a model")).to_be_visible()


def test_reload_and_back_keep_the_form_and_sending_it_again_trains_nothing(page, guarded):
    dataset = add_dataset(guarded, CHURN.read_text())["id"]
    page.goto(f"{guarded.url}/ui/datasets/{dataset}")
    page.get_by_label("Target").select_option(label="support_calls")
    press(page, "It is a number")
    see(page, "Linear regression will predict")
    page.get_by_label("Target").select_option(label="churn")
    page.get_by_text("Training options").click()
    page.get_by_label("Positive class").select_option("no")
    page.get_by_label("Automatic terms").uncheck()
    page.reload()
    see(page, "will speak of 'no'")
    expect(page.get_by_label("Automatic terms")).not_to_be_checked()
    press(page, "Train")
    see(page, "Try a row")
    trained = page.url.partition("#")[0]
    page.go_back()
    expect(page.get_by_label("Positive class")).to_have_value("no")
    press(page, "Train")
    see(page, "Try a row")
    assert page.url.partition("#")[0] == trained


def test_back_works_after_predict_and_a_threshold_reaches_a_scored_file(page, guarded, churn):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{guarded.url}/ui/models/{churn['id']}")
    for months, shown in (("3", "Why"), ("50", "3 → 50")):
        page.get_by_label("months", exact=True).fill(months)
        press(page, "Predict")
        see(page, shown)
    follow(page, "Monitor")
    see(page, "Recorded evaluations")
    page.go_back()
    see(page, "3 → 50")
    page.go_back()
    expect(page.get_by_label("months", exact=True)).to_have_value("3")
    page.reload()
    see(page, "Why")
    expect(page.get_by_label("months", exact=True)).to_have_value("3")
    assert [url for url in asked if "?" in url and "/static/" not in url] == []

    page.get_by_label("Threshold", exact=True).fill("0%")
    page.locator("[type=file]").set_input_files(CHURN.with_name("new_customers.csv"))
    press(page, "Score the file")
    with page.expect_download() as download:
        follow(page, "Download CSV")
    lines = download.value.path().read_text().splitlines()
    assert [line.split(",")[3] for line in lines] == ["prediction", "yes", "yes"]
    assert download.value.suggested_filename == "new_customers-scored.csv"
    page.go_back()
    see(page, "Why")
    page.go_back()
    see(page, "The form holds an example")


def test_a_row_that_is_tried_outlasts_signing_in_again(page, guarded, churn):
    page.goto(f"{guarded.url}/ui/models/{churn['id']}")
    page.context.clear_cookies()
    page.get_by_label("months", exact=True).fill("37")
    press(page, "Predict")
    sign_in(page)
    see(page, "Why")
    expect(page.get_by_label("months", exact=True)).to_have_value("37")


def test_a_list_keeps_its_place_and_an_error_leads_back_to_it(page, guarded):
    name, ids = uuid4().hex, [imported(guarded) for _ in range(4)]
    for model_id in ids:
        body(guarded.client.patch(f"/models/{model_id}", json={"name": name}))
    page.goto(f"{guarded.url}/ui?q={name}")
    follow(page, name)
    follow(page, "← Models")
    expect(page.get_by_label("Search")).to_have_value(name)
    guarded.client.delete(f"/models/{ids[-1]}")
    follow(page, name)
    expect(page.get_by_role("navigation", name="Console")).to_be_visible()
    follow(page, "Go back")
    follow(page, name)
    follow(page, "Delete this model")
    press(page, "Yes, delete")
    expect(page.get_by_role("link", name=name)).to_have_count(2)
    page.get_by_label("Select all").check()
    press(page, "Delete…")
    see(page, "Delete 2 models?")
    press(page, "Yes, delete")
    page.wait_for_url(f"{guarded.url}/ui?q={name}")
    assert total(guarded, f"/models?name={name}") == 0


def test_signing_out_on_one_server_ends_a_copy_of_the_cookie_on_both(page, guarded, replica):
    copy = page.context.cookies()
    for server in (guarded, replica):
        page.goto(f"{server.url}/ui/import")
        see(page, "Import a model")
    press(page, "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    page.context.add_cookies(copy)
    for server in (guarded, replica):
        page.goto(f"{server.url}/ui/import")
        expect(page.get_by_label("API key")).to_be_visible()


def test_with_keys_a_prefix_and_two_workers_a_file_becomes_a_prediction(signed_out, replica):
    page = signed_out
    failures = []
    page.on("response", lambda reply: reply.status >= 400 and failures.append(reply.url))
    page.goto(f"{replica.url}/ui/")
    assert_legible_everywhere(page)
    sign_in(page)
    see(page, "Drop a file here to train a model")
    assert page.evaluate("document.cookie") == ""
    assert [cookie["path"] for cookie in page.context.cookies()] == [PREFIX]

    page.get_by_label("Drop a file").set_input_files(CHURN)
    page.get_by_role("button", name="See its columns").click()
    model_id = train_and_predict(page)
    follow(page, "Call or export")
    expect(page.locator("pre").first).to_contain_text(f"{replica.url}/models/{model_id}")
    links = page.locator("[href], [src], [action]").evaluate_all(
        "all => all.map(e => e.href ?? e.src ?? e.action)"
    )
    assert [link for link in links if not link.startswith(f"{replica.url}/")] == []
    with page.expect_download() as download:
        page.get_by_role("link", name="SQL").click()
    assert "SELECT" in download.value.path().read_text()

    page.get_by_role("link", name="Report", exact=True).click()
    report = page.url
    page.get_by_role("link", name="This model in the console").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    page.goto(report)
    sign_in(page)
    expect(page.get_by_role("img", name="Decision boundary")).to_be_visible()
    assert failures == []


def test_with_no_script_the_example_becomes_a_prediction(browser, guarded):
    with offline_page(browser, java_script_enabled=False) as page:
        page.goto(f"{guarded.url}/ui/datasets")
        sign_in(page)
        page.wait_for_url(f"{guarded.url}/ui/datasets")
        page.get_by_role("button", name="Use the example").click()
        train_and_predict(page)


def test_a_training_is_watched_and_cancelled(page, guarded):
    model_id = queue(guarded, ENDLESS)["id"]
    try:
        page.goto(f"{guarded.url}/ui/models/{model_id}")
        assert_legible_everywhere(page)
        page.get_by_role("button", name="Cancel training").focus()
        expect(page.get_by_role("status")).to_contain_text("iteration")
        expect(page.get_by_role("status")).not_to_have_text(
            page.get_by_role("status").text_content()
        )
        page.keyboard.press("Enter")
        expect(page.get_by_text("Training was cancelled.")).to_be_visible()
    finally:
        guarded.client.delete(f"/models/{model_id}")


def assert_legible_everywhere(page):
    """At a phone's width in light and dark mode, and on paper."""
    page.wait_for_load_state()  # An element can be visible before the stylesheets have arrived.
    assert page.evaluate(UNLABELLED) == [], page.url
    assert not FOR_PROGRAMS.search(page.locator("main").inner_text()), page.url
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    for width, media, scheme in (
        (700, "print", "dark"),
        (390, "screen", "dark"),
        (390, "screen", "light"),
    ):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media, color_scheme=scheme)
        where, texts = (page.url, media, scheme), json.loads(page.evaluate(TEXTS))
        least = 12 if media == "screen" else 9.5
        assert [t["text"] for t in texts if t["size"] < least] == [], where
        assert [t["text"] for t in texts if contrast(t["color"], t["backgrounds"]) < 4.5] == [], (
            where
        )
        assert page.evaluate(CUT_CELLS) == [], where
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), where
        is_dark = contrast("rgb(0, 0, 0)", texts[0]["backgrounds"]) < 4.5
        assert is_dark == ((media, scheme) == ("screen", "dark")), where


def test_every_page_is_legible_on_a_phone_in_the_dark_and_on_paper(page, guarded):
    long, alias = "a_long_name_" * 8, uuid4().hex[:8] * 8
    table = CHURN.read_text().replace("months", long).replace("basic", long)
    dataset = add_dataset(guarded, table)["id"]
    request = {"algorithm": "logistic", "target": "churn", "dataset_id": dataset}
    old, new = (
        guarded.train(**request, name=long, tags={long: long}, seed=n)["id"] for n in (1, 2)
    )
    for model_id in (old, new):
        body(guarded.client.put(f"/aliases/{alias}", json={"model_id": model_id}))
    settings = {"log": {"id_column": "id"}, "challenger": {"model_id": old}}
    body(guarded.client.patch(f"/aliases/{alias}", json=settings))
    guarded.predict(
        alias, [{"id": n, "plan": long, long: 3, "support_calls": 9} for n in range(200)]
    )
    outcomes = [{"id": n, "churn": "yes" if n % 3 else "no"} for n in range(100)]
    body(guarded.client.post(f"/aliases/{alias}/outcomes", json={"rows": outcomes}))
    body(
        guarded.client.post(f"/models/{new}/evaluate", json={"dataset_id": dataset, "record": True})
    )
    scoring = {"model_id": new, "dataset_id": dataset, "keep": ["plan", long]}
    job = body(guarded.client.post("/scorings?wait=60", json=scoring), 202)["id"]
    for path in (
        *("", "/datasets", f"/datasets/{dataset}", "/aliases", f"/aliases/{alias}"),
        *(f"/scorings/{job}", f"/compare?model={old}&model={new}&dataset={dataset}", "/nowhere"),
        *("/import", f"/delete?model={old}&model={new}", f"/models/{old}/promote?alias={alias}"),
        *(f"/aliases/{alias}/{end}" for end in ("settings", "quality?by=plan", "decisions?id=1")),
        *(f"/models/{new}/{tab}?dataset={dataset}" for tab in ("check", "retrain")),
        *(f"/models/{new}{end}" for end in ("/monitor", "/scorings", "/use", "/labels", "")),
    ):
        page.goto(f"{guarded.url}/ui{path}")
        assert_legible_everywhere(page)
    page.get_by_role("button", name="Predict").click()
    expect(page.locator(".prediction")).to_be_visible()
    assert_legible_everywhere(page)

    page.route("**/ui", lambda route: route.fulfill(body=guarded.welcome, content_type="text/html"))
    page.goto(f"{guarded.url}/ui")
    expect(page.get_by_role("button", name="Use the example")).to_be_visible()
    assert_legible_everywhere(page)


def try_out(page, path):
    """Opens a POST operation, ready to execute."""
    summary = page.locator(f'.opblock-summary-path[data-path="{path}"]')
    operation = page.locator(".opblock-post").filter(has=summary)
    operation.locator(".opblock-summary-control").click()
    button = operation.locator(".try-out__btn").first
    if button.inner_text().strip() == "Try it out":
        button.click()
    return operation


def execute(operation, status):
    """The JSON that Swagger UI shows in reply."""
    with operation.page.expect_response(lambda reply: reply.request.method == "POST"):
        operation.get_by_role("button", name="Execute").click()
    reply = operation.locator(".live-responses-table tbody")
    expect(reply.locator(".response-col_status")).to_have_text(str(status))
    return json.loads(reply.locator("pre").first.inner_text())


def choose_file(operation, name, content, media_type=None):
    if media_type:
        operation.get_by_label("Request content type").select_option(media_type)
    file = {"name": name, "mimeType": "application/x-unknown", "buffer": content}
    operation.locator("input[type=file]").set_input_files(file)


def test_swagger_ui_authorizes_trains_and_predicts_behind_a_proxy(signed_out, replica):
    page = signed_out
    page.goto(f"{replica.url}/")
    training = try_out(page, "/models")
    assert "Authorize" in execute(training, 401)["detail"]

    page.locator(".auth-wrapper button.authorize").click()
    page.locator(".modal-ux input").fill(FULL)
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux .btn-done").click()
    model = execute(training, 202)
    assert model["status"] == "ready"

    predicting = try_out(page, "/predict")
    editor = predicting.locator("textarea")
    request = json.loads(editor.input_value()) | {"model_id": model["id"]}
    editor.fill(json.dumps(request))
    assert execute(predicting, 200)["predictions"] == ["yes", "no"]


def test_swagger_ui_sends_the_file_that_it_shows_or_asks_for_one(signed_out, server):
    page = signed_out
    page.goto(server.url)
    upload = try_out(page, "/models/upload")
    upload.get_by_role("button", name="Execute").click()
    expect(upload.get_by_role("alert")).to_contain_text("Choose a file")

    choose_file(upload, CHURN.name, CHURN.read_bytes())
    expect(upload.get_by_role("alert")).to_have_count(0)
    upload.get_by_role("button", name="Reset").click()
    upload.get_by_placeholder("target").fill("churn")
    model = execute(upload, 202)
    assert model["spec"]["transform"]["auto"]
    assert model["metrics"]["train"]["rows"] == len(CHURN.read_text().splitlines()) - 1
    assert model["name"] is None

    plain = server.upload(CHURN, "linear", "months")
    upload.get_by_placeholder("target").fill("")
    upload.get_by_placeholder("like").fill(plain["id"])
    with page.expect_response("**/models/upload*") as sent:
        upload.get_by_role("button", name="Execute").click()
    assert sent.value.json()["spec"] == plain["spec"]

    # Cancel empties the chooser, though Swagger UI remembers the file.
    upload.get_by_role("button", name="Cancel").click()
    upload.get_by_role("button", name="Try it out").click()
    upload.get_by_role("button", name="Execute").click()
    expect(upload.get_by_role("alert")).to_contain_text("Choose a file")
    upload.locator(".opblock-summary-control").click()

    importing = try_out(page, "/models/import")
    choose_file(importing, "m.json", json.dumps(export(7)).encode(), "application/octet-stream")
    model = execute(importing, 201)

    scoring = try_out(page, "/models/{model}/predict")
    scoring.get_by_placeholder("model").fill(model["id"])
    choose_file(scoring, "new.xlsx", xlsx_of(new=[["id", "rooms"], ["a", 1], ["b", 3]]), "text/csv")
    assert execute(scoring, 200)["predictions"] == [17, 37]
