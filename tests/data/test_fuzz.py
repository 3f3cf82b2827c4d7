"""Whatever a file holds, the outcome is data or our own error."""

import gzip
import json
import os
import random
from contextlib import suppress

import pytest

from finetune.config import DataConfig
from finetune.data.io import MAX_EXAMPLE_CHARACTERS, MAX_JSON_DEPTH, MAX_LABELS, MAX_LINE_CHARACTERS
from finetune.data.load import read_corpus, stream_examples
from finetune.data.validate import findings
from finetune.errors import UserError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
TASKS = [None, None, "classification", "multilabel", "regression", "ner", "pos"]
SPAN = {"start": 3, "end": 7, "label": "LOC", "labels": ["LOC"], "text": "Rome"}
RECORDS = [
    {"text": "in Rome 😀", "spans": [SPAN], "label": [[0, 2, "X"]]},
    {"tokens": ["in", "Rome"], "tags": ["O", "B-LOC"], "pos": ["ADP", "PROPN"]},
    {"text": "in Rome", "pair": "at home", "labels": ["a", "b"], "score": 0.5},
    {"text": "in Rome", "answer": "accept", "accept": ["a"], "spans": [SPAN]},
    {"data": {"text": "in Rome"}, "annotations": [{"result": [{"value": SPAN}, {"value": {"choices": ["a"]}}]}]},
]
FILES = {
    "a.csv": 'id,text,label\n1,"one, two",a|b\n2,\'=three,b\n3,"four\nfive",a\n',
    "b.csv": "text;joy;fear;score\none;1;0;0,5\ntwo;0;1;2,25\n",
    "c.csv": "sentence_id,word,tag\n1,in,O\n1,Rome,B-LOC\n2,now,O\n",
    "a.tsv": 'one "two"\t1,2\tx\n"three\t2\ty\nfour five\t1\tz\n',
    "a.txt": "-DOCSTART- X O\n\n# id = 1\nin IN O\nRome NNP B-LOC\n\n#now RB O\n",
    "b.txt": "__label__a one\n__label__b __label__a two\n",
    "a.conllu": "# text = du\n1-2\tdu"
    + "\t_" * 8
    + "\n1\tde\tde\tADP"
    + "\t_" * 6
    + "\n2\tle\tle\tDET"
    + "\t_" * 6
    + "\n",
    "a.json": json.dumps(RECORDS[:1] * 2, indent=1),
    "a.ann": "T1\tLOC 3 7\tRome\nT2\tX 0 2;3 7\tin Rome\nR1\tAt Arg1:T1 Arg2:T2\n",
}
PIECES = [
    *"\"',;|\t\n\r #[]{}:-_0O²\\\0😀\u00a0\x1c",
    "\n\n",
    "B-",
    "text",
    "label",
    "1e999",
    "9" * 5000,
    "null",
    "\\ud83d",
]
VALUES = [
    None,
    True,
    0,
    -1,
    2.5,
    10**400,
    "",
    " ",
    "x",
    "[",
    "[[1]]",
    [],
    [[]],
    [None],
    ["a"],
    [1, 2, 3],
    {},
    {"start": 1},
    [{}],
]


def damaged_text(text, draw):
    for _ in range(draw.randint(1, 4)):
        start = draw.randint(0, len(text))
        text = text[:start] + draw.choice(["", *PIECES]) + text[start + draw.choice([0, 0, 1, 3, 12, 99]) :]
    return text


def damaged_value(value, draw):
    if draw.random() < 0.08:
        return draw.choice(VALUES)
    if isinstance(value, dict):
        return {name: damaged_value(item, draw) for name, item in value.items() if draw.random() > 0.05}
    return [damaged_value(item, draw) for item in value] if isinstance(value, list) else value


def try_out(source, draw):
    column = [None] * 8 + [1, 2, "1,2"]
    reading = DataConfig(task=draw.choice(TASKS), label_column=draw.choice(column), text_column=draw.choice(column))
    with suppress(UserError):
        corpus = read_corpus(source, reading)
        findings({"train": corpus, "test": corpus})
        for example in corpus.examples:
            assert example.text.encode() or example.pair
            assert all(0 <= start < end <= len(example.text) and label for start, end, label in example.spans or ())
            assert example.tags is None or len(example.tags) == len(example.tokens)
    with suppress(UserError):
        assert all(isinstance(example.text, str) for example in stream_examples(source, reading))


@pytest.mark.parametrize("name", FILES)
def test_damaged_files(save, name):
    draw = random.Random(name)
    if name == "a.ann":
        save("a.txt", "in Rome")
    for _ in range(ROUNDS):
        try_out(save(name, damaged_text(FILES[name], draw)), draw)


@pytest.mark.parametrize("index", range(len(RECORDS)))
def test_damaged_records(save, index):
    draw = random.Random(index)
    for _ in range(ROUNDS):
        records = [damaged_value(RECORDS[index], draw) for _ in range(draw.randint(1, 3))]
        try_out(save(draw.choice(["a.jsonl", "a.json"]), records), draw)
        try_out(records, draw)


@pytest.mark.parametrize(
    "content", [gzip.compress(b"text,label\na,b\n" * 99, mtime=0)[:-9], b"PAR1 and no more", b"PK\x03\x04 and no more"]
)
def test_damaged_binary_files(load, content):
    with pytest.raises(UserError, match=r"damaged|cannot be read"):
        load("a.dat", content)


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH + 1, 100_000])
def test_deep_json_is_refused(load, depth):
    with pytest.raises(UserError, match="line 1: the JSON is nested"):
        load("a.jsonl", '{"text": "a", "label": "b", "more": ' + "[" * depth + "]" * depth + "}")


def test_long_examples_are_read_up_to_the_limit(load):
    assert len(load("a.csv", f'text,label\n"{"a, " * 200_000}",b\n').examples[0].text) == 600_000
    with pytest.raises(UserError, match="line 2: one example is longer"):
        load("a.csv", f"text,label\n{'a' * (MAX_EXAMPLE_CHARACTERS + 1)},b\n")


def test_an_endless_line_is_refused(load):
    with pytest.raises(UserError, match="line 1 is longer"):
        load("a.csv.gz", gzip.compress(b"a" * 1_000_000, 1) * (MAX_LINE_CHARACTERS // 1_000_000 + 1))


def test_too_many_labels_are_refused(load):
    with pytest.raises(UserError, match="the limit is"):
        load("a.csv", "text,label\n" + "".join(f"a,c{n}\n" for n in range(MAX_LABELS + 1)) * 2)


def test_quotes_that_never_close_are_not_read_again_and_again(load):
    with pytest.raises(UserError, match="line 3: a quoted cell"):
        load("a.csv", "text,label\n" + 'a","\n' * 50_000)
