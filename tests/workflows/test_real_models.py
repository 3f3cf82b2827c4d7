"""Published checkpoints and real encoders, downloaded."""

import json

import pytest
import transformers
from seqeval.metrics import f1_score

import finetune
from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.tag_schemes import tags_from_token_spans
from finetune.data.words import to_token_spans, token_bounds
from tests import tiny, toys

pytestmark = pytest.mark.slow
NER, SST2 = "dslim/bert-base-NER", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.mark.parametrize(
    ("recipe", "least"), [("ner", 0.7), ("classifier", 0.8), ("pos", 0.85), ("multilabel", 0.75), ("regression", 0.7)]
)
def test_the_default_recipes_learn_and_say_what_to_do_next(command, tmp_path, recipe, least):
    status, output, _ = command("train", recipe, "--out", tmp_path)
    assert status == 0
    assert all(part in output for part in ("Test scores", "no benchmark", "Predictions", f"predict {tmp_path}"))
    report = finetune.load(tmp_path).evaluate(tiny.SAMPLES / recipe)
    assert report.to_json() == tiny.metrics_of(tmp_path)["test"]
    assert report.headline[1] > least


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_real_encoders_learn_and_load_in_plain_transformers(name, tmp_path):
    model = finetune.train(
        model=name, train=toys.rows("ner", 40), batch_size=2, epochs=2, learning_rate=1e-4, out=tmp_path
    )
    assert model.evaluate(toys.rows("ner", 20, seed=1)).f1 > 0.8
    found = transformers.pipeline("token-classification", str(tmp_path / "model"), aggregation_strategy="first")(
        "the of Oslo in"
    )
    assert [(span["word"].strip(), span["entity_group"]) for span in found] == [("Oslo", "LOC")]


def test_someone_elses_tagger_gets_the_score_of_a_plain_script():
    examples = read_corpus(tiny.SAMPLES / "ner" / "test.conll", DataConfig()).examples
    tokenizer, plain = (
        transformers.AutoTokenizer.from_pretrained(NER),
        transformers.AutoModelForTokenClassification.from_pretrained(NER),
    )
    gold, predicted = [], []
    for example in examples:
        encoded = tokenizer(list(example.tokens), is_split_into_words=True, return_tensors="pt")
        best = plain(**encoded).logits[0].argmax(1).tolist()
        predicted.append(
            [plain.config.id2label[best[encoded.word_ids().index(word)]] for word in range(len(example.tokens))]
        )
        gold.append(
            tags_from_token_spans(to_token_spans(example.spans, token_bounds(example.tokens)), len(example.tokens))
        )
    assert finetune.load(NER, precision="fp32").evaluate(examples).f1 == pytest.approx(f1_score(gold, predicted))


def test_someone_elses_classifier_is_matched_by_name(command, tmp_path):
    (tmp_path / "named.csv").write_text("text,label\nA joy to watch,positive\nDull and far too long,negative\n")
    (tmp_path / "numbered.csv").write_text("text,label\nA joy to watch,1\nDull and far too long,0\n")
    assert json.loads(command("evaluate", SST2, tmp_path / "named.csv", "--json")[1])["accuracy"] == 1
    status, _, errors = command("evaluate", SST2, tmp_path / "numbered.csv")
    assert (status, "matched by name" in errors) == (2, True)
