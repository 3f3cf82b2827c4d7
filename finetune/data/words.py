"""Text to words, and spans of characters to runs of words and back."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cache

import regex

from finetune.data.records import Span
from finetune.data.schemes import Run

Bounds = tuple[int, int]  # a word's start and end in its text

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}\u00ad\u200c\u200d]--[{_UNSPACED}]]"
_WORD = rf"""
    [A-Za-z]++(?=[ ]|$)                                       # most words, at the least cost
  | (?:https?://|www\.)[!#-;=?-~]*[A-Za-z0-9/=_\#]            # a web address
  | [A-Za-z0-9][A-Za-z0-9._%+\-]{{0,63}}+@[A-Za-z0-9\-]++(?:\.[A-Za-z0-9\-]++)+   # an email address
  | (?<!{_LETTER})[@\#](?:{_LETTER}|_)+                        # a mention or a hashtag
  | (?:[\p{{Lu}}\p{{Ll}}]\.){{2,8}}(?!{_LETTER})               # U.S.
  | \d++(?:[.,:]\d++)+                                        # 1,000.5
  | (?i:[a-z]{{1,6}}(?=n['’]t\b) | n['’]t\b | ['’](?:s|m|d|re|ve|ll)\b)   # do n't, Ann 's
  | (?i:(?:[cdjlmnst]|[a-z]{{0,5}}qu)['’](?!(?:s|m|d|re|ve|ll)\b))        # l' eau
  | {_LETTER}+
  | \.{{2,}} | -{{2,}}
  | (?=\S)\X                                                  # any other visible character
"""
# A stop after a short capitalised word or a single letter is taken for an abbreviation's, and a line that goes on in
# lower case for a wrapped one.
_BREAK = r"""
    (?: (?<!\b\p{Lu}\p{Ll}{0,2}\ ?|\b\p{L}\ ?)\. | [!?…।؟] ) ["'”’)\]]*+ \s++
  | [。！？] [”’」』）]*+ \s*+
  | \n [^\S\n]*+ (?: \n\s*+ | (?!\p{Ll}) )
"""


@cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERBOSE | regex.V1)


def split_words(text: str) -> list[Bounds]:
    """Every character but white space lands in one word. Scripts without spaces get a word for each character."""
    return [match.span() for match in _compiled(_WORD).finditer(text)]


def sentence_starts(text: str, words: Sequence[Bounds]) -> list[int]:
    """The indices of the words, after the first, that start a sentence or a line."""
    starts = {start: index for index, (start, _) in enumerate(words) if index}
    return [starts[match.end()] for match in _compiled(_BREAK).finditer(text) if match.end() in starts]


def token_bounds(tokens: Iterable[str]) -> list[Bounds]:
    """Where each token lies in the tokens joined by spaces."""
    bounds, start = [], 0
    for token in tokens:
        bounds.append((start, start + len(token)))
        start += len(token) + 1
    return bounds


def spans_from_runs(runs: Iterable[Run], words: Sequence[Bounds]) -> tuple[Span, ...]:
    return tuple(Span(words[start][0], words[end - 1][1], label) for start, end, label in runs)


def runs_from_spans(spans: Iterable[Span], words: Sequence[Bounds]) -> list[Run]:
    """What tags can hold of the spans: each covers the words that it touches, and the outermost wins."""
    runs: list[Run] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        start = bisect_right(words, span.start, key=lambda word: word[1])
        end = bisect_left(words, span.end, key=lambda word: word[0])
        if start < end and (not runs or start >= runs[-1].end):
            runs.append(Run(start, end, span.label))
    return runs
