"""The answers that have been paid for, a JSON line each."""

import hashlib
import json
import os
import threading
from contextlib import suppress
from pathlib import Path

from finetune.models.prompted.answers import Answer


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Journal:
    def __init__(self, folder: str | None, name: str) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "finetune", "answers")
        self.path = Path(folder or usual).expanduser() / f"{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600)  # a folder that cannot be written fails before anything is paid for
        self._lock = threading.Lock()
        self.answers: dict[str, Answer] = {}
        with self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError):  # a line that a kill or a full disk tore
                    record = json.loads(line)
                    self.answers[record["request"]] = Answer(**record["answer"])

    def add(self, key: str, answer: Answer) -> None:
        # The break comes first, so that a torn line never swallows the next.
        line = "\n" + json.dumps({"request": key, "answer": answer._asdict()})
        with self._lock, self.path.open("ab") as file:
            file.write(line.encode())
            file.flush()
            os.fsync(file.fileno())
            self.answers[key] = answer
