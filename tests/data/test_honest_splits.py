"""A held-out score must estimate the score on the next data, in `data split` and in a run's own dev split."""

import csv
import json
import random
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from finetune.config import DataConfig
from finetune.data.dedup import Duplicates
from finetune.data.dev_split import split_off_dev
from finetune.data.load import read_corpus
from finetune.data.types import Example, Span

CASES = Path(__file__).parents[1] / "cases" / "splits"
_DRAW = random.Random(0)
TEXTS = [" ".join("".join(_DRAW.choices("abcdefghijklmnop", k=5)) for _ in range(6)) for _ in range(3000)]


def sentences(documents, count=3000):
    span = (Span(0, 5, "PER"),)
    return [Example(text, spans=span, document=str(n * documents // count)) for n, text in enumerate(TEXTS[:count])]


def documents_of(examples):
    return {example.document for example in examples}


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def run(command, tmp_path):
    def train(data, model, *flags):
        out = tmp_path / f"run-{Path(data).name}"
        status, printed, errors = command("train", "--train", data, "--model", model, "--out", out, *flags)
        assert status == 0, errors
        return json.loads((out / "metrics.json").read_text()), printed, out

    return train


@pytest.fixture
def divide(command, save, tmp_path):
    def split(records, *flags):
        status, printed, errors = command("data", "split", save("in.jsonl", records), "--out", tmp_path / "out", *flags)
        assert status == 0, errors
        files = (tmp_path / "out" / f"{part}.jsonl" for part in ("train", "dev", "test"))
        return [list(map(json.loads, file.read_text().splitlines())) for file in files], printed

    return split


def test_names_that_only_their_document_has_score_nothing_in_either_split(command, run, tmp_path):
    assert command("data", "split", CASES / "documents.conll", "--out", tmp_path / "parts")[0] == 0
    assert [run(data, "majority")[0]["dev"]["f1"] for data in (CASES / "documents.conll", tmp_path / "parts")] == [0, 0]


def test_a_time_split_gives_the_real_last_rows_and_the_unseen_are_scored_too(command, run, tmp_path):
    flags = "--time", "date", "--dev", 0, "--test", 0.2, "--out", tmp_path / "parts"
    assert "also in train: 10 " in command("data", "split", CASES / "boilerplate.csv", *flags)[1]
    assert table(tmp_path / "parts" / "test.csv") == table(CASES / "boilerplate_last20.csv")
    metrics, printed, out = run(tmp_path / "parts", "logistic")
    unseen = metrics["unseen"]["test"]
    assert (metrics["test"]["accuracy"], unseen["accuracy"], unseen["examples"]) == (0.75, 1, 10)
    assert "Test accuracy on the 10 unseen texts alone: 100.00" in printed
    assert all("test, unseen texts" in (out / name).read_text() for name in ("report.html", "model/README.md"))
    skipped = [f"--skip={name}" for name in ("fasttext", "cnn", "bilstm", "embeddings")]
    printed = command("baselines", "--train", tmp_path / "parts", "--out", tmp_path / "all", *skipped)[1]
    assert "logistic 100.00" in printed.partition("On the unseen ones alone")[2]


@pytest.mark.parametrize("seed", range(3))
def test_a_random_split_shares_out_a_common_text(command, tmp_path, seed):
    command("data", "split", CASES / "boilerplate.csv", "--dev", 0, "--test", 0.2, "--seed", seed, "--out", tmp_path)
    test = table(tmp_path / "test.csv")
    assert len(test) == 20
    assert Counter(row["label"] for row in test if row["text"] == "See attached") == {"billing": 5, "shipping": 5}


def test_many_stock_phrases_and_a_template_reach_test_in_their_share(divide):
    texts = [*TEXTS[:1000], *TEXTS[1000:1020] * 30, *(f"{TEXTS[2000]} order {n}" for n in range(400))]
    (_, _, test), _ = divide([{"text": text, "label": "a" if n % 7 else "b"} for n, text in enumerate(texts)])
    counts = Counter(record["text"] for record in test)
    assert all(1 <= counts[text] <= 5 for text in TEXTS[1000:1020])
    assert 25 <= sum("order" in record["text"] for record in test) <= 55


def test_a_row_for_each_of_many_raters_is_no_common_text(divide):
    (train, dev, test), _ = divide([{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(TEXTS[:60] * 12)])
    assert {record["text"] for record in train}.isdisjoint(record["text"] for record in dev + test)


@pytest.mark.parametrize("flags", [("--document-column", "thread"), ("--group", "thread")])
def test_shared_sentences_do_not_chain_documents_and_a_second_version_stays_with_the_first(divide, flags):
    threads = [[*TEXTS[8 * n : 8 * n + 8], TEXTS[2000 + n], TEXTS[2001 + n], "Thanks"] for n in range(50)]
    rows = ((n, text) for n, texts in enumerate(threads + threads[:30:3]) for text in texts)
    parts, _ = divide([{"text": text, "label": "ab"[text < "h"], "thread": n} for n, text in rows], *flags)
    side = {record["thread"]: split for split, part in enumerate(parts) for record in part}
    assert all(side[record["thread"]] == split for split, part in enumerate(parts) for record in part)
    assert all(side[50 + n] == side[3 * n] for n in range(10))
    assert all(33 <= len(part) <= 110 for part in parts[1:])


@pytest.mark.parametrize(("documents", "words"), [(4, "kept whole"), (2, "passages are split")])
def test_few_documents_stay_whole_where_each_part_can_have_one(divide, documents, words):
    records = [{"text": text, "label": "ab"[n % 2], "book": n * documents // 800} for n, text in enumerate(TEXTS[:800])]
    parts, printed = divide(records, "--document-column", "book")
    assert words in printed
    assert len(parts[2]) == (200 if documents == 4 else pytest.approx(80, abs=4))


@pytest.mark.parametrize(("documents", "size"), [(300, 300), (43, 280), (5, 600), (4, 750)])
def test_a_dev_split_takes_whole_documents(documents, size):
    train, dev = split_off_dev(sentences(documents), seed=0)
    assert documents_of(train).isdisjoint(documents_of(dev))
    assert (len(dev), len(train) + len(dev)) == (pytest.approx(size, abs=3), 3000)


def test_too_few_documents_give_no_dev_split_and_the_remedy_gives_one(command, save, tmp_path):
    records = [{"text": text, "label": "ab"[n % 2], "book": n // 500} for n, text in enumerate(TEXTS[:1500])]
    words = "train", "--train", save("a.jsonl", records), "--document-column", "book", "--model", "majority"
    _, printed, errors = command(*words, "--out", tmp_path / "one")
    assert "None of the 3 documents can be spared" in errors and "Cross-validated in 3 folds" in printed
    assert "Dev scores" in command(*words, "--dev", save("b.jsonl", records[:9]), "--out", tmp_path / "two")[1]


def test_one_document_gives_passages_and_says_so(capsys):
    places = [TEXTS.index(example.text) for example in split_off_dev(sentences(1), seed=0)[1]]
    assert (len(places), len({place // 15 for place in places})) == (300, 20)
    assert "one document" in capsys.readouterr().err


def test_a_document_stays_in_training_with_a_label_that_only_it_has():
    examples = sentences(100)
    for n in range(0, 2400, 30):
        examples[n] = replace(examples[n], spans=(Span(0, 5, "PER"), Span(6, 11, f"OWN{n}")))
    dev = split_off_dev(examples, seed=0)[1]
    assert len(dev) == 300 and {name for example in dev for name in example.label_names} == {"PER"}


def test_documents_that_people_labelled_are_taken_first():
    made = {"label_source": "llm:small"}
    examples = [e if n < 600 or n % 2 else replace(e, extra=made) for n, e in enumerate(sentences(100))]
    assert max(map(int, documents_of(split_off_dev(examples, seed=0)[1]))) < 20


def test_a_dev_split_shares_out_a_common_text_and_keeps_near_duplicates_together():
    texts = [*TEXTS[:500], *(f"{text} too" for text in TEXTS[:500]), *["See attached"] * 1000]
    train, dev = split_off_dev([Example(text, label="ab"[n % 2]) for n, text in enumerate(texts)], 0, Duplicates)
    assert sum(example.text == "See attached" for example in dev) == pytest.approx(100, abs=3)
    assert {e.text[:12] for e in train} & {e.text[:12] for e in dev} == {"See attached"}


@pytest.mark.parametrize(("count", "size"), [(999, 0), (1000, 100), (8000, 500), (40_000, 800)])
def test_the_size_of_a_dev_split(count, size):
    examples = [Example(f"text {n}", label=f"class {n % 37}") for n in range(count)]
    assert len(split_off_dev(examples, seed=0)[1]) == size


@pytest.mark.parametrize("size", [3000, 30_000])
def test_what_is_a_stock_phrase_does_not_depend_on_the_size_of_the_data(size):
    texts = [*(f"text {n}" for n in range(size * 2 // 3)), *[f"phrase {n}" for n in range(size // 30)] * 10]
    train, dev = split_off_dev([Example(text, label="a") for text in texts], 0)
    seen = {example.text for example in train}
    assert sum(example.text in seen for example in dev) / len(dev) == pytest.approx(1 / 3, abs=0.03)


def test_the_copies_in_an_oversampled_class_stay_together(divide):
    records = [{"text": text, "label": "a"} for text in TEXTS[:600]]
    (train, dev, test), _ = divide(records + [{"text": text, "label": "b"} for text in TEXTS[600:650] * 12])
    assert {record["text"] for record in train}.isdisjoint(record["text"] for record in dev + test)
    assert Counter(record["label"] for record in test) == {"a": 60, "b": 60}


def test_one_short_document_among_unrelated_rows_is_not_cut(capsys):
    examples = [e if n < 400 else replace(e, document=None) for n, e in enumerate(sentences(1))]
    assert documents_of(split_off_dev(examples, seed=0)[1]) == {None}
    assert "one document" not in capsys.readouterr().err


def test_named_documents_stay_whole_beside_groups(divide):
    records = [{"text": t, "label": "ab"[n % 2], "thread": n // 6, "by": n // 4} for n, t in enumerate(TEXTS[:360])]
    parts, _ = divide(records, "--group", "by", "--document-column", "thread")
    assert [sum(len({record[key] for record in part}) for part in parts) for key in ("thread", "by")] == [60, 90]


def by_document(*sources):
    """The texts of each document, in order."""
    found = defaultdict(list)
    for source, column in sources:
        for example in read_corpus(source, DataConfig(document_column=column)).examples:
            found[source, example.document].append(example.text)
    return sorted(found.values())


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", ["-DOCSTART- O\n\n", "# newdoc id = x\n"])
def test_the_pieces_of_two_documents_do_not_join_in_a_split(command, save, tmp_path, mark, line_end):
    lines = (f"{mark * (n % 100 == 0)}d{n // 100} O\n{text[:5]} B-PER\n\n" for n, text in enumerate(TEXTS[:200]))
    source = save("a.conll", "".join(lines).replace("\n", line_end))
    assert "passages are split" in command("data", "split", source, "--out", tmp_path / "out")[1]
    for part in (tmp_path / "out").iterdir():
        assert [{text[:2] for text in texts} for texts in by_document((part, None))] == [{"d0"}, {"d1"}]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "json"])
def test_documents_outlive_converting_and_splitting(command, run, tmp_path, suffix):
    source, out = CASES / "documents.conll", tmp_path / f"all.{suffix}"
    assert "--document-column document_id." in command("data", "convert", source, out)[2]
    assert "--document-column document_id," in command("data", "split", out, "--out", tmp_path / "cut")[1]
    command("data", "split", out, "--document-column", "document_id", "--out", tmp_path / "parts")
    parts = [(part, "document_id") for part in (tmp_path / "parts").iterdir()]
    assert by_document(*parts) == by_document((out, "document_id")) == by_document((source, None))
    assert run(out, "majority", "--document-column", "document_id")[0]["dev"]["f1"] == 0


def test_a_run_suggests_that_many_tagged_files_are_documents(command, save, tmp_path):
    for n in range(20):
        save(f"in/{n}.conll", "".join(f"{TEXTS[n][:5]} B-PER\n{text[:5]} O\n\n" for text in TEXTS[100:160]))
    words = "train", "--train", tmp_path / "in", "--model", "majority", "--out"
    assert "20 files is a document, give --document-column file," in command(*words, tmp_path / "one")[2]
    errors = command(*words, tmp_path / "two", "--document-column", "file")[2]
    assert "documents whole" in errors and "--document-column" not in errors
