import re

import pytest

from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.types import Prediction
from tests.publishing.report.pages import page

WORDS = [("we", "O"), ("met", "O"), ("Anna", "B-PER"), ("in", "O"), ("Oslo", "B-LOC")]
CONLLU = "{}\t{}\t_\tX\t_\t_\t0\tdep\t_\t{}\n"
FILES = {
    "plain.conll": "".join(f"{word} {tag}\n" for word, tag in WORDS) + "\n",
    "remarks.conll": "# id = 1\n" + "".join(f"{word}\t{tag}\n# note = x\n" for word, tag in WORDS) + "\n",
    "ranges.conllu": CONLLU.format("1-2", "wemet", "_")
    + "".join(CONLLU.format(n, word, f"NER={tag}") for n, (word, tag) in enumerate(WORDS, 1))
    + "\n",
}


def places_of(source, task, **settings):
    """Of the mistakes of a model that gives no answer."""
    examples = read_corpus(str(source), DataConfig(task=task, **settings)).examples
    return re.findall('"where">(.*?)<', page(task, [(example, Prediction(example.text)) for example in examples]))


def lines_of_names(path):
    return [n for n, line in enumerate(path.read_text().splitlines(), 1) if re.search("Anna|Oslo", line)]


@pytest.mark.parametrize("name", [*FILES, "words.csv"])
def test_a_mistake_in_a_column_file_has_its_words_line(tmp_path, name):
    table = "sentence_id,word,tag\n" + "".join(f"{n},{word},{tag}\n" for n in range(4) for word, tag in WORDS)
    (path := tmp_path / name).write_text(FILES[name] * 4 if name in FILES else table)
    settings = {"label_column": "misc"} if name.endswith("u") else {}
    assert places_of(path, "ner", **settings) == [f"{name}, line {n}" for n in lines_of_names(path)]


def test_a_mistake_in_a_brat_document_has_its_words_line(tmp_path):
    (tmp_path / "a.txt").write_text("We met\n\n(Anna) in\nOslo.\n")
    (tmp_path / "a.ann").write_text("T1\tPER 9 13\tAnna\nT2\tLOC 18 22\tOslo\n")
    assert places_of(tmp_path, "ner") == ["a.txt, line 3", "a.txt, line 4"]


def test_files_of_one_name_are_told_apart(tmp_path):
    for label in ("bad", "good"):
        (tmp_path / label).mkdir()
        (tmp_path / label / "5.txt").write_text(f"a {label} film")
    assert places_of(tmp_path, "classification") == ["bad/5.txt, line 1", "good/5.txt, line 1"]
