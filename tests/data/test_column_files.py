import pytest

from finetune.errors import UserError
from tests.data.views import entities, noted

WORDS = ["Ann", "Lee", "Bo", "saw", "Rome", "."]
FOUND = [("Ann Lee", "PER"), ("Bo", "PER"), ("Rome", "LOC")]
BIO = "B-PER I-PER B-PER O B-LOC O"
POS = ["NNP", "NNP", "NNP", "VBD", "NNP", "."]


def column_file(line, tags=BIO):
    rows = enumerate(zip(WORDS, POS, tags.split(), strict=True), 1)
    return ("".join(line.format(n=n, word=word, pos=pos, tag=tag) + "\n" for n, (word, pos, tag) in rows) + "\n") * 2


@pytest.mark.parametrize(
    "tags",
    [
        BIO,
        "I-PER I-PER B-PER O I-LOC O",
        "I-PER E-PER I-PER O I-LOC O",
        "I-PER E-PER E-PER O E-LOC O",
        "B-PER E-PER S-PER O S-LOC O",
        "B-PER L-PER U-PER O U-LOC O",
    ],
)
def test_every_scheme_reads_without_complaint(load, tags):
    corpus = load("a.txt", column_file("{word} {tag}", tags))
    assert (corpus.task, entities(corpus), corpus.notes) == ("ner", [FOUND] * 2, ())


@pytest.mark.parametrize("tags", ["I-PER I-PER I-PER O I-LOC O", "PER PER PER O LOC O", "B-PER M-PER E-PER O S-LOC O"])
def test_io_and_bmes(load, tags):
    corpus = load("a.txt", column_file("{word} {tag}", tags))
    assert (entities(corpus)[0], corpus.notes) == ([("Ann Lee Bo", "PER"), ("Rome", "LOC")], ())


def test_an_orphan_is_counted(load):
    corpus = load("a.txt", column_file("{word} {tag}", "B-PER I-PER B-PER O I-LOC O"))
    assert entities(corpus)[0] == FOUND
    assert ": 2 (first:" in noted(corpus, "continues nothing")


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv", "a.bio", "a"])
@pytest.mark.parametrize(
    "line",
    [
        "{word}\t{tag}",
        "{tag}\t{word}",
        "{word}   {tag} \r",
        "{word} {pos} {tag}",
        "{n}\t{word}\t{tag}\t-\t-",
        "doc1 {n} {word} {tag} {pos}",
        '"{word}"\t"{tag}"',
    ],
)
def test_the_words_and_tags_are_found(load, name, line):
    corpus = load(name, column_file(line))
    assert entities(corpus) == [FOUND] * 2
    assert [(e.tokens, e.line) for e in corpus.examples] == [(tuple(WORDS), 1), (tuple(WORDS), 8)]


def test_of_several_tag_columns_the_last_is_taken_aloud(load):
    content = column_file("{word} {pos} B-NP {tag}")
    assert "column 4" in noted(load("a.txt", content), "The labels are")
    assert entities(load("a.txt", content, label_column=-2))[0][0] == ("Ann", "NP")
    assert load("a.txt", content, task="pos").examples[0].tags == tuple(POS)


@pytest.mark.parametrize("separator", ["\t", " "])
def test_word_classes_are_inferred(load, separator):
    corpus = load("a.txt", column_file("{word}" + separator + "{pos}"))
    assert (corpus.task, corpus.examples[0].tags) == ("pos", tuple(POS))
    with pytest.raises(UserError, match="task ner"):
        load("a.txt", column_file("{word}" + separator + "{pos}"), task="ner")


@pytest.mark.parametrize("separator", ["\t", " "])
def test_comments_and_hashtags(load, separator):
    content = "# newpar\n# id = 1\n#Rome|B-LOC\n#|O\nis|O\nnice|O\n\n#checked twice by now\n#|O\n1|O\n"
    corpus = load("a.txt", content.replace("|", separator))
    assert [e.tokens for e in corpus.examples] == [("#Rome", "#", "is", "nice"), ("#", "1")]


def test_breaks_made_of_spaces_and_document_marks(load):
    corpus = load("a.txt", "-DOCSTART- -X- O\n\na\tO\n\t\nb\tB-X\n \n\n\nc\tO\n-DOCSTART-\tO\n-\tO")
    assert [e.text for e in corpus.examples] == ["a", "b", "c", "-"]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_words_that_hold_a_space(load, separator):
    content = "in|O\nNew York|B-LOC\n\u00a0|O\nfor|O\n1\u00a0000|O\ndays|O\n".replace("|", separator)
    assert load("a.txt", content).examples[0].tokens == ("in", "New York", "\u00a0", "for", "1\u00a0000", "days")


@pytest.mark.parametrize("line", ["lonely", "two O words O"])
def test_a_line_with_other_columns_is_named(load, line):
    with pytest.raises(UserError, match=r"a\.txt, line 15"):
        load("a.txt", column_file("{word} {tag}") + line + "\n")


def test_conllu_skips_ranges_and_empty_nodes(load):
    words = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le", "DET"), ("2.1", "x", "VERB"), ("3", "10 000", "NUM")]
    content = "# text = du 10 000\n" + "".join(
        f"{n}\t{word}\t_\t{tag}\t_\t_\t0\troot\t_\t_\n" for n, word, tag in words
    )
    [example] = load("a.conllu", content).examples
    assert (example.tokens, example.tags, example.line) == (("de", "le", "10 000"), ("ADP", "DET", "NUM"), 2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "word\ttag\n" + column_file("{word}\t{tag}")),
        ("a.csv", "word,tag\n" + column_file("{word},{tag}")),
        (
            "a.csv",
            "Sentence #,Word,POS,Tag\n"
            + column_file(",{word},{pos},{tag}").replace(",Ann", "1,Ann", 1).replace("\n\n", "\n2", 1),
        ),
        (
            "a.tsv",
            "sentence_id\twords\tlabels\n"
            + column_file("1\t{word}\t{tag}").replace("1\t", "0\t", 6).replace("\n\n", "\n"),
        ),
        ("a.tsv", f"{' '.join(WORDS)}\t{BIO}\n" * 2),
        ("a.csv", "tokens,ner_tags\n" + f'"{WORDS}","{BIO.split()}"\n' * 2),
        ("a.jsonl", [{"id": "1", "tokens": WORDS, "pos_tags": POS, "ner_tags": BIO.split()}] * 2),
    ],
)
def test_tags_in_tables(load, name, content):
    assert entities(load(name, content)) == [FOUND] * 2


def test_numbered_tags_need_their_names(load):
    records = [{"tokens": ["Ann", "Lee", "ran"], "ner_tags": [1, 2, 0]}]
    for task in (None, "ner"):
        with pytest.raises(UserError, match="--labels"):
            load("a.jsonl", records, task=task)
    assert entities(load("a.jsonl", records, labels=("O,B-PER,I-PER",))) == [[("Ann Lee", "PER")]]


def test_a_missing_tag_is_named(load):
    with pytest.raises(UserError, match="line 2: there are 2 words but 1 tags"):
        load("a.jsonl", [{"tokens": ["a"], "tags": ["B-X"]}, {"tokens": ["a", "b"], "tags": ["O"]}])
