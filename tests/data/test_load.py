import http.server
import itertools
import subprocess
import sys
import threading
import tracemalloc
from functools import partial

import pytest

from finetune.config import DataConfig
from finetune.data.load import Unlabelled, has_split, read_corpus, stream_examples
from finetune.data.types import Example, Span
from finetune.errors import UserError
from tests.data.views import classes, contents, entities, noted

CLASSIFY, TAG = DataConfig(task="classification"), DataConfig(task="ner")


def table(text):
    return f"text,label\n{text},a\n"


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "valid.csv", "test.csv"),
        ("x17train.csv", "x.devel.csv", "x_test.csv"),
        ("training/a.csv", "val/a.csv", "testing/a.csv"),
        ("data/train-00000-of-00001.csv", "data/validation-00000-of-00001.csv", "data/test-00000-of-00001.csv"),
    ],
)
def test_a_folder_s_splits(save, tmp_path, names):
    save("README.md", "About")
    save("labels.txt", "a\n")
    for name, split in zip(names, ("train", "dev", "test"), strict=True):
        file = save(name, table(split))
        assert not has_split(file, DataConfig(), split)
    for split in ("train", "dev", "test"):
        assert has_split(tmp_path, DataConfig(), split)
        assert classes(read_corpus(tmp_path, DataConfig(), split)) == [(split, "a")]


def test_a_test_file_is_never_trained_on(save, tmp_path):
    save("all.csv", table("one"))
    save("test.csv", table("two"))
    with pytest.raises(UserError, match="no train split"):
        read_corpus(tmp_path, DataConfig(), "train")


def test_a_folder_of_files_is_one_data_set(save, tmp_path):
    for name in ("b.csv", "a.csv", "more/c.csv", ".hidden.csv"):
        save(name, table(name))
    assert not has_split(tmp_path, DataConfig(), "dev")
    assert [e.text for e in read_corpus(tmp_path, DataConfig(), "train").examples] == ["a.csv", "b.csv", "more/c.csv"]


def test_a_folder_for_each_class(save, tmp_path):
    for name in ("car/1.txt", "train/1.txt", "train/2.txt", "unsup/1.txt"):
        save(name, f"About {name}\r\nand more\n")
    corpus = read_corpus(tmp_path, DataConfig(), "train")
    assert [example.label for example in corpus.examples] == ["car", "train", "train"]
    assert corpus.examples[0].text == "About car/1.txt\nand more"


def test_parallel_files(save, tmp_path):
    save("seq.in", "fly to Rome\nplay it\n")
    save("seq.out", "O O B-city\nO O\n")
    save("label", "travel\nmusic\n")
    assert entities(read_corpus(tmp_path, DataConfig())) == [[("Rome", "city")], []]
    assert classes(read_corpus(tmp_path, CLASSIFY)) == [("fly to Rome", "travel"), ("play it", "music")]
    save("label", "travel\n")
    with pytest.raises(UserError, match="line 2 has no partner"):
        read_corpus(tmp_path, DataConfig())


def test_a_mistyped_path_gets_a_suggestion(save, tmp_path):
    save("train.csv", table("one"))
    with pytest.raises(UserError, match=r"Did you mean train\.csv"):
        read_corpus(str(tmp_path / "trian.csv"), DataConfig())


def test_a_url_is_read_and_its_query_is_never_shown(save, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save("a.csv", table("one"))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        [example] = read_corpus(f"{base}/a.csv?token=secret", DataConfig()).examples
        with pytest.raises(UserError, match="404") as refusal:
            read_corpus(f"{base}/b.csv?token=secret", DataConfig())
        server.shutdown()
    assert (example.text, example.file) == ("one", f"{base}/a.csv")
    assert "secret" not in str(refusal.value)


def test_python_data():
    import pandas

    records = [{"text": "one", "label": 1}, {"text": "two", "label": None}, {"text": "three", "label": 0}]
    columns = {"text": ["one", "two", "three"], "label": [1, None, 0]}
    tuples = [("one", 1), ("two", None), ("three", 0)]
    examples = [Example("one", label="1"), Example("two"), Example("three", label="0")]
    frames = [pandas.DataFrame(records), pandas.DataFrame(records).convert_dtypes()]
    for source in (records, iter(records), columns, tuples, examples, *frames):
        assert classes(read_corpus(source, DataConfig())) == [("one", "1"), ("three", "0")]


def test_class_labels_of_data_sets_and_their_files(tmp_path):
    from datasets import ClassLabel, Dataset, DatasetDict

    def split(labels):
        return Dataset.from_dict({"text": ["one", "two"], "label": labels}).cast_column(
            "label", ClassLabel(names=["no", "yes"])
        )

    splits = DatasetDict(train=split([1, -1]), validation=split([0, 0]), test=split([-1, -1]))
    splits["train"].to_parquet(tmp_path / "a.parquet")
    splits.save_to_disk(tmp_path / "saved")
    for source in (
        splits,
        splits["train"],
        splits["train"].to_iterable_dataset(),
        tmp_path / "a.parquet",
        tmp_path / "saved",
    ):
        corpus = read_corpus(source, DataConfig(), "train")
        assert classes(corpus) == [("one", "yes")]
        assert ": 1 (" in noted(corpus, "without a label")
    assert has_split(splits, DataConfig(), "dev")
    assert classes(read_corpus(splits, DataConfig(), "dev")) == [("one", "no"), ("two", "no")]
    with pytest.raises(Unlabelled):
        read_corpus(splits, DataConfig(), "test")
    assert [example.label for example in stream_examples(splits, CLASSIFY)] == [None, None]


def test_class_labels_for_each_word():
    from datasets import ClassLabel, Dataset, List

    words = Dataset.from_dict({"tokens": [["in", "Rome"]], "ner_tags": [[0, 1]]})
    assert entities(
        read_corpus(words.cast_column("ner_tags", List(ClassLabel(names=["O", "B-LOC"]))), DataConfig())
    ) == [[("Rome", "LOC")]]


@pytest.mark.parametrize("config", [CLASSIFY, TAG, DataConfig(task="pos")])
@pytest.mark.parametrize(
    "content",
    [
        "hello world\n\ngood morning\nthank you\n\nsee you\nhello world\n",
        "Plan B\nVitamin E\nJackie O\nMalcolm X\n",
        "yes, please\nno, thanks\nwell, maybe\n",
        "[NAME] is here\n{not json}\n# no comment\n",
        '"Quoted," she said\n\n  indented\n',
        "one\ntwo\n\nthree\n",
    ],
)
def test_prose_is_one_example_a_line(save, config, content):
    assert [example.text for example in stream_examples(save("a.txt", content), config)] == content.splitlines()


def test_a_stream_keeps_every_row_and_column(save):
    examples = list(
        stream_examples(save("a.csv", "id,text,country,label\n1,one,fr,a\n2,,fr,\n3,three,de,b\n"), CLASSIFY)
    )
    assert [(e.text, e.label, e.line) for e in examples] == [("one", "a", 2), ("", None, 3), ("three", "b", 4)]
    assert examples[1].extra == {"id": "2", "country": "fr"}


def test_a_stream_takes_no_other_column_for_gold(save):
    rows = "text,country,score\n" + "one,fr,1\ntwo,de,0\n" * 5
    example = next(stream_examples(save("a.csv", rows), CLASSIFY))
    assert (example.label, example.extra) == (None, {"country": "fr", "score": "1"})


def test_a_stream_keeps_empty_texts_of_a_lone_column(save):
    assert [e.text for e in stream_examples(save("a.csv", 'text\none, two\n""\nthree\n'), CLASSIFY)] == [
        "one, two",
        "",
        "three",
    ]


def test_faulty_gold_does_not_stop_a_stream(save):
    [example] = stream_examples(save("a.jsonl", [{"text": "one", "spans": [[0, 9, "X"]]}]), TAG)
    assert (example.spans, example.extra) == (None, {"spans": [[0, 9, "X"]]})


def test_words_with_no_tags(save):
    assert [e.tokens for e in stream_examples(save("a.conll", "in\nRome\n\nnow\n"), TAG)] == [("in", "Rome"), ("now",)]


def test_a_stream_of_python_items_is_lazy():
    items = ["", ("a", "b"), ["c", "d"], {"text": "e", "id": 7}, Example("f")]
    examples = list(itertools.islice(stream_examples(itertools.cycle(items), CLASSIFY), 5))
    assert [row[:3] for row in contents(examples)] == [
        ("", None, None),
        ("a", "b", None),
        ("c d", None, ("c", "d")),
        ("e", None, None),
        ("f", None, None),
    ]
    assert examples[3].extra == {"id": 7}


@pytest.mark.parametrize(
    ("name", "line"), [("a.txt", "a line\n"), ("a.jsonl", '{"text": "a"}\n'), ("a.csv", "a line,b\n")]
)
def test_a_stream_s_memory_does_not_grow(save, name, line):
    def peak(lines):
        path = save(name, line * lines)
        tracemalloc.start()
        assert sum(1 for _ in stream_examples(path, CLASSIFY)) == lines
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(3_000) * 1.3 > peak(20_000)


@pytest.mark.parametrize("line", ["a, b\tc", '{"text": "a, b\\tc"}'])
def test_standard_input_is_answered_line_by_line(line):
    script = (
        "from finetune.config import DataConfig\nfrom finetune.data.load import stream_examples\n"
        "for example in stream_examples('-', DataConfig(task='ner')): print(example.text, flush=True)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for _ in range(2):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == "a, b\tc\n"


WORD_SPANS = [
    {"start": 0, "end": 2, "label": "ADP", "text": "in"},
    {"start": 3, "end": 7, "label": "PROPN", "text": "Rome"},
]
ROME = [{"start": 3, "end": 7, "label": "LOC", "text": "Rome", "score": 0.9}]


@pytest.mark.parametrize(
    ("cells", "task", "field", "answer", "column", "gold"),
    [
        (
            {"label": "a", "score": 0.9, "gold_label": "b", "tags": "O B-X"},
            "classification",
            "label",
            "a",
            "gold_label",
            "b",
        ),
        ({"labels": [], "gold_labels": ["b"]}, "multilabel", "labels", (), "gold_labels", ("b",)),
        ({"label": 3.2, "gold_label": 0.5}, "regression", "value", 3.2, "gold_label", 0.5),
        ({"spans": [], "gold_spans": ROME}, "ner", "spans", (), "gold_spans", (Span(3, 7, "LOC"),)),
        (
            {
                "tokens": ["in", "Rome"],
                "tags": ["O", "O"],
                "spans": [],
                "gold_tags": ["O", "B-LOC"],
                "gold_spans": ROME,
            },
            *("ner", "spans", (), "gold_tags", (Span(3, 7, "LOC"),)),
        ),
        (
            {
                "tokens": ["in", "Rome"],
                "tags": ["ADP", "PROPN"],
                "spans": WORD_SPANS,
                "gold_tags": ["X", "Y"],
                "column_3": ["O", "B-X"],
            },
            *("pos", "tags", ("ADP", "PROPN"), "gold_tags", ("X", "Y")),
        ),
    ],
)
def test_predictions_read_back(load, cells, task, field, answer, column, gold):
    rows = [{"text": "in Rome"} | cells]
    for settings, expected in [({}, answer), ({"task": task}, answer), ({"label_column": column}, gold)]:
        corpus = load("a.jsonl", rows, **settings)
        assert (corpus.task, getattr(corpus.examples[0], field)) == (task, expected)


def test_tuples_with_the_label_first_are_not_read_swapped_in_silence():
    tuples = [("pos", "a good day"), ("neg", "a bad day"), ("pos", "a fine day")]
    corpus = read_corpus(tuples, DataConfig())
    assert [(example.label, example.text) for example in corpus.examples] == tuples
    assert corpus.notes == ("The tuples are read as (label, text).",)
    assert "'a good day' is a label" in read_corpus(tuples[:2], DataConfig()).notes[0]


def test_a_class_may_be_named_like_a_file_that_is_no_data(tmp_path):
    for name in ("invoice", "notice", "license"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text(f"This is the text of one {name}.")
    (tmp_path / "COPYING").write_text("All rights reserved.")
    assert {example.label for example in read_corpus(tmp_path, DataConfig()).examples} == {
        "invoice",
        "notice",
        "license",
    }
