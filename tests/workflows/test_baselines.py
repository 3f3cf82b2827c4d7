import json

import pytest

from finetune.models.loading import baselines_for
from tests import toys

NEURAL = [word for name in ("fasttext", "cnn", "bilstm", "embeddings") for word in ("--skip", name)]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(kind, splits=("train", "dev", "test")):
        sizes = {"train": 90, "dev": 40, "test": 50}
        files = {split: toys.write(tmp_path / f"{split}.jsonl", toys.rows(kind, n, n)) for split, n in sizes.items()}
        return [word for split in splits for word in (f"--{split}", files[split])]

    return write


@pytest.mark.parametrize("task", ["classification", "ner"])
def test_each_row_is_what_evaluate_gives_and_the_named_model_has_learned(command, data, task):
    rows = json.loads(command("baselines", *data(task), *NEURAL, "--json")[1])
    assert {row["model"] for row in rows} == set(baselines_for(task)) - set(NEURAL)
    for row in rows:
        assert json.loads(command("evaluate", row["run"], "test.jsonl", "--json")[1]).items() <= row.items()
        assert min(row["bytes"], row["examples_per_second"]) > 0
    [cheapest] = [row for row in rows if row["cheapest"]]
    assert cheapest["f1"] > 0.9


def test_the_choice_is_made_on_dev_and_never_on_test(command, data, tmp_path):
    words = data("classification")
    cues = toys.rows("classification", 300)
    toys.write(tmp_path / "train.jsonl", [*cues[:90], *(row for row in cues[90:] if row["label"] == "good")])
    toys.write(tmp_path / "test.jsonl", [{"text": f"lost {n}", "label": "good"} for n in range(30)])
    rows = json.loads(command("baselines", *words, *NEURAL, "--json")[1])
    assert (rows[0]["model"], rows[0]["accuracy"], rows[0]["cheapest"]) == ("majority", 1, False)
    assert "No model is named" in command("baselines", "--train", "dev.jsonl", "--test", "test.jsonl", *NEURAL)[1]


def test_finished_runs_are_kept_and_other_data_is_refused(command, data, tmp_path):
    words = ["baselines", *data("classification"), *NEURAL, "--out", "baselines"]
    assert "not significantly worse than the best on dev" in command(*words)[1]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("baselines/*/metrics.json")}
    assert command(*words)[0] == 0
    toys.write(tmp_path / "train.jsonl", toys.rows("classification", 70))
    status, _, err = command(*words)
    assert (status, "--overwrite" in err) == (2, True)
    assert written == {path: path.stat().st_mtime_ns for path in written}


def test_a_model_that_cannot_be_had_is_named_under_the_table(command, data):
    status, out, _ = command("baselines", *data("classification"), *NEURAL, "--model", "./no/such/encoder")
    assert (status, "./no/such/encoder is left out: There is no folder" in out) == (0, True)


def test_the_run_of_a_recipes_own_model_is_left_alone(command, data, tmp_path):
    (tmp_path / "mine.yaml").write_text("out: mine\n")
    assert command("baselines", "mine.yaml", *data("classification"), *NEURAL)[0] == 0
    assert not (tmp_path / "mine").exists()


def test_mistakes_are_refused(command, data):
    assert "Did you mean logistic?" in command("baselines", *data("ner"), "--skip", "logistc")[2]
    assert "nothing to score" in command("baselines", *data("classification", ["train"]))[2]
