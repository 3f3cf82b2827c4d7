"""The page's numbers against the output of `evaluate` and `predict`, for every task."""

import html
import json
import random
import re
from collections import Counter

import pytest

from tests import toys

TITLES = {"F1": "f1", "slot F1": "f1", "intent accuracy": "accuracy", "macro F1": "macro_f1"}
TITLES |= {"exact match": "exact_match", "calibration error, 0 to 1": "calibration_error"}


def parts(markup, tag, attributes="[^>]*"):
    return re.findall(rf"<{tag}\b{attributes}>(.*?)</{tag}>", markup, re.DOTALL)


def words(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup)).strip()


def about(shown):
    """What the text of a number stands for: anything that rounds to it."""
    digits, scale = shown.removesuffix("%").replace(",", ""), 100 if shown.endswith("%") else 1
    return pytest.approx(float(digits) / scale, rel=1e-14, abs=0.501 * 10 ** -len(digits.partition(".")[2]) / scale)


def spoiled(kind):
    """Rows of which half have wrong gold, so that a good model makes mistakes of every kind."""
    rng, rows = random.Random(0), toys.rows(kind, 60, 1)
    for row, other in zip(rows[::2], toys.rows(kind, 30, 2), strict=True):
        row |= {key: other[key] for key in ("label", "labels", "intent") if key in row}
        if "tags" in row:
            row["tags"][rng.randrange(len(row["tags"]))] = rng.choice(["ADP", "X"] if kind == "pos" else ["O", "B-LOC"])
        if "spans" in row:
            row["spans"] = [row["spans"][0] | {"label": "PER"}]
    return rows


@pytest.fixture(params=toys.KINDS)
def outputs(request, toy_run, command, tmp_path):
    """The page, the scores, and each row with its prediction."""
    run, rows = toy_run(request.param), spoiled(request.param)
    data, page = toys.write(tmp_path / "data.jsonl", rows), tmp_path / "page.html"
    scores = json.loads(command("evaluate", run, data, "--json", "--report", page)[1])
    flags = ("--top-k", 3) if request.param == "multilabel" else ()
    answers = map(json.loads, command("predict", run, data, *flags)[1].splitlines())
    return page.read_text(encoding="utf-8"), scores, list(zip(rows, answers, strict=True))


def test_every_number_is_that_of_evaluate_or_predict(outputs):
    page, scores, rows = outputs
    sections = dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))
    check_scores(sections["scores"], scores)
    mistakes = [checked_mistake(item, rows) for item in parts(sections["mistakes"], "li")]
    assert mistakes and f"Showing {len(mistakes)} of {len(mistakes)}." in page
    if scores["task"] == "regression":
        assert len(mistakes) == len(rows) == sections["charts"].count('class="faint"')
        return
    intents = scores.get("intents", {}).get("per_label", {})
    labels = scores["per_label"] | {f"intent {name}": own for name, own in intents.items()}
    check_labels(sections["labels"], labels)
    check_matrix(sections["confusions"], labels, scores, rows)
    for label, own in labels.items():
        assert sum(gold == label for gold, _ in mistakes) == round(own["support"] * (1 - own["recall"]))
    dots = re.findall(r"(\d+) right of (\d+)", sections["charts"])
    right = sum(own["support"] * own["recall"] for own in labels.values())
    assert sum(int(hits) for hits, _ in dots) == round(right)
    assert sum(int(count) for _, count in dots) == round(right) + sum(found is not None for _, found in mistakes)


def check_scores(section, scores):
    assert f"{scores['examples']} examples" in section
    scores = scores | {f"f1 of {part} spans": scores[part]["f1"] for part in ("outer", "inner") if part in scores}
    for title, shown in zip(parts(section, "dt"), parts(section, "dd"), strict=True):
        name, (value, *interval) = TITLES.get(title, title.lower().replace(" ", "_")), words(shown).split()
        assert scores.get(name, scores.get(title.lower())) == about(value)
        if interval:
            assert scores["interval"] == {"name": name, "low": about(interval[2]), "high": about(interval[4])}
    assert "95% interval" in section and list(map(words, parts(section, "p"))) == scores["notes"]


def check_labels(section, labels):
    table = [list(map(words, parts(row, "td"))) for row in parts(section, "tr")[1:]]
    shown = {name: [*map(about, filter(None, cells))] for name, *cells in table}
    assert shown == {name: list(own.values()) for name, own in labels.items() if own["support"]}


def check_matrix(section, labels, scores, rows):
    head, *body = parts(parts(section, "table")[0], "tr")
    cells = Counter()
    for row in body:
        for column, cell in zip(parts(head, "th"), parts(row, "td"), strict=True):
            cells[words(parts(row, "th")[0]), words(column)] = int(words(cell) or 0)
    for label, own in labels.items():
        assert cells.pop((label, label)) == round(own["support"] * own["recall"])
    if "confusions" in scores:
        assert +cells == {(own["gold"], own["predicted"]): own["times"] for own in scores["confusions"]}
    elif scores["task"] == "multilabel":
        sets = [
            ({*row["labels"]}, {*answer["labels"]}) for row, answer in rows if {*row["labels"]} != {*answer["labels"]}
        ]
        assert +cells == Counter((a, b) for x, y in sets for a in x - y or ["spurious"] for b in y - x or ["missed"])
    else:
        for label, own in labels.items():
            errors = sum(times for (gold, _), times in cells.items() if gold == label)
            assert errors == round(own["support"] * (1 - own["recall"]))


def checked_mistake(item, rows):
    """Its gold and its predicted label."""
    row, answer = rows[int(re.search(r"data.jsonl, line (\d+)", item)[1]) - 1]
    gold, found = (next(iter(parts(item, "bdi", f' class="{side}"')), None) for side in ("gold", "predicted"))
    weight = about(parts(item, "small", ' class="weight"')[0].split()[-1])
    if "off by" in item:
        assert (row["label"], answer["label"]) == (about(gold), about(found))
        assert abs(row["label"] - answer["label"]) == weight
    elif "labels" in answer:
        probabilities = {own["label"]: own["score"] for own in answer["top_k"]}
        assert (probabilities[found] if found else 1 - probabilities[gold]) == weight
    elif "<mark" not in item:
        assert (answer["label"], answer["score"]) == (found.removeprefix("intent "), weight)
    elif found:  # a missed span has no score in the output of `predict`
        text = parts(item, "mark", ' class="focus"')[-1].partition("<b>")[0]
        assert (text, found, weight) in [(span["text"], span["label"], span["score"]) for span in answer["spans"]]
    return gold, found
