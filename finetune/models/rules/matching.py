"""What each rule says of a text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from finetune.data.types import Example, Span
from finetune.data.words import Bounds
from finetune.errors import UserError
from finetune.labelling.phrases import Phrases, Words
from finetune.models.rules.file import Rule

_PATTERN_SECONDS = 1.0  # on one text, and as long again for each _PATTERN_CHARACTERS of it
_PATTERN_CHARACTERS = 100_000


class Vote(NamedTuple):
    rule: int
    span: Span  # a vote on the whole text runs from 0 to 0


class Matcher:
    def __init__(self, rules: Sequence[Rule], marks_spans: bool) -> None:
        self._rules, self._marks_spans = rules, marks_spans
        self._phrases = {exact: Phrases[int](exact) for exact in {r.case_sensitive for r in rules if r.phrases}}
        self._patterns = [(number, *pattern) for number, rule in enumerate(rules) for pattern in rule.patterns]
        for number, rule in enumerate(rules):
            for phrase in rule.phrases:
                self._phrases[rule.case_sensitive].add(phrase, number)

    def votes(self, example: Example) -> set[Vote]:
        """A rule votes once for a text, or once for each span."""
        if self._marks_spans:
            found = self._matches(example.text, example)
            return {Vote(number, Span(*bounds, self._rules[number].label)) for number, bounds in found}
        numbers = {
            number for text in (example.text, example.pair) if text for number, _ in self._matches(text, example)
        }
        return {Vote(number, Span(0, 0, self._rules[number].label)) for number in numbers}

    def _matches(self, text: str, example: Example) -> Iterator[tuple[int, Bounds]]:
        if self._phrases:
            words = Words(text)
            for phrases in self._phrases.values():
                yield from phrases.find(words)
        seconds = _PATTERN_SECONDS * (1 + len(text) / _PATTERN_CHARACTERS)
        for number, pattern, where in self._patterns:
            try:
                if self._marks_spans:
                    yield from ((number, bounds) for bounds in _pattern_spans(pattern, text, seconds))
                elif pattern.search(text, timeout=seconds):
                    yield number, (0, 0)
            except TimeoutError:
                raise UserError(
                    f"{where}: the pattern ran for more than {seconds:.0f} s on {example.where}. A repeat inside a "
                    "repeat, as in (a+)+, can run for ever: rewrite it, or make it possessive, as in (a++)+."
                ) from None


def _pattern_spans(pattern: regex.Pattern[str], text: str, seconds: float) -> Iterator[Bounds]:
    """The group named `span`, or else the whole match, without white space at its edges."""
    group: str | int = "span" if "span" in pattern.groupindex else 0
    for match in list(pattern.finditer(text, timeout=seconds)):
        if (covered := match[group] or "").strip():
            start = match.end(group) - len(covered.lstrip())
            yield start, start + len(covered.strip())
