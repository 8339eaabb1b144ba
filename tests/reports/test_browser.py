"""Swagger UI and the reports in a real browser."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.exports.data import CHURN
from tests.http.helpers import export
from tests.http.proxy import PREFIX, behind_nginx
from tests.reports.browsing import offline_page
from tests.support.processes import Process, installed
from tests.support.server import body
from tests.tables.helpers import xlsx_of

OVERLAPS = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
  const frame = svg.getBoundingClientRect();
  const boxes = [...svg.querySelectorAll("text")]
    .map(t => [t.textContent, t.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  const spills = a => a.left < frame.left - 2 || a.right > frame.right + 2
    || a.top < frame.top - 2 || a.bottom > frame.bottom + 2;
  return boxes
    .filter(([, a], i) => spills(a) || boxes.slice(i + 1).some(([, b]) => meet(a, b)))
    .map(([text]) => text);
})"""
BOUNDARY_CLASSES = """figure => {
  const regions = [...figure.querySelectorAll("path")].filter(p => p.style.fillOpacity == "0.16");
  const dots = [...figure.querySelectorAll("svg use, svg path")].filter(
    dot => dot.style.stroke == "rgb(255, 255, 255)" && !dot.closest("defs"));
  return dots.map(dot => {
    const box = dot.getBBox();
    const centre = new DOMPoint(box.x + box.width / 2, box.y + box.height / 2);
    return regions.some(area => area.isPointInFill(centre) && area.style.fill == dot.style.fill);
  });
}"""


@pytest.fixture
def page(browser):
    with offline_page(browser) as page:
        yield page


def open_report(page, server, model):
    page.goto(f"{server.url}/models/{model['id']}/report")


def assert_tidy(page):
    assert page.evaluate(OVERLAPS) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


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


def test_swagger_ui_authorizes_trains_and_predicts_behind_a_proxy(page, start_server, tmp_path):
    server = start_server(api_keys="secret", root_path=PREFIX)
    with behind_nginx(server, tmp_path) as proxy:
        page.goto(f"{proxy.url}/")
        training = try_out(page, "/models")
        assert "Authorize" in execute(training, 401)["detail"]

        page.locator(".auth-wrapper button.authorize").click()
        page.locator(".modal-ux input").fill("secret")
        page.locator(".modal-ux button.authorize").click()
        page.locator(".modal-ux .btn-done").click()
        model = execute(training, 202)
        assert model["status"] == "ready"

        predicting = try_out(page, "/predict")
        editor = predicting.locator("textarea")
        request = json.loads(editor.input_value()) | {"model_id": model["id"]}
        editor.fill(json.dumps(request))
        assert execute(predicting, 200)["predictions"] == ["yes", "no"]


def test_swagger_ui_uploads_the_file_that_it_shows_or_asks_for_one(page, server):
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


def test_swagger_ui_imports_and_scores_chosen_files(page, server):
    page.goto(server.url)
    importing = try_out(page, "/models/import")
    choose_file(importing, "m.json", json.dumps(export(7)).encode(), "application/octet-stream")
    model = execute(importing, 201)

    scoring = try_out(page, "/models/{model}/predict")
    scoring.get_by_placeholder("model").fill(model["id"])
    choose_file(scoring, "new.xlsx", xlsx_of(new=[["id", "rooms"], ["a", 1], ["b", 3]]), "text/csv")
    assert execute(scoring, 200)["predictions"] == [17, 37]


@pytest.mark.parametrize(
    ("file", "algorithm", "target", "plot"),
    [
        ("penguins.csv", "logistic", "species", "Decision boundary"),
        ("telco_churn.csv", "logistic", "Churn", "Decision boundary"),
        ("winequality-red.csv", "linear", "quality", "Fitted surface"),
    ],
)
def test_a_reference_report_is_tidy(page, server, reference, file, algorithm, target, plot):
    open_report(page, server, server.upload(reference / file, algorithm, target))
    expect(page.locator("h1")).to_have_text(f"Predicting {target}")
    expect(page.get_by_role("img", name=plot)).to_be_visible()
    expect(page.get_by_text("a slice through the two features that matter most")).to_be_visible()
    assert_tidy(page)


def test_the_curved_boundary_puts_the_published_share_on_the_right_side(page, server, reference):
    spec = {"transform": {"degree": 6, "standardize": False}, "options": {"l2": 1}}
    model = server.upload(reference / "ng/ex2data2.csv", "logistic", "accepted", **spec)
    open_report(page, server, model)
    is_in_own_region = page.get_by_role("img", name="Decision boundary").evaluate(BOUNDARY_CLASSES)
    assert (sum(is_in_own_region), len(is_in_own_region)) == (98, 118)
    assert_tidy(page)


def test_markup_dollars_and_other_scripts_show_as_text(page, server):
    names = ['<img src=x onerror="alert(1)">', r"$\frac{a}{$ 価格 {{7*7}}"]
    labels = ["</svg><script>alert(1)</script>", "_да & $нет$", "very " * 30 + "long"]
    points = np.random.default_rng(0).normal(size=(90, 2)) + np.arange(90)[:, None] % 3
    rows = [dict(zip(names, p, strict=True)) | {"<b>": labels[n % 3]} for n, p in enumerate(points)]
    model = server.train(algorithm="lda", target="<b>", rows=rows, name="<h2>Mine & yours</h2>")
    open_report(page, server, model)
    assert page.title() == page.locator("h1").inner_text() == "<h2>Mine & yours</h2>"
    assert page.locator("script, img").count() == 0
    assert set(names) <= set(page.locator("svg text").all_text_contents())
    assert set(labels) == set(page.locator(".legend bdi").all_text_contents())
    assert_tidy(page)


def test_the_page_follows_a_model_from_the_queue_to_its_report(page, start_server):
    server = start_server(flags=["--trainers", "0"])
    endless = {"solver": "gd", "learning_rate": 1e-9, "max_iterations": 10**7, "tolerance": 0}
    slow = body(server.post_upload(CHURN, "logistic", "churn", options=endless), 202)
    open_report(page, server, slow)
    expect(page.get_by_text("This model is queued")).to_be_visible()
    with Process([installed("linserve"), "trainer"], server.folder / "log", env=server.env):
        expect(page.get_by_text(re.compile(r"iteration [\d,]+ +· cost"))).to_be_visible()
        quick = body(server.post_upload(CHURN, "logistic", "churn"), 202)
        open_report(page, server, quick)
        body(server.client.post(f"/models/{slow['id']}/cancel"))
        expect(page.get_by_role("img", name="Decision boundary")).to_be_visible()
    open_report(page, server, slow)
    expect(page.get_by_text("Training was cancelled")).to_be_visible()
