"""Real encoders on public data."""

import pytest

import finetune
from benchmarks.portability import f1_by_route

pytestmark = pytest.mark.slow
SMALL = "sentence-transformers/all-MiniLM-L6-v2"


def test_a_crf_tagger_holds_up_on_raw_text_and_in_plain_transformers(shared_data, tmp_path):
    finetune.train("ncbi-disease", train=shared_data / "ncbi_disease_iobes", out=tmp_path)
    f1 = f1_by_route(tmp_path, shared_data / "ncbi_disease_iobes")
    assert f1["words"] > 0.815  # Trainer's defaults
    assert f1["raw text"] == pytest.approx(f1["words"], abs=0.01)
    assert f1["documents"] > f1["words"] - 0.03
    assert f1["pipeline"] > f1["words"] - 0.03


@pytest.mark.parametrize(("folder", "least"), [("litbank/brat", 0.25), ("exports/doccano", 0.25)])
def test_a_tagger_trains_straight_from_an_annotation_tools_files(shared_data, tmp_path, folder, least):
    model = finetune.train(model=SMALL, train=shared_data / folder, epochs=1 if "brat" in folder else 6, out=tmp_path)
    examples = list(model.inputs(shared_data / folder))[:: 20 if "brat" in folder else 1]
    assert model.report(examples).f1 > least
