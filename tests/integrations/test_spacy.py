import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
SAVED = Path(__file__).parents[1] / "saved/format-3"
TEXTS = ["Anna won in  New York", "", "the Boris Karl lost\n"]


def annotations(nlp):
    docs = list(nlp.pipe(TEXTS, batch_size=2))
    assert docs[0].to_json()["ents"] == nlp(TEXTS[0]).to_json()["ents"]
    return [doc.to_json() for doc in docs]


def test_a_pipeline_annotates_and_outlives_its_models(tmp_path):
    import spacy

    import finetune.integrations.spacy

    nlp = spacy.blank("en")
    for name in ("feature-crf", "naive-bayes", "hmm"):
        folder = shutil.copytree(SAVED / name, tmp_path / "models" / name)
        nlp.add_pipe("finetune", name=name, config={"model": str(folder)})
    spans, classes = (finetune.load(SAVED / name).predict(TEXTS) for name in ("feature-crf", "naive-bayes"))
    assert spans[0].spans
    for doc, tagged, classified in zip(nlp.pipe(TEXTS), spans, classes, strict=True):
        for found in (doc.ents, doc.spans["sc"]):
            assert [(span.start_char, span.end_char, span.label_) for span in found] == [s[:3] for s in tagged.spans]
        assert doc.cats == pytest.approx(classified.probabilities)
        assert all(token.tag_ or token.is_space for token in doc)
        assert doc.to_bytes()

    wanted = annotations(nlp)
    nlp.to_disk(tmp_path / "pipeline")
    shutil.rmtree(tmp_path / "models")
    spacy.load(tmp_path / "pipeline").to_disk(tmp_path / "pipeline")
    assert annotations(spacy.load(tmp_path / "pipeline")) == wanted
    assert {path.suffix for path in (tmp_path / "pipeline/feature-crf").iterdir()} == {".json", ".safetensors"}


def test_nested_spans_and_earlier_entities(tmp_path):
    import spacy

    from finetune.data.types import PredictedSpan, Prediction
    from finetune.integrations.spacy import Component

    doc = spacy.blank("en")("Bank of Oslo hired Anna")
    doc.set_ents([doc.char_span(19, 23, "STAFF")])
    spans = [PredictedSpan(*span, "") for span in ((0, 12, "ORG"), (8, 11, "LOC"), (19, 23, "PER"))]
    Component("finetune", None, "sc", {})._set_spans(doc, Prediction(doc.text, spans=spans))
    assert [span.text for span in doc.spans["sc"]] == ["Bank of Oslo", "Oslo", "Anna"]
    assert [span.label_ for span in doc.ents] == ["ORG", "STAFF"]
