"""Files in the shapes that exports and published data sets have, where a wrong guess would pass unseen."""

import csv
import io
import json

import pytest

from finetune.config import DataConfig
from finetune.data.io import display_name
from finetune.data.load import read_corpus, stream_examples
from finetune.data.validate import check, findings
from finetune.errors import UserError
from finetune.workflows.data import convert
from tests.data.views import classes, contents, entities, noted

TEXTS = [f"my {thing} {fault}" for thing in ("card", "order", "phone", "refund") for fault in ("is late", "was lost")]
ROWS = list(zip(TEXTS, ["billing", "tech"] * 4, strict=True))
WORDS = [("Ada", "NNP", "B-PER"), ("saw", "VBD", "O"), ("New", "NNP", "B-LOC"), ("York", "NNP", "I-LOC")]
ENTITIES = [("Ada", "PER"), ("New York", "LOC")]


def table(header, rows):
    out = io.StringIO()
    csv.writer(out).writerows([header.split(","), *rows] if header else rows)
    return out.getvalue()


def column_file(*columns):
    return ("".join(" ".join(word[column] for column in columns) + "\n" for word in WORDS) + "\n") * 2


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("tags,body,category", lambda n, text, label: [["vip", "vip,new"][n % 2], text, label]),
        ("text,pos,sentiment", lambda n, text, label: [text, n / 10, label]),
        ("airline,airline_sentiment,text", lambda n, text, label: ["AB"[n // 4], label, text]),
        ("text,label_id", lambda n, text, label: [text, label]),
        ("Class Index,Title,Description", lambda n, text, label: [label, f"news of {text}", text]),
        ("review,comment,label", lambda n, text, label: [n, text, label]),
        ("", lambda n, text, label: [label, f"Mon Apr 06 22:19:0{n} PDT 2009", text]),
    ],
)
def test_texts_and_labels_among_other_columns(load, header, cells):
    assert classes(load("a.csv", table(header, [cells(n, *row) for n, row in enumerate(ROWS)]))) == ROWS


def test_the_pairs_of_mrpc(load):
    rows = [[n % 2, n, n + 9, text, text.upper()] for n, text in enumerate(TEXTS)]
    example = load("a.csv", table("Quality,#1 ID,#2 ID,#1 String,#2 String", rows)).examples[0]
    assert (example.text, example.pair, example.label) == (TEXTS[0], TEXTS[0].upper(), "0")


@pytest.mark.parametrize("header", ["", "phrase,kind"])
def test_a_tiny_file_whose_labels_all_differ(load, header):
    rows = list(zip(TEXTS[:3], "abc", strict=True))
    assert classes(load("a.csv", table(header, rows))) == rows


def test_a_first_row_with_a_label_of_its_own_is_no_header(load):
    rows = [("book a flight", "travel"), *ROWS]
    assert classes(load("a.csv", table("", rows))) == rows


def test_joined_files_may_order_their_columns_differently(load):
    assert classes(load("a.csv", table("text,label", ROWS) + table("label,text", [r[::-1] for r in ROWS]))) == ROWS * 2


@pytest.mark.parametrize("row", [",{},1", "7,,{}", "{},1,"])
def test_no_other_column_stands_in_for_empty_texts(save, row):
    path = save("a.csv", "".join(row.format(label) + "\n" for _, label in ROWS))
    for use in (read_corpus, stream_examples):
        with pytest.raises(UserError, match="is empty"):
            list(use(path, DataConfig()))


def test_labels_that_pandas_saved_as_floats(save):
    path = save("a.csv", "text,label\none,1.0\ntwo,0.0\nthree,\n")
    assert classes(read_corpus(path, DataConfig(), known_labels={"0", "1"})) == [("one", "1"), ("two", "0")]
    assert classes(read_corpus(path, DataConfig(labels=("no", "yes")))) == [("one", "yes"), ("two", "no")]


@pytest.mark.parametrize("title", ["Training data\n\n", "Export 2024\n", "My own data set\n\n", "Report\n\n"])
@pytest.mark.parametrize("tags", [1, 2])
def test_a_title_above_a_column_file(load, title, tags):
    corpus = load("a.conll", title + column_file(0, tags))
    assert contents(corpus.examples) == contents(load("b.conll", column_file(0, tags)).examples)
    assert corpus.examples[0].line == 1 + title.count("\n")
    assert "line 1" in noted(corpus, "Titles")


@pytest.mark.parametrize(("first", "tags"), [("Hello UH", 1), ("Rome B-GPE", 2), ("Rome LOC", 2)])
def test_a_first_sentence_of_one_word_is_no_title(load, first, tags):
    assert len(load("a.conll", f"{first}\n\n{column_file(0, tags)}").examples) == 3


def test_a_column_that_appears_far_down_is_refused(load):
    with pytest.raises(UserError, match="line 3001"):
        load("a.conll", column_file(0, 2) * 300 + "It PRP O\n" + column_file(0, 1, 2))


def test_parts_of_speech_in_a_small_file_that_has_entities_too(load):
    content = "Ada NNP B-PER\nsaw VBD O\nit PRP O\n"
    assert load("a.conll", content, task="pos").examples[0].tags == ("NNP", "VBD", "PRP")


@pytest.mark.parametrize("name", ["a.gold_conll", "a.conll"])
def test_ontonotes(load, name):
    def sentence(predicates):
        return "".join(
            f"bc/tv  0  {n}  {word}  {tag}  (NP*)  -  -  -  Speaker#1  {entity}  {'(ARG0*)  ' * predicates}-\n"
            for n, ((word, tag, _), entity) in enumerate(zip(WORDS, ["(PER)", "*", "(LOC*", "*)"], strict=True))
        )

    content = f"#begin document (bc/tv); part 000\n{sentence(0)}\n{sentence(2)}\n#end document\n"
    assert entities(load(name, content)) == [ENTITIES] * 2
    assert load(name, content, task="pos").examples[1].tags == ("NNP", "VBD", "NNP", "NNP")
    with pytest.raises(UserError, match="line 13"):
        load(name, content + "bc/tv 0 0 short\n")


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("Sentence #", lambda sentence, n: [None if n else f"Sentence: {sentence}"]),
        ("doc_id,sentence_id", lambda sentence, n: [sentence // 2, sentence % 2]),
        ("sentence_id,token_id", lambda sentence, n: [sentence, n]),
        ("id", lambda sentence, n: [sentence]),
    ],
)
def test_a_word_on_each_row(load, header, keys):
    from pandas import DataFrame

    header += ",Word,POS,Tag"
    rows = [[*keys(sentence, n), *word] for sentence in range(4) for n, word in enumerate(WORDS)]
    frame = DataFrame(rows, columns=header.split(","))
    for corpus in (
        load("a.csv", table(header, rows)),
        read_corpus(frame, DataConfig()),
        load("a.parquet", frame.to_parquet()),
    ):
        assert entities(corpus) == [ENTITIES] * 4


def test_a_word_beside_its_sentence_is_no_word_on_each_row(load):
    assert classes(load("a.csv", table("sentence,word,label", [(text, "my", label) for text, label in ROWS]))) == ROWS


def test_tags_with_commas_between_them(load):
    assert entities(load("a.csv", 'sentence,word_labels\nAda saw New York,"B-PER,O,B-LOC,I-LOC"\n')) == [ENTITIES]


@pytest.mark.parametrize(
    "records",
    [
        [{"text": "北京很好", "labels": ["B-LOC", "I-LOC", "O", "O"]}],
        [{"word": word, "tag": tag} for word, _, tag in WORDS],
        [{"tokens": ["Ada", "saw", "it"], "tags": [1, 0, 0]}],
    ],
)
def test_entity_tags_do_not_pass_for_another_task(load, records):
    with pytest.raises(UserError, match="--task"):
        load("a.jsonl", records)


def test_spacy(load):
    pair = ["Ada saw it", {"entities": [[0, 3, "PER"]]}]
    document = {"text": pair[0], "ents": [{"start": 0, "end": 3, "label": "PER"}], "tokens": [{"start": 0, "end": 3}]}
    for value in ({"classes": ["PER"], "annotations": [pair, None]}, [document]):
        assert entities(load("a.json", json.dumps(value))) == [[("Ada", "PER")]]
    assert classes(load("a.json", json.dumps([["buy now", {"cats": {"ham": 0, "spam": 1}}]]))) == [("buy now", "spam")]


@pytest.mark.parametrize("task", ["classification", "ner"])
@pytest.mark.parametrize(
    "content",
    [
        "Dear Sir\tI write to you\nName\tnot given\n",
        "\tOnce upon a time\n\tThere was\n",
        "Question, anyone\nWell, maybe\n",
        "send e-mail\nbuy e-book\n",
        "Vitamin B\nType O\nPlan B\n",
        "visit USA\njoin NATO\n\ncall IBM\nwatch BBC\n",
    ],
)
def test_prose_that_looks_like_columns(save, task, content):
    assert [
        example.text for example in stream_examples(save("a.txt", content), DataConfig(task=task))
    ] == content.splitlines()


def test_a_lone_column_of_reviews_keeps_its_commas(save):
    path = save("a.csv", "review\nyes, good\nno, bad\n")
    assert [example.text for example in stream_examples(path, DataConfig())] == ["yes, good", "no, bad"]


def test_dev_data_follows_the_columns_of_the_training_data(save):
    train = save("train.csv", table("de,en,kind", [("ja" * n, text, label) for n, (text, label) in enumerate(ROWS)]))
    dev = save("dev.csv", "de,en,kind\nmeine Karte ist weg,lost,billing\nmein Handy ist alt,old,tech\n")
    trained = read_corpus(train, DataConfig())
    assert classes(read_corpus(dev, DataConfig(), like=trained.columns)) == [("lost", "billing"), ("old", "tech")]
    assert [summary.characters["max"] for summary in check([str(dev), str(train)], DataConfig())] == [4, 18]


def test_splits_read_from_different_columns_are_reported(load):
    train = load("train.csv", table("text,category,topic", [(*row, "x") for row in ROWS]))
    dev = load("dev.csv", "text,topic\nsomething new,tech\n")
    renamed = load("test.csv", "sentence,label\nsomething else,tech\n")
    [line] = [line for line in findings({"train": train, "dev": dev, "test": renamed}) if "columns" in line]
    assert "dev are text, topic" in line


@pytest.mark.parametrize("name", ["b.jsonl", "b.csv"])
def test_converted_word_tags_read_back_beside_entity_tags(save, tmp_path, name):
    source = save("a.conll", column_file(0, 1, 2))
    convert(str(source), tmp_path / name, DataConfig(task="pos"))
    assert read_corpus(tmp_path / name, DataConfig()).examples[0].tags == ("NNP", "VBD", "NNP", "NNP")


def test_convert_replaces_a_file_only_when_asked_and_never_its_input(save):
    source, out = save("a.csv", table("text,label", ROWS)), save("b.csv", "precious")
    with pytest.raises(UserError, match="--overwrite"):
        convert(str(source), out, DataConfig())
    assert out.read_text() == "precious"
    convert(str(source), out, DataConfig(), overwrite=True)
    assert classes(read_corpus(out, DataConfig())) == ROWS
    text, annotations = save("doc.txt", "Ada"), save("doc.ann", "T1\tPER 0 3\tAda\n")
    with pytest.raises(UserError, match="is the input"):
        convert(str(annotations), text, DataConfig(), "conll", overwrite=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:sec/ret@example.org/a.csv?sig=secret", "https://example.org/a.csv"),
        ("https://me:p@ss@example.org:8000/a.csv#secret", "https://example.org:8000/a.csv"),
        ("s3://key:secret@bucket/a.csv", "s3://bucket/a.csv"),
        ("https://example.org:8000/@team/a.csv", "https://example.org:8000/@team/a.csv"),
    ],
)
def test_addresses_are_shown_without_their_secrets(url, shown):
    assert display_name(url) == shown


def test_an_address_of_another_scheme_is_no_hub_data_set():
    with pytest.raises(UserError, match=r"^There is no file or folder s3://bucket/a\.$"):
        read_corpus("s3://key:secret@bucket/a", DataConfig())


def test_labels_as_many_as_the_words_are_not_tags_where_the_task_is_given(load):
    rows = [{"text": "a b", "labels": ["joy", "fun"]}, {"text": "c", "labels": ["joy"]}]
    examples = load("a.jsonl", rows, task="multilabel").examples
    assert [(example.labels, example.tokens) for example in examples] == [(("joy", "fun"), None), (("joy",), None)]
