import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import slopewise as sw
from slopewise.cli import main

MARKUP_NAME = "<img src=x onerror=alert(1)> $a_b$ & </svg>"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "The page is tested in Chromium. Install it, or deselect these tests with -m 'not browser'."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


def open_page(browser, path):
    """Open `path` offline at a phone's viewport. Return the page and the URLs of its external requests."""
    page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    return page, [url for url in requests if not url.startswith("data:") and url != path.as_uri()]


@pytest.mark.browser
@pytest.mark.parametrize(
    "arguments",
    [
        ["analyze", "airquality.csv", "--response", "Ozone", "--predictors", "Solar.R,Wind,Temp"],
        ["analyze", "mcycle.csv", "--response", "accel"],
        ["analyze", "wage.csv", "--response", "wage", "--predictors", "age,education", "--by", "jobclass"],
        ["reduce", "college.csv", "--response", "Grad.Rate", "--components", "2"],
    ],
    ids=lambda arguments: arguments[1],
)
def test_report_is_self_contained_and_fits_mobile_viewport(browser, examples, tmp_path, arguments):
    command, name, *options = arguments
    assert main([command, str(examples / name), *options, "--report", str(tmp_path / "page.html")]) == 0
    page, requests = open_page(browser, tmp_path / "page.html")
    headings = page.locator("h2").all_inner_texts()
    assert not requests and (headings[0], headings[-1]) == ("Findings", "To reproduce this")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360 and page.locator("figure svg").count() >= 3
    assert page.locator("pre").inner_text().startswith(f"slopewise {command} ")
    assert page.pdf().startswith(b"%PDF")


def make_data_with_markup_names():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {MARKUP_NAME: rng.random(200), "z": rng.random(200), "g": rng.choice([MARKUP_NAME, "_b", "c"], 200)}
    )
    data.loc[4, "z"] = np.nan
    y = np.sin(5 * data[MARKUP_NAME]) * (data.z + (data.g == "c")) + 0.1 * rng.normal(size=200)
    return data, y.rename(MARKUP_NAME + "!")


@pytest.mark.browser
def test_markup_in_names_is_escaped_in_report_and_figures(browser, tmp_path):
    sw.report(sw.SplineANOVA().fit(*make_data_with_markup_names()), tmp_path / "page.html")
    page, requests = open_page(browser, tmp_path / "page.html")
    assert not requests and page.locator("img, script").count() == 0
    assert (
        MARKUP_NAME in page.locator("h1").inner_text() and MARKUP_NAME in page.locator("svg text").all_text_contents()
    )


@pytest.mark.parametrize(
    "estimator", [sw.SplineANOVA(), sw.KernelANOVA(), sw.IndexModel(sw.SIR(1)), sw.SIR(2)], ids=type
)
def test_report_supports_each_estimator_fitted_or_loaded(estimator, tmp_path):
    data, y = make_data_with_markup_names()
    estimator.fit(data[[MARKUP_NAME, "z"]], y)
    sw.save(estimator, tmp_path / "model.sw")
    for model in (sw.load(tmp_path / "model.sw"), estimator):
        sw.report(model, tmp_path / "page.html")
        text = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert "<img" not in text and "<svg" in text and f"sw.{type(estimator).__name__}(" in text
    assert isinstance(estimator, sw.SIR) or "first as 1: 5." in text
