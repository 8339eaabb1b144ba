"""The report in a real browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.exports.data import CHURN
from tests.reports.helpers import (
    HIDDEN_OR_CUT_CELLS,
    contrast,
    daily_sales,
    offline_page,
    rare_failures,
    report_of,
)
from tests.support.server import body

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
SMALLEST_CHART_TEXT = """() => Math.min(...[...document.querySelectorAll("svg text")].map(text => {
  const {a, b} = text.getScreenCTM();
  return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""
LABEL_COLOURS = """() =>
  [...document.querySelectorAll("svg text")].map(text => getComputedStyle(text).fill)"""


@pytest.fixture
def page(browser):
    with offline_page(browser) as page:
        yield page


def open_report(page, server, model):
    page.goto(f"{server.url}/models/{model['id']}/report")


def assert_tidy(page):
    assert page.evaluate(OVERLAPS) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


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


def test_the_page_follows_a_model_from_the_queue_to_its_report(page, server):
    # These many iterations are no small job, so each waits for the one trainer. The last converges.
    patient = {"solver": "gd", "max_iterations": 10**7}
    endless = patient | {"learning_rate": 1e-9, "tolerance": 0}
    slow, quick = (
        body(server.post_upload(CHURN, "logistic", "churn", options=options), 202)
        for options in (endless, patient)
    )
    try:
        open_report(page, server, slow)
        expect(page.get_by_text(re.compile(r"iteration [\d,]+ +· cost"))).to_be_visible()
        open_report(page, server, quick)
        expect(page.get_by_text("This model is queued")).to_be_visible()
    finally:
        body(server.client.post(f"/models/{slow['id']}/cancel"))
    expect(page.get_by_role("img", name="Decision boundary")).to_be_visible()
    open_report(page, server, slow)
    expect(page.get_by_text("Training was cancelled")).to_be_visible()


@pytest.mark.parametrize("model", [daily_sales, rare_failures])
def test_it_is_legible_on_a_phone_in_the_dark_and_on_paper(page, model):
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(report_of(model()))
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    assert page.evaluate(SMALLEST_CHART_TEXT) >= 10
    assert page.evaluate(HIDDEN_OR_CUT_CELLS) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.emulate_media(color_scheme="dark")
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert min(contrast(colour, [paper]) for colour in page.evaluate(LABEL_COLOURS)) >= 4.5

    # Print unfolds the tables, and fits them on the sheet.
    page.set_viewport_size({"width": 700, "height": 1000})
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = false)")
    assert page.evaluate(HIDDEN_OR_CUT_CELLS)
    page.emulate_media(media="print")
    assert page.evaluate(HIDDEN_OR_CUT_CELLS) == []
