"""The page, in Chromium."""

import pytest

from finetune.data.types import PredictedSpan, Prediction
from finetune.models.base import Model
from tests.publishing.report.test_browser import browser  # noqa: F401

pytestmark = pytest.mark.slow
TEXT = "😀😀 <img src=x onerror=alert(1)> Bank of 𝒪slo 😀 Lima"


class Nested(Model):
    task, labels = "ner", ("<b>ORG", "LOC")

    def stream(self, examples):
        for example in examples:
            found = [("Bank of 𝒪slo", "<b>ORG"), ("𝒪slo", "LOC"), ("Lima", "LOC")]
            spans = (PredictedSpan(at := TEXT.index(name), at + len(name), label, name, 0.9) for name, label in found)
            yield Prediction(example.text, spans=tuple(spans))


@pytest.fixture
def opened(browser):  # noqa: F811
    """Opens a page, which must call only its own server, and raise no error, dialog or breach of its policy."""
    tab, requests, faults = browser.new_page(), [], []
    tab.on("request", lambda request: requests.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda detail: faults.append(str(detail)))

    def open_page(url):
        assert "default-src 'none'" in tab.goto(url).headers["content-security-policy"]
        return tab

    yield open_page
    assert set(requests) == {tab.url, f"{tab.url}predict"}
    assert [fault for fault in faults if "status of 401" not in fault] == []
    tab.close()


def test_spans_are_marked_by_code_point_and_text_stays_text(served, opened, monkeypatch):
    monkeypatch.setenv("FINETUNE_TOKEN", "sesame")
    tab = opened(served(Nested()))
    assert not tab.is_visible("#pair")
    tab.fill("#text", TEXT)
    tab.click("button")
    tab.wait_for_selector("#verdict:has-text('The token is missing')")
    tab.fill("#token", "sesame")
    tab.press("#text", "Control+Enter")
    tab.wait_for_selector("mark mark")
    assert tab.locator("mark").all_text_contents() == ["Bank of 𝒪slo", "𝒪slo", "Lima"]
    assert (tab.text_content("#spans"), tab.locator("img, b").count()) == (TEXT, 0)


def test_a_pair_gets_its_class(served, opened, toy_run):
    tab = opened(served(toy_run("pairs")))
    assert not tab.is_visible("#token")
    tab.fill("#text", "the")
    tab.fill("#pair", "the lost of")
    tab.click("button")
    assert tab.wait_for_selector("#verdict").text_content().startswith("bad (")
