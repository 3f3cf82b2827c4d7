import json
import subprocess
import sys

import pytest

from finetune.config import DataConfig
from finetune.data.load import read_corpus
from tests.data.views import contents

TRAIN = "text,label\n" + "".join(f"text {n},common\n" for n in range(6)) + "text 0,rare\n"


def test_check_compares_the_files(command, save):
    test, train = save("test.csv", "text,label\ntext 1,Common\nnew,unseen\nnone,\n"), save("train.csv", TRAIN)
    status, out, _ = command("data", "check", test, train, "--json")
    tested, trained = json.loads(out)
    assert (status, trained["examples"], trained["task"]) == (0, 7, "classification")
    assert (trained["labels"], tested["labels"]) == ({"common": 6, "rare": 1}, {"common": 1, "unseen": 1})
    assert tested["characters"]["max"] == 6
    for summary, expected in [
        (trained, ["line 2 and line 8", "rare (1)"]),
        (tested, ["'Common' as 'common'", "without a label", "can only miss: unseen", "1 of the 2 examples"]),
    ]:
        assert all(words in finding for words, finding in zip(expected, summary["findings"], strict=True))


def test_check_goes_on_past_a_test_split_with_no_labels(command, save, tmp_path):
    save("train.csv", TRAIN)
    save("test.csv", "text\nnew\n")
    status, out, _ = command("data", "check", tmp_path)
    assert status == 0
    assert "(train): 7 examples" in out
    assert "has texts but no labels" in out


def test_labels_cannot_drive_the_terminal(command, save):
    assert "\x1b" not in command("data", "check", save("a.csv", "text,label\none,\x1b[2J\n"))[1]


def test_the_commands_import_nothing_heavy(save, tmp_path):
    script = (
        "import sys; from finetune.cli.main import main\n"
        "assert main(['data', 'check', sys.argv[1]]) == main(['data', 'convert', *sys.argv[1:]]) == 0\n"
        "assert not {'torch', 'transformers', 'datasets', 'pandas', 'pyarrow', 'openpyxl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, save("a.csv", TRAIN), tmp_path / "b.jsonl"], check=True)


def test_convert_writes_any_scheme(command, save, tmp_path):
    source = save("a.jsonl", [{"text": "Ann Lee's Romefest", "spans": [[0, 7, "PER"], [4, 7, "X"], [10, 14, "LOC"]]}])
    status, _, said = command("data", "convert", source, tmp_path / "b.conll", "--scheme", "BILOU")
    assert (tmp_path / "b.conll").read_text() == "Ann\tB-PER\nLee\tL-PER\n's\tO\nRome\tU-LOC\nfest\tO\n\n"
    assert status == 0
    assert "cannot hold, lost or merged; JSONL keeps them: 1 " in said


def test_convert_keeps_unlabelled_rows_and_other_columns(command, save, tmp_path):
    command("data", "convert", save("a.csv", "id,text,label\n07,one,a\n08,two,\n"), tmp_path / "b.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "b.jsonl").read_text().splitlines()]
    assert rows == [{"text": "one", "label": "a", "id": "07"}, {"text": "two", "id": "08"}]
    command("data", "convert", save("a.txt", "one two\n"), tmp_path / "b.json")
    assert json.loads((tmp_path / "b.json").read_text()) == [{"data": {"text": "one two"}, "annotations": []}]


def test_convert_never_writes_over_its_input(command, save, tmp_path):
    source = save("in/a.csv", TRAIN)
    (tmp_path / "link.csv").symlink_to(source)
    for given, out in [(source, source), (source, tmp_path / "link.csv"), (source.parent, source)]:
        assert command("data", "convert", given, out)[0] == 2
    assert source.read_text() == TRAIN


def test_a_failed_conversion_leaves_the_old_file(command, save):
    out = save("b.conll", "kept")
    assert command("data", "convert", save("a.csv", TRAIN), out)[0] == 2
    assert out.read_text() == "kept"


PUBLISHED = {
    "wnut17": ("ner", [3394, 1009, 1287], 1079),
    "ncbi_disease_iobes": ("ner", [5424, 923, 940], None),
    "crossner": ("ner", [100, 350, 431, 100, 380, 465], None),
    "uner_en_ewt": ("ner", [2001, 2077], None),
    "litbank": ("ner", [100], 13912),
    "multileg_en": ("ner", [2500, 656], None),
    "snips": ("ner", [13084, 700, 700], None),
    "ud_fr_sequoia": ("pos", [2231, 412, 456], None),
    "ud_en_ewt": ("pos", [2001], None),
    "banking77": ("classification", [10003, 3080], 3080),
    "goemotions": ("multilabel", [43410, 5426, 5427], None),
    "stsb": ("regression", [5749, 1500, 1379], None),
    "exports/doccano": ("ner", [454], 444),
    "exports/prodigy": ("ner", [500], 238),
    "exports/label_studio": ("ner", [2], 13),
    "conlleval": ("ner", [40], 539),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_public_data_has_its_published_counts(command, shared_data, name):
    task, sizes, labels = PUBLISHED[name]
    summaries = json.loads(command("data", "check", shared_data / name, "--json")[1])
    assert [(summary["task"], summary["examples"]) for summary in summaries] == [(task, size) for size in sizes]
    assert labels in (None, sum(summaries[-1]["labels"].values()))


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("multileg_en", "77 of the 656"),  # 75 letter for letter
        ("litbank", "nested in another: 2,143 "),
        ("exports/doccano", "trimmed: 98 "),
        ("exports/doccano", "by their characters: 6 "),
    ],
)
def test_public_data_has_its_known_faults(command, shared_data, name, finding):
    assert finding in command("data", "check", shared_data / name)[1]


@pytest.mark.parametrize("suffix", [".jsonl.gz", ".csv", ".tsv", ".json"])
@pytest.mark.parametrize(
    "name", ["wnut17/emerging.dev.conll", "exports/doccano", "stsb/stsb-en-dev.csv", "goemotions/dev.tsv"]
)
def test_public_data_survives_conversion_with_its_task(command, shared_data, tmp_path, name, suffix):
    command("data", "convert", shared_data / name, tmp_path / f"out{suffix}")
    before, after = read_corpus(shared_data / name, DataConfig()), read_corpus(tmp_path / f"out{suffix}", DataConfig())
    assert (after.task, contents(after.examples)) == (before.task, contents(before.examples))
