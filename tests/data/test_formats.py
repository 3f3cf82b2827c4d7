"""The formats of other tools and data sets, and the faults of column files, workbooks and archives."""

import gzip
import json
import random
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from finetune.cli.main import main
from finetune.config import DataConfig
from finetune.data.labels import count_labels
from finetune.data.load import read_corpus, read_rows, stream_examples
from finetune.data.types import ReadContext
from finetune.errors import UserError
from tests.data.test_fuzz import ROUNDS, damaged_text, damaged_value, try_out
from tests.data.views import classes, entities, noted

CASES = Path(__file__).parents[1] / "cases" / "formats"
WEBANNO = "#FORMAT=WebAnno TSV 3.3\n"
LAYERS = WEBANNO + (
    "#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue|coarseValue\n"
    "#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value\n"
    "#T_RL=webanno.custom.Link|kind|BT_de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity\n\n\n"
    "#Sentence.id=s1\n#Text=🎉 Bank of\n#Text=Rome's a_b 🎉Oslofjord\n"
    "1-1\t0-2\t🎉\tSYM\t*\t_\t_\t_\t_\t\n"
    "1-2\t3-7\tBank\tNN\t*\t*[1]\tORG\\_X[1]\t_\t_\t\n"
    "1-3\t8-10\tof\tIN\t*\t*[1]\tORG\\_X[1]\t_\t_\t\n"
    "1-4\t11-15\tRome\tNNP\t*\t*[1]|Q220[2]\tORG\\_X[1]|LOC[2]\tin\t1-2[1_2]\t\n"
    "1-5\t15-17\t's\tPOS\t*\t_\t_\t_\t_\t\n"
    "1-6\t18-21\ta\\_b\tNN\t*\t*\t*\t_\t_\t\n"
    "1-7\t22-33\t🎉Oslofjord\tNNP\t*\t_\t_\t_\t_\t\n"
    "1-7.1\t24-28\tOslo\t_\t_\t*\tLOC\t_\t_\t\n"
)
RASA = """version: "3.1"
nlu:
- intent: yes
  examples: |
    - fly to [Oslo]{"entity": "city", "role": "to"} on [monday](day:Mon)
    - take [that][{"entity": "a"}, {"entity": "b"}] [sic]
- synonym: Mon
  examples: |
    - monday
- intent: no
  examples:
  - text: |
      not [Rome](city)
    metadata:
      mood: low
"""
PLUS = (
    "# global.columns = ID FORM UPOS CONLL:NER\n# sent_id = 1\n"
    "1-2\tdu\t_\t*\n1\tde\tADP\t*\n2\tle\tDET\t*\n2.1\tx\tX\t*\n3\tLouvre\tPROPN\tB-LOC\n"
)


def case(name, **settings):
    return read_corpus(CASES / name, DataConfig(**settings))


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("ls_space_type.conll", 6, [("Mira Holt", "Full Name"), ("Lisbon", "LOC")]),
        ("gliner.json", 2, [("Mira Holt", "PER"), ("Tartu", "LOC")]),
        ("gliner_with_text.jsonl", 6, [("Mira Holt", "PER")]),
        ("nlu.yml", 3, [("six", "time")]),
        ("massive.jsonl", 6, [("Lisbon", "place_name")]),
        ("webanno.tsv", 3, [("Mira Holt", "PER"), ("Tartu", "LOC")]),
        ("slash.txt", 6, [("Mira Holt", "PER"), ("Lisbon", "LOC")]),
    ],
)
def test_spans(name, count, first):
    corpus = case(name)
    assert (corpus.task, len(corpus.examples), entities(corpus)[0]) == ("ner", count, first)


@pytest.mark.parametrize(
    ("name", "first"),
    [("nlu.yml", ("wake me at six", "alarm")), ("massive.jsonl", ("a train to Lisbon please", "book"))],
)
def test_intents(name, first):
    assert classes(case(name, task="classification"))[0] == classes(case(name, label_column="intent"))[0] == first


def test_gliner_keeps_the_text_and_names_a_span_beyond_its_words(load):
    record = {"text": "Hi, Mira Holt!", "tokenized_text": ["Hi", ",", "Mira", "Holt", "!"], "ner": [[2, 3, "PER"]]}
    assert load("a.jsonl", [record]).examples[0].spans == ((4, 13, "PER"),)
    with pytest.raises(UserError, match=r"line 2: .* its 5 words"):
        load("a.jsonl", [record, record | {"ner": [[2, 5, "PER"]]}])


def test_a_record_that_lacks_its_annotation_is_only_unlabelled(load):
    gliner = [{"tokenized_text": ["Mira"], "ner": [[0, 0, "PER"]]}, {"tokenized_text": ["Ivo"]}]
    massive = [{"utt": "Mira", "annot_utt": "[PER : Mira]"}, {"utt": "Ivo"}, {"utt": None, "annot_utt": None}]
    assert entities(load("a.jsonl", gliner)) == entities(load("b.jsonl", massive)) == [[("Mira", "PER")]]


def test_massive_without_spaces(load):
    corpus = load(
        "a.jsonl", [{"utt": "明天九点叫我", "annot_utt": "[date : 明天] [time : 九点] 叫我", "intent": "alarm"}]
    )
    assert (corpus.examples[0].text, entities(corpus)) == ("明天九点叫我", [[("明天", "date"), ("九点", "time")]])


def test_rasa_in_every_notation(load, save):
    corpus = load("data/nlu.yml", RASA)
    assert entities(corpus) == [
        [("Oslo", "city"), ("monday", "day")],
        [("that", "a"), ("that", "b")],
        [("Rome", "city")],
    ]
    assert [(e.line, e.extra["intent"]) for e in corpus.examples] == [(5, "yes"), (6, "yes"), (12, "no")]
    assert corpus.examples[1].text == "take that [sic]"
    assert entities(read_corpus(save("data/stories.yml", "stories: []").parent, DataConfig())) == entities(corpus)
    markdown = "## intent:go\n- to [Oslo](city) <!-- a remark -->\n\n## lookup:city\n- Rome\n"
    example = {"text": "to Oslo", "intent": "go", "entities": [{"start": 3, "end": 7, "value": "x", "entity": "city"}]}
    for name, content in [
        ("nlu.md", markdown),
        ("a.json", json.dumps({"rasa_nlu_data": {"common_examples": [example]}})),
    ]:
        assert entities(load(name, content)) == [[("Oslo", "city")]]


def test_rasa_without_entities_is_classes(load):
    assert classes(load("a.yml", "nlu:\n- intent: hi\n  examples: |\n    - hello\n")) == [("hello", "hi")]


def test_webanno_layers_stacks_escapes_and_parts_of_words(load):
    corpus = load("a.tsv", LAYERS)
    assert entities(corpus) == [[("Bank of\nRome", "ORG_X"), ("Rome", "LOC"), ("Oslo", "LOC")]]
    assert ": 1 (first:" in noted(corpus, "without a label")
    assert load("a.tsv", LAYERS, task="pos").examples[0].tags == ("SYM", "NN", "IN", "NNP", "POS", "NN", "NNP")


def test_webanno_asks_which_feature_holds_the_labels(load):
    content = (
        WEBANNO + "#T_SP=webanno.custom.Thing|colour|size\n\n#Text=a cat\n1-1\t0-1\ta\t_\t_\n1-2\t2-5\tcat\tred\tbig\n"
    )
    with pytest.raises(UserError, match=r"Thing\.colour, Thing\.size"):
        load("a.tsv", content)
    assert entities(load("a.tsv", content, label_column="Thing.size")) == [[("cat", "big")]]


def test_pubtator(load):
    assert len(case("pubtator.txt").examples[0].spans) == 18
    content = (
        '1|t|A "dry" cough\n1|a|Then gout.\n1\t3\t13\tdry  cough\tSign\t-\n1\t19\t23\tgout\tDisease\n1\tCID\tD1\tD2\n'
    )
    corpus = load("a.txt", content + "\n2|t|Nothing\n2|a|\n")
    assert entities(corpus) == [[('dry" cough', "Sign"), ("gout", "Disease")], []]
    assert len({example.document for example in corpus.examples} - {None}) == 2
    with pytest.raises(UserError, match=r"line 1: .*'gout', not 'flu'"):
        load("a.txt", content.replace("\tgout", "\tflu"))


@pytest.mark.parametrize("mark", "/_|")
def test_a_tag_after_each_word(load, mark):
    content = "The~DT 1/2~CD cup~NN fell~VBD\nIt~PRP broke~VBD\n".replace("~", mark)
    example = load("a.txt", content).examples[0]
    assert (example.tokens, example.tags) == (("The", "1/2", "cup", "fell"), ("DT", "CD", "NN", "VBD"))
    with pytest.raises(UserError, match="line 11: 'bare'"):
        load("a.txt", content * 5 + "bare\n")


def test_a_label_before_each_text(load):
    assert classes(case("label_first.label"))[0] == ("Where is the old mill ?", "LOC:city")
    assert classes(case("label_first.label", label_column="coarse_label"))[0][1] == "LOC"
    assert classes(load("a.txt", "1 a fine film\n0 dull\n1 warm and wise\n"))[1] == ("dull", "0")
    assert classes(load("a.txt", "sport we won\nnews it rained a lot\n", label_column=1))[0] == ("we won", "sport")


@pytest.mark.parametrize(
    "content",
    [
        "what is it\nwho is he now\nwhat now\nwho came\n",
        "1 first one\n2 the second one\n3 third\n",
        "usr/bin\nand/or\n",
    ],
)
def test_prose_is_not_taken_for_labels(save, content):
    path = save("a.txt", content)
    assert [example.text for example in stream_examples(path, DataConfig())] == content.splitlines()
    with pytest.raises(UserError, match="no labels"):
        read_corpus(path, DataConfig())


def test_conllu_plus(load):
    corpus = load("a.conllup", PLUS)
    assert (corpus.examples[0].text, entities(corpus)) == ("de le Louvre", [[("Louvre", "LOC")]])
    assert load("a.txt", PLUS, label_column="upos").examples[0].tags == ("ADP", "DET", "PROPN")


@pytest.mark.parametrize("line", ["{} -X- _ {}\n", "{} {}\n", "{}\t{}\n"])
def test_types_with_spaces_on_most_lines(load, line):
    tagged = [("Mira", "B-Full Name"), ("Holt", "I-Full Name"), ("of", "O"), ("Oslo", "B-Place of Birth")]
    corpus = load("a.txt", ("".join(line.format(*pair) for pair in tagged) + "\n") * 2)
    assert entities(corpus) == [[("Mira Holt", "Full Name"), ("Oslo", "Place of Birth")]] * 2


def test_a_cell_too_many_is_no_part_of_a_type(load):
    with pytest.raises(UserError, match="line 7"):
        load("a.conll", "in O\nRome B-LOC\n\n" * 2 + "Oslo B-LOC NNP\n")


def test_stray_ids_and_missing_breaks_are_found(load):
    assert "stray_id.csv, line 4)" in noted(case("stray_id.csv"), "stray id")
    assert noted(case("no_breaks.conll"), "blank lines")
    assert noted(load("a.csv", "word,tag\n" + "in,O\nRome,B-LOC\n.,O\n" * 40), "blank lines")


def test_a_header_whose_name_is_also_a_tag(load):
    for corpus in (
        case("pos_header.csv"),
        load("a.tsv", "Word\tPOS\nAl\tNNP\n's\tPOS\n\nA\tDT\nb\tNN\n\nC\tNN\nd\tNN\n"),
    ):
        assert (corpus.task, len(corpus.examples), count_labels(corpus.examples)["POS"]) == ("pos", 3, 1)


def test_excel_line_ends_and_errors():
    assert case("crlf.xlsx").examples[0].text.splitlines() == ["Regards,", "Anna Karl", "Oslo"]
    assert set(count_labels(case("merged.xlsx").examples)) == {"a", "b"}


@pytest.fixture
def workbook(tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    for sheet, height in ((book.active, 40), (book.create_sheet("May"), 20)):
        sheet.append(["text", "label"])
        for number in range(height):
            sheet.append([f"{sheet.title} {random.Random(number).random()}", "ab"[number % 2]])
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def test_a_sheet_is_chosen_by_name_or_number(workbook):
    counts = [len(read_corpus(workbook, DataConfig(sheet=sheet)).examples) for sheet in (None, "may", "2")]
    assert counts == [40, 20, 20]
    with pytest.raises(UserError, match=r"book\.xlsx: .*--sheet one of: Sheet, May"):
        read_corpus(workbook, DataConfig(sheet="June"))


def test_a_gzip_that_expands_beyond_reason_is_refused_until_it_is_unpacked(load):
    content = b"text,label\n" + (b"a" * 100_000 + b",b\n") * 300
    with pytest.raises(UserError, match="expands to more than"):
        load("a.csv.gz", gzip.compress(content))
    assert len(load("a.csv", content).examples) == 300


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_running_out_of_memory_is_a_message(save):
    path = save("a.csv.gz", gzip.compress(b"text,label\n") + gzip.compress(b"a,b\n" * 250_000) * 1200)
    limited = f"ulimit -v 400000; exec {sys.executable} -m finetune data check {path}"
    done = subprocess.run(["sh", "-c", limited], capture_output=True, text=True, check=False)
    assert (done.returncode, "does not fit in memory" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def sentences(count=60):
    """The words of each, with the first and last word of its name."""
    draw = random.Random(0)
    for _ in range(count):
        words = ["".join(draw.choices("abcdéfgh", k=draw.randint(2, 7))) for _ in range(draw.randint(3, 9))]
        yield words, (first := draw.randrange(len(words) - 1)), first + draw.randint(0, 1)


def marked(words, first, last, pattern):
    return " ".join([*words[:first], pattern.format(" ".join(words[first : last + 1])), *words[last + 1 :]])


def as_gliner(number, words, first, last):
    return json.dumps({"tokenized_text": words, "ner": [[first, last, "X"]]}) + "\n"


def as_massive(number, words, first, last):
    return json.dumps({"utt": " ".join(words), "annot_utt": marked(words, first, last, "[X : {}]")}) + "\n"


def as_rasa(number, *sentence):
    return "nlu:\n- intent: a\n  examples: |\n" * (not number) + f"    - {marked(*sentence, '[{}](X)')}\n"


def as_slashes(number, words, first, last):
    tags = ["B-X" if n == first else "I-X" if first < n <= last else "O" for n in range(len(words))]
    return " ".join(f"{word}/{tag}" for word, tag in zip(words, tags, strict=True)) + "\n"


def as_pubtator(number, words, first, last):
    name, start = " ".join(words[first : last + 1]), len(" ".join([*words[:first], ""]))
    passages = f"{number}|t|{words[0]}\n{number}|a|{' '.join(words[1:])}\n"
    return f"{passages}{number}\t{start}\t{start + len(name)}\t{name}\tX\tD1\n\n"


def as_webanno(number, words, first, last):
    lines = [f"{WEBANNO}#T_SP=custom.Span|label\n\n" * (not number) + f"\n#Text={' '.join(words)}\n"]
    for n, word in enumerate(words):
        start, value = 100 * number + len(" ".join([*words[:n], ""])), f"X[{number}]" if first <= n <= last else "_"
        lines.append(f"{number + 1}-{n + 1}\t{start}-{start + len(word)}\t{word}\t{value}\t\n")
    return "".join(lines)


WRITERS = {
    "gliner.jsonl": as_gliner,
    "massive.jsonl": as_massive,
    "rasa.yml": as_rasa,
    "slash.txt": as_slashes,
    "pubtator.txt": as_pubtator,
    "webanno.tsv": as_webanno,
}
EXPECTED = [(" ".join(words), [(" ".join(words[first : last + 1]), "X")]) for words, first, last in sentences()]


def written(name):
    return "".join(WRITERS[name](number, *sentence) for number, sentence in enumerate(sentences()))


def found(*paths):
    corpora = [read_corpus(path, DataConfig()) for path in paths]
    return [(e.text, own) for corpus in corpora for e, own in zip(corpus.examples, entities(corpus), strict=True)]


def split_parts(path, *flags):
    """Those of a file, or of its conversion where the message asks for one."""
    out, converted = path.parent / "parts", path.parent / "converted.jsonl"
    if main(["data", "split", str(path), "--out", str(out), *flags]):
        assert main(["data", "convert", str(path), str(converted), *flags]) == 0
        assert main(["data", "split", str(converted), "--out", str(out)]) == 0
    return [part for part in out.iterdir() if part.stem in ("train", "dev", "test")]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_random_examples_come_back_from_every_format(save, name, line_end):
    assert found(save(name, written(name).replace("\n", line_end))) == EXPECTED


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_split_rightly_or_after_converting(save, capsys, name):
    parts = split_parts(save(name, written(name)))
    assert (len(parts), sorted(found(*parts))) == (3, sorted(EXPECTED))
    assert ("cannot be taken apart" in capsys.readouterr().err) == (name == "rasa.yml")


def test_the_chosen_sheet_is_the_one_that_is_split(workbook):
    texts = [
        e.text for part in split_parts(workbook, "--sheet", "May") for e in read_corpus(part, DataConfig()).examples
    ]
    assert sorted(texts) == sorted(e.text for e in read_corpus(workbook, DataConfig(sheet="May")).examples)


def test_prodigys_questions_about_a_text_are_split_together(save):
    texts = [" ".join(words) for words, _, _ in sentences()]
    tasks = [{"text": text, "label": label, "answer": "accept"} for label in "AB" for text in texts]
    tasks += [{"text": text, "label": "C", "answer": "reject"} for text in texts]
    parts = split_parts(save("a.jsonl", tasks))
    examples = [example for part in parts for example in read_corpus(part, DataConfig()).examples]
    assert sorted((e.text, e.labels) for e in examples) == sorted((text, ("A", "B")) for text in texts)


@pytest.fixture
def docbin(save):
    from spacy import tokens
    from spacy.vocab import Vocab

    def write(*docs):
        made = []
        for fields in docs:
            cats, groups = fields.pop("cats", {}), fields.pop("groups", ())
            made.append(doc := tokens.Doc(Vocab(), **fields, spaces=[True] * (len(fields["words"]) - 1) + [False]))
            doc.cats = cats
            if groups:
                doc.spans["sc"] = [tokens.Span(doc, *span) for span in groups]
        return save("a.spacy", tokens.DocBin(docs=made).to_bytes())

    return write


@pytest.mark.slow
def test_docbin_entities(docbin):
    tags = [[piece.rpartition("/")[2] for piece in as_slashes(0, *sentence).split()] for sentence in sentences()]
    path = docbin(*({"words": words, "ents": own} for (words, _, _), own in zip(sentences(), tags, strict=True)))
    assert found(path) == EXPECTED
    assert sorted(found(*split_parts(path))) == sorted(EXPECTED)


@pytest.mark.slow
def test_docbin_tags_classes_groups_and_missing_values(docbin):
    words = ["Mira", "left", "Tartu"]
    corpus = read_corpus(docbin({"words": words, "pos": ["PROPN", "VERB", "PROPN"]}), DataConfig())
    assert corpus.examples[0].tags == ("PROPN", "VERB", "PROPN")
    corpus = read_corpus(docbin({"words": words, "cats": {"trip": 1.0, "news": 0.0}}), DataConfig())
    assert classes(corpus) == [("Mira left Tartu", "trip")]
    assert found(docbin({"words": words, "groups": [(0, 1, "A"), (0, 2, "B")]}))[0][1] == [
        ("Mira", "A"),
        ("Mira left", "B"),
    ]
    [row] = read_rows(docbin({"words": words, "ents": ["B-PER", "O", ""]}), None, ReadContext(DataConfig()))
    assert (row.cells["spans"], row.cells["unknown_spans"]) == ([[0, 4, "PER"]], [[10, 15]])


@pytest.mark.slow
def test_damaged_docbins(docbin, save):
    draw, path = random.Random(0), docbin({"words": ["Mira", "left"], "ents": ["B-PER", "O"], "cats": {"a": 1}})
    content = zlib.decompress(path.read_bytes())
    for _ in range(ROUNDS):
        at = draw.randrange(len(content))
        try_out(save("b.spacy", zlib.compress(content[:at] + draw.randbytes(1) + content[at + 1 :])), draw)


SAMPLES = {"layers.tsv": LAYERS, "rasa.yml": RASA, "a.conllup": PLUS, "nlu.md": "## intent:go\n- to [Oslo](city)\n"}
RECORDS = [
    {"text": "in Rome", "tokenized_text": ["in", "Rome"], "ner": [[1, 1, "LOC"]]},
    {"utt": "in Rome", "annot_utt": "in [city : Rome]", "intent": "go", "partition": "dev"},
    {"text": "in Rome", "_view_id": "ner", "answer": "accept", "spans": [{"start": 3, "end": 7, "label": "LOC"}]},
    {"text": "in Rome", "label": "A", "answer": "reject", "meta": {"score": 0.5}},
    {"text": "🎉\r\nin Rome", "tokens": ["🎉", "in", "Rome"], "label": [[6, 10, "LOC"], [3, 4, "X"]]},
    {"text": "in Rome", "annotator": 1, "lead_time": 2.5, "a": {"choices": ["a"]}, "b": [{"taxonomy": [["a", "b"]]}]},
    {"text": "in Rome", "annotator": 1, "annotation_id": 1, "label": [{"start": 3, "end": 7, "labels": ["LOC"]}]},
    {"data": {"text": "in"}, "annotations": [{"result": [{"value": {"start": 0, "end": 2, "taxonomy": [["a"]]}}]}]},
]


@pytest.mark.parametrize("name", [*SAMPLES, "pubtator.txt", "slash.txt", "label_first.label", "ls_space_type.conll"])
def test_damaged_files(save, name):
    draw, content = random.Random(name), SAMPLES.get(name) or (CASES / name).read_text()[:250]
    for _ in range(ROUNDS):
        try_out(save(name, damaged_text(content, draw)), draw)


@pytest.mark.parametrize("index", range(len(RECORDS)))
def test_damaged_records(save, index):
    draw = random.Random(index)
    for _ in range(ROUNDS):
        try_out(save("a.jsonl", [damaged_value(RECORDS[index], draw) for _ in range(draw.randint(1, 3))]), draw)
