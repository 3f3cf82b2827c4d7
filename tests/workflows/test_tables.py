"""`predict --out` to CSV, TSV, Excel and Parquet."""

import csv
import datetime
import json
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import finetune
from finetune.api.predict import predict
from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.errors import UserError
from finetune.workflows.tables.write import require_room
from tests import toys

SAVED = Path(__file__).parents[1] / "saved/format-3"
CLASSIFIER = SAVED / "naive-bayes"
SUFFIXES = [".csv", ".tsv", ".xlsx", ".parquet"]
TASKS = {"naive-bayes": "classification", "logistic": "multilabel", "feature-crf": "ner", "hmm": "pos"}
AWKWARD = [
    "=1+1",
    "007",
    "@a",
    "'=b",
    "a\x00\x1b\rb",
    "a\r\nb",
    "_x000D_ _x005F_",
    "_x0041\x01",
    " é 🙂\uffff",
    'a,"b\t',
]


def as_read(path):
    corpus = read_corpus(str(path), DataConfig())
    return corpus.task, [(e.text, e.label, e.labels, e.spans, e.tags, e.extra["label_source"]) for e in corpus.examples]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("name", "kind"), [*TASKS.items(), ("feature-crf", "nested")])
def test_a_table_reads_back_as_the_json_lines_do(tmp_path, command, name, kind, suffix):
    source = toys.write(tmp_path / "in.jsonl", [{"id": n} | row for n, row in enumerate(toys.rows(kind, 30))])
    lines, table = (predict(SAVED / name, source, out=tmp_path / f"out{one}").out for one in (".jsonl", suffix))
    assert as_read(table) == as_read(lines)
    scored = [command("score", *files, "--json") for files in ([lines], [table], [source, table])]
    assert [status for status, _, _ in scored] == [0, 0, 0], scored
    assert json.loads(scored[0][1]) == json.loads(scored[1][1]) == json.loads(scored[2][1])


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("id body label score", "id body gold_label input_score label score label_source"),
        ("sentiment body", "sentiment body gold_label label score label_source"),
        ("body label label_source", "body gold_label gold_label_source label score label_source"),
    ],
)
def test_the_columns_keep_their_names_and_order(tmp_path, given, wanted):
    cells = {"id": "007", "body": "the team won", "label": "good", "sentiment": "good", "score": "3"}
    row = [cells.get(name, "person") for name in given.split()]
    (tmp_path / "in.csv").write_text(f"{given.replace(' ', ',')}\n{','.join(row)}\n")
    with predict(CLASSIFIER, tmp_path / "in.csv", out=tmp_path / "out.csv").out.open(newline="") as file:
        header, written = csv.reader(file)
    assert header == wanted.split() and written[: len(row)] == row


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_text_stays_text(tmp_path, suffix):
    rows = [{"text": text, "id": str(number)} for number, text in enumerate(AWKWARD)]
    out = predict(CLASSIFIER, rows, out=tmp_path / f"out{suffix}").out
    assert [record["text"] for record in predict(CLASSIFIER, out)] == AWKWARD
    if suffix == ".xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(out).active["A"]} == {"s"}
    if suffix == ".csv":
        assert out.read_text("utf-8-sig").splitlines()[1].startswith("'=1+1,")


def test_what_excel_cannot_hold_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: column text is longer"):
        predict(CLASSIFIER, ["won", "🙂" * 16_384], out=tmp_path / "out.xlsx")
    assert not any(tmp_path.iterdir())
    require_room(2**20 - 1, ".xlsx")
    with pytest.raises(UserError, match="1,048,575 rows"):
        require_room(2**20, ".xlsx")


def test_a_workbook_keeps_its_numbers_and_dates(tmp_path):
    day, book = datetime.datetime(2024, 2, 29, 8), openpyxl.Workbook()
    rows = [
        ("text", "code", "price", "day", "paid"),
        ("we won", "7", 7, day, True),
        ("we lost", "007", 2.5, None, False),
    ]
    for row in (rows[0], rows[1], (), rows[2]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    out = predict(CLASSIFIER, tmp_path / "in.xlsx", out=tmp_path / "out.xlsx").out
    assert [row[:5] for row in openpyxl.load_workbook(out).active.values] == rows
    out = predict(CLASSIFIER, tmp_path / "in.xlsx", out=tmp_path / "out.parquet").out
    assert [tuple(row.values())[:5] for row in parquet.read_table(out).to_pylist()] == rows[1:]


def test_parquet_keeps_its_types_and_the_answers_have_theirs(tmp_path):
    table = pa.table(
        {
            "id": pa.array([2**62 + 1, None]),
            "small": pa.array([1, 2], pa.int8()),
            "text": pa.array(["we won", None], pa.large_string()),
            "at": pa.array([1, 2], pa.timestamp("ns", "UTC")),
            "price": pa.array([Decimal("1.10"), None]),
            "blob": pa.array([b"\xff", b""]),
            "more": pa.array([{"a": [1]}, None]),
        }
    )
    parquet.write_table(table, tmp_path / "in.parquet")
    schemas = []
    for below in (0, 1):  # all answered, and hardly any
        out = predict(CLASSIFIER, tmp_path / "in.parquet", out=tmp_path / "out.parquet", below=below, top_k=2).out
        assert parquet.read_table(out).select(table.column_names).equals(table)
        schemas.append(parquet.read_schema(out))
    assert schemas[0] == schemas[1]
    out = predict(CLASSIFIER, tmp_path / "in.parquet", out=tmp_path / "out.xlsx").out
    row = list(openpyxl.load_workbook(out).active.values)[1]
    assert (row[0], row[1], row[4]) == (str(2**62 + 1), 1, 1.1)


def test_a_joint_model_that_abstains(tmp_path, toy_run, command):
    run = toy_run("joint")
    source, below = run.parent / "test.jsonl", predict(run, run.parent / "test.jsonl", below=0)[0]["certainty"]
    outs = [predict(run, source, out=tmp_path / f"out{one}", below=below).out for one in (".jsonl", *SUFFIXES)]
    [(status, scores)] = {command("score", out, "--task", "joint", "--json")[:2] for out in outs}
    assert status == 0 and json.loads(scores)["task"] == "joint"


def test_a_frame_with_numbered_classes(tmp_path):
    frame = pd.DataFrame(toys.rows("classification", 60))
    frame = frame.assign(label=frame["label"].factorize()[0], day=pd.Timestamp("2024-02-29"))
    model = finetune.train(train=frame, model="naive-bayes", out=tmp_path / "run")
    written = pd.read_parquet(predict(model, frame, out=tmp_path / "out.parquet").out)
    assert written["gold_label"].equals(frame["label"]) and written["day"].equals(frame["day"])
    assert written["label"].tolist() == [answer.label for answer in model.predict(frame)]
