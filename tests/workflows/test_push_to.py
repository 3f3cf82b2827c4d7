import json

import pytest

from tests import tiny, toys


@pytest.fixture
def words(encoder, tmp_path):
    data = toys.write(tmp_path / "data.jsonl", toys.rows("ner", 20))
    return ["train", "--model", encoder(), "--train", data, "--epochs", 1, "--out", tmp_path / "run", "--push-to"]


@pytest.mark.parametrize("kind", ["ner", "classification"])
def test_a_pushed_model_gives_the_same_results_by_its_id(toy_run, hub, command, kind):
    run = toy_run(kind)
    test = run.parent / "test.jsonl"
    assert command("push", run, "tester/toy")[0] == 0
    assert json.loads(command("evaluate", "tester/toy", test, "--json")[1]) == tiny.metrics_of(run)["test"]
    by_folder = command("predict", run, test)[1]
    assert command("predict", "tester/toy", test)[:2] == (0, by_folder.replace('"model:run"', '"model:tester/toy"'))


def test_push_to_sends_the_model_and_nothing_else(hub, command, words):
    assert command(*words, "tester/toy")[0] == 0
    expected = {
        "README.md",
        "config.json",
        "crf.safetensors",
        "finetune.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    assert set(hub.repositories["tester/toy"].files) - {".gitattributes"} == expected


def test_access_is_checked_before_training(hub, command, words, tmp_path):
    assert command(*words, "someone-else/toy")[0] == 2
    assert not (tmp_path / "run").exists()


def test_a_failed_upload_leaves_the_run_whole_and_says_how_to_retry(hub, command, words, tmp_path):
    hub.fail("commit", 403, times=1)
    status, _, errors = command(*words, "tester/toy")
    assert status == 2
    assert f"finetune push {tmp_path / 'run'} tester/toy" in errors
    assert command("push", tmp_path / "run", "tester/toy")[0] == 0


def test_a_model_that_the_hub_lacks_is_one_message(hub, command):
    status, _, errors = command("predict", "tester/absent", "--text", "a")
    assert status == 2
    assert "tester/absent is not a folder here" in errors
