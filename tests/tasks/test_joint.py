"""One model for an intent and its slots, from each kind of file that holds both."""

import json
import shutil
from pathlib import Path

import pytest
import transformers

import finetune
from finetune import UserError
from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.metrics.render import render
from finetune.metrics.score import score
from finetune.publishing.hub import plan
from tests import tiny, toys

CASES = Path(__file__).parents[1] / "cases" / "formats"
TEXT = "lost the Clara in Oslo ."
GOLD = [("go", "to Oslo", ((3, 7, "LOC"),)), ("greet", "hi you", ())]
FILES = {
    "offsets.jsonl": '{"text": "to Oslo", "label": "go", "entities": [[3, 7, "LOC"]]}\n'
    '{"text": "hi you", "label": "greet", "entities": []}\n',
    "tags.jsonl": '{"tokens": ["to", "Oslo"], "labels": ["O", "B-LOC"], "intent": "go"}\n'
    '{"tokens": ["hi", "you"], "labels": ["O", "O"], "intent": "greet"}\n',
    "table.csv": "id,utterance,slots,intent\n1,to Oslo,O B-LOC,go\n2,hi you,O O,greet\n",
    "nlu.yml": "nlu:\n- intent: go\n  examples: |\n    - to [Oslo](LOC)\n"
    "- intent: greet\n  examples: |\n    - hi you\n",
}


def gold_of(source, **settings):
    return [(e.label, e.text, e.spans) for e in read_corpus(source, DataConfig(task="joint", **settings)).examples]


@pytest.mark.parametrize("name", FILES)
def test_both_kinds_of_label_are_read_and_written_back(tmp_path, command, name):
    (tmp_path / name).write_text(FILES[name])
    assert gold_of(tmp_path / name) == GOLD
    for copy in ("copy.jsonl", "copy.csv", "copy.json"):
        assert command("data", "convert", tmp_path / name, tmp_path / copy, "--task", "joint")[0] == 0
        assert gold_of(tmp_path / copy) == GOLD


def test_parallel_files_keep_their_task_until_joint_is_asked_for(tmp_path):
    for name, lines in {"seq.in": "to Oslo\nhi you\n", "seq.out": "O B-LOC\nO O\n", "label": "go\ngreet\n"}.items():
        (tmp_path / name).write_text(lines)
    assert gold_of(tmp_path) == GOLD
    unasked = read_corpus(tmp_path, DataConfig())
    assert unasked.task == "ner"
    assert any("--task joint" in note for note in unasked.notes)


def test_massive_has_both():
    assert all(label and spans is not None for label, _, spans in gold_of(CASES / "massive.jsonl"))


@pytest.mark.parametrize("columns", ["domain", "domain,tags", "tags,domain"])
def test_either_column_can_be_named(columns):
    rows = [{"text": "to Oslo", "tags": "O B-LOC", "intent": "go", "domain": "travel"}] * 2
    assert gold_of(rows, label_column=columns)[0] == ("travel", *GOLD[0][1:])


@pytest.mark.parametrize(("kind", "message"), [("ner", "no column of intents"), ("classification", "Check --task")])
def test_data_with_one_kind_of_label_is_refused(kind, message):
    with pytest.raises(UserError, match=message):
        gold_of(toys.rows(kind, 9))


def test_an_intent_and_a_slot_keep_their_own_spellings_and_a_row_needs_both():
    rows = [{"text": "to Oslo", "tags": "O B-city", "intent": intent} for intent in ("City", "City", "", "go")]
    assert [(label, spans[0].label) for label, _, spans in gold_of(rows)] == [("City", "city")] * 2 + [("go", "city")]


def test_the_three_figures():
    gold = [Example("a b", label="x", spans=(Span(0, 1, "S"),))] * 4
    right, wrong = (PredictedSpan(0, 1, "S", "a"),), (PredictedSpan(2, 3, "S", "b"),)
    answers = [("x", right), ("y", right), ("x", right + wrong), ("x", ())]
    report = score("joint", gold, [Prediction("a b", label, spans=spans) for label, spans in answers], interval=True)
    assert (report.accuracy, report.f1, report.exact_match) == (3 / 4, 3 / 4, 1 / 4)
    assert render(report).startswith("exact match 25.00   intent accuracy 75.00   slot F1 75.00")


def test_an_answer_has_a_classifiers_keys_and_a_taggers(toy_run, command):
    row = json.loads(command("predict", toy_run("joint"), "--text", TEXT, "--top-k", 2)[1])
    assert (row["label"], [span["text"] for span in row["spans"]]) == ("bad", ["Clara", "Oslo"])
    assert row["score"] == row["top_k"][0]["score"] > 0.5


def test_a_long_text_and_an_empty_one_get_one_intent_each(toy_run):
    long, empty = finetune.load(toy_run("joint")).predict([" ".join([TEXT] * 60), ""])
    assert (long.label, empty.spans, empty.score) == ("bad", (), pytest.approx(1 / 3))


def test_plain_transformers_gives_the_slots(toy_run):
    folder = toy_run("joint") / "model"
    tag = transformers.pipeline("token-classification", model=folder, aggregation_strategy="first", device="cpu")
    assert [span["entity_group"] for span in tag(TEXT)] == ["PER", "LOC"]


def test_score_repeats_evaluate_and_never_takes_an_answer_for_the_gold(toy_run, command, tmp_path):
    rows = toys.rows("joint", 20, 7)
    test = toys.write(tmp_path / "test.jsonl", [row | {"intent": "other"} for row in rows[:10]] + rows[10:])
    command("predict", toy_run("joint"), test, "--out", tmp_path / "out.jsonl")
    expected = json.loads(command("evaluate", toy_run("joint"), test, "--json", "--report", tmp_path / "r.html")[1])
    assert expected["accuracy"] < 0.9 < expected["f1"]
    for files in ([tmp_path / "out.jsonl"], [test, tmp_path / "out.jsonl"]):
        found = json.loads(command("score", *files, "--task", "joint", "--json")[1])
        assert [found[key] for key in ("exact_match", "f1", "intents")] == [
            expected[key] for key in ("exact_match", "f1", "intents")
        ]
    page = (tmp_path / "r.html").read_text()
    assert page.count('<span class="tag">wrong label</span>') == round(20 * (1 - expected["accuracy"]))
    assert "intent accuracy" in page


def test_the_card_has_both_and_a_push_needs_the_intents_head(toy_run, tmp_path):
    card = (toy_run("joint") / "model/README.md").read_text()
    assert card.index("## Slots") < card.index("`PER`") < card.index("## Intents") < card.index("`good`")
    run = shutil.copytree(toy_run("joint"), tmp_path / "run")
    assert "extra_heads.safetensors" in plan(run, "tester/model").files
    (run / "model/extra_heads.safetensors").unlink()
    for use in (lambda: plan(run, "tester/model"), lambda: finetune.load(run)):
        with pytest.raises(UserError, match=r"extra_heads\.safetensors"):
            use()


def test_redact_hides_the_slots(toy_run, command, tmp_path):
    (tmp_path / "a.txt").write_text(TEXT + "\n")
    assert command("redact", toy_run("joint"), tmp_path / "a.txt")[1] == "lost the [PER] in [LOC] .\n"


def test_a_later_run_keeps_each_intent_by_its_name(toy_run, tmp_path):
    rows = [*toys.rows("joint", 12), toys.rows("joint", 1)[0] | {"intent": "a new one"}]
    model = finetune.train(model=toy_run("joint"), train=rows, task="joint", learning_rate=0, epochs=1, out=tmp_path)
    assert [answer.label for answer in model.predict([TEXT, TEXT.replace("lost", "won")])] == ["bad", "good"]
    with pytest.raises(UserError, match="forget them: bad"):
        kept = [row for row in rows if row["intent"] != "bad"]
        finetune.train(model=toy_run("joint"), train=kept, task="joint", out=tmp_path.with_suffix(".again"))


def test_numbered_intents_come_back_as_numbers(encoder, tmp_path):
    rows = [row | {"intent": len(row["intent"])} for row in toys.rows("joint", 20)]
    model = finetune.train(model=encoder(), train=rows, test=rows[:5], task="joint", epochs=1, out=tmp_path)
    assert model.predict(TEXT)[0].label in (3, 4, 5)
    assert tiny.metrics_of(tmp_path)["test"]["examples"] == 5


def test_a_simpler_model_says_that_it_cannot(tmp_path):
    with pytest.raises(UserError, match=r"hmm cannot do joint\. Give --model an encoder\.$"):
        finetune.train(model="hmm", train=toys.rows("joint", 9), task="joint", out=tmp_path)


def test_a_row_with_no_key_for_slots_has_none():
    rows = [{"text": "to Oslo", "intent": "go", "entities": [[3, 7, "LOC"]]}, {"text": "hi you", "intent": "greet"}]
    assert gold_of(rows) == GOLD


def test_a_comment_gives_the_intent_of_a_column_files_sentence(tmp_path):
    (tmp_path / "a.conll").write_text("# intent = go\nto\tO\nOslo\tB-LOC\n\n# intent: greet\nhi\tO\nyou\tO\n")
    assert gold_of(tmp_path / "a.conll") == GOLD


def test_another_column_is_taken_for_the_intents_only_when_it_is_named():
    rows = [row | {"source": "ab"[number % 2]} for number, row in enumerate(toys.rows("ner", 20))]
    with pytest.raises(UserError, match="If column source holds them"):
        gold_of(rows)
    assert gold_of(rows, label_column="source")[1][0] == "b"


def test_a_review_does_not_pass_unseen_intents_as_checked(toy_run, command, tmp_path):
    command("predict", toy_run("joint"), "--text", TEXT, "--out", tmp_path / "out.jsonl")
    status, _, err = command("label", "review", tmp_path / "out.jsonl", "--out", tmp_path / "review.csv")
    assert status == 2
    assert "both intents and slots" in err
