"""Scores for labelled spans: seqeval's where tags can hold the spans, and the same sums over characters elsewhere."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from finetune.data.tag_schemes import TokenSpan, parse_tag, tags_from_token_spans, token_spans_from_tags
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import Bounds, own_words, span_layers, to_char_spans, to_token_spans
from finetune.metrics.classification import Answer
from finetune.metrics.report import (
    LEARNED_NOTHING,
    LabelScore,
    Report,
    Scores,
    SufficientStats,
    count_scores,
    known_spans,
    labelled_report,
    mean_f1,
    of_known_words,
    share,
)


class TaggedText(NamedTuple):
    """The spans of one text, and what tags can hold of them."""

    spans: frozenset[Span]
    token_spans: list[TokenSpan]
    length: int  # in words
    untaggable: int  # spans that are nested, overlap, or have an edge inside a word

    @property
    def tags(self) -> list[str]:
        return tags_from_token_spans(self.token_spans, self.length)


def score_spans(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    """Where the gold nests, outer and inner spans are also scored apart. A right span is what it is in the gold."""
    report = _score_all(gold, predicted)
    overlapping = (e for e in gold if any(a.end > b.start for a, b in pairwise(e.spans or ())))
    if not any(_inner(example.spans) for example in overlapping):
        return report
    labels: dict[str, tuple[list[str], ...]] = {name: ([], [], []) for name in ("outer", "inner")}
    for example, answer in zip(gold, predicted, strict=True):
        wanted, found = _distinct(known_spans(example, example.spans)), _distinct(known_spans(example, answer.spans))
        inner = _inner(example.spans) | (_inner(answer.spans) - wanted)
        for side, spans in enumerate((wanted, found, wanted & found)):
            for span in spans:
                labels["inner" if span in inner else "outer"][side].append(span.label)
    parts = {name: labelled_report("ner", len(gold), None, count_scores(*sides)) for name, sides in labels.items()}
    return replace(report, parts=parts)


def _inner(spans: Iterable[Span | PredictedSpan] | None) -> set[Span]:
    return set(chain.from_iterable(span_layers(sorted(_distinct(spans or ())))[1:]))


def _score_all(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    wanted, found = tag_texts(gold, predicted)
    untaggable = [sum(text.untaggable for text in side) for side in (wanted, found)]
    scores = (character_scores if any(untaggable) else seqeval_scores)(wanted, found)
    report = labelled_report("ner", len(gold), _tag_accuracy(gold, predicted, wanted, found), scores)
    answers = [prediction.spans for prediction in predicted if prediction.spans is not None]
    if any(text.spans for text in wanted) and answers and not any(answers):
        report = replace(report, notes=(f"{LEARNED_NOTHING}: it finds no spans at all.",))
    if not any(untaggable):
        return report
    note = (
        f"Spans were matched by their characters, because tags cannot hold {untaggable[0]:,} of the gold and "
        f"{untaggable[1]:,} of the predicted ones (nested, or with an edge inside a word)."
    )
    return replace(report, notes=(*report.notes, note))


def span_stats(gold: Sequence[Example], predicted: Sequence[Prediction]) -> SufficientStats:
    """Micro F1 counts all spans as of one label."""
    wanted = [_distinct(known_spans(example, example.spans)) for example in gold]
    found = [_distinct(known_spans(example, answer.spans)) for example, answer in zip(gold, predicted, strict=True)]
    correct = list(map(frozenset.intersection, wanted, found, strict=True))
    return SufficientStats(np.array([list(map(len, side)) for side in (wanted, found, correct)]), mean_f1)


def span_tag_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[list[Answer]]:
    """Each known word's gold and predicted tag, in IOB2."""
    texts = zip(gold, *tag_texts(gold, predicted), strict=True)
    return [of_known_words(example, zip(a.tags, b.tags, strict=True)) for example, a, b in texts]


def tag_texts(gold: Sequence[Example], predicted: Sequence[Prediction]) -> tuple[list[TaggedText], list[TaggedText]]:
    wanted, found = [], []
    for example, prediction in zip(gold, predicted, strict=True):
        words = own_words(example)
        wanted.append(tagged_text(known_spans(example, example.spans), words))
        found.append(tagged_text(known_spans(example, prediction.spans), words))
    return wanted, found


def seqeval_scores(wanted: Sequence[TaggedText], found: Sequence[TaggedText]) -> Scores:
    from seqeval.metrics.sequence_labeling import precision_recall_fscore_support

    labels = sorted({span.label for text in (*wanted, *found) for span in text.token_spans})
    if not labels:  # seqeval raises on no input
        return count_scores((), (), ())
    # seqeval parses a label's spelling and answers in sorted order, so it gets numbers of one width.
    codes = {label: f"{index:09}" for index, label in enumerate(labels)}
    sides = [[_coded_tags(text, codes) for text in side] for side in (wanted, found)]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # NumPy's, on how seqeval appends counts
        overall = precision_recall_fscore_support(*sides, average="micro", zero_division=0)
        columns = precision_recall_fscore_support(*sides, average=None, zero_division=0)
    return _plain(*overall), {label: _plain(*row) for label, *row in zip(labels, *columns, strict=True)}


def character_scores(wanted: Sequence[TaggedText], found: Sequence[TaggedText]) -> Scores:
    return count_scores(
        (span.label for text in wanted for span in text.spans),
        (span.label for text in found for span in text.spans),
        (span.label for a, b in zip(wanted, found, strict=True) for span in a.spans & b.spans),
    )


def _distinct(spans: Iterable[Span | PredictedSpan]) -> frozenset[Span]:
    return frozenset(Span(span.start, span.end, span.label) for span in spans)


def tagged_text(given: Iterable[Span | PredictedSpan], words: Sequence[Bounds]) -> TaggedText:
    spans = _distinct(given)
    token_spans = to_token_spans(sorted(spans), words)
    return TaggedText(spans, token_spans, len(words), len(spans.difference(to_char_spans(token_spans, words))))


def _coded_tags(text: TaggedText, codes: dict[str, str]) -> list[str]:
    return tags_from_token_spans(
        (TokenSpan(start, end, codes[label]) for start, end, label in text.token_spans), text.length
    )


def _plain(precision: float, recall: float, f1: float, support: int) -> LabelScore:
    return LabelScore(float(precision), float(recall), float(f1), int(support))


def _tag_accuracy(
    gold: Sequence[Example], predicted: Sequence[Prediction], wanted: Sequence[TaggedText], found: Sequence[TaggedText]
) -> float:
    """Tags are compared as written, as conlleval does, where both sides have them in one scheme; else in IOB2."""
    sides: list[list[Sequence[str]]] = [[record.tags or () for record in side] for side in (gold, predicted)]
    lengths = [text.length for text in wanted]
    if any(list(map(len, side)) != lengths for side in sides) or _scheme_traits(sides[0]) != _scheme_traits(sides[1]):
        sides = [[text.tags for text in side] for side in (wanted, found)]
    are_right = [
        prediction.spans is not None and (a == b or parse_tag(a) == parse_tag(b))
        for example, prediction, gold_tags, tags in zip(gold, predicted, *sides, strict=True)
        for a, b in of_known_words(example, zip(gold_tags, tags, strict=True))
    ]
    return share(sum(are_right), len(are_right))


def _scheme_traits(rows: Sequence[Sequence[str]]) -> tuple[bool, bool]:
    """What tells schemes apart: whether ends are marked, and whether most spans open with no mark."""
    marks_ends = any(parse_tag(tag)[0] in "ES" for tag in {tag for tags in rows for tag in tags})
    openers = [parse_tag(tags[span.start])[0] for tags in rows for span in token_spans_from_tags(tags)]
    return marks_ends, 2 * sum(role in "IE" for role in openers) > len(openers)
