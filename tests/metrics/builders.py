"""Gold and predictions from their shortest spelling."""

from dataclasses import replace

from finetune.data.tag_schemes import token_spans_from_tags
from finetune.data.types import Example, PredictedSpan, Prediction
from finetune.data.words import to_char_spans, token_bounds
from finetune.metrics.score import SCORERS, score


def score_answers(task, gold, predicted, **options):
    field = SCORERS[task].field
    examples = [Example("", **{field: answer}) for answer in gold]
    return score(task, examples, [Prediction("", **{field: answer}) for answer in predicted], **options)


def score_tagged(gold, predicted, *, as_written=False, task="ner", **options):
    examples, predictions = [], []
    for gold_tags, tags in zip(gold, predicted, strict=True):
        tokens = ("word",) * len(tags)
        text, words = " ".join(tokens), token_bounds(tokens)
        wanted, found = (to_char_spans(token_spans_from_tags(row), words) for row in (gold_tags, tags))
        examples.append(Example(text, tokens=tokens, spans=wanted, tags=tuple(gold_tags) if as_written else None))
        predictions.append(spans_prediction(text, found, tags=tuple(tags)))
        if task == "joint":  # the first tag serves as the intent
            examples[-1], predictions[-1] = (
                replace(examples[-1], label=gold_tags[0]),
                replace(predictions[-1], label=tags[0]),
            )
    return score(task, examples, predictions, **options)


def spans_prediction(text, spans, **fields):
    return Prediction(text, spans=tuple(PredictedSpan(*span, text[span[0] : span[1]]) for span in spans), **fields)
