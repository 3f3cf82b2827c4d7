"""A model reads its input as its training data was read, and answers in that data's terms."""

import json
from pathlib import Path

import pandas
import pytest
import yaml

import finetune
from finetune.recipe_files import load_recipe
from finetune.workflows.splits import read_splits
from tests import toys

CASES = Path(__file__).parents[1] / "cases" / "reading"


@pytest.fixture
def train(tmp_path):
    return lambda data, model="naive-bayes", **settings: finetune.train(
        train=data, model=model, out=tmp_path / "run", **settings
    )


@pytest.fixture
def predict(command, tmp_path):
    def run(*words, model=tmp_path / "run"):
        status, output, errors = command("predict", model, *words)
        assert status == 0, errors
        return [json.loads(line) for line in output.splitlines()]

    return run


def test_the_trained_column_is_read_though_another_is_longer(train, predict):
    train(CASES / "drift_train.csv")
    rows = predict(CASES / "drift_new.csv")
    assert [(row["text"], row["label"]) for row in rows] == [
        ("Refund my money please", "refund"),
        ("Parcel not delivered yet", "delivery"),
    ]
    assert predict(CASES / "drift_new.csv", "--text-column", "Summary")[0]["text"].startswith("Ticket")
    assert predict(CASES / "drift_new.csv", "--label-column", "none")[0]["text"] == "Refund my money please"


def test_naming_the_labels_keeps_the_trained_texts(train):
    frame = pandas.read_csv(CASES / "drift_new.csv").assign(truth=["refund", "delivery"])
    assert train(CASES / "drift_train.csv").evaluate(frame, label_column="truth").accuracy == 1


@pytest.mark.parametrize("names", [{"Summary": "Summary"}, {"Summary": "Intro", "Details": "Rest"}])
def test_no_doubtful_column_stands_in_for_the_trained_one(train, names):
    model = train(CASES / "drift_train.csv")
    frame = pandas.read_csv(CASES / "drift_new.csv")[list(names)].rename(columns=names)
    with pytest.raises(finetune.UserError, match=r"were in column Details.*--text-column"):
        model.predict(frame)
    assert len(model.predict(frame, text_column=names["Summary"])) == 2


@pytest.mark.parametrize("name", ["text", "Complaint"])
def test_the_only_column_of_text_stands_in(train, name):
    [answer] = train(CASES / "drift_train.csv").predict([{"id": 7, name: "Refund my money please"}])
    assert answer.label == "refund"


def test_a_position_is_followed_only_where_it_holds_texts(train, predict, tmp_path):
    rows = toys.rows("classification", 30)
    (tmp_path / "a.csv").write_text("".join(f"{row['text']},{row['label']}\n" for row in rows))
    (tmp_path / "b.csv").write_text("".join(f"a{n},{row['text']}\n" for n, row in enumerate(rows)))
    train(tmp_path / "a.csv")
    assert [row["text"] for row in predict(tmp_path / "b.csv")] == [row["text"] for row in rows]


def test_joined_columns_are_all_read_again(command, predict, tmp_path):
    flags = "--text-column", "Summary", "--text-column", "Details", "--model", "naive-bayes"
    assert command("train", "--train", CASES / "drift_train.csv", *flags, "--out", tmp_path / "run")[0] == 0
    assert predict(CASES / "drift_new.csv")[0]["text"].endswith("night shift\nRefund my money please")
    assert load_recipe(tmp_path / "run" / "recipe.yaml", {}).text_column == ("Summary", "Details")
    with pytest.raises(finetune.UserError, match="Summary, Details"):
        finetune.load(tmp_path / "run").predict([{"Details": "Refund my money please"}])


@pytest.mark.parametrize("labels", [(0, 7), (False, True), (0.5, 1.5), ("0", "007")])
def test_labels_come_back_in_their_own_type(train, predict, tmp_path, labels):
    records = [{"text": text, "label": label} for text, label in zip(("we lost", "we won"), labels, strict=True)] * 5
    answers = train(pandas.DataFrame(records), task="classification").predict(["we lost", "we won"])
    assert repr([answer.label for answer in answers]) == repr(list(labels))
    assert answers[0].probabilities[answers[0].label] == answers[0].score
    row = predict(toys.write(tmp_path / "a.jsonl", records), "--top-k", 1)[0]
    assert repr([row["label"], row["gold_label"], row["top_k"][0]["label"]]) == repr([labels[0]] * 3)


def test_lists_of_integers_come_back_so_and_convert_keeps_them(train, command, tmp_path):
    records = [{"text": "we lost", "labels": [3]}, {"text": "we won", "labels": [3, 8]}] * 9
    assert command("data", "convert", toys.write(tmp_path / "a.jsonl", records), tmp_path / "b.jsonl")[0] == 0
    assert train(tmp_path / "b.jsonl").predict("we won")[0].labels == (3, 8)


def test_numbers_keep_the_names_that_they_had_in_training(train):
    model = train(CASES / "multi_hot.jsonl", labels="delivery,billing,staff")
    assert set(model.evaluate(CASES / "multi_hot.jsonl").per_label) == {"delivery", "billing", "staff"}


def test_each_file_of_a_folder_is_a_record(predict, tmp_path):
    rules = {"task": "ner", "rules": [{"label": "PER", "patterns": [r"Anna\s+Karl|Erik Taner"]}]}
    (tmp_path / "names.yaml").write_text(yaml.safe_dump(rules))
    first, second = predict(CASES / "docs", model=tmp_path / "names.yaml")
    assert (first["file"], second["file"], first["spans"][0]["text"]) == ("a.txt", "b.txt", "Anna\nKarl")
    contents = {"letters/test results.txt": "\r\n  Dear Anna\r\nKarl\r\n", "letters/z.txt": "", "notes/1.txt": "Hi\n"}
    for name, content in contents.items():
        (tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / name).write_bytes(content.encode())
    rows = predict(tmp_path / "docs", model=tmp_path / "names.yaml")
    assert ({row["file"]: row["text"] for row in rows}, rows[0]["spans"][0]["start"]) == (contents, 9)
    assert len(predict(tmp_path / "docs" / "letters", model=tmp_path / "names.yaml")) == 2


@pytest.fixture
def files(tmp_path):
    (tmp_path / "parts").mkdir()
    sizes = {"a": 5, "b": 7, "c": 3, "parts/train": 4, "parts/dev": 2}
    return [toys.write(tmp_path / f"{name}.jsonl", toys.rows("classification", n, n)) for name, n in sizes.items()]


def test_repeated_sources_are_all_read(command, files, tmp_path):
    a, b, c, *_ = files
    flags = "--train", a, "--train", b, "--dev", c, "--dev", a, "--test", c, "--test", b
    status, _, errors = command("train", *flags, "--model", "majority", "--out", tmp_path / "run")
    assert status == 0 and "Examples: 12 train, 8 dev, 10 test." in errors
    assert "train: Schema: text in column text; labels in column label." in errors


def test_lists_of_sources_in_a_recipe_and_in_python(files, tmp_path):
    (tmp_path / "mine.yaml").write_text("train: [a.jsonl, parts]\ntest: [c.jsonl]\n")
    python = load_recipe(None, {"train": [files[0], str(tmp_path / "parts")], "test": (files[2],)})
    for recipe in (load_recipe(tmp_path / "mine.yaml", {}), python):
        sizes = {name: len(corpus.examples) for name, corpus in read_splits(recipe).items()}
        assert sizes == {"train": 9, "dev": 2, "test": 3}  # a.jsonl is no dev data


@pytest.mark.parametrize(
    "words",
    [
        "train ner --epochs 1 --epochs 2",
        "data check a.csv --label-column a --label_column=b",
        "data split a.csv --out parts --test 0.1 --test 0.2",
        "predict run a.csv --out a.jsonl --out b.jsonl",
    ],
)
def test_any_other_flag_that_takes_one_value_is_given_once(command, words):
    status, _, errors = command(*words.split())
    assert status == 2 and "takes one value, and is given twice" in errors
