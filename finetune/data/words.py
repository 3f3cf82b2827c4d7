"""Text to words, and character spans to token spans and back."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cache

import regex

from finetune.data.tag_schemes import Scheme, TokenSpan, tags_from_token_spans
from finetune.data.types import Example, Span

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


def normalize_nfc(text: str) -> str:
    """The one spelling that a model reads, whether an accent is part of its letter or a mark after it."""
    return unicodedata.normalize("NFC", text)


def words_of(text: str) -> list[str]:
    """The words of a text, as a model reads them."""
    text = normalize_nfc(text)
    return [text[start:end] for start, end in split_words(text)]


def words_at(text: str, words: Iterable[Bounds]) -> list[str]:
    """`words_of`, for words whose places in the user's own text are known."""
    spellings = [text[start:end] for start, end in words]
    return spellings if text.isascii() else list(map(normalize_nfc, spellings))


def own_words(example: Example) -> list[Bounds]:
    """The words that it came as, or else those of its text."""
    return split_words(example.text) if example.tokens is None else token_bounds(example.tokens)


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


def to_char_spans(token_spans: Iterable[TokenSpan], words: Sequence[Bounds]) -> tuple[Span, ...]:
    return tuple(Span(words[start][0], words[end - 1][1], label) for start, end, label in token_spans)


def word_range(span: Span, words: Sequence[Bounds]) -> tuple[int, int]:
    """The first word that the span has a part of, and the one after the last."""
    first = bisect_right(words, span.start, key=lambda word: word[1])
    return first, bisect_left(words, span.end, key=lambda word: word[0])


def tags_from_spans(spans: Iterable[Span], words: Sequence[Bounds], scheme: Scheme = "bio") -> list[str]:
    return tags_from_token_spans(to_token_spans(spans, words), len(words), scheme)


def to_token_spans(spans: Iterable[Span], words: Sequence[Bounds]) -> list[TokenSpan]:
    """What tags can hold of the spans: each covers the words that it touches, and the outermost wins."""
    token_spans: list[TokenSpan] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        start, end = word_range(span, words)
        if start < end and (not token_spans or start >= token_spans[-1].end):
            token_spans.append(TokenSpan(start, end, span.label))
    return token_spans
