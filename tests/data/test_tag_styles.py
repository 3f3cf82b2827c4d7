"""Entity tags as people spell them: roles last, other outside tags, unknown tags, attributes and layers."""

import json
from pathlib import Path

import pytest

from finetune.config import DataConfig
from finetune.data.labels import count_labels
from finetune.data.load import read_corpus
from finetune.errors import UserError
from finetune.workflows.data import convert
from tests.data.views import contents, entities, noted

CASES = Path(__file__).parents[1] / "cases" / "reading"
WORDS = ["Ann", "Lee", "saw", "old", "Rome", "."]
FOUND = [("Ann Lee", "PER"), ("Rome", "LOC")]
BIO = "B-PER I-PER O O B-LOC O"


def case(name, **settings):
    return read_corpus(CASES / name, DataConfig(**settings))


def columns(*tags, times=3):
    return ("".join(" ".join(row) + "\n" for row in zip(WORDS, *map(str.split, tags), strict=True)) + "\n") * times


def unknown(corpus):
    return [example.text[start:end] for example in corpus.examples for start, end in example.unknown]


@pytest.mark.parametrize("name", ["suffix.conll", "zero_outside.conll", "pylists_sentence.csv"])
def test_six_people_and_six_places(name):
    corpus = case(name)
    assert (corpus.task, count_labels(corpus.examples), unknown(corpus)) == ("ner", {"PER": 6, "LOC": 6}, [])


@pytest.mark.parametrize("name", ["a.conll", "a.txt"])
@pytest.mark.parametrize(
    "tags",
    [
        "PER_B PER_I O O LOC_B O",
        "PER-B PER-E 0 0 LOC-S 0",
        "PER-B PER-I - - LOC-B -",
        "B-PER I-PER _ _ B-LOC _",
        "B-PER I-PER OTHER OTHER B-LOC OTHER",
        "B-PER I-PER O 0 B-LOC O",
        "PER PER 0 0 LOC 0",
        "PER PER _ _ LOC _",
    ],
)
def test_spellings_of_the_same_tags(load, name, tags):
    corpus = load(name, columns(tags))
    assert (entities(corpus), unknown(corpus), corpus.notes) == ([FOUND] * 3, [], ())


def test_one_odd_tag_is_a_finding_and_no_other_task(load):
    corpus = load("a.conll", columns("B-PER I-PER X X B-LOC O"))
    assert corpus.task == "ner" and noted(corpus, "no B- or I-")


def test_word_classes_that_end_in_a_letter_stay_word_classes(load):
    assert load("a.conll", columns("N-S N-S V-I ADJ N-S PUNCT")).task == "pos"


def test_zero_is_the_outside_tag_in_scores_too(command, save):
    gold = CASES / "zero_gold.conll"
    nothing = save("none.conll", "".join(f"{line.split()[0]} 0\n" for line in gold.read_text().splitlines() if line))
    for predicted, f1 in ((CASES / "zero_predicted.conll", 0), (nothing, 0), (gold, 1)):
        report = json.loads(command("score", gold, predicted, "--json")[1])
        assert (report["task"], report["f1"]) == ("ner", f1)


def test_minus_100_is_unknown_once_the_numbers_have_names():
    for task in (None, "ner"):
        with pytest.raises(UserError, match="--labels"):
            case("minus100.jsonl", task=task)
    named, numbered = case("minus100.jsonl", labels=("O,B-PER,I-PER",)), case("minus100.jsonl", task="pos")
    assert count_labels(named.examples) == {"PER": 6}
    assert count_labels(numbered.examples) == {"0": 18, "1": 6, "2": 6}
    assert unknown(named)[:2] == unknown(numbered)[:2] == ["Lisbon", "Tartu"]


def test_marks_beside_an_outside_tag_are_unknown(load):
    dash, null = case("dash_tag.conll"), case("partial_null.jsonl")
    assert (count_labels(dash.examples), unknown(dash)) == ({"PER": 6, "LOC": 5}, ["Quito"])
    assert (count_labels(null.examples), unknown(null)) == ({"PER": 6, "LOC": 6}, ["Bob"] * 6)
    assert ": 6 (first:" in noted(null, "tag is unknown")
    corpus = load("a.conll", columns("B-PER I-PER ? _ B-LOC O", times=1) + columns("_ _ _ _ _ _", times=1))
    assert (entities(corpus), unknown(corpus)) == ([FOUND], ["saw", "old"])


def test_a_mark_that_is_the_outside_tag_leaves_no_sentence_unlabelled(load):
    assert entities(load("a.conll", columns("B-PER I-PER _ _ B-LOC _", times=1) + "It _\nrained _\n")) == [FOUND, []]
    records = [{"tokens": WORDS, "tags": ["B-PER", "I-PER", None, None, "B-LOC", None]}]
    assert (entities(corpus := load("a.jsonl", records)), unknown(corpus)) == ([FOUND], [])


def test_a_column_says_which_characters_are_unknown(load):
    record = {"text": "Ann saw Rome", "spans": [[0, 3, "PER"]], "unknown_spans": [[4, 12]]}
    corpus = load("a.jsonl", [record, record | {"unknown_spans": []}])
    assert (unknown(corpus), corpus.examples[0].extra) == (["saw Rome"], None)
    with pytest.raises(UserError, match="line 1: unknown_spans holds"):
        load("a.jsonl", [record | {"unknown_spans": [[4, 99]]}])


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".conll", ".json"])
def test_unknown_tags_are_written_as_unknown(tmp_path, suffix):
    convert(str(CASES / "dash_tag.conll"), tmp_path / f"out{suffix}", DataConfig())
    back = read_corpus(tmp_path / f"out{suffix}", DataConfig())
    assert (entities(back), unknown(back)) == (entities(case("dash_tag.conll")), ["Quito"])


def test_unknown_word_classes_are_written_as_unknown(tmp_path):
    convert(str(CASES / "minus100.jsonl"), tmp_path / "out.jsonl", DataConfig(task="pos"))
    assert unknown(read_corpus(tmp_path / "out.jsonl", DataConfig(task="pos")))[0] == "Lisbon"


def test_a_column_file_is_refused_where_it_would_turn_unknown_into_outside(save, tmp_path):
    source = save("a.jsonl", [{"text": "Ann saw Rome", "spans": [[0, 3, "PER"]], "unknown_spans": [[3, 12]]}])
    with pytest.raises(UserError, match="Write JSONL"):
        convert(str(source), tmp_path / "out.conll", DataConfig())
    convert(str(source), tmp_path / "out.jsonl", DataConfig())


@pytest.mark.parametrize("settings", [{"task": "ner"}, {"label_column": "misc"}])
def test_tags_in_an_attribute(load, settings):
    assert count_labels(case("misc_names.conllu", **settings).examples) == {"PER": 3, "LOC": 2}
    cells = ["NE=B-PER", "NE=I-PER|Lang=en", "_", "_", "SpaceAfter=No|NE=B-LOC", "_"]
    rows = enumerate(zip(WORDS, cells, strict=True), 1)
    corpus = load("a.conllu", "".join(f"{n}\t{w}\t_\tX\t_\t_\t0\tdep\t_\t{c}\n" for n, (w, c) in rows), **settings)
    assert (entities(corpus), unknown(corpus)) == ([FOUND], [])


def test_conllu_is_still_read_for_its_word_classes():
    assert case("misc_names.conllu").task == "pos"


def test_both_layers_are_kept(save):
    corpus = case("two_layers.tsv")
    assert entities(corpus)[0] == [("Universität Köln", "ORG"), ("Köln", "LOC"), ("Anna", "PER")]
    assert contents(case("two_layers.tsv", label_column="3,4").examples) == contents(corpus.examples)
    assert count_labels(case("two_layers.tsv", label_column=4).examples) == {"LOC": 1}
    dev = save("dev.tsv", "1\tAnna\tB-PER\tO\n2\tsingt\tO\tO\n")
    assert entities(read_corpus(dev, DataConfig(task="ner"), like=corpus.columns)) == [[("Anna", "PER")]]


@pytest.mark.parametrize(
    ("first", "last", "found"),
    [
        ("B-NP I-NP B-VP B-NP I-NP O", "O O O O B-LOC O", [("Rome", "LOC")]),  # chunks
        (BIO, BIO, FOUND),  # a second rater
        (BIO, "O O O O B-LOC O", [("Rome", "LOC")]),  # a model that misses much
        (BIO, "O O B-ACT O O O", [("saw", "ACT")]),  # another kind of span
    ],
)
def test_other_columns_of_tags_are_no_layers(load, first, last, found):
    assert entities(load("a.conll", columns(first, last)))[0] == found


def test_few_predictions_beside_their_gold_are_no_layer(command, save):
    gold, predicted = save("gold.conll", columns(BIO)), save("out.conll", columns(BIO, "O B-PER O O O O"))
    assert json.loads(command("score", gold, predicted, "--json")[1])["f1"] == 0
    assert json.loads(command("score", predicted, "--json")[1])["f1"] == 0


def test_in_iob1_only_the_stray_tags_are_findings():
    [note] = case("iob1.conll").notes
    assert note.startswith("Stray tags") and ": 1 (first:" in note and note.endswith("line 7).")


def test_each_file_has_its_own_spelling_and_scheme(save, tmp_path):
    save("a.conll", columns("B-PER I-PER - - B-LOC -"))
    save("b.conll", columns("PER-B PER-I O - LOC-B O"))
    save("c.conll", columns("I-PER I-PER O O I-LOC O"))
    corpus = read_corpus(tmp_path, DataConfig())
    assert (entities(corpus), unknown(corpus)) == ([FOUND] * 9, ["old"] * 3)
    assert not any("Ill-formed" in note for note in corpus.notes)


def test_lists_of_words_and_tags_without_quotes(load):
    content = f'tokens,tags\n"[{", ".join(WORDS)}]","[{", ".join(BIO.split())}]"\n'
    assert entities(load("a.csv", content)) == [FOUND]


def test_names_for_numbers_do_not_seem_to_pick_among_named_tags(command, load, save):
    with pytest.raises(UserError, match=r"lacks LOC\. Leave --labels out"):
        load("a.conll", columns(BIO), labels=("PER,ORG",))
    for labels in ((), ("PER,LOC",), ("O,B-PER,I-PER,B-LOC",)):
        assert entities(load("a.conll", columns(BIO), labels=labels))[0] == FOUND
    gold = save("gold.conll", columns(BIO))
    assert command("score", gold, gold, "--labels", "PER,ORG")[0] == 2
