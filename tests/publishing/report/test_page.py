import html
import json
import re
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finetune.data.types import Example, Prediction
from finetune.publishing.report.error_analysis import MAX_SHOWN, find_mistakes, to_show
from finetune.publishing.report.excerpts import excerpt
from finetune.publishing.report.matrix import confusions, matrices
from finetune.publishing.report.page import render_page
from tests.publishing.report.pages import (
    HOSTILE,
    classed,
    evaluation,
    every_kind,
    page,
    page_of,
    tagged,
    with_decisions,
)

SPANS = st.lists(st.tuples(st.integers(0, 12), st.integers(1, 5), st.sampled_from("AB")), max_size=5).map(
    lambda spans: [(start, start + length, label) for start, length, label in spans]
)


def test_span_mistakes_have_their_kinds_the_most_confident_first():
    mistakes = find_mistakes(evaluation("ner", every_kind()))
    assert [mistake[1:4] for mistake in mistakes] == [
        ("wrong type", "LOC", "PER"),
        ("spurious", None, "DATE"),
        ("wrong boundary", "PER", "PER"),
        ("missed", "PER", None),
    ]


@settings(max_examples=60)
@given(SPANS, SPANS)
def test_span_mistakes_agree_with_the_scorer_and_their_excerpts_with_the_text(gold, found):
    text = "ab cd ef gh ij kl"
    tested = evaluation("ner", [tagged(text, gold, [(*span, 0.5) for span in found])])
    mistakes = find_mistakes(tested)
    for label, score in tested.report.per_label.items():
        right = round(score.recall * score.support)
        assert sum(mistake.gold == label for mistake in mistakes) == score.support - right
        wrong = sum(mistake.predicted == label for mistake in mistakes)
        assert score.precision == pytest.approx(right / max(right + wrong, 1))
    for mistake in mistakes:
        for line, span in zip(excerpt(mistake), (mistake.gold_span, mistake.predicted_span), strict=True):
            assert "".join(piece.text for piece in line.pieces) == text
            assert [piece.text for piece in line.pieces if piece.is_focus] == (
                [text[span[0] : span[1]]] if span else []
            )


def test_every_matrix_holds_all_the_scorers_confusions():
    tested = evaluation("classification", classed(3000, 150))
    errors = confusions(find_mistakes(tested))
    assert {(a.name, b.name): n for (a, b), n in errors.items()} == {c[:2]: c.times for c in tested.report.confusions}
    for matrix, size in zip(matrices(tested.report.per_label, errors), (21, 101), strict=True):
        assert len(matrix.rows) == len(matrix.columns) == size
        assert sum(cell.times for cell in matrix.cells.values() if not cell.is_right) == errors.total()


def test_a_rare_kind_of_mistake_is_shown_however_unsure_it_is():
    rare = Example("t", label="rare"), Prediction("t", label="c0", score=0.0)
    shown = to_show(find_mistakes(evaluation("classification", [*classed(5000, 2), rare])))
    assert len(shown) == MAX_SHOWN and shown[-1].gold == "rare"


def test_a_long_document_gives_short_excerpts_and_the_page_says_what_it_leaves_out():
    gold = [(0, 200_000, "ALL"), *((start, start + 4, "A") for start in range(0, 200_000, 100))]
    text = page("ner", [tagged("word " * 40_000, gold, [])])
    assert len(text) < 2_000_000 and "501 left out" in text


def test_answers_without_scores_or_missing_ones_still_give_a_page():
    cases = {
        "classification": ({"label": "a"}, {"label": "b"}),
        "multilabel": ({"labels": ("a",)}, {"labels": ("b",)}),
        "regression": ({"value": 1.0}, {"value": 2.0}),
        "pos": ({"tokens": ("t",), "tags": ("a",)}, {"tags": ("b",)}),
    }
    for task, (gold, found) in cases.items():
        pairs = [(Example("t", **gold), Prediction("t", **answer)) for answer in (found, {})]
        assert page(task, pairs).count("<li ") == 2 + (task == "multilabel")
    assert "no dev or test data" in render_page("run", "ner", {}, {"losses": [2.0, None, 1.0]}).decode()


def test_users_text_is_escaped():
    text = page("ner", [*every_kind(HOSTILE), tagged(HOSTILE + "\ud800", [(0, 9, "A")], [], HOSTILE)], HOSTILE)
    assert text.count("<script") == 1 and "<img" not in text and "\u202e" not in text and "{{7*7}}" in text


@pytest.mark.parametrize("kind", ["ner", "pos", "classification", "multilabel", "regression"])
def test_a_run_and_evaluate_write_the_page(toy_run, command, tmp_path, kind):
    run, out = toy_run(kind), tmp_path / "page.html"
    status, output, _ = command("evaluate", run, run.parent / "test.jsonl", "--json", "--report", out)
    interval = json.loads(output)["interval"]
    low = f"{interval['low']:.4f}" if kind == "regression" else f"{100 * interval['low']:.2f}"
    assert status == 0 and not list((run / "model").glob("*.html"))
    for text in (html.unescape(path.read_text(encoding="utf-8")) for path in (out, run / "report.html")):
        titles = Counter(title.split()[0] for title in re.findall("<figure>\\s*<h3>(.*?)</h3>", text))
        curves = {"regression": [], "pos": ["Accuracy"]}.get(kind, ["Accuracy", "Precision"])
        assert titles == Counter(["Training", "Dev", "Calibration", *curves]) and f"95% interval {low}" in text
        assert "Model: <b>bert" in text and "stopped early" not in text


def test_the_page_says_that_the_run_stopped_early(toy_run):
    run = toy_run("classification", patience=1)
    training = json.loads((run / "metrics.json").read_text())["training"]
    assert training["updates"] < training["planned_updates"]
    said = f"stopped early, after {training['updates']} of {training['planned_updates']} updates"
    assert said in (run / "report.html").read_text()


def test_a_large_or_tiny_prediction_is_the_models_own_number():
    cases = {
        (700_000.5, 942_506.171): "942,506.17",
        (2.0, 0.0): "0",
        (1e-7, 3.21e-7): "3.21e-07",
        (1e9, 1e9 + 1e-3): "1,000,000,000.001",
    }
    for (gold, found), shown in cases.items():
        assert f'"predicted">{shown}<' in page("regression", [(Example("t", value=gold), Prediction("t", value=found))])
    assert ">unanswered<" in page("regression", [(Example("t", value=1.0), Prediction("t", value=float("nan")))])


def test_coverage_precision_and_slices_are_drawn():
    text = page_of(with_decisions())
    assert "--below 0.9: 25.00% answered, 87.50% of them right" in text
    assert "threshold 0.7: precision 90.00%, recall 40.00%" in text and "for the label c1" in text
    part = with_decisions().report.slices["web"]
    figures = (f"{100 * value:.2f}%" for value in (part.accuracy, *part.interval[1:]))
    assert '<td>web</td><td>30</td><td>{}</td><td class="wraps">{} to {}</td>'.format(*figures) in text


def test_the_page_never_replaces_an_input_or_a_part_of_the_run(toy_run, command):
    run = toy_run("ner")
    data = run.parent / "test.jsonl"
    for out in (data, run / "model" / "page.html", run / "metrics.json"):
        status, _, errors = command("evaluate", run, data, "--report", out)
        assert status == 2 and "another --report" in errors


def test_the_page_needs_no_torch():
    code = "import sys, finetune.workflows.evaluate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
