import gzip
import json

import pytest

from finetune.config import DataConfig
from finetune.data.load import Unlabelled, read_corpus, stream_examples
from finetune.errors import UserError
from tests.data.views import classes, noted

ROWS = [("Où est ma carte", "card"), ("it never came", "card"), ("pay me back", "refund"), ("money back now", "refund")]
BODY = "".join(f"{text},{label}\n" for text, label in ROWS)
CLEAN = "text,label\n" + BODY
RECORDS = [{"text": text, "label": label} for text, label in ROWS]

SAVINGS = {
    "clean.csv": CLEAN,
    "mark.csv": "\ufeff" + CLEAN,
    "windows.csv": CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "pipes.csv": CLEAN.replace(",", "|"),
    "padded.csv": CLEAN.replace(",", ", "),
    "tabs.csv": CLEAN.replace(",", "\t"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "commas.txt": CLEAN,
    "no-suffix": CLEAN.replace(",", "\t"),
    "empty-rows.csv": "\n" + CLEAN.replace("card\n", "card\n,\n\n"),
    "title.csv": "Tickets of May,\nExported by:,the desk\n,\n" + CLEAN,
    "capitals.csv": " TEXT , Label\n" + BODY,
    "french.csv": "Texte,Catégorie\n" + BODY,
    "headless.csv": BODY,
    "label-first.tsv": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "indexed.csv": ",text,label\n" + "".join(f"{n},{text},{label}\n" for n, (text, label) in enumerate(ROWS)),
    "trailing.csv": CLEAN.replace("\n", ",,\n"),
    "joined.csv": CLEAN.replace("pay me", "text,label\npay me"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "fenced.csv": f"```csv\n{CLEAN}```\n\n",
    "fenced-headless.csv": f"```\n{BODY}```",
    "chat.csv": f"Here it is:\n\n```csv\n{CLEAN}```\n",
    "fenced.json": f"```json\n{json.dumps(RECORDS, indent=1)}\n```\n",
    "lines.jsonl": RECORDS,
    "lines.txt": RECORDS,
    "lines.json": RECORDS,
    "list.json": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "by-column.json": json.dumps({name: dict(enumerate(r[name] for r in RECORDS)) for name in ("text", "label")}),
    "doccano.jsonl": [
        {"id": n, "text": text, "label": [label], "Comments": []} for n, (text, label) in enumerate(ROWS)
    ],
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_every_saving_gives_the_clean_result(load, name):
    corpus = load(name, SAVINGS[name])
    assert (corpus.task, classes(corpus)) == ("classification", ROWS)


def test_excel_gives_its_longest_sheet(tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Tickets")
    for row in (["May"], [], ["Text", "Label"], ["007", 1], [None, None], [12.5, 2.0], ["none yet"]):
        sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    corpus = read_corpus(tmp_path / "book.xlsx", DataConfig())
    assert classes(corpus) == [("007", "1"), ("12.5", "2")]
    assert [example.line for example in corpus.examples] == [4, 6]
    assert "Tickets" in noted(corpus, "sheet")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_texts_and_labels_are_literal(load, name):
    rows = [("NA", "null"), ("None", "NA"), ("007", "007"), ("2024-01-02", "None"), ("nan", "7")]
    table = "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows)
    assert classes(load(name, table if name == "a.csv" else [{"text": t, "label": n} for t, n in rows])) == rows


@pytest.mark.parametrize(
    ("body", "texts"),
    [
        ('"he said ""no"""\ta\n"two\nlines"\tb\n"a\ttab"\ta\n', ['he said "no"', "two\nlines", "a\ttab"]),
        ('"opens here\ta\nplain one\tb\ncloses here"\ta\n', ['"opens here', "plain one", 'closes here"']),
        (
            '"Jaws" is good\ta\n"all quoted"\tb\nso "good" it is\ta\n',
            ['"Jaws" is good', '"all quoted"', 'so "good" it is'],
        ),
        ('"never closed\ta\nplain one\tb\n', ['"never closed', "plain one"]),
    ],
)
def test_tsv_with_csv_quotes_or_bare_ones(load, body, texts):
    assert [example.text for example in load("a.tsv", "text\tlabel\n" + body).examples] == texts


def test_a_bare_quote_far_down_swallows_nothing(load):
    corpus = load("a.tsv", "text\tlabel\n" + "some text\ta\n" * 3000 + '"opens\tb\nplain\tb\ncloses"\tb\n')
    assert [example.line for example in corpus.examples] == list(range(2, 3005))


def test_lines_are_counted_through_quoted_line_breaks(load):
    assert [e.line for e in load("a.csv", 'text,label\n"one\ntwo three",a\n\nfour,b\n').examples] == [2, 5]


@pytest.mark.parametrize("row", ["one, two,card\n", '"open, and never closed,card\n'])
def test_a_broken_row_is_named(load, row):
    with pytest.raises(UserError, match=r"a\.csv, line 6"):
        load("a.csv", CLEAN + row + BODY)


def test_other_encodings_are_named_with_their_line(load):
    content = "text,label\n" + "plain,a\n" * 5000 + "café,b\n"
    with pytest.raises(UserError, match=r"a\.csv, line 5002.*--encoding"):
        load("a.csv", content.encode("cp1252"))
    for encoding in ("utf-16", "utf-16-le"):
        with pytest.raises(UserError, match=r"line 1 .*--encoding"):
            load("a.csv", "text,label\nplain,a\n".encode(encoding))
    for encoding in ("cp1252", "utf-16"):
        assert classes(load("a.csv", content.encode(encoding), encoding=encoding))[-1] == ("café", "b")


def test_rows_without_a_label_are_counted_and_set_aside(load):
    corpus = load("a.csv", CLEAN + "no label,\nshort row\nspaces, \n")
    assert classes(corpus) == ROWS
    assert ": 3 (first:" in noted(corpus, "without a label")


@pytest.mark.parametrize(
    "content", ["text,label\nsome text,\n", "text,label\na,-1\nb,-1\n", "text\na\n", "id,text\n1,a\n"]
)
def test_nothing_labelled_is_refused(load, content):
    with pytest.raises(Unlabelled):
        load("a.csv", content)


def test_minus_one_among_other_classes_is_a_class(load):
    assert classes(load("a.csv", "text,label\nbad,-1\nfine,1\n")) == [("bad", "-1"), ("fine", "1")]


def test_spellings_of_a_label_are_merged_aloud(load, save):
    corpus = load("a.csv", CLEAN + "one,Card \ntwo, REFUND\n")
    assert {example.label for example in corpus.examples} == {"card", "refund"}
    assert "'Card ' as 'card'" in noted(corpus, "differ only in case")
    known = read_corpus(save("b.csv", CLEAN), DataConfig(), known_labels=["Card", "other"])
    assert {example.label for example in known.examples} == {"Card", "refund"}


def test_a_class_with_a_column_s_name_is_no_header(load):
    rows = [("what now", "question"), ("do it", "order"), ("why so", "question"), ("go on", "order")]
    assert classes(load("a.csv", "".join(f"{text},{label}\n" for text, label in rows))) == rows


def test_a_guessed_header_is_said_and_can_be_overruled(load):
    content = "good day,greeting\n" + BODY
    assert "--no-header" in noted(load("a.csv", content), "header")
    assert classes(load("a.csv", content, header=False)) == [("good day", "greeting"), *ROWS]


def test_a_doubtful_label_column_is_asked_for(load):
    content = "text,team,urgency\n" + "".join(f"text {n},t{n % 2},u{n % 3}\n" for n in range(12))
    with pytest.raises(UserError, match=r"team, urgency.*--label-column"):
        load("a.csv", content)
    for column in ("Urgency", 3):
        example = load("a.csv", content, label_column=column).examples[1]
        assert (example.label, example.extra) == ("u1", {"team": "t1"})
    with pytest.raises(UserError, match=r"no column mood.*team"):
        load("a.csv", content, label_column="mood")


def test_a_column_of_ids_is_refused_as_labels(load):
    with pytest.raises(UserError, match="new value on nearly every row"):
        load("a.csv", "text,label\n" + "".join(f"text {n},id{n}\n" for n in range(50)))


def test_whole_numbers_are_classes_aloud(load):
    content = "text,stars\n" + "".join(f"text {n},{n % 5 + 1}\n" for n in range(10))
    assert "--task regression" in noted(load("a.csv", content), "1 to 5")
    assert load("a.csv", content, task="regression").examples[2].value == 3


@pytest.mark.parametrize(
    "content",
    [
        "sentence1,sentence2,score\nthe cat sat,a cat sits,4.5\nthe dog ran,it is raining,0.05\nTotal,,4.55\n",
        "premise;hypothesis;label\nthe cat sat;a cat sits;4,5\nthe dog ran;it is raining;0,05\n",
        "the cat sat;a cat sits;4,5\nthe dog ran;it is raining;0,05\n",
    ],
)
def test_scored_pairs(load, content):
    corpus = load("a.csv", content)
    assert corpus.task == "regression"
    assert [(e.text, e.pair, e.value) for e in corpus.examples] == [
        ("the cat sat", "a cat sits", 4.5),
        ("the dog ran", "it is raining", 0.05),
    ]


def test_a_stray_word_in_a_scale_is_named(load):
    rows = [f"first text {n},second text {n},{n / 4}\n" for n in range(8)]
    stray = "One more text.,And its pair.,#DIV/0!\n"
    for line, content in [(9, [*rows, stray]), (1, [stray, *rows])]:
        with pytest.raises(UserError, match=f"line {line}: '#DIV/0!' is not a number"):
            load("a.csv", "".join(content))


def test_a_comma_between_digits_is_asked_about(load):
    content = "text\tlabel\none\t1,5\ntwo\t2\n"
    with pytest.raises(UserError, match="--task regression or --task multilabel"):
        load("a.tsv", content)
    assert load("a.tsv", content, task="regression").examples[0].value == 1.5
    assert load("a.tsv", content, task="multilabel").examples[0].labels == ("1", "5")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label\none,joy|fear\ntwo,fear\nthree,joy\n"),
        ("a.csv", 'text,label\none,"joy, fear"\ntwo,fear\nthree,joy\n'),
        ("a.csv", "text,labels\none,\"['joy', 'fear']\"\ntwo,['fear']\nthree,['joy']\n"),
        ("a.csv", "text,labels\none,['joy' 'fear']\ntwo,['fear']\nthree,['joy']\n"),
        ("a.csv", "id,text,joy,fear\n0,one,1,1\n1,two,0,1.0\n2,three,TRUE,\n"),
        ("a.txt", "__label__joy __label__fear one\ntwo __label__fear\n__label__joy three\n"),
        (
            "a.jsonl",
            [
                {"text": "one", "tags": ["joy", "fear"]},
                {"text": "two", "tags": ["fear"]},
                {"text": "three", "tags": "joy"},
            ],
        ),
    ],
)
def test_several_labels(load, name, content):
    corpus = load(name, content)
    assert corpus.task == "multilabel"
    assert [(e.text, e.labels) for e in corpus.examples] == [
        ("one", ("joy", "fear")),
        ("two", ("fear",)),
        ("three", ("joy",)),
    ]


def test_a_stray_cell_among_flags_is_named(load):
    content = "text,joy,fear,anger\n" + "some text,1,0,0\nmore text,0,1,1\n" * 4 + "the last,maybe,0,1\n"
    with pytest.raises(UserError, match="line 10: column joy holds 'maybe'"):
        load("a.csv", content)


def test_a_comma_in_a_class_splits_nothing(load):
    corpus = load("a.csv", 'text,label\none,"Food, drink"\ntwo,Travel\n')
    assert classes(corpus) == [("one", "Food, drink"), ("two", "Travel")]


def test_label_names_from_a_list_or_a_file(load, save):
    content = "text,label\none,1\ntwo,0\n"
    for labels in [
        ("no,yes",),
        ("no", "yes"),
        (str(save("n.txt", "no\r\nyes\r\n")),),
        (str(save("n.json", '["no", "yes"]')),),
    ]:
        assert classes(load("a.csv", content, labels=labels)) == [("one", "yes"), ("two", "no")]
    with pytest.raises(UserError, match=r"line 4.*0 to 1"):
        load("a.csv", content + "three,2\n", labels=("no,yes",))


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.jsonl", '{"text": "a", "label": "x"}\n\n{"text": "b", label}\n', 3),
        ("a.json", '[\n{"text": "a", "label": "x"},\n{"text": "b",\n label}\n]', 4),
        ("a.json", '[\n{"text": "a", "label": "x"},\n', 3),
    ],
)
def test_broken_json_is_named(load, name, content, line):
    with pytest.raises(UserError, match=f"line {line}"):
        load(name, content)


def test_half_an_emoji_becomes_a_replacement_character(load):
    assert classes(load("a.jsonl", '{"text": "a\\ud83d \\ud83d\\ude00", "label": "x"}')) == [("a\ufffd 😀", "x")]


@pytest.mark.parametrize("header", ["", "text\tlabel\n"])
def test_an_empty_row_among_texts_without_spaces_makes_no_sentences(load, header):
    rows = [("很好吃", "up"), ("太贵了", "down"), ("还会再来", "up"), ("服务很差", "down")]
    body = "".join(f"{text}\t{label}\n" for text, label in rows)
    assert classes(load("a.tsv", f"{header}{body}\n{body}\n")) == rows * 2


@pytest.mark.parametrize("header", ["text,label,\n", ""])
def test_a_separator_at_the_end_of_each_line_adds_no_column(load, header):
    rows = "".join(f"note number {n},{'ab'[n % 2]},\n" for n in range(250))
    corpus = load("a.csv", header + rows)
    assert (corpus.columns.width, corpus.examples[0].extra) == (2, None)
    assert load("b.csv", header + rows + "the last,a,late\n", label_column=2).examples[-1].extra == {"column_3": "late"}


def test_an_accent_is_the_same_however_it_is_composed(load):
    corpus = load("a.csv", "text,label\none day,caf\u00e9\ntwo days,caf\u00e9\nno day,cafe\u0301\n")
    assert {example.label for example in corpus.examples} == {"caf\u00e9"}


def test_a_fence_is_no_row_but_stays_in_a_cell_and_in_plain_text(save):
    table = save("a.csv", '```csv\ntext,label\n"run\n```\nls\n```\nnow",code\nhello there,talk\n```\n')
    assert [(e.text, e.line) for e in stream_examples(table, DataConfig())] == [
        ("run\n```\nls\n```\nnow", 3),
        ("hello there", 8),
    ]
    assert [e.text for e in stream_examples(save("a.txt", "```\nls\n```\n"), DataConfig())] == ["```", "ls", "```"]


def test_a_dash_is_no_label_among_the_classes_of_inference_and_a_class_elsewhere(load):
    def read_with(*labels):
        corpus = load("a.jsonl", [{"text": f"text {n}", "label": label} for n, label in enumerate(labels)])
        return [example.label for example in corpus.examples], " ".join(corpus.notes)

    labels, notes = read_with("entailment", "-", "neutral")
    assert labels == ["entailment", "neutral"] and "without a label, set aside: 1" in notes
    assert read_with("+", "-") == (["+", "-"], "")
    labels, notes = read_with("refund", "-")
    assert labels == ["refund", "-"] and "read as a class" in notes


def test_labels_that_are_as_many_as_the_words_get_a_note_that_names_the_other_task(load):
    rows = [{"text": "so happy", "labels": ["joy", "love"]}, {"text": "no", "labels": ["anger"]}]
    assert any("--task multilabel" in note for note in load("a.jsonl", rows).notes)
    assert load("a.jsonl", rows, task="multilabel").examples[0].labels == ("joy", "love")
