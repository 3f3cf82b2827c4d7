"""Scores for labelled spans: seqeval's where tags can hold the spans, and the same sums over characters elsewhere."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

from finetune.data.tag_schemes import TokenSpan, parse_tag, tags_from_token_spans, token_spans_from_tags
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import Bounds, own_words, span_layers, to_char_spans, to_token_spans
from finetune.metrics.counts import Answer, Counts, Matches
from finetune.metrics.report import LEARNED_NOTHING, Report, known_spans, mean_f1, of_known_words, share

_SIDES = ("gold", "found")


class TaggedText(NamedTuple):
    """The spans of one text, and what tags can hold of them."""

    spans: frozenset[Span]
    token_spans: list[TokenSpan]
    length: int  # in words
    untaggable: int  # spans that are nested, overlap, or have an edge inside a word

    @property
    def tags(self) -> list[str]:
        return tags_from_token_spans(self.token_spans, self.length)


def count_spans(counts: Counts, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
    wanted, found = tag_texts(gold, predicted)
    untaggable = [sum(text.untaggable for text in side) for side in (wanted, found)]
    correct = (character_matches if any(untaggable) else seqeval_matches)(wanted, found)
    counts.labels.add(_labels(text.spans for text in wanted), _labels(text.spans for text in found), correct)
    counts.totals.update({f"untaggable {side}": count for side, count in zip(_SIDES, untaggable, strict=True)})
    counts.totals["answered"] += sum(prediction.spans is not None for prediction in predicted)
    counts.totals["with spans"] += sum(bool(prediction.spans) for prediction in predicted)
    _count_tags(counts.totals, gold, predicted, wanted, found)
    for example, prediction, a, b in zip(gold, predicted, wanted, found, strict=True):
        inner_gold = _inner(example.spans)
        counts.totals["inner gold"] += len(inner_gold)
        # A right span is what it is in the gold.
        if inner := inner_gold | (_inner(prediction.spans) - a.spans):
            counts.inner.add(*(_labels([spans & inner]) for spans in (a.spans, b.spans, a.spans & b.spans)))


def span_report(counts: Counts) -> Report:
    """Where the gold nests, outer and inner spans are also scored apart."""
    totals, notes = counts.totals, []
    if counts.labels.gold and totals["answered"] and not totals["with spans"]:
        notes.append(f"{LEARNED_NOTHING}: it finds no spans at all.")
    if totals["untaggable gold"] or totals["untaggable found"]:
        notes.append(
            f"Spans were matched by their characters, because tags cannot hold {totals['untaggable gold']:,} of the "
            f"gold and {totals['untaggable found']:,} of the predicted ones (nested, or with an edge inside a word)."
        )
    layers = {"outer": counts.labels - counts.inner, "inner": counts.inner} if totals["inner gold"] else {}
    parts = {name: labels.report("ner", counts.examples, None) for name, labels in layers.items()}
    return replace(counts.labels.report("ner", counts.examples, _tag_accuracy(totals)), notes=tuple(notes), parts=parts)


def span_matches(example: Example, prediction: Prediction) -> Matches:
    wanted, found = _distinct(known_spans(example, example.spans)), _distinct(known_spans(example, prediction.spans))
    is_right = wanted == found and prediction.spans is not None
    return Matches(_labels([wanted]), _labels([found]), _labels([wanted & found]), is_right)


def span_f1(gold: Sequence[Example], predicted: Sequence[Prediction]) -> float:
    """Micro F1 alone, for a search that asks for it often."""
    matches = list(map(span_matches, gold, predicted, strict=True))
    return mean_f1([sum(len(own[:3][side]) for own in matches) for side in range(3)])


def _labels(texts: Iterable[Iterable[Span]]) -> list[str]:
    return [span.label for spans in texts for span in spans]


def _inner(spans: Sequence[Span | PredictedSpan] | None) -> set[Span]:
    if not spans or all(a.end <= b.start for a, b in pairwise(spans)):
        return set()
    return set(chain.from_iterable(span_layers(sorted(_distinct(spans)))[1:]))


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


def seqeval_matches(wanted: Sequence[TaggedText], found: Sequence[TaggedText]) -> Counter[str]:
    """The right spans, by label."""
    from seqeval.metrics.sequence_labeling import precision_recall_fscore_support

    labels = sorted({span.label for text in (*wanted, *found) for span in text.token_spans})
    if not labels:  # seqeval raises on no input
        return Counter()
    # seqeval parses a label's spelling and answers in sorted order, so it gets numbers of one width.
    codes = {label: f"{index:09}" for index, label in enumerate(labels)}
    sides = [[_coded_tags(text, codes) for text in side] for side in (wanted, found)]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # NumPy's, on how seqeval appends counts
        _, recalls, _, supports = precision_recall_fscore_support(*sides, average=None, zero_division=0)
    return Counter({label: round(right) for label, right in zip(labels, (recalls * supports).tolist(), strict=True)})


def character_matches(wanted: Sequence[TaggedText], found: Sequence[TaggedText]) -> Counter[str]:
    return Counter(_labels(a.spans & b.spans for a, b in zip(wanted, found, strict=True)))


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


def _count_tags(
    totals: Counter[str],
    gold: Sequence[Example],
    predicted: Sequence[Prediction],
    wanted: Sequence[TaggedText],
    found: Sequence[TaggedText],
) -> None:
    """The right tags in IOB2, and as they were written. Only all the data shows which of the two counts."""

    def are_right(sides: Sequence[Sequence[Sequence[str]]]) -> list[bool]:
        return [
            prediction.spans is not None and (a == b or parse_tag(a) == parse_tag(b))
            for example, prediction, gold_tags, tags in zip(gold, predicted, *sides, strict=True)
            for a, b in of_known_words(example, zip(gold_tags, tags, strict=True))
        ]

    in_iob2 = are_right([[text.tags for text in side] for side in (wanted, found)])
    totals.update({"words": len(in_iob2), "right in IOB2": sum(in_iob2)})
    written: list[list[Sequence[str]]] = [[record.tags or () for record in side] for side in (gold, predicted)]
    if any(list(map(len, rows)) != [text.length for text in wanted] for rows in written):
        totals["not written as tags"] += 1
        return
    totals["right as written"] += sum(are_right(written))
    for side, rows in zip(_SIDES, written, strict=True):
        openers = [parse_tag(tags[span.start])[0] for tags in rows for span in token_spans_from_tags(tags)]
        totals[f"{side} marks of ends"] += sum(parse_tag(tag)[0] in "ES" for tag in set(chain.from_iterable(rows)))
        totals[f"{side} lead of bare starts"] += sum(1 if role in "IE" else -1 for role in openers)


def _tag_accuracy(totals: Counter[str]) -> float:
    """Tags are compared as written, as conlleval does, where both sides have them in one scheme; else in IOB2."""
    # What tells schemes apart: whether ends are marked, and whether most spans open with no mark.
    schemes = {(totals[f"{side} marks of ends"] > 0, totals[f"{side} lead of bare starts"] > 0) for side in _SIDES}
    is_one_scheme = len(schemes) == 1 and not totals["not written as tags"]
    return share(totals["right as written" if is_one_scheme else "right in IOB2"], totals["words"])
