import json
import subprocess
import sys
from pathlib import Path

import pytest

TEXTS = ["the parcel is late", "win a prize now", "see you at noon", "cheap pills here"]
GOLD = "text,label\n" + "".join(f"{t},{c}\n" for t, c in zip(TEXTS, ["ham", "spam", "ham", "spam"], strict=True))
SENTENCES = "Ann B-PER\nsaw O\nNew B-LOC\nYork I-LOC\n\nIt O\nrained O\n\nBob B-PER\nleft O\n"


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def answers(labels=("ham", "spam", "ham", "ham"), texts=TEXTS, **more):
    return jsonl(*({"text": t, "label": c, "score": 0.9, **more} for t, c in zip(texts, labels, strict=False)))


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    """Score files given as name=content, with _ for the dot: the JSON, or the error."""
    monkeypatch.chdir(tmp_path)

    def score(*flags, **files):
        names = [name.replace("_", ".") for name in files]
        for name, content in zip(names, files.values(), strict=True):
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status, out, err = command("score", *names, *flags, "--json")
        assert status == (0 if out else 2)
        return json.loads(out) if out else err

    return score


def percent(result, *names):
    return [round(100 * result[name], 2) for name in names]


def test_conllevals_own_example(run, shared_data):
    result = run(shared_data / "conlleval" / "ground_truth.txt")
    assert percent(result, "precision", "recall", "f1", "accuracy") == [68.83, 80.83, 74.35, 84.08]
    assert sum(figures["support"] for figures in result["per_label"].values()) == 459


@pytest.mark.parametrize(
    ("name", "f1"),
    [
        ("arcada", 39.98),
        ("drexel_cci", 26.30),
        ("flytxt", 38.35),
        ("mic-cis.txt", 37.06),
        ("sjtu_adapt.txt", 40.42),
        ("spinningbytes.txt", 40.78),
        ("uh_ritual", 41.86),
    ],
)
def test_the_wnut17_submissions(run, shared_data, name, f1):
    result = run(shared_data / "wnut17" / "emerging.test.annotated", shared_data / "wnut17" / "submissions" / name)
    assert (percent(result, "f1"), result["examples"]) == ([f1], 1287)
    assert sum(figures["support"] for figures in result["per_label"].values()) == 1079
    assert any("Words that differ" in note and "1,283" in note for note in result["notes"]) == (name == "mic-cis.txt")


def test_classes_in_two_formats_match_ignoring_case(run):
    result = run(gold_csv=GOLD, out_jsonl=answers(["HAM", "SPAM", "HAM", "HAM"]))
    assert (result["accuracy"], list(result["per_label"])) == (0.75, ["ham", "spam"])


def test_the_golds_columns_and_encoding_are_not_forced_on_the_output_of_predict(run):
    gold = "kind;words\nyes;un café noir\nno;un thé vert\n".encode("latin-1")
    output = '{"text": "un café noir", "label": "yes"}\n{"text": "un thé vert", "label": "yes"}\n'
    flags = "--text-column", "words", "--label-column", "1", "--encoding", "latin-1"
    result = run(*flags, gold_csv=gold, out_jsonl=output)
    assert (result["accuracy"], result["notes"]) == (0.5, ["The model learned nothing: it answers yes everywhere."])


def test_a_copy_of_the_gold_beside_the_predictions_is_not_what_is_scored(run):
    both = GOLD.replace("label\n", "label,prediction\n").replace("am\n", "am,ham\n")
    assert run(gold_csv=GOLD, out_csv=both)["accuracy"] == 0.5
    assert run(out_csv=both)["accuracy"] == 0.5
    assert run("--predicted-column", "3", out_csv=both.replace("prediction", "mine"))["accuracy"] == 0.5
    assert run(gold_jsonl=answers(gold_label="spam"), out_jsonl=answers(gold_label="spam"))["accuracy"] == 0.25


WORDS = {"text": "Ann saw Oslo", "tokens": ["Ann", "saw", "Oslo"]}
ANN, OSLO = {"start": 0, "end": 3, "label": "PER"}, {"start": 8, "end": 12, "label": "LOC"}
ENTITIES = {"tags": ["B-PER", "O", "O"], "spans": [ANN], "gold_tags": ["B-PER", "O", "B-LOC"]}


@pytest.mark.parametrize(
    ("row", "task", "figure", "value"),
    [
        ({"label": "a", "score": 0.9, "gold_label": "b"}, "classification", "accuracy", 0),
        ({"labels": ["a"], "gold_labels": ["a", "b"]}, "multilabel", "recall", 0.5),
        ({"label": 3.5, "gold_label": 3.0}, "regression", "rmse", 0.5),
        ({"spans": [ANN], "gold_spans": [ANN, OSLO]}, "ner", "recall", 0.5),
        ({"spans": [], "gold_spans": [ANN]}, "ner", "recall", 0),
        ({**WORDS, **ENTITIES, "gold_spans": [ANN, OSLO]}, "ner", "recall", 0.5),
        ({**WORDS, "tags": ["N", "N", "N"], "spans": [ANN], "gold_tags": ["N", "V", "N"]}, "pos", "accuracy", 2 / 3),
    ],
)
def test_the_output_of_predict_is_scored_alone(run, row, task, figure, value):
    result = run(out_jsonl=jsonl({"text": "Ann saw Oslo", **row}))
    assert (result["task"], result[figure]) == (task, pytest.approx(value))


def test_one_file_of_parts_of_speech_is_scored_by_accuracy(run):
    assert run(out_conll="ran VBD RBD\nhome NN IN\n\nthe DT DT\nend NN NN\n")["accuracy"] == 0.5


def test_tags_meet_spans_over_text_that_is_spaced_otherwise(run):
    gold = jsonl({"text": "Ann,  in Oslo.", "spans": [ANN, {"start": 9, "end": 13, "label": "LOC"}]})
    assert run(gold_jsonl=gold, out_conll="Ann B-PER\n, O\nin O\nOslo B-LOC\n. O\n")["f1"] == 1


def test_files_may_differ_in_scheme(run):
    bilou = SENTENCES.replace("B-PER", "U-PER").replace("I-LOC", "L-LOC")
    assert percent(run(gold_conll=bilou, out_conll=SENTENCES), "f1", "accuracy") == [100, 100]


def test_unlabelled_gold_is_skipped_in_both_files(run):
    result = run(gold_csv=GOLD.replace("late,ham", "late,"), out_jsonl=answers())
    assert (result["examples"], result["accuracy"]) == (3, pytest.approx(2 / 3))
    assert result["notes"][0] == "Examples with no gold, which were skipped: 1."


def test_a_missing_prediction_is_wrong(run):
    result = run(gold_csv=GOLD, out_jsonl=answers([None, "spam", "ham", "spam"]))
    assert (result["examples"], result["accuracy"]) == (4, 0.75)


def test_a_few_altered_texts_are_counted(run):
    result = run(gold_csv=GOLD, out_jsonl=answers(texts=[*map(str.upper, TEXTS[:3]), "cheap *** here"]))
    assert result["notes"] == ["Texts that differ from the gold's, matched by position: 1 (first: out.jsonl, line 4)."]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (TEXTS[:3], "has 3. The first with no counterpart is gold.csv, line 5"),
        ([TEXTS[0], *TEXTS[2:]], "has 3. out.jsonl, line 2 has 'see you at noon', where gold.csv, line 3"),
        ([*TEXTS[:2], TEXTS[3], TEXTS[2]], "another order: out.jsonl, line 3"),
        (
            [TEXTS[0], "one more", "and another", "yet more"],
            "Most texts (3 of 4) differ from the gold's. out.jsonl, line 2",
        ),
    ],
)
def test_texts_that_do_not_line_up_are_refused(run, texts, message):
    assert message in run(gold_csv=GOLD, out_jsonl=answers(texts=texts))


def test_pairs_that_share_a_first_text_cannot_swap(run):
    rows = [{"text": "a cat sits", "pair": p, "label": c} for p, c in (("it sits", "yes"), ("it runs", "no"))]
    assert "another order" in run(gold_jsonl=jsonl(*rows), out_jsonl=jsonl(*reversed(rows)))


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (SENTENCES.replace("rained O\n", ""), "out.conll, line 6 has 1 words"),
        (SENTENCES.replace("\n\nIt", "\nIt"), "has 3 examples, but out.conll has 2. out.conll, line 1"),
        ("\n\n".join(SENTENCES.strip().split("\n\n")[i] for i in (0, 2, 1)), "another order: out.conll, line 6"),
    ],
)
def test_sentences_that_do_not_line_up_are_refused(run, predicted, message):
    assert message in run(gold_conll=SENTENCES, out_conll=predicted)


def test_offsets_into_another_text_are_refused(run):
    rows = [{"text": text, "spans": [ANN]} for text in ("Ann left", "Bob left", "Eve left", "So Eve left")]
    assert "Spans count characters" in run(gold_jsonl=jsonl(*rows[:3]), out_jsonl=jsonl(*rows[:2], rows[3]))


def test_other_names_for_the_labels_are_refused_until_they_are_named(run):
    gold, output = (
        jsonl(*({"text": f"text {n}", "label": names[n % 2]} for n in range(30))) for names in (("no", "yes"), (0, 1))
    )
    assert "No predicted label" in run(gold_jsonl=gold, out_jsonl=output)
    assert run("--labels", "no,yes", gold_jsonl=gold, out_jsonl=output)["accuracy"] == 1


@pytest.mark.parametrize("files", [{"gold_csv": GOLD}, {"gold_conll": SENTENCES}, {"out_jsonl": answers()}])
def test_one_column_of_labels_is_not_scored_against_itself(run, files):
    assert "Found no predictions beside the gold" in run(**files)


def test_an_empty_file_is_refused(run):
    assert "no examples in out.jsonl" in run(gold_csv=GOLD, out_jsonl="")


def test_predictions_come_through_a_pipe_and_the_table_goes_to_standard_output(tmp_path):
    (tmp_path / "gold.csv").write_text(GOLD)
    words = [sys.executable, "-m", "finetune", "score", tmp_path / "gold.csv", "-"]
    assert subprocess.check_output(words, input=answers(), text=True).startswith("accuracy 75.00")
