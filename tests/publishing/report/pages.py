"""Pages of made answers."""

import random

from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.metrics.score import score
from finetune.publishing.report.error_analysis import Answer, Evaluation
from finetune.publishing.report.page import render_page

HOSTILE = "</script></style><img src=x onerror=alert(1)><script>alert(2)</script>\"' onclick='alert(3) {{7*7}} \u202e"


def evaluation(task, pairs):
    examples, predictions = zip(*pairs, strict=True)
    return Evaluation(score(task, examples, predictions), [Answer(*pair) for pair in pairs])


def page(task, pairs, name="model"):
    return render_page(name, task, {"test": evaluation(task, pairs)}, {}).decode()


def tagged(text, gold, found, file=""):
    spans = tuple(PredictedSpan(start, end, label, text[start:end], p) for start, end, label, p in found)
    return Example(text, spans=tuple(Span(*span) for span in gold), file=file), Prediction(text, spans=spans)


def classed(count, labels):
    rng = random.Random(0)
    answers = ((f"c{n % labels}", f"c{rng.randrange(labels)}", rng.random()) for n in range(count))
    return [(Example("a text", label=gold), Prediction("a text", label=found, score=p)) for gold, found, p in answers]


def every_kind(name="PER"):
    text = "Anna Karl met Boris in Oslo today"
    return [
        tagged(text, [(0, 9, name)], [(0, 4, name, 0.6)]),
        tagged(text, [(23, 27, "LOC")], [(23, 27, name, 0.9)]),
        tagged(text, [(14, 19, name), (23, 27, "LOC")], [(23, 27, "LOC", 0.99)]),
        tagged(text, [], [(28, 33, "DATE", 0.7)]),
    ]
