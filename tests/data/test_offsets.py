"""How a file's offsets count is decided once, on evidence."""

import csv
import io
import json
import random
from itertools import product
from pathlib import Path

import pytest

from finetune.config import DataConfig
from finetune.data.load import read_corpus, stream_examples
from finetune.errors import UserError
from tests.data.views import entities, noted

CASES = Path(__file__).parents[1] / "cases" / "formats"
PEOPLE = ["Mira Holt", "Oskar Lind", "Tess Varga", "Ivo Brandt", "Nell Okoro", "Ravi Moss"]
PLACES = ["Lisbon", "Tartu", "Quito", "Perth", "Bergen", "Dakar"]
UNITS = {"utf-32-le": 4, "utf-16-le": 2, "utf-8": 1}


@pytest.mark.parametrize("name", ["crlf_doccano.jsonl", "inclusive_end.jsonl"])
def test_whole_names(name):
    corpus = read_corpus(CASES / name, DataConfig())
    assert entities(corpus) == [[(who, "PER"), (where, "LOC")] for who, where in zip(PEOPLE, PLACES, strict=True)]
    assert ": 12 (first:" in noted(corpus, "moved to count characters")


def test_a_row_with_no_word_edges_moves_like_the_rest_of_its_file():
    assert entities(read_corpus(CASES / "emoji_doccano.jsonl", DataConfig()))[2] == [("北京", "LOC")]


def random_records(draw, encoding, joins_crlf, shift):
    def offset(text):
        return len((text.replace("\r\n", "\n") if joins_crlf else text).encode(encoding)) // UNITS[encoding]

    records, names = [], []
    for _ in range(30):
        text, spans = "", []
        names.append([])
        for _ in range(draw.randint(0, 3)):
            text += "".join(draw.choices(["we met ", "café ", "🎉 ", "so,\r\n", "then "], k=draw.randint(0, 4)))
            name = draw.choice([*PEOPLE, "Zoë Müller"])
            spans.append([offset(text) + shift[0], offset(text + name) + shift[1], "PER"])
            names[-1].append((name, "PER"))
            text += name + draw.choice([" ", ". ", "\r\n"])
        records.append({"text": text + "today", "label": spans})
    return records, names


@pytest.mark.parametrize(
    ("encoding", "joins_crlf", "shift"), list(product(UNITS, [False, True], [(0, 0), (0, -1), (1, 0), (1, 1)]))
)
def test_random_examples_come_back_under_every_convention(load, encoding, joins_crlf, shift):
    for seed in range(3):
        records, names = random_records(random.Random(seed), encoding, joins_crlf, shift)
        assert entities(load("a.jsonl", records)) == names


def test_tables_python_data_and_streams_are_judged_too(load, save):
    import datasets
    import pandas

    records, names = random_records(random.Random(0), "utf-16-le", True, (0, 0))
    flat = [{"text": record["text"], "label": json.dumps(record["label"])} for record in records]
    csv.writer(table := io.StringIO()).writerows([("text", "label"), *(record.values() for record in flat)])
    assert entities(load("a.csv", table.getvalue())) == names
    for source in (records, pandas.DataFrame(records), datasets.Dataset.from_list(flat)):
        assert entities(read_corpus(source, DataConfig())) == names
    streamed = stream_examples(save("a.jsonl", records * 50), DataConfig())
    assert [[(e.text[start:end], label) for start, end, label in e.spans] for e in streamed] == names * 50


def test_a_list_of_labels_beside_joined_texts(load):
    rows = [{"subject": "late van", "body": "it came late", "labels": []}]
    assert load("a.jsonl", rows, text_column=("subject", "body")).examples[0].labels == ()


def test_one_emoji_far_down_is_found(load):
    plain = [{"text": "to Rome now", "label": [[3, 7, "LOC"]]}] * 1777
    corpus = load("a.jsonl", [*plain, {"text": "🎉 to Rome now", "label": [[6, 10, "LOC"]]}, *plain])
    assert {name for spans in entities(corpus) for name, _ in spans} == {"Rome"}


@pytest.mark.parametrize("start", [4, 5])
def test_two_readings_that_fit_are_refused_until_a_quote_settles_it(load, start):
    text, other = "🎉 我在北京工作吧", {"text": "🎉 他去上海开会了", "label": [[start, start + 2, "LOC"]]}
    with pytest.raises(UserError, match=r"line 1: .*offsets in characters.*UTF-16 offsets"):
        load("a.jsonl", [{"text": text, "label": [[start, start + 2, "LOC"]]}, other])
    span = {"start": start, "end": start + 2, "label": "LOC", "text": "北京"}
    assert entities(load("a.jsonl", [{"text": text, "label": [span]}, other])) == [[("北京", "LOC")], [("上海", "LOC")]]


@pytest.mark.parametrize("start", [4, 5])
def test_a_name_that_is_marked_elsewhere_settles_it(load, start):
    rows = [
        {"text": "🎉 我在北京工作吧", "label": [[start, start + 2, "LOC"]]},
        {"text": "北京好", "label": [[0, 2, "LOC"]]},
    ]
    assert entities(load("a.jsonl", rows)) == [[("北京", "LOC")]] * 2


def test_the_layouts_of_python_tools_count_code_points(load):
    assert entities(load("a.jsonl", [{"text": "🎉 我在北京工作", "spans": [[4, 6, "LOC"]]}])) == [[("北京", "LOC")]]


@pytest.mark.parametrize(
    "marked",
    [
        [("김철수가 왔다", "김철수"), ("이영희는 갔다", "이영희"), ("박민수를 봤다", "박민수")],
        [("Miras bok", "Mira"), ("Oskars bil", "Oskar"), ("Tess kom hem", "Tess"), ("Ivo gick ut", "Ivo")],
        [("Smiths were here", "Smith")],
        [("我在北京住", "北京"), ("他去上海了", "上海")],
    ],
)
def test_spans_that_end_inside_words_stay(load, marked):
    rows = [{"text": text, "label": [[text.index(name), text.index(name) + len(name), "X"]]} for text, name in marked]
    assert entities(load("a.jsonl", rows)) == [[(name, "X")] for _, name in marked]


@pytest.mark.parametrize("spans", [[[0, 1, "PER"], [3, 3, "LOC"]], [[0, 2, "PER"], [3, 4, "LOC"]]])
def test_offsets_that_count_the_words_beside_them(load, spans):
    row = {"text": "Mirabel Holt left Tartu", "tokens": ["Mirabel", "Holt", "left", "Tartu"], "spans": spans}
    assert entities(load("a.jsonl", [row])) == [[("Mirabel Holt", "PER"), ("Tartu", "LOC")]]


def test_word_offsets_that_may_or_may_not_include_their_end_are_refused(load):
    row = {"text": "Mira Holt left", "tokens": ["Mira", "Holt", "left"], "spans": [[0, 1, "PER"]]}
    with pytest.raises(UserError, match=r"'Mira' if.*'Mira Holt' if"):
        load("a.jsonl", [row])


def test_a_row_that_does_not_fit_its_files_convention_is_named(load):
    rows = [json.loads(line) for line in (CASES / "inclusive_end.jsonl").read_text().splitlines()]
    with pytest.raises(UserError, match=r"line 7: .*inclusive ends"):
        load("a.jsonl", [*rows, {"text": "Mira", "entities": [[0, 4, "PER"]]}])


@pytest.mark.parametrize("saved", ["\n", "\r\n"])
@pytest.mark.parametrize("annotated", ["\n", "\r\n"])
@pytest.mark.parametrize(("opening", "width"), [("Hi", 2), ("🎉", 1), ("🎉", 2)])
def test_brat_checks_discontinuous_spans_against_their_quote(save, saved, annotated, opening, width):
    save("a.txt", f"{opening}{saved}Ann and Bob left.")
    start = width + len(annotated)
    path = save("a.ann", f"T1\tPER {start} {start + 3};{start + 8} {start + 11}\tAnn Bob\n")
    assert entities(read_corpus(path, DataConfig())) == [[("Ann", "PER"), ("Bob", "PER")]]


def test_brat_refuses_fragments_that_cover_other_words(save):
    save("a.txt", "Ann and Bob left.")
    with pytest.raises(UserError, match=r"a\.ann, line 1"):
        read_corpus(save("a.ann", "T1\tPER 0 3;4 7\tAnn Bob\n"), DataConfig())
