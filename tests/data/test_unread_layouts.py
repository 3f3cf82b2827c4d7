"""Layouts that are not read must not pass for others."""

import json

import pytest

from finetune import UserError
from finetune.config import DataConfig
from finetune.data.load import read_corpus

TEXTS = [f"Mara Voss took trip {number} to Oslo ." for number in range(12)]
FILES = {
    "vw.txt": ("Vowpal Wabbit", [f"{n % 2} 'id{n} |text {text}" for n, text in enumerate(TEXTS)]),
    "plain.vw": ("Vowpal Wabbit", [f"{n % 2} |text {text}" for n, text in enumerate(TEXTS)]),
    "atis.iob": ("ATIS", [f"BOS {text} EOS\tO B-PER I-PER O O O O B-LOC O atis_flight" for text in TEXTS]),
    "aste.txt": ("triplets", [f"{text}####[([3], [2], 'POS')]" for text in TEXTS]),
    "usersays.jsonl": (
        "no texts",
        [json.dumps({"data": [{"text": t}], "isTemplate": False, "count": 0}) for t in TEXTS],
    ),
    "kili.jsonl": (
        "no labels",
        [json.dumps({"content": t, "externalId": f"e{n}", "latestLabel": {"job": {}}}) for n, t in enumerate(TEXTS)],
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_it_is_refused(tmp_path, name):
    cause, lines = FILES[name]
    (tmp_path / name).write_text("\n".join(lines) + "\n")
    with pytest.raises(UserError, match=cause):
        read_corpus(tmp_path / name, DataConfig())


def test_a_table_with_bars_and_a_number_first_is_still_read(tmp_path):
    (tmp_path / "bars.txt").write_text("label|text\n" + "".join(f"{n % 2}|{text}\n" for n, text in enumerate(TEXTS)))
    assert [example.text for example in read_corpus(tmp_path / "bars.txt", DataConfig()).examples] == TEXTS
