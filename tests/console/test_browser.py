"""The console in a real browser: from a file to a prediction, and how each page looks."""

import re
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from app.http.examples import SCORING_ROWS
from tests.exports.data import CHURN
from tests.http.helpers import ENDLESS, add_dataset, queue
from tests.http.proxy import PREFIX, behind_nginx
from tests.reports.browsing import HIDDEN_OR_CUT_CELLS, contrast, offline_page
from tests.support.server import body

DROP = """(zone, text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "dropped.csv"));
  zone.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
TEXTS = """() => [...document.querySelectorAll("body *")]
  .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
  .map(e => {
    const backgrounds = [];
    for (let under = e; under; under = under.parentElement)
      backgrounds.unshift(getComputedStyle(under).backgroundColor);
    const {fontSize, color} = getComputedStyle(e);
    return {text: e.textContent.slice(0, 40), size: parseFloat(fontSize), color, backgrounds};
  })"""
UNLABELLED = """() => [...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
  .filter(field => !field.labels.length && !field.ariaLabel).map(field => field.name)"""


@pytest.fixture
def page(browser):
    with offline_page(browser) as page:
        yield page


def train_and_predict(page):
    """Goes from the file's columns to a prediction, and gives the model's ID."""
    expect(page.get_by_role("rowheader", name="support_calls")).to_be_visible()
    page.get_by_label("Target").select_option(label="churn")
    page.get_by_role("button", name="Train").click()
    for column, value in SCORING_ROWS[0].items():
        field = page.get_by_label(column, exact=True)
        field.select_option(value) if column == "plan" else field.fill(str(value))
    page.keyboard.press("Enter")
    expect(page.locator(".prediction")).to_have_text("yes")
    expect(page.get_by_role("region", name="Prediction")).to_be_focused()
    return re.search("[0-9a-f]{32}", page.url)[0]


def test_without_keys_a_dropped_file_is_mended_trained_and_scored(page, server):
    header, rows = CHURN.read_text().split("\n", 1)
    page.goto(f"{server.url}/ui")
    page.locator(".drop").evaluate(DROP, f"{header}\nname,months,calls,answer\n{rows}")
    page.get_by_role("button", name="Leave out line 2").click()
    model = server.wait(train_and_predict(page))
    assert (model["algorithm"], model["spec"]["transform"]["auto"]) == ("logistic", True)
    chance = max(server.probability(model, SCORING_ROWS[:1])["probabilities"][0])
    expect(page.get_by_role("list", name="Probabilities")).to_contain_text(f"{chance:.1%}")

    page.get_by_label("Drop a file").set_input_files(CHURN.with_name("new_customers.csv"))
    page.get_by_role("button", name="Score the file").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    lines = download.value.path().read_text().splitlines()
    assert [line.split(",")[3] for line in lines] == ["prediction", "yes", "no"]
    page.go_back()
    expect(page.get_by_role("heading", name="Try a row")).to_be_visible()


def test_with_keys_a_prefix_and_two_workers_a_file_becomes_a_prediction(
    page, start_server, tmp_path
):
    server = start_server(api_keys="secret", root_path=PREFIX, flags=["--workers", 2])
    with behind_nginx(server, tmp_path) as proxy:
        failures = []
        page.on("response", lambda reply: reply.status >= 400 and failures.append(reply.url))
        page.goto(f"{proxy.url}/ui/")
        assert_legible_everywhere(page)
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Use the example")).to_be_visible()
        assert_legible_everywhere(page)
        assert page.evaluate("document.cookie") == ""
        assert [cookie["path"] for cookie in page.context.cookies()] == [PREFIX]

        page.get_by_label("Drop a file").set_input_files(CHURN)
        page.get_by_role("button", name="See its columns").click()
        model_id = train_and_predict(page)
        expect(page.locator("pre").first).to_contain_text(f"{proxy.url}/models/{model_id}")
        links = page.locator("[href], [src], [action]").evaluate_all(
            "all => all.map(e => e.href ?? e.src ?? e.action)"
        )
        assert [link for link in links if not link.startswith(f"{proxy.url}/")] == []
        with page.expect_download() as download:
            page.get_by_role("link", name="SQL").click()
        assert "SELECT" in download.value.path().read_text()

        page.get_by_role("link", name="Report", exact=True).click()
        report = page.url
        page.get_by_role("link", name="This model in the console").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()
        page.goto(report)
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.get_by_role("img", name="Decision boundary")).to_be_visible()
        assert failures == []


def test_with_no_script_the_example_becomes_a_prediction(browser, server):
    with offline_page(browser, java_script_enabled=False) as page:
        page.goto(f"{server.url}/ui/datasets")
        page.get_by_role("button", name="Use the example").click()
        train_and_predict(page)


def test_a_training_is_watched_and_cancelled(page, server):
    model_id = queue(server, ENDLESS)["id"]
    try:
        page.goto(f"{server.url}/ui/models/{model_id}")
        assert_legible_everywhere(page)
        page.get_by_role("button", name="Cancel training").focus()
        expect(page.get_by_role("status")).to_contain_text("iteration")
        expect(page.get_by_role("status")).not_to_have_text(
            page.get_by_role("status").text_content()
        )
        page.keyboard.press("Enter")
        expect(page.get_by_text("Training was cancelled.")).to_be_visible()
    finally:
        server.client.delete(f"/models/{model_id}")


def assert_legible_everywhere(page):
    """At a phone's width in light and dark mode, and on paper."""
    page.wait_for_load_state()  # An element can be visible before the stylesheets have arrived.
    assert page.evaluate(UNLABELLED) == [], page.url
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    for width, media, scheme in (
        (700, "print", "dark"),
        (390, "screen", "dark"),
        (390, "screen", "light"),
    ):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media, color_scheme=scheme)
        where, texts = (page.url, media, scheme), page.evaluate(TEXTS)
        least = 12 if media == "screen" else 9.5
        assert [t["text"] for t in texts if t["size"] < least] == [], where
        assert [t["text"] for t in texts if contrast(t["color"], t["backgrounds"]) < 4.5] == [], (
            where
        )
        assert page.evaluate(HIDDEN_OR_CUT_CELLS) == [], where
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), where
        is_dark = contrast("rgb(0, 0, 0)", texts[0]["backgrounds"]) < 4.5
        assert is_dark == ((media, scheme) == ("screen", "dark")), where


def test_every_page_is_legible_on_a_phone_in_the_dark_and_on_paper(page, server):
    long, alias = "a_long_name_" * 8, uuid4().hex[:8] * 8
    table = CHURN.read_text().replace("months", long).replace("basic", long)
    dataset = add_dataset(server, table)["id"]
    request = {"algorithm": "logistic", "target": "churn", "dataset_id": dataset}
    old, new = (server.train(**request, name=long, tags={long: long}, seed=n)["id"] for n in (1, 2))
    for model_id in (old, new):
        body(server.client.put(f"/aliases/{alias}", json={"model_id": model_id}))
    server.predict(new, [{"plan": long, long: 3, "support_calls": 9}] * 200)
    body(
        server.client.post(f"/models/{new}/evaluate", json={"dataset_id": dataset, "record": True})
    )
    scoring = {"model_id": new, "dataset_id": dataset, "keep": ["plan", long]}
    job = body(server.client.post("/scorings?wait=60", json=scoring), 202)["id"]
    for path in (
        *("", "/datasets", f"/datasets/{dataset}", "/aliases", f"/aliases/{alias}"),
        *(f"/scorings/{job}", f"/compare?model={old}&model={new}&dataset={dataset}", "/nowhere"),
        *(f"/models/{new}{end}" for end in ("/monitor", "/scorings", "/promote", "/labels", "")),
    ):
        page.goto(f"{server.url}/ui{path}")
        assert_legible_everywhere(page)
    page.get_by_role("button", name="Predict").click()
    expect(page.locator(".prediction")).to_be_visible()
    assert_legible_everywhere(page)
