"""Saves the other files that users keep, as today's version writes them: python -m tests.saved.save_files FOLDER

Those in files-1 were written by commit 813c0f4, and are never replaced.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import finetune
from finetune.cli.main import main
from tests import toys
from tests.chat_server import ChatServer

TEXTS = ["Anna won in Oslo", "Boris lost [again] in São Paulo", "=Anna said that she won"]
RULES = r"""task: classification
default: other
complete: true
rules:
  - {label: good, keywords: [won]}
  - {name: losses, label: bad, patterns: ['(?i)\blost']}
  - {name: remarks, label: other, gazetteer: [said], case_sensitive: true}
"""
PROMPTS = {
    "classification": "{task: classification, model: tiny, labels: {good: A win., bad: A loss.}, guidelines: Be fair.}",
    "multilabel": "{task: multilabel, model: tiny, labels: [good, bad], examples: [{text: Won, labels: [good]}]}",
    "ner": "{task: ner, model: tiny, labels: [PER, LOC], temperature: unset, max_tokens: 64, seed: 1, top_p: 0.9}",
}
ANSWERS = {
    "classification": [{"label": label} for label in ("good", "bad", "good")],
    "multilabel": [{"labels": labels} for labels in (["good"], ["bad"], ["bad", "good"])],
    "ner": [
        {"spans": [{"text": "Anna", "label": "PER"}, {"text": "Oslo", "label": "LOC"}]},
        {"spans": [{"text": "São Paulo", "label": "LOC"}]},
        {"spans": [{"text": "Anna", "label": "PER"}]},
    ],
}


class FixedPortServer(ChatServer):
    """A cache's keys hash the server's address, so it must be the same each time."""

    def server_bind(self):
        self.server_address = ("127.0.0.1", 18813)
        super().server_bind()


def command(*words):
    assert main([str(word) for word in words]) == 0


def save(folder, scratch):
    folder.mkdir()
    # Data from Python leaves no path in the recipe.
    settings = {"model": "bilstm", "task": "ner", "epochs": 1, "scheme": "bioes", "precision": "fp32", "seed": 3}
    finetune.train(train=toys.rows("ner", 20), dev=toys.rows("ner", 10, 1), out=scratch / "run", **settings)
    shutil.copy(scratch / "run" / "recipe.yaml", folder)

    (scratch / "rules.yaml").write_text(RULES)
    gold = toys.write(scratch / "gold.jsonl", toys.rows("classification", 20))
    texts = toys.write(folder / "texts.jsonl", [{"text": text} for text in TEXTS])
    command("label", "rules", scratch / "rules.yaml", texts, "--gold", gold, "--weighted", folder / "rules.yaml")

    for task, prompt in PROMPTS.items():
        own = folder / task
        own.mkdir()
        (own / "prompt.yaml").write_text(prompt + "\n")
        with FixedPortServer(dict(zip(TEXTS, ANSWERS[task], strict=True)).get) as server:
            asking = ["--endpoint", server.url, "--cache", folder / "cache"]
            command("label", "llm", own / "prompt.yaml", texts, *asking, "--out", own / "items.jsonl")
        for name in ("review.xlsx", "review.csv", "review.json"):
            command("label", "review", own / "items.jsonl", "--out", own / name)
        (own / "review.xml").unlink()  # Label Studio reads it, and we never do


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save(Path(sys.argv[1]), Path(scratch))
