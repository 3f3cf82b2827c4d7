"""Which document each example is from, where its format says so."""

from itertools import groupby

import pytest

from finetune.config import DataConfig
from finetune.data.load import read_corpus

SENTENCE = "Mira B-PER\nleft O\n\n"
ONTONOTES = "{0} 0 0 Mira NNP * - - - - (PERSON) -\n{0} 0 1 left VBD * - - - - * -\n\n"


def documents(path):
    return [example.document for example in read_corpus(path, DataConfig()).examples]


@pytest.mark.parametrize(
    "content",
    [
        *(f"{mark}{SENTENCE * 2}{mark}{SENTENCE}" for mark in ("-DOCSTART- O\n\n", "-DOCSTART-\n", "# newdoc\n")),
        f"# newdoc id = a\n{SENTENCE * 2}# newdoc id = b\n{SENTENCE}",
        ONTONOTES.format("nw/a") * 2 + ONTONOTES.format("nw/b"),
    ],
)
def test_a_mark_starts_a_document_that_no_other_file_shares(tmp_path, content):
    for name in ("a.conll", "b.conll"):
        (tmp_path / name).write_text(content)
    found = documents(tmp_path)
    assert [len(list(group)) for _, group in groupby(found)] == [2, 1, 2, 1]
    assert len(set(found) - {None}) == 4


@pytest.mark.parametrize("content", [SENTENCE * 2, "-DOCSTART- -X- O\n" + "Mira -X- _ B-PER\nleft -X- _ O\n\n" * 2])
def test_sentences_are_unrelated_without_a_mark_and_in_label_studios_export(tmp_path, content):
    (tmp_path / "a.conll").write_text(content)
    assert documents(tmp_path / "a.conll") == [None, None]


def test_a_brat_text_is_a_document(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("Mira left")
        (tmp_path / f"{name}.ann").write_text("T1\tPER 0 4\tMira\n")
    assert len(set(documents(tmp_path)) - {None}) == 2


def test_what_stands_before_the_first_mark_is_a_document(tmp_path):
    (tmp_path / "a.conll").write_text(f"{SENTENCE * 2}-DOCSTART- O\n\n{SENTENCE}")
    first, second, third = documents(tmp_path / "a.conll")
    assert None is not first == second != third


def test_documents_outlive_converting_to_columns_and_reading_from_python(command, tmp_path):
    (tmp_path / "a.conll").write_text(f"# newdoc\n{SENTENCE * 2}# newdoc\n{SENTENCE}")
    command("data", "convert", tmp_path / "a.conll", tmp_path / "b.conll")
    found = documents(read_corpus(tmp_path / "b.conll", DataConfig()).examples)
    assert [len(list(group)) for _, group in groupby(found)] == [2, 1]
