"""Pages of made answers."""

import random
from dataclasses import replace

from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.metrics.score import score
from finetune.publishing.report.error_analysis import Answer, Evaluation
from finetune.publishing.report.page import render_page

HOSTILE = "</script></style><img src=x onerror=alert(1)><script>alert(2)</script>\"' onclick='alert(3) {{7*7}} \u202e"


def evaluation(task, pairs):
    examples, predictions = zip(*pairs, strict=True)
    return Evaluation(score(task, examples, predictions), [Answer(*pair) for pair in pairs])


def page(task, pairs, name="model"):
    return page_of(evaluation(task, pairs), name)


def page_of(tested, name="model"):
    return render_page(name, tested.report.task, {"test": tested}, {}).decode()


def with_decisions():
    pairs = classed(80, 2)
    report, answers, _ = evaluation("classification", pairs)
    parts = {"web": pairs[:30], "telephone and post": pairs[30:]}
    added = {
        "coverage": ((0, 1, 0.5), (0.6, 0.5, 0.7), (0.9, 0.25, 0.875)),
        "precision_recall": ((0.1, 0.5, 1), (0.5, 0.7, 0.8), (0.7, 0.9, 0.4)),
        "positive": "c1",
        "slices": {
            name: score("classification", *zip(*own, strict=True), interval=True) for name, own in parts.items()
        },
        "sliced_by": "channel",
    }
    return Evaluation(replace(report, **added), answers)


def label_sets(count, labels):
    rng, names = random.Random(0), [f"c{n}" for n in range(labels)]
    sets = ([tuple(rng.sample(names, rng.randint(0, 3))) for _ in range(2)] for _ in range(count))
    return [(Example("a text", labels=gold), Prediction("a text", labels=found)) for gold, found in sets]


def tagged(text, gold, found, file=""):
    spans = tuple(PredictedSpan(start, end, label, text[start:end], p) for start, end, label, p in found)
    return Example(text, spans=tuple(Span(*span) for span in gold), file=file), Prediction(text, spans=spans)


def classed(count, labels, stem="c"):
    rng = random.Random(0)
    answers = ((f"{stem}{n % labels}", f"{stem}{rng.randrange(labels)}", rng.random()) for n in range(count))
    return [(Example("a text", label=gold), Prediction("a text", label=found, score=p)) for gold, found, p in answers]


def every_kind(name="PER"):
    text = "Anna Karl met Boris in Oslo today"
    return [
        tagged(text, [(0, 9, name)], [(0, 4, name, 0.6)]),
        tagged(text, [(23, 27, "LOC")], [(23, 27, name, 0.9)]),
        tagged(text, [(14, 19, name), (23, 27, "LOC")], [(23, 27, "LOC", 0.99)]),
        tagged(text, [], [(28, 33, "DATE", 0.7)]),
    ]
