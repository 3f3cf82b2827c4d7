"""Which characters of a text to hide."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from finetune.data.rows import listing
from finetune.data.tag_schemes import OUTSIDE, parse_tag
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.decoding.chain import Floats
from finetune.errors import UserError
from finetune.models.base import Model
from finetune.models.certainty import Marginals
from finetune.workflows.redaction.escapes import in_spelling, without_html_escapes

NO_NAMES = "( and so it is ) , but it was not ; so : no ."
HIGHEST_FLOOR = 0.7


class Found(NamedTuple):
    hidden: list[Span]  # the model's own answer, and every word that passes the threshold
    names: list[Span]  # those of the answer that are worth looking for elsewhere


class Finder:
    def __init__(self, model: Model, types: Sequence[str], threshold: float) -> None:
        if model.task != "ner":
            raise UserError(f"redact needs a model that finds spans, and this one's task is {model.task}.")
        if unknown := [name for name in types if name not in model.labels]:
            known = listing(sorted(model.labels), most=100)
            raise UserError(f"The model has no type {listing(unknown)}. Give --type one of: {known}.")
        self._model, self._types, self._threshold = model, tuple(dict.fromkeys(types or model.labels)), threshold

    def find(self, given: Iterable[str]) -> list[Found]:
        """A text with HTML escapes is read both as it is spelled and as it is meant."""
        texts = list(given)
        meant = {number: own for number, own in enumerate(map(without_html_escapes, texts)) if own.escapes}
        found = list(self._read([*texts, *(own.text for own in meant.values())]))
        for (number, own), more in zip(meant.items(), found[len(texts) :], strict=True):
            hidden = joined(texts[number], [*found[number].hidden, *in_spelling(more.hidden, own.escapes)])
            found[number] = Found(hidden, [*found[number].names, *in_spelling(more.names, own.escapes)])
        return found[: len(texts)]

    def _read(self, texts: Iterable[str]) -> Iterator[Found]:
        examples = (Example(without_codes(text)) for text in texts)
        return (self.in_answer(*answer) for answer in self._model.with_marginals(examples))

    def in_answer(self, prediction: Prediction, marginals: Marginals | None) -> Found:
        if prediction.spans is None:
            raise UserError("The model left a text unanswered, so nothing was written. Try again, or another model.")
        answered = [span for span in prediction.spans if span.label in self._types]
        likely = [] if marginals is None else self._likely(marginals)
        hidden = joined(prediction.text, [*(Span(*span[:3]) for span in answered), *likely])
        return Found(hidden, [Span(*span[:3]) for span in answered if not _is_stray(span)])

    def _likely(self, marginals: Marginals) -> list[Span]:
        """A word may be surely a name, and yet be likely under no one type."""
        words, by_type = marginals.words, self._by_type(marginals)
        chosen = np.flatnonzero(by_type.sum(axis=1) >= self._floor + self._threshold * (1 - self._floor))
        # Neighbours take the type that is likeliest over all of them, so that one name is one placeholder.
        runs = np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1) if len(chosen) else []
        return [
            Span(words[word][0], words[word][1], self._types[own if by_type[word, own] > 0.5 else shared])
            for run, shared in ((run, by_type[run].sum(axis=0).argmax()) for run in runs)
            for word, own in zip(run.tolist(), by_type[run].argmax(axis=1).tolist(), strict=True)
        ]

    def _by_type(self, marginals: Marginals) -> Floats:
        """(words, types)"""
        by_type: Floats = marginals.probabilities @ _membership(tuple(marginals.tags), self._types)
        return by_type

    @cached_property
    def _floor(self) -> float:
        """The probability that the model gives a word that is plainly no name.

        Smoothed labels and a leaning towards spans can lift that above a low threshold, which would hide every word.
        """
        [(_, marginals)] = self._model.with_marginals([Example(NO_NAMES)])
        assert marginals
        return min(float(np.median(self._by_type(marginals).sum(axis=1))), HIGHEST_FLOOR)


def without_codes(text: str) -> str:
    """Of the same length. The last letter of a colour code, or of a spelled line end, would fuse with a name."""
    return re.sub(r"\x1b\[[\d;]*m|\\[nrt](?![a-z])", lambda code: "\t" * len(code[0]), text)


def _is_stray(span: PredictedSpan) -> bool:
    """One "the" that was taken for a name must not cost a document all its others."""
    return span.text.islower() and (len(span.text) <= 3 or (span.score is not None and span.score < 0.5))


@cache
def _membership(tags: tuple[str, ...], types: tuple[str, ...]) -> Floats:
    """(tags, types)"""
    rows = [[role != OUTSIDE and label == name for name in types] for role, label in map(parse_tag, tags)]
    return np.array(rows, np.float32)


def joined(text: str, spans: Iterable[Span]) -> list[Span]:
    """In order and apart. Those of one type with only spaces between become one; none holds a line end or a tab."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        last = merged[-1] if merged else None
        if last and (span.start < last.end or (span.label == last.label and not text[last.end : span.start].strip())):
            merged[-1] = last._replace(end=max(last.end, span.end))
        else:
            merged.append(span)
    line = re.compile(r"\S(?:[^\t-\r\x1c-\x1f\x85\u2028\u2029]*\S)?")
    return [Span(*match.span(), span.label) for span in merged for match in line.finditer(text, span.start, span.end)]
