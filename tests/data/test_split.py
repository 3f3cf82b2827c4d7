import gzip
import json
import random
import subprocess
import sys
from collections import Counter
from datetime import date, datetime, timedelta

import pytest

from finetune.config import SPLITS, DataConfig
from finetune.data.load import read_corpus
from tests.data.views import contents

_DRAW = random.Random(0)
TEXTS = [" ".join("".join(_DRAW.choices("abcdefghijklmnop", k=5)) for _ in range(12)) for _ in range(400)]
RECORDS = [{"text": text, "label": "aabc"[n % 4]} for n, text in enumerate(TEXTS)]


@pytest.fixture
def split(command, tmp_path):
    def run(source, *flags, out="out"):
        status, printed, err = command("data", "split", source, "--out", tmp_path / out, "--json", *flags)
        assert status == 0, err
        return json.loads(printed)

    return run


@pytest.fixture
def divide(split, save, tmp_path):
    """The records of each split, and the report."""

    def run(records, *flags, out="out"):
        report = split(save("in.jsonl", records), *flags, out=out)
        parts = [list(map(json.loads, (tmp_path / out / f"{p}.jsonl").read_text().splitlines())) for p in SPLITS]
        assert sorted(json.dumps(r) for part in parts for r in part) == sorted(map(json.dumps, records))
        return parts, report

    return run


def sides(parts, key):
    """The most splits that one value is in."""
    return max(Counter(value for part in parts for value in set(map(key, part))).values())


def assert_reads_the_same(source, out, **settings):
    whole = read_corpus(source, DataConfig(**settings))
    parts = [read_corpus(out, DataConfig(**settings), part, like=whole.columns).examples for part in SPLITS]
    assert Counter(contents(example for part in parts for example in part)) == Counter(contents(whole.examples))


def _task(record):
    result = {"from_name": "label", "type": "choices", "value": {"choices": [record["label"]]}}
    return {"data": {"text": record["text"]}, "annotations": [{"result": [result]}]}


def _words(text, line):
    return "".join(line.format(n=n, word=word, tag="O" if n > 1 else "B-X") for n, word in enumerate(text.split(), 1))


# What is above the rows, a row, what is between rows, and what is below.
FORMS = {
    "a.csv": ("\ufeffReport\r\n\r\ntext;label\r\n", lambda r: f'"{r["text"]}\n""é"";";{r["label"]}\r\n', "", ""),
    "a.tsv": ("", lambda r: f'{r["text"]} "so"\t{r["label"]}\n', "", ""),
    "a.jsonl": ("", lambda r: json.dumps(r, separators=(" ,", ":  ")) + "\n\n", "", ""),
    "a.json": ("[\n", lambda r: json.dumps(_task(r), indent=1), ",\n", "\n]\n"),
    "b.json": ('{"v": 1.10, "data": [', json.dumps, ", ", "]}"),
    "c.json": ("{", lambda r: f'"{r["text"][:11]}": {json.dumps(r)}', ",", "}"),
    "a.train": ("", lambda r: f"__label__{r['label']} {r['text']}\n", "", ""),
    "a.conll": ("word tag\n", lambda r: _words(r["text"], "{word} {tag}\n") + "#end O\n\n", "", ""),
    "a.conllu": (
        "# global.columns = ID FORM\n",
        lambda r: f"# text = {r['text']}\n" + _words(r["text"], "{n}\t{word}\t_\tNOUN" + "\t_" * 6 + "\n") + "\n",
        *("", ""),
    ),
    "words.csv": ("word,tag\n", lambda r: _words(r["text"], "{word},{tag}\n") + ",\n", "", ""),
}


@pytest.mark.parametrize(
    ("name", "encoding"), [*((name, "utf-8") for name in FORMS), ("a.csv", "utf-16-be"), ("a.tsv.gz", "cp1252")]
)
def test_rows_are_written_byte_for_byte(split, save, tmp_path, name, encoding):
    above, form, between, below = FORMS[name.removesuffix(".gz")]
    rows = list(map(form, RECORDS[:40]))
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    source = save(name, pack((above + between.join(rows) + below).encode(encoding)))
    split(source, "--encoding", encoding.removesuffix("-be"))
    counts = []
    for part in SPLITS:
        [file] = (tmp_path / "out").glob(f"{part}.*")
        written = unpack(file.read_bytes())
        own = [row for row in rows if row.encode(encoding) in written]
        assert written == (above + between.join(own) + below).encode(encoding)
        counts.append(len(own))
    assert counts == [32, 4, 4]
    assert_reads_the_same(source, tmp_path / "out", encoding=encoding.removesuffix("-be"))


def test_joined_tables_keep_each_header(split, save, tmp_path):
    first = "".join(f"{r['text']},{r['label']}\n" for r in RECORDS[:20])
    source = save("a.csv", f"text,label\n{first}label,text\n" + "".join(f"a,{text}\n" for text in TEXTS[20:40]))
    split(source)
    assert_reads_the_same(source, tmp_path / "out")


def test_columns_of_json_and_parquet(split, save, tmp_path):
    from pyarrow import Table, parquet

    parquet.write_table(Table.from_pylist(RECORDS[:40]), tmp_path / "a.parquet")
    columns = {name: {str(n): record[name] for n, record in enumerate(RECORDS[:40])} for name in RECORDS[0]}
    for source in (tmp_path / "a.parquet", save("a.json", json.dumps(columns))):
        split(source, out=source.suffix[1:])
        assert_reads_the_same(source, tmp_path / source.suffix[1:])


def test_a_workbook_keeps_its_dates_and_texts(split, tmp_path):
    from openpyxl import Workbook, load_workbook

    book = Workbook()
    rows = [(f"={r['text']}", r["label"], datetime(2024, 1, 1) + timedelta(n)) for n, r in enumerate(RECORDS[:20])]
    for row in [("text", "label", "day"), *rows]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).data_type = "s"
    book.save(tmp_path / "a.xlsx")
    split(tmp_path / "a.xlsx", "--time", "day")
    sheet = load_workbook(tmp_path / "out" / "test.xlsx", data_only=True).active
    assert list(sheet.values) == [("text", "label", "day"), *rows[-2:]]


@pytest.mark.parametrize("kind", ["classes", "brat", "parallel", "files"])
def test_a_folder_becomes_a_folder_for_each_split(split, save, tmp_path, kind):
    files = {
        "classes": {f"{r['label']}/{n}.txt": r["text"] for n, r in enumerate(RECORDS[:12])},
        "brat": {f"{n}.txt": t for n, t in enumerate(TEXTS[:12])}
        | {f"{n}.ann": f"T1\tX 0 5\t{t[:5]}\n" for n, t in enumerate(TEXTS[:12])},
        "parallel": {"seq.in": "\n".join(TEXTS[:12]), "label": "a\nb\n" * 6},
        "files": {"one.jsonl": RECORDS[:6], "two.jsonl": RECORDS[6:12]},
    }[kind]
    for name, content in files.items():
        save(f"in/{name}", content)
    split(tmp_path / "in")
    assert_reads_the_same(tmp_path / "in", tmp_path / "out")


def test_plain_lines_and_empty_ones_are_all_kept(split, save, tmp_path):
    lines = [f"{text}{', and so' * (n % 3)}\n" for n, text in enumerate(TEXTS[:37])] + ["\n"] * 3
    assert split(save("a.txt", "".join(lines)))["task"] is None
    parts = [(tmp_path / "out" / f"{part}.txt").read_text().splitlines(keepends=True) for part in SPLITS]
    assert sorted(line for part in parts for line in part) == sorted(lines)


def test_classes_are_stratified_and_the_seed_decides(divide):
    records = [*RECORDS[:380], *({"text": text} for text in TEXTS[380:390]), *[{"text": "", "label": None}] * 10]
    parts, report = divide(records, "--dev", "0.2", "--test", "40")
    assert Counter(record.get("label") for record in parts[1]) == {"a": 38, "b": 19, "c": 19, None: 4}
    assert (report["parts"]["test"]["examples"], report["parts"]["dev"]["labels"]["a"]) == (40, 38)
    assert divide(records, "--dev", "0.2", "--test", "40", out="same")[0] == parts
    assert divide(records, "--dev", "0.2", "--test", "40", "--seed", "1", out="other")[0] != parts


@pytest.mark.parametrize("field", ["labels", "spans"])
def test_rare_labels_and_span_types_reach_every_split(divide, field):
    names = [["rare"] * (n % 40 == 0) + ["mid"] * (n % 5 == 1) + ["common"] * (n % 2) for n in range(400)]
    cells = names if field == "labels" else [[[6 * i, 6 * i + 5, name] for i, name in enumerate(n)] for n in names]
    report = divide([{"text": text, field: cell} for text, cell in zip(TEXTS, cells, strict=True)])[1]
    assert report["parts"]["test"]["labels"] == {"common": 20, "mid": 8, "rare": 1}


def test_values_are_stratified_by_quantile(divide):
    parts, _ = divide([{"text": text, "label": n + 0.5} for n, text in enumerate(TEXTS)])
    assert Counter(record["label"] // 40 for record in parts[2]) == dict.fromkeys(range(10), 4)


def test_duplicates_stay_on_one_side(divide):
    versions = [str.upper, lambda text: f"RT {text}!", lambda text: text[:30] + "x" + text[31:]]
    records = [r | {"key": n, "text": v(r["text"])} for n, r in enumerate(RECORDS[:100]) for v in versions]
    parts, _ = divide(records)
    assert (sides(parts, lambda record: record["key"]), [*map(len, parts)]) == (1, [240, 30, 30])
    assert sides(divide(records, "--duplicates", "ignore", out="other")[0], lambda record: record["key"]) > 1


def test_a_template_does_not_swallow_its_class(divide):
    parts, report = divide([{"text": f"{TEXTS[n % 3]} number {n}", "label": "abc"[n % 3]} for n in range(150)])
    assert Counter(record["label"] for record in parts[2]) == dict.fromkeys("abc", 5)
    assert any("chains" in note for note in report["notes"])


def test_groups_stay_whole_and_duplicates_join_them(divide):
    draw = random.Random(1)
    records = [record | {"meta": {"author": draw.randrange(60)}} for record in RECORDS + RECORDS[:10]]
    parts, _ = divide(records, "--group", "meta.author")
    assert sides(parts, lambda record: record["meta"]["author"]) == sides(parts, lambda record: record["text"]) == 1
    assert all(31 <= len(part) <= 51 for part in parts[1:])


def test_a_near_duplicate_joins_large_groups_unless_that_swallows_the_split(divide):
    records = [record | {"site": n % 5} for n, record in enumerate(RECORDS[:100])]
    repeats = [{"text": TEXTS[n] + " too", "label": "a", "site": (n + 1) % 5} for n in range(5)]
    parts, _ = divide(records + repeats[:2], "--group", "site")
    assert {record["site"] for record in parts[0]} == {0, 1, 2}
    parts, report = divide(records + repeats, "--group", "site", out="chained")
    assert all(parts)
    assert sides(parts, lambda record: record["site"]) == 1
    assert any("Duplicates that are parted" in note for note in report["notes"])


def test_three_groups_make_three_splits(divide):
    parts, report = divide([record | {"site": n % 3} for n, record in enumerate(RECORDS[:30])], "--group", "site")
    assert [len({record["site"] for record in part}) for part in parts] == [1, 1, 1]
    assert "The dev split has 10 rows and not 3" in report["notes"][1]


def test_the_latest_are_test_even_where_their_text_is_old(divide):
    days = [date(2023, 12, 1) + timedelta(n // 7) for n in range(400)]
    records = [record | {"day": f"{day:%d/%m/%Y}"} for record, day in zip(RECORDS, days, strict=True)]
    random.Random(0).shuffle(records)
    late, undated = RECORDS[0] | {"day": "31/12/2024"}, {"text": "no day", "label": "a", "day": ""}
    (train, dev, test), report = divide([*records, late, undated], "--time", "day")
    assert (train[-1], test[-1]) == (undated, late)
    spans = [sorted(datetime.strptime(r["day"], "%d/%m/%Y") for r in part) for part in (train[:-1], dev, test)]
    assert spans[0][-1] < spans[1][0] <= spans[1][-1] < spans[2][0]
    assert (len(dev), len(test), report["parts"]["test"]["period"]) == (42, 37, ["22/01/2024", "31/12/2024"])
    assert any("also in train: 1 " in note for note in report["notes"])


@pytest.mark.parametrize("mark", ["-DOCSTART- O\n\n", "# newdoc id = x\n"])
def test_documents_stay_whole_where_they_fit(split, save, tmp_path, mark):
    sentences = [_words(text, "{word} {tag}\n") + "\n" for text in TEXTS[:60]]
    documents = [mark + "".join(sentences[start : start + 3]) for start in range(0, 60, 3)]
    split(save("a.conll", "".join(documents)))
    written = (tmp_path / "out" / "test.conll").read_text()
    assert written == "".join([document for document in documents if document in written][:2])
    assert split(save("b.conll", mark + "".join(sentences)), out="one")["parts"]["test"]["examples"] == 6


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--group", "writer"], "Give --group one of: text, label, site"),
        (["--group", "site"], "No rows are left for dev or test"),
        (["--time", "site"], "--date-order"),
        (["--time", "site", "--group", "site"], "one of them"),
        (["--test", "0.9"], "none to train on"),
    ],
)
def test_a_mistake_writes_nothing(command, save, tmp_path, flags, words):
    source = save("a.jsonl", [record | {"site": "01/02/2024"} for record in RECORDS[:20]])
    status, _, err = command("data", "split", source, "--out", tmp_path / "out", *flags)
    assert (status, words in err, (tmp_path / "out").exists()) == (2, True, False)


def test_nothing_is_written_over(command, save, tmp_path):
    source, other = save("in/train.jsonl", RECORDS[:20]), save("out/validation.csv", "mine")
    before = source.read_bytes()
    for out in (source.parent, source, other.parent):
        assert command("data", "split", source, "--out", out)[0] == 2
    assert (source.read_bytes(), list(other.parent.iterdir())) == (before, [other])


def test_the_balance_is_printed_and_torch_is_not_imported(save, tmp_path):
    files = [str(save(name, RECORDS[:40])) for name in ("a.jsonl", "b.jsonl")]
    script = (
        f"import sys; from finetune.cli.main import main; main(['data', 'agreement', *{files}]);"
        f"main(['data', 'split', {files[0]!r}, '--out', {str(tmp_path / 'out')!r}]); sys.exit('torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "a 16 50.0% 2 50.0% 2 50.0%" in " ".join(printed.split())
    assert "Cohen's kappa 1.0000" in printed
