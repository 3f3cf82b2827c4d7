"""What the server says, against `finetune predict` and through the hub's own client."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from pydantic import TypeAdapter

import finetune
from finetune.config import InferenceConfig
from finetune.serving.schemas import Record
from tests import toys
from tests.chat_server import ChatServer
from tests.serving.clients import Echo, call, metric

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
TEXTS = ["the Anna Maria Karl won in New York .", "😀 lost at Lima today", "", "said to refund"]


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda number: pytest.approx(float(number), rel=1e-4, abs=1e-4))


@pytest.fixture(scope="module")
def model_of(toy_run, tmp_path_factory):
    def find(kind):
        if kind.endswith(".yaml"):
            return EXAMPLES / kind
        if kind != "numbered":
            return toy_run(kind, precision="fp32", epochs=5) if kind in ("pos", "regression") else toy_run(kind)
        folder = tmp_path_factory.mktemp(kind)
        rows = [row | {"label": int(row["label"] == "good")} for row in toys.rows("classification", 60)]
        finetune.train(train=toys.write(folder / "train.jsonl", rows), model="naive-bayes", out=folder / "run")
        return folder / "run"

    return find


@pytest.mark.parametrize(
    "kind", ["ner", "pos", "joint", "pairs", "multilabel", "regression", "numbered", "rules.yaml", "span-rules.yaml"]
)
def test_records_are_those_of_predict(kind, model_of, served, command, tmp_path):
    model, top_k = model_of(kind), 2 if kind in ("joint", "multilabel", "numbered") else None
    inputs = [{"text": text} | ({"pair": "the won"} if kind == "pairs" else {}) for text in TEXTS]
    inputs = [{"tokens": text.split()} for text in TEXTS if text] if kind == "pos" else inputs
    flags = ["--top-k", top_k] if top_k else []
    _, out, _ = command("predict", model, toys.write(tmp_path / "in.jsonl", inputs), *flags)
    expected, url = [json.loads(line) for line in out.splitlines()], served(model)
    status, records = call(url, "/predict", {"inputs": inputs, "parameters": {"top_k": top_k}})
    assert (status, records) == (200, rounded(expected))
    assert TypeAdapter(list[Record]).validate_python(records) == records
    assert call(url, "/predict", {"inputs": inputs[0]})[1].keys() == expected[0].keys() - {"top_k"}
    status, lists = call(url, "/", {"inputs": inputs})
    assert (status, len(lists)) == (200, len(inputs))
    if kind == "regression":
        assert [one["score"] for [one] in lists] == rounded([record["label"] for record in expected])


def test_the_hubs_client_gets_spans_and_intents(toy_run, served):
    model = finetune.load(toy_run("joint"))
    url, [expected] = served(model), model.predict(TEXTS[0])
    client = InferenceClient(model=url, token="unused")
    found = client.token_classification(TEXTS[0], aggregation_strategy="simple")
    assert [(one.start, one.end, one.entity_group, one.word, one.score) for one in found] == list(expected.spans)
    assert [one.word for one in client.token_classification(TEXTS[0], ignore_labels=["PER"])] == ["New York"]
    ranked = sorted(expected.probabilities.items(), key=lambda item: -item[1])
    assert [(one.label, one.score) for one in client.text_classification(TEXTS[0], top_k=2)] == ranked[:2]
    intents = InferenceClient(model=f"{url}/text-classification", token="unused").text_classification(TEXTS[0])
    assert [(one.label, one.score) for one in intents] == ranked
    with pytest.raises(HfHubHTTPError, match="function_to_apply is softmax"):
        client.text_classification(TEXTS[0], function_to_apply="none")
    assert call(url, "/", {"inputs": {"text": "a", "text_pair": "b"}})[0] == 422


def test_the_models_own_answer_comes_first(toy_run, served):
    [first] = InferenceClient(model=served(Echo()), token="unused").text_classification("rare", top_k=1)
    assert (first.label, first.score, first.chosen) == ("rare", 0.3, True)
    model = finetune.load(toy_run("multilabel"))
    model.task_spec = replace(model.task_spec, thresholds=[float(label == "good") for label in model.labels])
    client = InferenceClient(model=served(model), token="unused")
    *chosen, other = client.text_classification("the won of")
    assert ({one.label for one in chosen if one.chosen}, other.label, other.chosen) == ({"bad", "other"}, "good", False)
    assert other.score > chosen[0].score
    assert client.text_classification("the won of", top_k=1) == chosen


def test_a_model_of_pairs_takes_only_pairs(toy_run, served):
    url = served(toy_run("pairs"))
    assert call(url, "/", {"inputs": {"text": "the", "text_pair": "the lost of"}})[1][0][0]["label"] == "bad"
    status, body = call(url, "/", {"inputs": [{"text": "the", "text_pair": "a"}, "alone"]})
    assert status == 422 and body["error"].startswith("Input 2: the model takes pairs")


def test_someone_elses_classifier_takes_texts_and_pairs_in_one_batch(toy_run, served):
    model = finetune.load(toy_run("pairs"))
    model.task_spec = replace(model.task_spec, pairs=None)
    _, records = call(served(model), "/predict", {"inputs": ["won", {"text": "a", "text_pair": "lost"}, "said"]})
    expected = [model.predict([item])[0].score for item in ("won", ("a", "lost"), "said")]
    assert [record["score"] for record in records] == rounded(expected)


def test_it_abstains_below_a_certainty(toy_run, served):
    model, texts = finetune.load(toy_run("ner")), TEXTS[:2]
    certainties = [certainty for _, certainty in model.with_certainty(model.inputs(texts))]
    url, unsure = served(model, below=sum(certainties) / 2), certainties.index(min(certainties))
    _, records = call(url, "/predict", {"inputs": texts})
    assert records[unsure] == rounded({"text": texts[unsure], "certainty": min(certainties), "abstained": True})
    assert records[1 - unsure]["abstained"] is False and "spans" in records[1 - unsure]
    [element] = InferenceClient(model=url, token="unused").token_classification(texts[unsure])
    assert (element.abstained, element.entity_group) == (True, None)
    assert metric(url, "finetune_abstained_total") == 2


def test_a_language_models_reply_reaches_no_log(served, tmp_path, capfd):
    with ChatServer(lambda text: {"label": "praise"} if text == "thanks" else f"I cannot label {text}") as chat:
        url = served(EXAMPLES / "prompt.yaml", InferenceConfig(endpoint=chat.url, cache=str(tmp_path)))
        _, lists = call(url, "/", {"inputs": ["thanks", "Zanzibar"]})
    assert lists == [[{"label": "praise", "score": None, "chosen": True}], [{"abstained": True}]]
    assert "Zanzibar" not in "".join(capfd.readouterr())


def test_openapi_describes_the_bodies(served):
    url = served(Echo())
    _, described = call(url, "/openapi.json")
    schemas = described["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(described))) == schemas.keys()
    assert "inputs" in schemas["PredictRequest"]["required"] and "spans" in schemas["Record"]["properties"]
    assert [call(url, path)[0] for path in ("/health", "/docs", "/redoc")] == [200, 404, 404]
