"""The report on a phone, on paper and in dark mode, in a real browser."""

import pytest

from tests.reports.browsing import HIDDEN_OR_CUT_CELLS, contrast
from tests.reports.reports import daily_sales, rare_failures, report_of

pytestmark = pytest.mark.slow

SMALLEST_CHART_TEXT = """() => Math.min(...[...document.querySelectorAll("svg text")].map(text => {
  const {a, b} = text.getScreenCTM();
  return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""
LABEL_COLOURS = """() =>
  [...document.querySelectorAll("svg text")].map(text => getComputedStyle(text).fill)"""


@pytest.fixture(scope="module", params=[daily_sales, rare_failures])
def report(request):
    return report_of(request.param())


@pytest.fixture
def page(browser, report):
    with browser.new_context() as context:
        page = context.new_page()
        page.set_content(report, timeout=90_000)
        yield page


def test_on_a_phone_chart_text_is_legible_and_no_number_is_cut(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    assert page.evaluate(SMALLEST_CHART_TEXT) >= 10
    assert page.evaluate(HIDDEN_OR_CUT_CELLS) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_print_unfolds_the_tables_and_fits_them_on_the_sheet(page):
    page.set_viewport_size({"width": 700, "height": 1000})
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = false)")
    assert page.evaluate(HIDDEN_OR_CUT_CELLS)
    page.emulate_media(media="print")
    assert page.evaluate(HIDDEN_OR_CUT_CELLS) == []


def test_in_dark_mode_every_label_stands_out(page):
    page.emulate_media(color_scheme="dark")
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert min(contrast(colour, [paper]) for colour in page.evaluate(LABEL_COLOURS)) >= 4.5
