import functools
import json

import pytest

import finetune
from tests import toys


@pytest.fixture(scope="session")
def quick_run(encoder, tmp_path_factory):
    """The folder of a run that has hardly learned, by model and kind of toy data. Its data lies beside it."""

    @functools.cache
    def run(model, kind, **settings):
        folder = tmp_path_factory.mktemp(f"{model}-{kind}")
        sizes = {"train": 60, "dev": 61, "test": 20}
        parts = {part: toys.write(folder / f"{part}.jsonl", toys.rows(kind, n, n)) for part, n in sizes.items()}
        own = {"encoder": {"model": encoder()}, "embeddings": {"sentence_encoder": encoder()}}.get(model, {})
        usual = {"model": model, "task": "classification" if kind == "pairs" else kind, "epochs": 1}
        finetune.train(out=folder / "run", **(usual | parts | own | settings))
        return folder / "run"

    return run


@pytest.fixture
def output(command):
    """What a command that must succeed prints."""

    def run(*words):
        status, printed, errors = command(*words)
        assert status == 0, errors
        return printed

    return run


@pytest.fixture
def as_json(output):
    return lambda *words: json.loads(output(*words, "--json"))


@pytest.fixture
def as_lines(output):
    return lambda *words: [json.loads(line) for line in output(*words).splitlines()]
