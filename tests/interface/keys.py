"""The keys that several outputs share, and the check that they are there."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES, SAMPLES = ROOT / "docs" / "examples", ROOT / "recipes" / "samples"
OF_LABELS = "accuracy precision recall f1 macro_f1 per_label"
FIGURES = {
    "classification": f"{OF_LABELS} confusions calibration_error",
    "multilabel": OF_LABELS,
    "regression": "pearson spearman rmse",
    "ner": f"{OF_LABELS} calibration_error",
    "pos": f"{OF_LABELS} confusions calibration_error",
}


def assert_keys(found, names):
    """Of an object, or of each in a list, which must not be empty. Further keys may be added freely."""
    objects = found if isinstance(found, list) else [found]
    assert objects
    for one in objects:
        missing = set(names.split()) - one.keys()
        assert not missing, f"{sorted(missing)} are not among {list(one)}"


def assert_report(report, task):
    assert_keys(report, f"task examples interval metrics notes {FIGURES[task]}")
    assert report["task"] == task
    assert_keys(report["interval"], "name low high")
    if task != "regression":
        assert_keys(list(report["per_label"].values()), "precision recall f1 support")


def read_json(path):
    return json.loads(path.read_bytes())


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
