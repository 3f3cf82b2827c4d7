import pytest

from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.errors import UserError

TABLE = "text,Case No,kind\nlost card,7,card\nstill lost,7,card\nlate parcel,8,post\nno case,,post\n"


@pytest.mark.parametrize("column", ["Case No", "case_no", "2"])
def test_a_column_names_the_documents_and_is_not_taken_for_the_labels(load, column):
    examples = load("a.csv", TABLE, document_column=column).examples
    assert [(e.document, e.label) for e in examples] == [("7", "card"), ("7", "card"), ("8", "post"), (None, "post")]


def test_each_file_may_be_a_document(save, tmp_path):
    paths = [save(name, "Ann B-PER\nsang O\n\nRome B-LOC\nfell O\n") for name in ("a.conll", "b.conll")]
    examples = read_corpus(tmp_path, DataConfig(document_column="file")).examples
    assert [e.document for e in examples] == [str(path) for path in paths for _ in range(2)]


def test_a_column_called_file_outranks_the_file(load):
    examples = load("a.csv", "text,label,file\none,a,x.pdf\ntwo,b,y.pdf\n", document_column="file").examples
    assert [e.document for e in examples] == ["x.pdf", "y.pdf"]


def test_a_table_of_words_has_the_document_on_each_word(load):
    rows = "sentence_id,story,word,tag\n1,a,Ann,B-PER\n1,a,sang,O\n2,b,Rome,B-LOC\n2,b,fell,O\n"
    assert [e.document for e in load("a.csv", rows, document_column="story").examples] == ["a", "b"]


def test_a_missing_column_of_documents_is_refused(load):
    with pytest.raises(UserError, match=r"no column story\. Give --document-column file, or one of: text, Case No"):
        load("a.csv", TABLE, document_column="story", label_column="kind")
