"""Models that are trained and rendered with no server, and what tests ask of a browser."""

import re
from contextlib import contextmanager
from datetime import date, timedelta
from functools import cache
from types import SimpleNamespace

import numpy as np
from playwright.sync_api import expect

from app.report.page import render
from tests.training.support import fitted

expect.set_options(timeout=90_000)

HIDDEN_OR_CUT_CELLS = """() => [...document.querySelectorAll("td")].filter(cell =>
  !cell.checkVisibility() || cell.getBoundingClientRect().right > innerWidth
  || cell.scrollWidth > cell.clientWidth + 1).map(cell => cell.textContent)"""
NEW_YEAR_2024 = 1_704_067_200


def report_of(model):
    times = {"created_at": NEW_YEAR_2024, "finished_at": NEW_YEAR_2024}
    data = {
        "dataset_ids": ["d1"],
        "sources": None,
        "parent_id": None,
        "data_name": "sales.csv",
        "data_sha256": None,
    }
    return render(SimpleNamespace(model=model, id="m1", name=None, **times, **data))


@cache
def daily_sales():
    """An additive model with the log link, a date, a curve, a category and a pair."""
    random, days = np.random.default_rng(0), np.arange(1_200)
    heat, shop = random.uniform(-3, 3, len(days)), random.choice(["east", "west"], len(days))
    score = np.sin(heat) / 2 + heat * (shop == "west") / 4 + days / 1_000 + (days % 7 == 0)
    columns = {
        "day": [str(date(2021, 1, 3) + timedelta(int(day))) for day in days],
        "heat": heat,
        "shop": shop.tolist(),
        "y": 100 * np.exp(score + random.normal(0, 0.1, len(days))),
    }
    return fitted(columns, "linear", transform={"auto": True})


@cache
def rare_failures():
    """A plain classifier with costs, one real cause, and two columns of noise that are twins."""
    random = np.random.default_rng(1)
    load, noise = random.normal(size=(2, 3_000))
    columns = {
        "twin": noise,
        "other twin": noise + random.normal(0, 0.01, len(load)),
        "load": load * 1e6,
        "y": np.where(random.logistic(size=len(load)) > 4 + load, "fails", "works").tolist(),
    }
    options = {"costs": {"false_positive": 1, "false_negative": 30}}
    return fitted(columns, "logistic", positive="fails", options=options)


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
