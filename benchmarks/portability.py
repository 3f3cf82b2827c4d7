"""A tagger's F1 on one test set, given in other ways: `python -m benchmarks.portability RUN DATA`."""

import re
import sys
from pathlib import Path

import transformers

import finetune
from finetune.data.load import read_corpus
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.metrics.score import score

SENTENCES_IN_A_DOCUMENT = 100


def as_typed(example):
    """Raw text, with no space before closing punctuation or clitics, or after an opening bracket."""
    gaps = {match.start() for match in re.finditer(r" (?=(?:[.,;:!?)%]|'s|n't)(?: |$))|(?<=\() ", example.text)}
    text = "".join(character for place, character in enumerate(example.text) if place not in gaps)

    def moved(offset):
        return offset - sum(gap < offset for gap in gaps)

    return Example(text, spans=tuple(Span(moved(start), moved(end), label) for start, end, label in example.spans))


def as_document(examples):
    text, spans = "", []
    for example in examples:
        spans += [Span(len(text) + start, len(text) + end, label) for start, end, label in example.spans]
        text += example.text + " "
    return Example(text, spans=tuple(spans))


def in_pipeline(run, examples):
    pipeline = transformers.pipeline("token-classification", str(Path(run) / "model"), aggregation_strategy="first")
    answers = pipeline([example.text for example in examples], batch_size=8)
    spans = [
        tuple(PredictedSpan(s["start"], s["end"], s["entity_group"], s["word"]) for s in found) for found in answers
    ]
    return score("ner", examples, [Prediction(e.text, spans=found) for e, found in zip(examples, spans, strict=True)])


def f1_by_route(run, data):
    model = finetune.load(run)
    words = read_corpus(data, model.data_config(), "test").examples
    typed = list(map(as_typed, words))
    starts = range(0, len(typed), SENTENCES_IN_A_DOCUMENT)
    return {
        "words": model.report(words).f1,
        "raw text": model.report(typed).f1,
        "documents": model.report([as_document(typed[start : start + SENTENCES_IN_A_DOCUMENT]) for start in starts]).f1,
        "pipeline": in_pipeline(run, words).f1,
    }


if __name__ == "__main__":
    print(", ".join(f"{route} {100 * f1:.1f}" for route, f1 in f1_by_route(*sys.argv[1:]).items()))
