import json

import pytest

from finetune.config import DataConfig
from finetune.data.load import read_corpus


@pytest.fixture
def save(tmp_path):
    """Write a file: bytes as they are, text as UTF-8, and a list as JSON lines."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(save):
    return lambda name, content, **settings: read_corpus(save(name, content), DataConfig(**settings))
