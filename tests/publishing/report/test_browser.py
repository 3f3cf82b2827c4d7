import shutil

import pytest

from finetune.data.types import Example, Prediction
from tests.publishing.report.pages import HOSTILE, classed, every_kind, page, tagged

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page, which must make no request, no dialog and no complaint."""
    tab, file, events = browser.new_page(), tmp_path / "report.html", []
    tab.on("request", lambda request: events.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda detail: events.append(str(detail)))

    def open_page(text):
        file.write_text(text, encoding="utf-8")
        tab.goto(file.as_uri())
        return tab

    yield open_page
    tab.close()
    assert events == [file.as_uri()]


def kinds(tab):
    return tab.locator("li:visible .tag").all_inner_texts()


def test_mistakes_are_filtered_by_label_kind_and_cell(opened):
    tab = opened(page("ner", every_kind()))
    assert kinds(tab) == ["wrong type", "spurious", "wrong boundary", "missed"]
    tab.select_option("#label", label="PER (3)")
    assert kinds(tab) == ["wrong type", "wrong boundary", "missed"]
    tab.select_option("#kind", "wrong boundary")
    assert tab.locator("li:visible .focus").all_inner_texts() == ["Anna KarlPER", "AnnaPER"]
    for cell, kind in {"LOC → PER": "wrong type", "PER → missed": "missed", "spurious → DATE": "spurious"}.items():
        tab.click(f"g[data-about='{cell}']")
        assert kinds(tab) == [kind]
    tab.click("#cell")
    assert len(kinds(tab)) == 4
    tab.click("#labels button:text('LOC')")
    assert kinds(tab) == ["wrong type"]


def test_a_multilabel_cell_finds_the_texts_that_it_counts(opened):
    pairs = [(Example("t", labels=("a",)), Prediction("t", labels=found)) for found in (("b",), (), ("a", "b"))]
    tab = opened(page("multilabel", pairs))
    for cell, expected in {"a → b": ["missed", "spurious"], "a → missed": ["missed"]}.items():
        tab.click(f"g[data-about='{cell}']")
        assert kinds(tab) == expected


def test_hostile_text_stays_text(opened):
    tab = opened(page("ner", [*every_kind(HOSTILE), tagged(HOSTILE, [(0, 40, "A")], [], HOSTILE)], HOSTILE))
    tab.click("g[data-about^='LOC']")
    assert HOSTILE[:-1] in tab.inner_text("#cell") and HOSTILE[:-1] in tab.inner_text("h1")
    tab.click("#cell")
    assert HOSTILE[:-1] in tab.locator("li .predicted span").last.inner_text()
    assert tab.locator("img, [onclick], [onerror]").count() == 0


def test_many_mistakes_come_in_steps_and_77_labels_do_not_overlap(opened):
    tab = opened(page("classification", classed(4000, 77)))
    assert len(kinds(tab)) == 50 and "1,500 listed, 2," in tab.inner_text("#count")
    tab.click("#more")
    assert len(kinds(tab)) == 250
    tab.click("summary")
    boxes = [row.bounding_box() for row in tab.locator("details text.row").all()]
    assert len(boxes) == 77
    assert all(boxes[n]["y"] + boxes[n]["height"] <= boxes[n + 1]["y"] + 1 for n in range(76))
