import pytest

from finetune.config import DataConfig
from finetune.redaction.detect import Finder, Redactor
from finetune.workflows.redact import redact
from tests.gazetteer import Gazetteer


@pytest.fixture(scope="module")
def redacted(tmp_path_factory):
    """Gives the copy, as the content was given, and the summary."""
    folder = tmp_path_factory.mktemp("redaction")

    def run(name, content, *, model=None, types=(), encoding="utf-8", **choices):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        redactor = Redactor(Finder(model or Gazetteer(), types, 0.1), **choices)
        redact(str(folder / name), folder / "out", redactor, DataConfig(task="ner", encoding=encoding))
        copy = (folder / "out").read_bytes()
        return copy if isinstance(content, bytes) else copy.decode(), "\n".join(redactor.summary())

    return run
