import json
import random
from itertools import combinations
from statistics import fmean

import pytest
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score

_DRAW = random.Random(0)
_TRUTH = _DRAW.choices(["spam", "ham", "other"], k=40)
# None is an item that the rater left out.
VOTES = {name: [_DRAW.choice([label] * 4 + ["spam", "ham", None]) for label in _TRUTH] for name in ("x", "y", "z")}


@pytest.fixture
def agree(command):
    def run(*words):
        status, out, err = command("data", "agreement", *words, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


def _files(save, keys):
    rows = {
        name: [{"id": n, "text": f"note number {n}", "label": label} for n, label in enumerate(labels) if label]
        for name, labels in VOTES.items()
    }
    shuffled = {name: random.Random(name).sample(own, len(own)) for name, own in rows.items()}
    return [save(f"{name}.jsonl", [{key: row[key] for key in keys} for row in own]) for name, own in shuffled.items()]


def _wide(save, header, start):
    rows = (
        start.format(n=n) + ",".join(v or "" for v in votes)
        for n, votes in enumerate(zip(*VOTES.values(), strict=True))
    )
    return [save("all.csv", "\n".join([header, *rows]))]


def _long(save):
    rows = (f"{n},note number {n},{name},{label or ''}" for name in VOTES for n, label in enumerate(VOTES[name]))
    return [save("all.csv", "\n".join(["id,text,annotator,label", *rows]))]


def _label_studio(save):
    def annotation(name, label):
        result = {"from_name": "kind", "type": "choices", "value": {"choices": [label]}}
        return {"completed_by": name, "was_cancelled": not label, "result": [result] if label else []}

    annotations = [[annotation(name, VOTES[name][n]) for name in ("xyz", "zxy")[n % 2]] for n in range(40)]
    tasks = [{"id": n, "data": {"text": f"note {n // 2}"}, "annotations": own} for n, own in enumerate(annotations)]
    return [save("export.json", json.dumps(tasks))]


@pytest.mark.parametrize(
    "write",
    [
        lambda save: _files(save, ["id", "text", "label"]),
        lambda save: _files(save, ["text", "label"]),
        lambda save: _files(save, ["id", "label"]),
        lambda save: _wide(save, "id,text,lang,x,y,z", "{n},note number {n},en,"),
        lambda save: _wide(save, "id,x,y,z", "{n},"),
        _long,
        _label_studio,
    ],
)
def test_kappa_is_that_of_scikit_learn_in_every_layout(agree, save, write):
    result = agree(*write(save))
    shared = {
        (one, other): list(
            zip(*(both for both in zip(VOTES[one], VOTES[other], strict=True) if all(both)), strict=True)
        )
        for one, other in combinations(VOTES, 2)
    }
    assert {tuple(p["raters"]): (p["items"], p["cohen_kappa"], p["score"]) for p in result["pairs"]} == {
        raters: pytest.approx((len(both[0]), cohen_kappa_score(*both), accuracy_score(*both)))
        for raters, both in shared.items()
    }
    assert result["cohen_kappa"] == pytest.approx(fmean(cohen_kappa_score(*both) for both in shared.values()))
    assert len(result["disputed"]) == sum(len({*votes} - {None}) > 1 for votes in zip(*VOTES.values(), strict=True))


def test_the_published_kappas(agree, shared_data):
    result = agree(shared_data / "hausa_raters" / "hausa.txt")
    assert [round(pair["cohen_kappa"], 6) for pair in result["pairs"]] == [0.990602, 0.987665, 0.985759]


def test_spans_are_matched_exactly(agree, save):
    one = [{"text": "Ann Lee left Rome", "spans": [[0, 7, "PER"], [13, 17, "LOC"]]}, {"text": "No one", "spans": []}]
    other = [one[1], {"text": "Ann Lee left Rome", "spans": [[0, 3, "per"], [13, 17, "LOC"]]}, {"text": "Unseen"}]
    result = agree(save("a.jsonl", one), save("b.jsonl", other))
    tags = [["B-PER", second, "O", "B-LOC", "O", "O"] for second in ("I-PER", "O")]
    assert (result["span_f1"], result["skyline"]) == (0.5, {"metric": "f1", "value": 0.5})
    assert result["cohen_kappa"] == pytest.approx(cohen_kappa_score(*tags))
    [dispute] = result["disputed"]
    assert {name: span["text"] for name, [span] in dispute["answers"].items()} == {"a": "Ann Lee", "b": "Ann"}


def test_tag_schemes_may_differ(agree, save):
    one, other = "Ann B-PER\nLee I-PER\nleft O\n\nRome B-LOC\n", "Ann B-PER\nLee E-PER\nleft O\n\nRome S-LOC\n"
    assert agree(save("a.conll", one), save("b.conll", other))["cohen_kappa"] == 1


def test_word_tags(agree, save):
    result = agree(save("a.conll", "the DET DET\ncat NOUN VERB\nran VERB VERB\n\na DET DET\ndog NOUN NOUN\n"))
    expected = cohen_kappa_score(list("DNVDN"), list("DVVDN"))
    assert (result["task"], result["cohen_kappa"], result["skyline"]["value"]) == ("pos", pytest.approx(expected), 0.8)
    assert result["disputed"][0]["answers"]["column 3"] == [{"word": 2, "label": "VERB", "text": "cat"}]


def test_several_labels(agree, save):
    draw = random.Random(0)
    flags = [[[draw.random() < 0.4 for _ in "abc"] for _ in range(30)] for _ in range(2)]
    names = [[[name for name, flag in zip("abc", row, strict=True) if flag] for row in own] for own in flags]
    rows = [{"text": f"note {n}", "first": names[0][n], "second": names[1][n]} for n in range(30)]
    result = agree(save("a.jsonl", rows), "--raters", "first,second", "--task", "multilabel")
    kappas = [cohen_kappa_score(*([row[label] for row in own] for own in flags)) for label in range(3)]
    assert result["cohen_kappa"] == pytest.approx(fmean(kappas))
    assert result["skyline"]["value"] == pytest.approx(f1_score(*flags, average="macro"))


def test_a_scale_has_quadratic_weights(agree, save):
    one, other = [1, 2, 3, 4, 5, 3, 2], [1, 3, 3, 5, 2, 4, 2]
    rows = [{"text": f"note {n}", "rater_1": a, "rater_2": b} for n, (a, b) in enumerate(zip(one, other, strict=True))]
    result = agree(save("a.jsonl", rows), "--task", "regression")
    assert result["cohen_kappa"] == pytest.approx(cohen_kappa_score(one, other, weights="quadratic"))
    assert (result["skyline"]["metric"], result["disputed"][0]["text"]) == ("pearson", "note 4")


def test_kappa_is_undefined_for_one_label(agree, save):
    assert (
        agree(*(save(name, "text,label\ngood day,yes\nfine day,yes\n") for name in ("a.csv", "b.csv")))["cohen_kappa"]
        is None
    )


def test_a_text_with_two_answers_is_not_matched_by_position(agree, save):
    one, other = "text,label\nok then,yes\nok then,no\nfine day,yes\n", "text,label\nfine day,yes\nok then,no\n"
    assert agree(save("a.csv", one), save("b.csv", other))["items"] == 1


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (["id,text,label\n1,good day,yes\n", "id,text,label\n1,bad day,no\n"], "The id 1 is 'good day'"),
        (["text,label\ngood day,yes\n", "text,label\nbad day,no\n"], "No item has labels from two"),
        (["label,note\nyes,a\n", "label,note\nno,a\n"], "neither texts nor a column id"),
        (["text,label\ngood day,yes\nbad day,no\n"], "no two raters"),
    ],
)
def test_what_cannot_be_matched_is_an_error(command, save, contents, words):
    status, _, err = command("data", "agreement", *(save(f"{n}.csv", content) for n, content in enumerate(contents)))
    assert (status, words in err) == (2, True), err
