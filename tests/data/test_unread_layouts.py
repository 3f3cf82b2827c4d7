"""Layouts that are not read are refused with their cause, and do not pass for others."""

import pytest

from finetune import UserError
from tests.data.views import classes, entities, noted

TEXTS = [f"Mara Voss took trip {number} to Oslo ." for number in range(12)]
POINT = {"start": 0, "end": 8, "text": "Mara Voss"}
LINES = {
    "Vowpal Wabbit": "{n} 'id{n} |text {text}",
    "Vowpal": "{n} |text {text}",
    "ATIS": "BOS {text} EOS\tO B-PER I-PER O O O O B-LOC O atis_flight",
    "triplets": "{text}####[([3], [2], 'POS')]",
    "LIBSVM": "{n} 3:1 7:0.5",
    "bracketed trees": "({n} (2 Mara) (2 (2 left) (2 .)))",
    "OpenNLP": "<START:person> Mara <END> , said {text}",
    "MUC": '<ENAMEX TYPE="PERSON">Mara</ENAMEX> , said {text}',
    "SemEval's relations": '{n}\t"<e1>Mara</e1> , <e2>Tom</e2> and {text}"\nOther\nComment:\n',
    "aspects": "$T$ , said {text}\nTom\n{n}",
    "XML": '<?xml version="1.0"?>\n<sentence id="{n}"><text>{text}</text></sentence>',
    "ARFF": "% trips\n@RELATION trips\n@attribute text string\n@data\n'{text}',{n}",
}
RECORDS = {
    "Dialogflow": ("no texts.* under data", lambda text: {"data": [{"text": text}], "isTemplate": False}),
    "Kili": ("no labels.* under latestLabel", lambda text: {"content": text, "latestLabel": {"job": {}}}),
    "DataTurks": (
        "no labels.* under annotation",
        lambda text: {"content": text, "annotation": [{"label": ["PER"], "points": [POINT]}], "extras": None},
    ),
    "Vertex": (
        "no labels.* under classificationAnnotation",
        lambda text: {"textContent": text, "classificationAnnotation": {"displayName": "trip"}, "code": len(text)},
    ),
    "Labelbox": ("no texts.* under data_row, projects", lambda t: {"data_row": {"row_data": t}, "projects": {}}),
    "BioC": ("no texts.* under passages", lambda text: {"id": "1", "passages": [{"text": text, "offset": 0}]}),
    "LUIS": (
        "no texts.* under intents, utterances",
        lambda text: {"luis_schema_version": "7.0.0", "intents": [{"name": "go"}], "utterances": [{"text": text}]},
    ),
    "Azure": ("no texts.* under assets", lambda t: {"projectFileVersion": "2022", "assets": {"utterances": [t]}}),
}


@pytest.mark.parametrize("cause", LINES)
def test_a_layout_of_lines_is_named(load, cause):
    content = "".join(LINES[cause].format(n=n % 2, text=text) + "\n" for n, text in enumerate(TEXTS))
    with pytest.raises(UserError, match=f"in the layout of .*{cause}.*Write it as JSONL or CSV"):
        load("a.txt", content)


@pytest.mark.parametrize("tool", RECORDS)
def test_nested_values_are_named(load, tool):
    cause, record = RECORDS[tool]
    with pytest.raises(UserError, match=cause + ", that layout is not read"):
        load("a.jsonl", [record(text) for text in TEXTS])


def test_the_layouts_that_the_refusals_ask_for_are_read(load):
    assert classes(load("a.jsonl", [{"text": TEXTS[0], "label": "trip"}])) == [(TEXTS[0], "trip")]
    assert entities(load("a.jsonl", [{"text": TEXTS[0], "spans": [[0, 9, "PER"]]}])) == [[("Mara Voss", "PER")]]


@pytest.mark.parametrize("settings", [{}, {"label_column": "Type"}, {"label_column": "Type", "text_column": "File"}])
def test_comprehends_annotations_have_no_texts(load, settings):
    content = "File,Line,Begin Offset,End Offset,Type\n" + "docs.txt,0,0,9,PER\ndocs.txt,0,21,25,LOC\n" * 3
    with pytest.raises(UserError, match="Comprehend's annotations of other files"):
        load("a.csv", content, **settings)


def test_a_column_of_languages_does_not_stand_in_for_nested_labels(load):
    records = [{"text": t, "label": {"name": "trip"}, "lang": ["en", "de"][n % 2]} for n, t in enumerate(TEXTS)]
    with pytest.raises(UserError, match=r"under label,.* give --label-column lang\."):
        load("a.jsonl", records)
    assert classes(load("a.jsonl", records, label_column="lang"))[1] == (TEXTS[1], "de")


def test_nested_entities_beside_intents_are_named(load):
    records = [{"text": text, "intent": "go", "entities": [{"entity": "PER", "startPos": 0}]} for text in TEXTS]
    assert noted(load("a.jsonl", records), "Column entities may hold labels too")


def test_the_names_of_files_are_no_texts(load):
    content = "path,label\n" + "".join(f"letters/{n}.txt,{'ab'[n % 2]}\n" for n in range(6))
    with pytest.raises(UserError, match=r"names of files.* give --text-column path "):
        load("a.csv", content)
    assert classes(load("a.csv", content, text_column="path"))[0] == ("letters/0.txt", "a")


def test_a_list_of_texts_is_no_list_of_words(load):
    records = [{"tag": "go", "patterns": TEXTS[:2]}, {"tag": "stay", "patterns": TEXTS[2:5]}]
    with pytest.raises(UserError, match=r"several texts in one record.* give --text-column patterns "):
        load("a.jsonl", records)
    assert classes(load("a.jsonl", records, text_column="patterns"))[0] == (" ".join(TEXTS[:2]), "go")


def test_a_span_on_each_row_is_no_class(load):
    content = "text,start,end,label\n" + "".join(f"{text},0,9,PER\n{text},15,19,EVENT\n" for text in TEXTS)
    with pytest.raises(UserError, match=r"marks one span.* give --task classification"):
        load("a.csv", content)
    assert classes(load("a.csv", content, task="classification"))[0] == (TEXTS[0], "PER")


def test_the_times_of_a_transcript_are_no_spans(load):
    rows = (f"{text},{3 * n},{3 * n + 2},{'ab'[n % 2]}\n" for n, text in enumerate(TEXTS))
    assert load("a.csv", "text,start,end,label\n" + "".join(rows)).task == "classification"


def test_the_bounds_of_whole_passages_are_no_spans(load):
    records = [{"text": f"trip {n}", "start": 0, "end": 6, "label": "ab"[n % 2]} for n in range(8)]
    assert load("a.jsonl", records).task == "classification"
