"""What every model promises, for every task that it does."""

import functools
import shutil
import unicodedata

import pytest

import finetune
from finetune.data.tag_schemes import tags_from_token_spans, token_spans_from_tags
from finetune.errors import UserError
from finetune.publishing.hub import plan
from finetune.registry import BASELINES, ENCODER, MODELS, SENTENCE, SEQUENCE_TASKS, TOKEN_TASKS
from tests import toys
from tests.tiny import metrics_of

TRAINABLE = {name: kind for name, kind in MODELS.items() if kind.fit}
GUESSERS = ("majority", "random")
AWKWARD = [
    "",
    " ",
    "won " * 700,
    "安娜去了奥斯陆。她赢了！",
    "Anna\u200b \x00 🙂 [SEP]",
    "Anna won.\nClara lost.\n\n" * 40,
]


def task_of(toy):
    return "classification" if toy == "pairs" else toy  # nested spans have tests of their own


CASES = [(name, toy) for name, kind in TRAINABLE.items() for toy in toys.KINDS if task_of(toy) in kind.tasks]
CASES.remove((SENTENCE, "pairs"))
every_case = pytest.mark.parametrize(("name", "toy"), CASES)


@pytest.fixture(scope="module")
def train(encoder, tmp_path_factory, device):
    def run(name, toy, **changes):
        settings = {"model": name, "task": task_of(toy), "train": toys.rows(toy, 160, 1), "dev": toys.rows(toy, 30, 2)}
        if name == "embeddings":
            settings |= {"sentence_encoder": encoder(), "precision": "fp32"}
        elif name == SENTENCE:
            settings |= {"model": encoder(), "method": "frozen", "precision": "fp32"}
        elif name == ENCODER:
            settings |= {"model": encoder(), "epochs": 1, "precision": "fp32"}
        elif MODELS[name].settings is None:
            settings |= {"epochs": 6, "precision": "fp32"}
        if not MODELS[name].is_classical:
            settings |= {"device": device}
        out = tmp_path_factory.mktemp(name) / "run"
        finetune.train(out=out, test=toys.rows(toy, 40, 3), **settings | changes)
        return out

    return run


@pytest.fixture(scope="module")
def trained(train, toy_run, device):
    """A run's folder and its model. The encoder's runs are those that other tests use too."""

    @functools.cache
    def run(name, toy):
        folder = toy_run(toy, device=device) if name == ENCODER else train(name, toy)
        return folder, finetune.load(folder, precision="fp32", device=device)

    return run


def inputs(toy):
    usual = [row.get("text") or " ".join(row["tokens"]) for row in toys.rows(toy, 6, 4)]
    texts = [*usual[:3], *AWKWARD, *usual[3:]]
    return list(zip(texts, texts[1:] + texts[:1], strict=True)) if toy == "pairs" else texts


def answer(prediction):
    return prediction.label, prediction.labels, prediction.tags, [span[:4] for span in prediction.spans or ()]


def numbers(prediction):
    scores = [span.score for span in prediction.spans or ()]
    return [prediction.value or 0, *(prediction.probabilities or {}).values(), *scores]


def assert_alike(found, expected, device):
    """A GPU adds in no fixed order, so only a CPU repeats exactly."""
    assert found == expected or device != "cpu"
    for one, other in zip(found, expected, strict=True):
        assert answer(one) == answer(other)
        assert numbers(one) == pytest.approx(numbers(other), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(("name", "toy"), [case for case in CASES if case[0] not in GUESSERS])
def test_it_learns_a_toy_set(trained, name, toy):
    # A frozen encoder of random weights keeps only so much of a text.
    least = 0.7 if name == "embeddings" else 0.9
    assert trained(name, toy)[1].evaluate(toys.rows(toy, 60, 5)).headline[1] >= least


@every_case
def test_its_folder_is_all_that_it_needs_and_holds_no_pickle(trained, tmp_path, name, toy, device):
    run, model = trained(name, toy)
    upload = plan(run, "tester/model")
    assert not upload.left_out
    files = [path for path in (run / "model").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} <= {".json", ".safetensors", ".md"}
    assert len({path.stat().st_mode for path in files}) == 1  # all follow the umask
    copy = finetune.load(shutil.copytree(run / "model", tmp_path / "copy"), precision="fp32", device=device)
    assert (copy.task, copy.labels) == (task_of(toy), model.labels)
    assert_alike(copy.predict(inputs(toy)), model.predict(inputs(toy)), device)
    assert metrics_of(run)["training"]["seconds"] >= 0
    assert ("from transformers" in (run / "model" / "README.md").read_text(encoding="utf-8")) == (
        name in (ENCODER, SENTENCE)
    )


@every_case
def test_it_answers_alike_alone_and_in_a_batch(trained, name, toy):
    model = trained(name, toy)[1]
    for given, together in zip(inputs(toy), model.predict(inputs(toy)), strict=True):
        (alone,) = model.predict([given])
        assert answer(alone) == answer(together)
        assert numbers(alone) == pytest.approx(numbers(together), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in TRAINABLE if name != "random"])
def test_it_reads_an_accent_alike_as_part_of_its_letter_and_as_a_mark(train, name):
    text = "Zoë won in Köln ."
    apart = unicodedata.normalize("NFD", text)
    rows = {
        "classification": [{"text": text, "label": "accents"}, {"text": "Karl lost", "label": "none"}],
        "ner": [{"tokens": text.split(), "tags": ["B-PER", "O", "O", "B-LOC", "O"]}],
    }
    for toy in sorted(rows.keys() & MODELS[name].tasks):
        model = finetune.load(train(name, toy, train=toys.rows(toy, 40, 1) + 8 * rows[toy], dev=None))
        one, other = model.predict([text, apart])
        assert numbers(other) == pytest.approx(numbers(one), rel=1e-4)
        spans = [unicodedata.normalize("NFC", apart[span.start : span.end]) for span in other.spans or ()]
        assert spans == [span.text for span in one.spans or ()]


@pytest.mark.parametrize("name", TRAINABLE)
def test_it_repeats_under_a_seed(train, trained, name, device):
    if device != "cpu":
        pytest.skip("only a CPU repeats exactly")
    for toy in {"classification", "ner"}.intersection(MODELS[name].tasks):
        first = train(name, toy) if name == ENCODER else trained(name, toy)[0]
        again = train(name, toy)
        assert finetune.load(again).predict(inputs(toy)) == finetune.load(first).predict(inputs(toy))


@pytest.mark.parametrize(("name", "toy"), [case for case in CASES if case[1] in TOKEN_TASKS])
def test_its_tags_are_valid(trained, name, toy):
    model, words = (
        trained(name, toy)[1],
        [["Karl", "York", "Maria", "of", "York", "Karl"], ["Karl"], ["a b", "的", "."]],
    )
    for tokens, prediction in zip(words, model.predict([{"tokens": row} for row in words]), strict=True):
        assert len(prediction.tags) == len(tokens)
        if toy == "ner":
            assert list(prediction.tags) == tags_from_token_spans(token_spans_from_tags(prediction.tags), len(tokens))
    for prediction in model.predict(inputs(toy)):
        edges = [edge for span in prediction.spans for edge in (span.start, span.end)]
        assert edges == sorted(edges)
        for span in prediction.spans:
            assert span.text == prediction.text[span.start : span.end] != ""
            assert span.label in model.labels
            assert 0 <= span.score <= 1


@pytest.mark.parametrize("name", TRAINABLE)
def test_it_refuses_empty_data(train, name):
    with pytest.raises(UserError, match=r"(?i)no (labelled )?example|empty"):
        train(name, MODELS[name].tasks[0], train=[])


@pytest.mark.parametrize(
    ("name", "task"),
    [
        (name, task)
        for name, kind in BASELINES.items()
        for task in SEQUENCE_TASKS + TOKEN_TASKS
        if task not in kind.tasks
    ],
)
def test_it_refuses_a_task_that_it_cannot_do(train, name, task):
    with pytest.raises(UserError, match=f"{name} cannot do {task}"):
        train(name, task)
