"""The simplest real tagger: it finds listed names, has no marginals, and so its answers are known in advance."""

import re

from finetune.data.types import PredictedSpan, Prediction
from finetune.models.base import Model

NAMES = {"Anna Karl": "PER", "Zoë": "PER", 'Bo "B" Li': "PER", "张伟": "PER", "Oslo": "LOC", "5551234": "PHONE"}


class Gazetteer(Model):
    task, labels = "ner", ("PER", "LOC", "PHONE")

    def __init__(self, after=""):
        """With `after`, it finds a name only where that comes before it."""
        spellings = (re.escape(name).replace(r"\ ", r"\s+") for name in NAMES)
        self.pattern = re.compile(f"(?<={after})(?:{'|'.join(spellings)})")
        self.longest = 0

    def stream(self, examples):
        for example in examples:
            self.longest = max(self.longest, len(example.text))
            found = self.pattern.finditer(example.text)
            spans = tuple(PredictedSpan(*m.span(), NAMES[" ".join(m[0].split())], m[0]) for m in found)
            yield Prediction(example.text, spans=spans)
