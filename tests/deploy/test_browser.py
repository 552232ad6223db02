"""The report, in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import NAMES, with_a_past


@pytest.mark.parametrize("width", [1280, 390])
def test_the_report_shows_names_as_text_and_asks_for_nothing(tmp_path, width):
    model, events = with_a_past().report(tmp_path / "r.html", title=NAMES[0]), []
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        for kind in ("request", "dialog", "console", "pageerror"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto((tmp_path / "r.html").as_uri())
        assert events == [page.url]
        assert page.title() == page.inner_text("h1") == NAMES[0]
        assert page.locator("#clusters bdi").all_inner_texts()[:3] == NAMES
        assert page.locator("#clusters .dot").count() == model.n_clusters_
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert page.evaluate("document.documentElement.scrollWidth") <= width
