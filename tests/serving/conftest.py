from contextlib import ExitStack

import pytest

from finetune.workflows.serve import serve


@pytest.fixture
def served(monkeypatch):
    """Starts a server on a free port, and gives its URL."""
    monkeypatch.delenv("FINETUNE_TOKEN", raising=False)
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(serve(*arguments, port=0, **options)).url
