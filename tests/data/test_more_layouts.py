"""Layouts of further tools and data sets, and files that look like others."""

import pytest

from finetune import UserError
from finetune.config import DataConfig
from finetune.data.load import read_corpus, stream_examples
from tests.data.views import classes, entities

TEXTS = [f"Mara Voss took trip {number} to Oslo ." for number in range(10)]
NAMES = [("Mara Voss", "PER"), ("Oslo", "LOC")]
SPANS = [(0, 9, "PER"), (25, 29, "LOC")]


@pytest.mark.parametrize("text", ["Mara Voss took trip {} to Oslo .", "The e-mail came {}", "I liked trip {}"])
@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{label} | {text}"),
        ("", "{label} {text}"),
        ("label|text\n", "{label}|{text}"),
        ("| text | label |\n|---|:-:|\n", "| {text} | {label} |"),
    ],
)
def test_texts_of_one_length_are_no_column_file(load, header, line, text):
    rows = [(text.format(n), str(n % 2)) for n in range(12)]
    corpus = load("a.txt", header + "".join(line.format(text=text, label=label) + "\n" for text, label in rows))
    assert [(text.strip(), label.strip()) for text, label in classes(corpus)] == rows


def test_a_number_and_nine_words_are_no_conllu(load):
    content = "1 the film was good and I liked it too\n2 we left early as it was far too long\n" * 2
    assert [label for _, label in classes(load("a.txt", content))] == ["1", "2", "1", "2"]


@pytest.mark.parametrize(
    "content",
    [
        "Mara:B-PER Voss:I-PER left:O Oslo:B-LOC at:O 9:30:O\n",
        "Mara:B-PER Voss:I-PER left:O Oslo:B-LOC at:O 9:30:O <=> leave\n",
        "Mara|NNP|I-PER Voss|NNP|I-PER left|VBD|O Oslo|NNP|I-LOC at|IN|O 9:30|CD|O\n",
        "Mara/NNP/B-PER Voss/NNP/I-PER left/VBD/O Oslo/NNP/B-LOC at/IN/O 9:30/CD/O\n",
        "en:Mara\tB-PER\nen:Voss\tI-PER\nen:left\tO\nen:Oslo\tB-LOC\nen:at\tO\nen:9:30\tO\n\n",
    ],
)
def test_words_lose_what_is_attached_to_them(load, content):
    corpus = load("a.txt", content * 3)
    assert entities(corpus) == [NAMES] * 3 and corpus.examples[0].text == "Mara Voss left Oslo at 9:30"


def test_intents_after_tagged_words(load):
    content = "leave:O Oslo:B-LOC <=> leave\nstay:O in:O Rome:B-LOC <=> stay\n"
    assert classes(load("a.txt", content, task="classification")) == [("leave Oslo", "leave"), ("stay in Rome", "stay")]


def test_the_phrasebank(load):
    content = "Sales rose , to 5 @ 10 .@positive\r\nProfit fell , again .@negative\r\n"
    assert classes(load("a.txt", content)) == [
        ("Sales rose , to 5 @ 10 .", "positive"),
        ("Profit fell , again .", "negative"),
    ]


def test_cluener(load):
    records = [
        {"text": "没有", "label": {}},
        {"text": "北京的李明在北京", "label": {"address": {"北京": [[0, 1], [6, 7]]}, "name": {"李明": [[3, 4]]}}},
    ]
    assert entities(load("a.json", records)) == [[], [("北京", "address"), ("李明", "name"), ("北京", "address")]]
    with pytest.raises(UserError, match=r"line 3: .* not in CLUENER's layout"):
        load("a.json", [*records, {"text": "李明", "label": {"name": {"李明": [0, 1]}}}])


def chat(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def test_chats_of_a_text_and_its_label(load, save):
    records = [chat(("system", "Classify."), ("user", t), ("assistant", "ab"[n % 2])) for n, t in enumerate(TEXTS)]
    assert classes(load("a.jsonl", records)) == [(text, "ab"[n % 2]) for n, text in enumerate(TEXTS)]
    [asked] = stream_examples(save("b.jsonl", [chat(("user", TEXTS[0]))]), DataConfig())
    assert (asked.text, asked.label) == (TEXTS[0], None)
    with pytest.raises(UserError, match="line 11: this chat is not one text and its label"):
        load("a.jsonl", [*records, chat(("user", "Hi"), ("assistant", "Yes?"), ("user", "Bye"), ("assistant", "a"))])
    with pytest.raises(UserError, match="under messages"):
        load("a.jsonl", [record | {"label": "safe"} for record in records])


@pytest.mark.parametrize(
    "span",
    [
        lambda start, end, label, name: [start, end, name, label],
        lambda start, end, label, name: [start, end, label, name],
        lambda start, end, label, name: {"start": start, "end": end, "entity": name, "entity_type": label},
        lambda start, end, label, name: {"start": start, "end": end - 1, "entity": name, "category": label},
        lambda start, end, label, name: {"start": start, "end": end, "entity": label, "category": "direct"},
        lambda start, end, label, name: {"startOffset": start, "endOffset": end, "displayName": label},
    ],
)
def test_a_name_is_not_its_own_type(load, span):
    records = [{"text": t, "entities": [span(s, e, label, t[s:e]) for s, e, label in SPANS]} for t in TEXTS]
    assert entities(load("a.jsonl", records)) == [NAMES] * 10


@pytest.mark.parametrize("other", ["target_text", "description", "text"])
@pytest.mark.parametrize("shift", [0, 1])
def test_spans_tell_their_text_from_its_masked_copy(save, other, shift):
    spans = [[start, end - shift, label] for start, end, label in SPANS]
    records = [{other: t.replace("Mara Voss", "[GIVENNAME_AND_SURNAME]"), "source": t, "mask": spans} for t in TEXTS]
    corpus = read_corpus(path := save("a.jsonl", records), DataConfig())
    assert entities(corpus) == [NAMES] * 10
    assert entities(read_corpus(path, DataConfig(), like=corpus.columns)) == [NAMES] * 10


@pytest.mark.parametrize("roles", [("B.", "I."), ("B:", "I:"), ("BEGIN-", "INSIDE-"), ("B", "I")])
def test_other_spellings_of_the_roles(load, roles):
    assert (
        entities(load("a.txt", "Mara {0}PER\nVoss {1}PER\nleft O\nOslo {0}LOC\n\n".format(*roles) * 3)) == [NAMES] * 3
    )


def test_types_that_start_with_b_and_i_have_no_roles(load):
    corpus = load("a.txt", "Acme BRAND\nsells O\nsea INGREDIENT\nsalt INGREDIENT\nnow O\n\n" * 3)
    assert entities(corpus)[0] == [("Acme", "BRAND"), ("sea salt", "INGREDIENT")]


def test_the_fields_of_a_log_are_no_tags(save):
    lines = ["level:INFO mode:FAST", "level:WARN mode:FAST"] * 3
    assert [example.text for example in stream_examples(save("a.txt", "\n".join(lines)), DataConfig())] == lines
