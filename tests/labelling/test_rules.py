import json
import random
import re
from pathlib import Path

import pytest

import finetune
from finetune.labelling.phrases import PhraseMatcher, Words
from finetune.labelling.rules import parse

ROOT = Path(__file__).parents[2]
SHOP = """\
task: classification
rules:
  - {label: refund, keywords: [refund, money back]}
  - {label: delivery, keywords: [parcel]}
  - {label: delivery, patterns: ['late\\b'], name: late}
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    lines = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
    Path(name).write_text(lines, encoding="utf-8")
    return name


def load(rules):
    return finetune.load(write("rules.yaml", rules))


def spans(model, text):
    return [(span.text, span.label) for span in model.predict(text)[0].spans]


@pytest.fixture
def label(command):
    def run(rules, rows, *flags):
        rows = [{"text": row} if isinstance(row, str) else row for row in rows]
        words = (
            write("rules.yaml", rules),
            write("pool.jsonl", rows),
            "--out",
            "out.jsonl",
            "--overwrite",
            "--json",
            *flags,
        )
        status, out, err = command("label", "rules", *words)
        assert status == 0, err
        return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()], json.loads(out)

    return run


@pytest.mark.parametrize(
    ("keyword", "text", "found"),
    [
        ("art", "a party, a cart, ART!", ["ART"]),
        ("money back", "Money\n  back, moneyback", ["Money\n  back"]),
        ("C++", "C, or c++.", ["c++"]),
        ("won", "I won't say who won", ["won"]),
        ("can't", "I can’t", ["can’t"]),
        ("refund", "#refund now", ["refund"]),
        ("straße", "ßß STRASSE", ["STRASSE"]),
        ("istanbul", "İİ İstanbul", ["İstanbul"]),
        ("café", "cafe\u0301 cafe", ["cafe\u0301"]),
        ("кот", "Кот и котлета", ["Кот"]),
        ("कम", "कमी कम", ["कम"]),
        ("退款", "我要退款了", ["退款"]),
        ("iPhone", "我的ｉＰｈｏｎｅ坏了", ["ｉＰｈｏｎｅ"]),
        ("コーヒー", "コーヒー2杯", ["コーヒー"]),
        ("가방", "아버지가 방에 가방을", ["가방"]),
        ("เงิน", "คืนเงินด้วย", ["เงิน"]),
    ],
)
def test_keywords_are_whole_words_in_any_script(keyword, text, found):
    model = load(f'task: ner\nrules: [{{label: X, keywords: ["{keyword}"]}}]')
    assert spans(model, text) == [(words, "X") for words in found]


def test_phrases_agree_with_one_long_regular_expression():
    rng = random.Random(0)

    def words(most):
        return " ".join(rng.choices(["a", "ab", "b", "ba"], k=rng.randint(1, most)))

    for _ in range(200):
        entries, text, phrases = [words(3) for _ in range(4)], words(20), PhraseMatcher(True)
        for entry in entries:
            phrases.add(entry, "owner")
        pattern = rf"\b({'|'.join(sorted(entries, key=len, reverse=True))})\b"
        assert [bounds for _, bounds in phrases.find(Words(text))] == [m.span() for m in re.finditer(pattern, text)]


def test_votes_ties_and_the_report(label):
    texts = ["refund refund refund: parcel late", "refund my parcel", "hello", "", "money back"]
    rows, report = label(SHOP, [{"id": f"t{n}", "text": text, "shop": n} for n, text in enumerate(texts)])
    assert [row.get("label") for row in rows] == ["delivery", None, None, None, "refund"]
    assert rows[1] == {"id": "t1", "text": texts[1], "shop": 1}
    assert (rows[0]["label_source"], rows[0]["score"], rows[0]["shop"]) == ("rules:rules", 0.5, 0)
    assert [report[key] for key in ("matched", "labelled", "conflicts", "ties", "coverage")] == [3, 2, 2, 1, 0.4]
    assert [(rule["texts"], rule["conflicts"]) for rule in report["rules"]] == [(3, 2), (2, 2), (1, 1)]


def test_gold_weighs_the_rules_and_a_copy_keeps_the_weights(label):
    gold = [("refund", "refund")] * 4 + [("parcel", "delivery"), ("parcel", "refund")] + [("late", "refund")] * 3
    write("gold.jsonl", [{"text": text, "label": name} for text, name in gold])
    write("words.txt", "\ufeffrefund\r\n\r\n")
    rules = SHOP.replace("keywords: [refund, money back]", "gazetteer: words.txt") + "  - {label: no, keywords: 007}"
    rows, report = label(rules, ["refund my parcel", "late"], "--gold", "gold.jsonl", "--weighted", "new/w.yaml")
    assert [(rule["precision"], rule["weight"]) for rule in report["rules"]] == [(1, 5), (0.5, 1), (0, 0), (None, 1)]
    assert [row.get("label") for row in rows] == ["refund", None]
    assert Path("rules.yaml").read_text() == rules
    answers = finetune.load("new/w.yaml").predict(["refund my parcel", "late", "007"])
    assert [(a.label, a.score) for a in answers] == [("refund", 5 / 7), (None, None), ("no", 0.5)]


def test_labels_that_are_there_are_kept(label, command):
    rows = [{"text": "refund"}] * 1001 + [{"text": "parcel", "label": "refund"}]
    assert label(SHOP, rows)[0][-1] == {"text": "parcel", "label": "refund", "id": 1002}
    last = label(SHOP, rows, "--relabel")[0][-1]
    assert (last["label"], last["gold_label"]) == ("delivery", "refund")
    status, _, err = command("label", "rules", "rules.yaml", write("all.jsonl", rows[-1:]))
    assert status == 2 and "--relabel" in err


def test_the_default_is_the_models_answer_and_a_label_only_of_complete_rules(label):
    rules, texts = SHOP + "default: other\n", ["hello", "refund my parcel"]
    assert [row.get("label") for row in label(rules, texts)[0]] == [None, None]
    assert [row.get("label") for row in label(rules + "complete: yes", texts)[0]] == ["other", None]
    model = load(rules)
    assert [(answer.label, sure) for answer, sure in model.with_certainty(model.inputs(texts))] == [("other", 0)] * 2


def test_an_abstention_is_scored_as_wrong():
    gold = [{"text": "refund", "label": "refund"}, {"text": "hello", "label": "delivery"}]
    report = load(SHOP).evaluate(gold)
    assert (report.accuracy, report.precision, report.recall) == (0.5, 1, 0.5)


def test_several_labels(label):
    rows, report = label(SHOP.replace("classification", "multilabel"), ["refund my parcel", "hello"])
    assert [row.get("labels") for row in rows] == [["delivery", "refund"], None] and report["conflicts"] == 0
    assert finetune.load("rules.yaml").predict("hello")[0].labels == ()


NAMES = """\
task: ner
rules:
  - {label: LOC, gazetteer: [New York, York, Washington, Jordan], weight: 2}
  - {label: ORG, gazetteer: [New York Times]}
  - {label: PER, gazetteer: [Washington], weight: 2}
  - {label: PER, patterns: ['Mr(?P<span> \\w+)', 'x*']}
"""


def test_the_longest_span_wins_and_then_the_heaviest(label):
    texts = ["The New York Times in New York", "Mr Jordan and Mr Li", "Washington or York", "nothing"]
    model = load(NAMES)
    assert [spans(model, text) for text in texts] == [
        [("New York Times", "ORG"), ("New York", "LOC")],
        [("Jordan", "LOC"), ("Li", "PER")],
        [("York", "LOC")],
        [],
    ]
    assert ["spans" in row for row in label(NAMES, texts)[0]] == [True, True, False, False]
    assert [row.get("spans") for row in label(NAMES + "complete: true", texts)[0][2:]] == [None, []]


def test_spans_cover_the_words_that_were_given():
    answer = load(NAMES).predict([["in", "New", "York-bound", "trains"]])[0]
    assert answer.tags == ("O", "B-LOC", "I-LOC", "O") and answer.spans[0].text == "New York-bound"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("  - label: a\n    keyword: [x]", "line 4: there is no key named keyword here. Did you mean keywords?"),
        ("  - label: a\n    keywords: [x]\n    label: b", "line 5: label is given twice"),
        ("  - label: a", "line 3: the rule a has nothing to match"),
        ("  - keywords: [x]", "line 3: an entry of rules has no label"),
        ("  - {label: a, patterns: ['(']}", "line 3: this is not a regular expression"),
        ('  - {label: a, patterns: ["\\bx"]}', "single quotes"),
        ("  - label: a\n    keywords: x, y", "line 4: several keywords make a list"),
        ("  - label: a\n    keywords:\n      - #x", "is empty"),
        ("  - {label: a, gazetteer: gone.txt}", "there is no file gone.txt"),
        ("  - {label: a, keywords: x, weight: nan}", "weight takes a number"),
        ("  - {label: a, keywords: x}\n  - {label: A, keywords: y}", "line 4: the label A is spelled a"),
        ("  - [", "not valid YAML"),
    ],
)
def test_mistakes_in_the_file(rule, message):
    with pytest.raises(finetune.UserError, match=re.escape(message)):
        load(f"task: classification\nrules:\n{rule}\n")


def test_a_runaway_pattern_is_named(monkeypatch):
    monkeypatch.setattr(parse, "_PATTERN_SECONDS", 0.02)
    with pytest.raises(finetune.UserError, match=r"rules\.yaml, line 2: the pattern ran"):
        load("task: ner\nrules: [{label: X, patterns: ['(a|aa)+$']}]").predict("a" * 80 + "!")


@pytest.mark.parametrize(
    "flags", ["--out pool.jsonl", "--out ./gold.jsonl", "--out rules.yaml", "--out words.txt", "--weighted rules.yaml"]
)
def test_no_input_is_written_over(command, flags):
    write("rules.yaml", "task: classification\nrules: [{label: a, gazetteer: words.txt}]")
    write("words.txt", "x"), write("pool.jsonl", [{"text": "x"}]), write("gold.jsonl", [{"text": "x", "label": "a"}])
    status, _, err = command("label", "rules", "rules.yaml", "pool.jsonl", "--gold", "gold.jsonl", *flags.split())
    assert status == 2 and "is the input" in err


@pytest.mark.parametrize(
    ("rules", "data"), [("rules.yaml", "classifier/test.csv"), ("span-rules.yaml", "ner/test.conll")]
)
def test_the_examples_label_the_samples_and_the_output_is_read_back(command, rules, data):
    rules, data = ROOT / "docs/examples" / rules, ROOT / "recipes/samples" / data
    report = json.loads(command("label", "rules", rules, data, "--relabel", "--out", "out.jsonl", "--json")[1])
    assert json.loads(command("data", "check", "out.jsonl", "--json")[1])[0]["labels"] == report["labels"]
    scored = json.loads(command("score", data, "out.jsonl", "--json")[1])
    evaluated = json.loads(command("evaluate", rules, data, "--json")[1])
    assert scored["f1"] == evaluated["f1"] > 0.2


CARDS = "task: classification\nrules: [{label: card, keywords: [card]}]"


def test_a_column_that_only_looks_like_labels_can_be_passed_over(label, command):
    pool = [{"text": "my card", "Category": "web"}, {"text": "hello", "Category": "app"}]
    status, _, said = command("label", "select", write("pool.jsonl", pool), "--count", 1)
    assert status == 2 and "Column Category is taken for labels" in said
    gold = write("gold.jsonl", [{"text": "a card", "label": "card"}])
    rows, _ = label(CARDS, pool, "--label-column", "none", "--gold", gold)
    assert [(row.get("label"), row["input_Category"]) for row in rows] == [("card", "web"), (None, "app")]


def test_ids_are_the_files_own_and_a_position_never_repeats_one(label):
    rows, _ = label(CARDS, [{"text": "a", "ID": "2"}, {"text": "b"}, {"text": "c"}])
    assert [row["id"] for row in rows] == ["2", "row 2", 3]


def test_gold_beside_no_answer_keeps_its_source(command):
    gold = write("gold.jsonl", [{"text": text, "label": "card", "label_source": "llm:m"} for text in ("card", "other")])
    assert command("predict", write("rules.yaml", CARDS), gold, "--out", "out.jsonl")[0] == 0
    assert "gold: 2 of 2 examples are model-labelled" in "".join(command("score", "out.jsonl", "out.jsonl")[1:])


@pytest.mark.parametrize(
    "step",
    [
        ["rules", "rules.yaml"],
        ["llm", "prompt.yaml", "--endpoint", "http://127.0.0.1:9/v1", "--cache", "cache", "--max-requests", "0"],
    ],
)
def test_a_reviewed_file_is_not_replaced_unasked(command, step):
    write("prompt.yaml", "task: classification\nmodel: any\nlabels: [refund, delivery]\n")
    write("rules.yaml", SHOP)
    before = Path(write("reviewed.jsonl", [{"text": "my parcel", "label": "refund"}])).read_bytes()
    status, _, errors = command("label", *step, write("pool.txt", "my parcel\n"), "--out", "reviewed.jsonl")
    assert status == 2 and "--overwrite" in errors
    assert Path("reviewed.jsonl").read_bytes() == before
