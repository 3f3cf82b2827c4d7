import re
import shutil
from itertools import combinations

import pytest

from finetune.data.types import Example, Prediction
from tests.publishing.report.pages import (
    HOSTILE,
    classed,
    every_kind,
    label_sets,
    page,
    page_of,
    tagged,
    with_decisions,
)

pytestmark = pytest.mark.slow
PHONE, PAPER = {"width": 390, "height": 800}, {"width": 700, "height": 1000}
LONG = "balance_not_updated_after_bank_transfer_"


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
    assert set(events) == {file.as_uri()}


def kinds(tab):
    return tab.locator("li:visible .tag").all_inner_texts()


def counts(tab):
    """Shown, in all, and left out."""
    return [*(int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", tab.inner_text("#count"))), 0][:3]


def cell(tab, key):
    return tab.locator(f".matrix [data-filter='cell={key}']").first


def focused(tab):
    return tab.evaluate("document.activeElement.dataset.filter || document.activeElement.id")


def fits(tab, selector):
    """Whether nothing of these lies past the window's sides."""
    inside = "box => box.left >= 0 && box.right <= innerWidth"
    return tab.locator(selector).evaluate_all(
        f"all => all.length && all.map(e => e.getBoundingClientRect()).every({inside})"
    )


def test_mistakes_are_filtered_by_label_kind_and_cell(opened):
    tab = opened(page("ner", every_kind()))
    assert kinds(tab) == ["wrong type", "spurious", "wrong boundary", "missed"]
    tab.select_option("#label", label="PER (3)")
    assert kinds(tab) == ["wrong type", "wrong boundary", "missed"]
    assert {"all (3)", "spurious (0)"} < set(tab.locator("#kind option").all_inner_texts())
    tab.select_option("#kind", label="wrong boundary (1)")
    assert tab.locator("#label option").all_inner_texts() == ["all (1)", "DATE (0)", "LOC (0)", "PER (1)"]
    assert tab.locator("li:visible .focus").all_inner_texts() == ["Anna KarlPER", "AnnaPER"]
    for key, kind in {"LOC:PER": "wrong type", "PER:(missed)": "missed", "(spurious):DATE": "spurious"}.items():
        cell(tab, key).click()
        assert kinds(tab) == [kind]
    tab.click("#cell")
    assert len(kinds(tab)) == 4
    tab.click("#labels button:text('LOC')")
    assert kinds(tab) == ["wrong type"] and "gold LOC predicted PER" in " ".join(tab.inner_text("#list").split())


@pytest.mark.parametrize(
    ("task", "pairs"),
    [("multilabel", label_sets(60, 4)), ("multilabel", label_sets(2000, 3)), ("classification", classed(4000, 3))],
)
def test_each_cell_counts_what_it_lists_and_what_is_left_out(opened, task, pairs):
    tab = opened(page(task, pairs))
    for button in tab.locator(".matrix button").all():
        button.click()
        while tab.is_visible("#more"):
            assert counts(tab)[0] == len(kinds(tab))
            tab.click("#more")
        shown, total, left_out = counts(tab)
        assert 0 < shown == len(kinds(tab)) and f"{total:,}" == f"{shown + left_out:,}" == button.inner_text()


def test_filters_are_in_the_address(opened):
    tab = opened(page("ner", every_kind("Full Name: & (é)=%")))
    tab.locator("#labels button", has_text="Full").click()
    tab.select_option("#kind", "missed")
    tab.reload()
    assert kinds(tab) == ["missed"] and "Full Name" in tab.locator("#label :checked").inner_text()
    for expected in (3, 4):
        tab.go_back()
        assert len(kinds(tab)) == expected
    tab.goto(f"{tab.url}#label=nothing&cell=%&kind=spurious")
    assert kinds(tab) == ["spurious"]


def test_the_keyboard_reaches_every_cell_and_focus_follows_a_jump(opened):
    tab = opened(page("classification", classed(400, 3)))
    tab.locator("#labels button").last.focus()
    path = {"Tab": "c0:c1", "ArrowRight": "c0:c2", "ArrowDown": "c1:c2", "ArrowLeft": "c1:c0", "ArrowUp": "c0:c1"}
    for key, reached in path.items():
        tab.keyboard.press(key)
        assert focused(tab) == f"cell={reached}"
    for key, reached in {"Enter": "jump", "Tab": "label"}.items():
        tab.keyboard.press(key)
        assert focused(tab) == reached
    assert tab.inner_text("#cell") == "gold c0 → predicted c1 \u00d7"
    tab.go_back()
    assert focused(tab) == "cell=c0:c1"
    tab.press("#more", "Enter")
    assert tab.locator("li").nth(50).evaluate("item => item === document.activeElement")


def test_hostile_text_stays_text(opened):
    tab = opened(page("ner", [*every_kind(HOSTILE), tagged(HOSTILE, [(0, 40, "A")], [], HOSTILE)], HOSTILE))
    tab.click("[data-filter^='cell=LOC']")
    assert HOSTILE[:-1] in tab.inner_text("#cell") and HOSTILE[:-1] in tab.inner_text("h1")
    tab.click("#cell")
    assert HOSTILE[:-1] in tab.locator("li .predicted span").last.inner_text()
    assert tab.locator("img, [onclick], [onerror]").count() == 0


def test_a_phone_shows_every_score_and_each_cell_with_its_names(opened):
    tab = opened(page("classification", classed(4000, 77, LONG)))
    tab.set_viewport_size(PHONE)
    assert fits(tab, "#labels td, .commonest td, select, li") and tab.evaluate("document.body.scrollWidth") <= 390
    tab.click("summary")
    for box in tab.locator(".scrolls").all():
        button = box.locator("button").last
        button.focus()
        on_top = """(button) => {
          const cell = button.parentNode, row = cell.parentNode;
          return [button, row.cells[0], cell.closest("table").rows[0].cells[cell.cellIndex]].every((part) => {
            const { x, y, width, height } = part.getBoundingClientRect();
            return part.contains(document.elementFromPoint(x + width / 2, y + height / 2));
          });
        }"""
        box.evaluate("box => box.scrollIntoView()")
        assert button.evaluate(on_top)


def test_the_slices_fit_a_phone(opened):
    tab = opened(page_of(with_decisions()))
    tab.set_viewport_size(PHONE)
    assert fits(tab, "#slices td, figure")


def test_paper_has_every_label_and_cell(opened):
    tab = opened(page("classification", classed(4000, 77, LONG)))
    tab.set_viewport_size(PAPER)
    tab.emulate_media(media="print")
    assert tab.locator(".tall, .scrolls").evaluate_all("all => all.every(e => e.scrollHeight <= e.clientHeight + 1)")
    assert tab.locator("#labels tbody tr:visible").count() == 77 and fits(tab, "table:visible")
    assert sum(map(int, tab.locator(".paper :is(.error, .right):visible").all_inner_texts())) == 4000
    assert counts(tab)[0] == len(kinds(tab))


def test_paper_marks_the_span_at_fault_without_a_background(opened):
    tab = opened(page("ner", every_kind()))
    tab.emulate_media(media="print", color_scheme="dark")
    assert tab.locator(".focus").first.evaluate("mark => getComputedStyle(mark).outlineStyle") == "solid"
    assert tab.evaluate("getComputedStyle(document.body).color") == "rgb(28, 36, 48)"


@pytest.mark.parametrize("scale", [1e-5, 1, 1e6, -1e12])
def test_axis_labels_are_whole_and_apart(opened, scale):
    tab = opened(
        page("regression", [(Example("t", value=n * scale), Prediction("t", value=1.1 * n * scale)) for n in range(9)])
    )
    boxes = "all => all.map(e => e.getBoundingClientRect().toJSON())"
    (chart,), texts = tab.locator("svg").evaluate_all(boxes), tab.locator("svg text").evaluate_all(boxes)
    assert all(chart["left"] <= text["left"] and text["right"] <= chart["right"] for text in texts)
    for a, b in combinations(texts, 2):
        assert max(a["left"], b["left"]) >= min(a["right"], b["right"]) or max(a["top"], b["top"]) >= min(
            a["bottom"], b["bottom"]
        )
