"""A refused file is read once the message's remedy is followed."""

import gzip
import re

import pytest

from finetune import UserError
from finetune.config import DataConfig
from finetune.data.load import read_corpus, stream_examples

TABLE = "text,label\nmy card is lost,0\nsend me a refund,1\n"
FLAGS = "text,joy,fear\nwe won the cup,1,0\nit may rain soon,0,1\nwhat a wild ride,1,1\n"
VECTORS = [{"text": "we won", "label": [1, 0, 0]}, {"text": "a ride", "label": [1, 1, 0]}]
NUMBERED = [{"tokens": ["Ann", "sang"], "tags": [1, 0]}, {"tokens": ["to", "Bob"], "tags": [0, 1]}]
SEVERAL = [{"text": "we won", "label": ["joy"]}, {"text": "a ride", "label": ["joy", "fear"]}]
SCALES = "text,clarity,warmth\nwe won the cup,1.2,2.5\nit may rain soon,3.4,0.5\nwhat a wild ride,2.2,4.5\n"
WORDS = "Ann B-PER\nsang O\n\nto O\nBob B-PER\n"
NLU = "nlu:\n- intent: go\n  examples:\n  - text: {}\n"
BY_WORD = {"tokens": ["Mara", "Voss", "met", "Thomas", "Reed"], "entities": [[0, 2, "PER"], [3, 5, "PER"]]}
ARTICLE = "1|t|A rash\n1|a|It itched.\n"

# The file and its settings, the remedy, and the settings that follow it.
BY_SETTING = [
    ("a.jsonl", VECTORS, {"task": "classification"}, "Give --task multilabel", {"task": "multilabel"}),
    ("a.jsonl", VECTORS, {"labels": ("a,b",)}, "Name each one", {"labels": ("a,b,c",)}),
    ("a.jsonl", SEVERAL, {"task": "classification"}, "Give --task multilabel", {"task": "multilabel"}),
    ("a.csv", FLAGS, {"task": "classification"}, "Give --task multilabel", {"task": "multilabel"}),
    ("a.csv", FLAGS, {"task": "classification"}, "name one with --label-column", {"label_column": "joy"}),
    ("a.csv", SCALES, {}, "Name one with --label-column", {"label_column": "warmth"}),
    ("a.csv", SCALES, {"label_column": "2,3"}, "with --label-column clarity", {"label_column": "clarity"}),
    ("a.jsonl", NUMBERED, {"task": "ner"}, "--labels", {"task": "ner", "labels": ("O,B-PER",)}),
    ("a.jsonl", NUMBERED, {}, "keep the numbers with --task pos", {"task": "pos"}),
    ("a.csv", TABLE, {"labels": ("names.txt",)}, "or names with commas", {"labels": ("card,refund",)}),
    ("a.csv", TABLE, {"encoding": "utf-16"}, "name its encoding", {"encoding": "utf-8"}),
    ("a.csv", TABLE, {"encoding": "ansi-x"}, "Try --encoding utf-8 or cp1252", {"encoding": "cp1252"}),
    ("a.csv", TABLE, {"text_column": "body"}, "Give --text-column one of: text, label", {"text_column": "text"}),
    ("a.csv", TABLE, {"text_column": 2, "label_column": 2}, "a column each", {"text_column": 1, "label_column": 2}),
    ("a.csv", TABLE, {"document_column": "doc"}, "Give --document-column file", {"document_column": "file"}),
    ("a.conll", WORDS, {"labels": ("LOC,ORG",)}, "Leave --labels out", {}),
    ("a.csv", "text,label\nwe won,joy\n", {"task": "regression"}, "--task classification", {"task": "classification"}),
    ("a.jsonl", [{"text": "Ann sang", "spans": [[0, 3, "PER"]]}], {"task": "pos"}, "Give --task ner", {"task": "ner"}),
    ("a.csv", "text,label\nwe won,O\nwe lost,B-PER\n", {}, "give --task", {"task": "classification"}),
]
# The file, the remedy, and the file that follows it.
BY_EDIT = [
    ("a.csv", TABLE + "red, or blue,1\n", "Put double quotes around", TABLE + '"red, or blue",1\n'),
    ("a.csv", TABLE + '"red, or blue,1\n', "Close it", TABLE + '"red, or ""blue""",1\n'),
    ("a.csv.gz", gzip.compress(TABLE.encode(), mtime=0)[:-9], "Fetch it again", gzip.compress(TABLE.encode(), mtime=0)),
    ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as .xlsx or CSV", TABLE),
    ("a.jsonl", '{"text": "a", "label": ' + "9" * 5000 + "}", "Put it in quotes", [{"text": "a", "label": "9" * 50}]),
    ("a.jsonl", "[1, 2, 3, 4]\n" * 2, 'Give one such as {"text"', [{"text": "we won", "label": "joy"}]),
    ("a.jsonl", [*SEVERAL, {"label": ["joy"]}], "Give every row its text", SEVERAL),
    ("a.jsonl", [{"text": "Ann", "spans": [[0, "x", "PER"]]}], "Give a start", [{"text": "A", "spans": [[0, 1, "P"]]}]),
    ("a.yml", "intents: [go]\n", "Give Rasa's NLU data", NLU.format("go on")),
    ("a.yml", NLU.format("[go, on]"), "Put it in quotes", NLU.format('"[go, on]"')),
    ("a.yml", NLU.format('to [Oslo]{"type": "x"}'.replace(": ", ":")), "Write it as", NLU.format("to [Oslo](x)")),
    ("a.txt", ARTICLE + "1 2 6 rash Sign\n", "Start each of an article's lines", ARTICLE + "1\t2\t6\trash\tSign\n"),
    ("a.txt", ARTICLE + "1\t2\t6\n", "Give ID, START, END, TEXT and TYPE", ARTICLE + "1\t2\t6\trash\tSign\n"),
    ("a.txt", "Ann/B-PER sang/O\n" * 9 + "Bob/B-PER sat\n", "Write it as word/TAG", "Bob/B-PER sat/O\n" * 10),
    ("a.tsv", "Ann\tB-PER\nLee\tI-PER\nmet\t\nBob\tB-PER\nin\t\nMay\t\n\n" * 3, "with O outside the spans", WORDS),
    (
        "a.conll",
        "Oslo B-ORG|B-LOC\nPort I-ORG\nsang O\n",
        "Give each layer of nested spans a column",
        "Oslo B-ORG B-LOC\nPort I-ORG O\nsang O O\n",
    ),
    ("a.jsonl", [BY_WORD] * 2, "add a column text", [BY_WORD | {"text": "Mara Voss met Thomas Reed"}] * 2),
    ("a.conll", WORDS + "sat\n", "Give each word the same columns", WORDS + "sat O\n"),
    ("a.txt", "we won the cup\nit may rain\n", "a word and its tag on each line", WORDS),
]


@pytest.mark.parametrize(("name", "content", "settings", "remedy", "mended"), BY_SETTING, ids=range(len(BY_SETTING)))
def test_a_setting_settles_it(load, name, content, settings, remedy, mended):
    with pytest.raises(UserError, match=re.escape(remedy)):
        load(name, content, **settings)
    assert all(example.is_labelled for example in load(name, content, **mended).examples)


@pytest.mark.parametrize(("name", "content", "remedy", "mended"), BY_EDIT, ids=range(len(BY_EDIT)))
def test_an_edit_settles_it(load, name, content, remedy, mended):
    with pytest.raises(UserError, match=re.escape(remedy)):
        load(name, content)
    assert all(example.is_labelled for example in load(name, mended).examples)


def test_brat_needs_its_text_and_whole_lines(save):
    annotations = save("a.ann", "T1\tPER\tAnn\n")
    with pytest.raises(UserError, match=r"Put a\.txt in the same folder"):
        read_corpus(annotations, DataConfig())
    save("a.txt", "Ann sang")
    with pytest.raises(UserError, match="T1, tab, TYPE START END, tab, text"):
        read_corpus(annotations, DataConfig())
    assert read_corpus(save("a.ann", "T1\tPER 0 3\tAnn\n"), DataConfig()).examples[0].spans == ((0, 3, "PER"),)


def test_one_of_several_data_sets_is_named(save, tmp_path):
    for name in ("one/train.csv", "one/test.csv", "two/train.csv", "two/test.csv"):
        save(name, TABLE)
    with pytest.raises(UserError, match="Name one of them, such as") as refusal:
        read_corpus(tmp_path, DataConfig())
    assert len(read_corpus(str(refusal.value).rpartition(" such as ")[2][:-1], DataConfig()).examples) == 2


def test_the_column_to_read_is_named_in_the_place_of_the_trained_one(load, save):
    trained = load("a.csv", TABLE).columns
    new = save("b.csv", "Asked,Said\nmy card is lost,we sent a new one\nsend me a refund,it is on its way\n")
    with pytest.raises(UserError, match="name the one to read with --text-column"):
        list(stream_examples(new, DataConfig(header=True), like=trained))
    config = DataConfig(header=True, text_column="Asked")
    assert next(stream_examples(new, config, like=trained.unless_named(config))).text == "my card is lost"


@pytest.mark.parametrize(
    ("data", "remedy", "mended"),
    [
        (7, "a list of dicts", [{"text": "we won", "label": "joy"}]),
        ({"text": ["we won", "a ride"], "label": ["joy"]}, "a value for every text", {"text": ["a b"], "label": ["x"]}),
    ],
)
def test_python_data(data, remedy, mended):
    with pytest.raises(UserError, match=remedy):
        read_corpus(data, DataConfig())
    assert len(read_corpus(mended, DataConfig()).examples) == 1
