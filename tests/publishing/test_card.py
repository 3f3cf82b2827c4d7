import ast
import dataclasses
import html
import re

import pytest
from huggingface_hub import ModelCard
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from finetune.metrics.report import LabelScore, Report
from finetune.models.metadata import ModelMetadata, write_metadata
from finetune.publishing.hub import push
from finetune.publishing.model_card import CardData, write_card
from finetune.tasks.ner import Ner

PER_LABEL = {"city": LabelScore(0.5, 0.25, 1 / 3, 1200), "only in the test file": LabelScore(0, 0, 0, 1)}
REPORT = Report("ner", 40, precision=0.5, recall=0.25, f1=1 / 3, per_label=PER_LABEL, notes=("/data/test.conll",))
FACTS = CardData(
    task="ner",
    labels=("city", "person"),
    base_model="distilbert/distilbert-base-cased",
    pairs=False,
    crf=True,
    scheme="bio",
    window=128,
    examples=3000,
    settings={"learning_rate": 5e-5, "crf": True},
    scores={"dev": dataclasses.replace(REPORT, f1=0.75), "test": REPORT},
    on_sample=False,
)


def card_in(folder, **changes):
    write_card(dataclasses.replace(FACTS, **changes), folder)
    return (folder / "README.md").read_text(encoding="utf-8")


def python_blocks(card):
    return [token.content for token in MarkdownIt().parse(card) if token.info == "python"]


def test_the_hubs_parser_reads_the_metadata(tmp_path):
    data = ModelCard(card_in(tmp_path)).data
    assert (data.pipeline_tag, data.library_name) == ("token-classification", "transformers")
    assert data.base_model == FACTS.base_model
    results = {(result.dataset_split, result.metric_type): result.metric_value for result in data.eval_results}
    assert (results["dev", "f1"], results["test", "f1"], results["test", "recall"]) == (0.75, 0.3333, 0.25)


def test_the_card_gives_scores_labels_and_settings_and_nothing_of_the_data(tmp_path):
    card = card_in(tmp_path)
    assert "| test | 40 | 0.5000 | 0.2500 | 0.3333 |" in card
    assert "| `city` | 0.5000 | 0.2500 | 0.3333 | 1,200 |" in card
    assert "| `person` | – | – | – | 0 |" in card
    assert "| `learning_rate` | `5e-05` |" in card
    for private in ("only in the test file", "test.conll", str(tmp_path), "pip install"):
        assert private not in card


def test_the_card_claims_only_what_is_so(tmp_path):
    card = card_in(tmp_path, base_model=None, scores={}, crf=False)
    assert ModelCard(card).data.to_dict().keys() == {"library_name", "pipeline_tag", "tags"}
    assert "CRF" not in card
    assert "no benchmark" not in card
    sample = ModelCard(card_in(tmp_path, on_sample=True))
    assert "no benchmark" in sample.text
    assert "no benchmark" in sample.data.eval_results[0].dataset_name


def test_a_regression_card_has_its_own_metrics(tmp_path):
    scores = {"test": Report("regression", 9, pearson=0.9, spearman=0.8, rmse=1.5)}
    data = ModelCard(card_in(tmp_path, task="regression", labels=(), crf=False, scheme=None, scores=scores)).data
    assert data.pipeline_tag == "text-classification"
    results = {result.metric_type: result.metric_value for result in data.eval_results}
    assert results == {"pearsonr": 0.9, "spearmanr": 0.8, "rmse": 1.5}


@settings(max_examples=50)
@given(label=st.text("a1é _*`|\\<>&;#[]()!{}%$~:/.-'\"", min_size=1).filter(lambda label: label == label.strip()))
@example(label="<img src=x onerror=alert(1)>")
@example(label="{{ 7 * 7 }} {% raw %}")
@example(label="[a](https://example.org) a\\|b")
@example(label="x\n---\n```python\nraise SystemExit\n```")
def test_a_label_stays_text(tmp_path_factory, label):
    card = ModelCard(card_in(tmp_path_factory.mktemp("card"), labels=[label]))
    page = MarkdownIt().enable("table").render(card.text)
    cell = re.search(r"<td><code>([^<]*)</code></td>\n<td>–</td>", page)[1]
    assert html.unescape(cell) == label.replace("\n", "\\n")
    assert len(python_blocks(card.text)) == 2
    assert not re.search(r"\{\{|\{%|\$", card.text)


@pytest.fixture
def plain_usage(tmp_path, monkeypatch, capsys, save_checkpoint):
    """Run a card's transformers example inside its model's folder, and give what it prints."""

    def run(outputs, **changes):
        save_checkpoint(tmp_path, outputs, tags_words=changes["task"] in ("ner", "pos"))
        monkeypatch.chdir(tmp_path)
        ours, plain = python_blocks(card_in(tmp_path, **changes))
        ast.parse(ours)
        exec(plain, {})
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("pairs", [False, True])
def test_the_classification_example_prints_one_label(plain_usage, pairs):
    [answer] = ast.literal_eval(plain_usage(["no", "yes"], task="classification", pairs=pairs))
    assert answer["label"] in ("no", "yes")


def test_the_multilabel_example_prints_independent_probabilities(plain_usage):
    [answers] = ast.literal_eval(plain_usage(["a", "b", "c"], task="multilabel"))
    assert [answer["score"] for answer in answers] == pytest.approx([0.5] * 3, abs=0.05)  # logits are near 0


def test_the_regression_example_prints_the_raw_value(plain_usage):
    [answer] = ast.literal_eval(plain_usage(["value"], task="regression", pairs=True))
    assert answer["score"] == pytest.approx(0, abs=0.05)


def test_the_span_example_prints_whole_words(plain_usage):
    assert "'entity_group': 'city', " in (printed := plain_usage(["B-city"], task="ner"))
    assert "'word': 'Lisbon'" in printed


@pytest.mark.parametrize(("task", "scheme", "tag"), [("pos", None, "NOUN"), ("ner", "bioes", "S-city")])
def test_the_word_example_keeps_neighbours_with_one_tag_apart(plain_usage, task, scheme, tag):
    lines = plain_usage([tag], task=task, scheme=scheme).splitlines()
    assert lines[:3] == [f"The {tag}", f"new {tag}", f"library {tag}"]
    assert len(lines) == 9


def test_a_push_names_the_repository_and_keeps_the_users_edits(hub, tmp_path, save_checkpoint, capsys):
    save_checkpoint(tmp_path, ["B-city"], tags_words=True)
    write_metadata(tmp_path, ModelMetadata(Ner(("B-city",))))
    edited = card_in(tmp_path) + '\nMy own words, where\nmodel = "."\n'
    (tmp_path / "README.md").write_text(edited, encoding="utf-8")
    push(tmp_path, "tester/cities")
    uploaded = hub.repositories["tester/cities"].files["README.md"].decode()
    assert uploaded == edited.replace('model = "."', 'model = "tester/cities"', 2)
    assert (tmp_path / "README.md").read_text(encoding="utf-8") == edited
    exec(python_blocks(uploaded)[1], {})
    assert "'word': 'Lisbon'" in capsys.readouterr().out
