"""What the tests of the report and of the console ask of a browser."""

import re
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect

expect.set_options(timeout=90_000)

HIDDEN_OR_CUT_CELLS = """() => [...document.querySelectorAll("td")].filter(cell =>
  !cell.checkVisibility() || cell.getBoundingClientRect().right > innerWidth
  || cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.textContent)"""


@contextmanager
def offline_page(browser, **options):
    """Any request beyond this machine is blocked, and fails the test, as does a script's error."""
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1100, "height": 900}, **options) as context:
        context.set_default_timeout(90_000)
        context.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), refuse)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


def contrast(colour, backgrounds):
    """The ratio of WCAG 2, for CSS colours. The backgrounds lie on white, the lowest first."""
    darker, lighter = sorted(map(_luminance, (backgrounds, [*backgrounds, colour])))
    return (lighter + 0.05) / (darker + 0.05)


def _luminance(layers):
    shares = np.ones(3)
    for layer in layers:
        red, green, blue, alpha, *_ = *map(float, re.findall(r"[\d.]+", layer)), 1
        shares += alpha * (np.array([red, green, blue]) / 255 - shares)
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]
