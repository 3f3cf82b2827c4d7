"""Text to words, and character spans to token spans and back."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import regex

from finetune.data.tag_schemes import Scheme, TokenSpan, tags_from_token_spans
from finetune.data.types import Example, PredictedSpan, Span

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
_INVISIBLE = r"[[\p{Default_Ignorable_Code_Point}\p{Cc}]--\s]"
_LEAD = (
    r"(?: \w+(?:\ \w+)?[:：] | .*\t )? [\W\d]*"  # before an item of a list: a key, other cells, a bullet or a number
)
MAX_ITEM = 60  # characters; a longer line is prose
MAX_WRAPPED = 120  # characters; a longer line was not wrapped


def _around(characters: str) -> str:
    return rf"(?<={characters}) | {characters}"


# Where a word can be cut again, from the way that costs a model least to the one that costs most.
FINER_CUTS = {
    "humps": r"(?<=\d)\p{L} | (?<=[\p{L}\p{M}])\d | (?<=\p{Ll})\p{Lu}",  # 10 mg, Mate 40, Get Name
    "punctuation": _around(r"[\p{P}\p{S}]"),
    "digits": _around(r"\d"),
    "hangul": _around(r"\p{Hangul}"),
    "letters": _around(r"[\p{L}\p{M}]"),
}
_SPELLED_OUT = {"digits": r"\d", "hangul": r"\p{Hangul}", "letters": rf"[\p{{L}}--[\p{{Hangul}}{_UNSPACED}]]"}
# The share of spans that a cut must mend to be worth it. An encoder that reads single letters loses its vocabulary.
MIN_MENDED, MIN_MENDED_BY_LETTERS = 0.03, 0.2
MIN_CASES = 3  # fewer may be slips


@cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.VERBOSE | regex.V1)


def split_words(text: str) -> list[Bounds]:
    """Every character but white space lands in one word. Scripts without spaces get a word for each character."""
    return [match.span() for match in _compiled(_WORD).finditer(text)]


def visible_words(text: str, words: list[Bounds]) -> list[Bounds]:
    """Without those that show nothing, such as a zero-width space or a mark of direction."""
    if (text.isascii() and text.isprintable()) or not _compiled(_INVISIBLE).search(text):
        return words
    is_invisible = _compiled(f"{_INVISIBLE}+").fullmatch
    return [word for word in words if not is_invisible(text, *word)]


def finer_words(text: str, words: list[Bounds], cuts: Sequence[str]) -> list[Bounds]:
    """The words, cut again by these rows of FINER_CUTS. A letter keeps its accents."""
    if not cuts:
        return words
    piece = _compiled(rf"\X (?: (?! {'|'.join(FINER_CUTS[name] for name in cuts)} ) \X )*+")
    return [match.span() for word in words for match in piece.finditer(text, *word)]


def needed_cuts(examples: Sequence[Example]) -> tuple[str, ...]:
    """The rows of FINER_CUTS that split raw text as these examples were split, and as their spans need."""
    given = "\n".join(example.text[:2000] for example in _sample(examples) if example.tokens is not None)
    cuts = [name for name, character in _SPELLED_OUT.items() if _is_spelled_out(character, given)]
    marked = _sample([example for example in examples if example.spans and example.tokens is None])
    spans = sum(len(example.spans or ()) for example in marked)
    inside = [(example, count) for example in marked if (count := _spans_inside_words(example, cuts))]
    left = sum(count for _, count in inside)
    for name in FINER_CUTS:
        mended = left - sum(_spans_inside_words(example, [*cuts, name]) for example, _ in inside)
        if mended >= max(MIN_CASES, spans * (MIN_MENDED_BY_LETTERS if name == "letters" else MIN_MENDED)):
            cuts.append(name)
            left -= mended
    return tuple(cuts)


def _sample(examples: Sequence[Example]) -> Sequence[Example]:
    """From all over the data, which may be sorted."""
    return examples[:: max(1, sum(len(example.text) for example in examples) // 200_000)]


def _is_spelled_out(character: str, text: str) -> bool:
    """Whether such characters come as a word each, where ordinary text would have them side by side."""
    apart = len(_compiled(rf"(?<!\S){character}(?=\ {character}(?!\S))").findall(text))
    return apart >= MIN_CASES and apart > 10 * len(_compiled(character + "{2,}").findall(text))


def _spans_inside_words(example: Example, cuts: Sequence[str]) -> int:
    edges = {edge for word in finer_words(example.text, split_words(example.text), cuts) for edge in word}
    return sum(span.start not in edges or span.end not in edges for span in example.spans or ())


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
    # The next word may be an invisible one, or follow it where those are left out.
    breaks = _compiled(rf"(?:{_BREAK}) (?=( {_INVISIBLE}*+ \ ? ))").finditer(text)
    return [index for match in breaks if (index := starts.get(match.end()) or starts.get(match.end(1)))]


def unwrapped(text: str) -> str:
    """With a space for the end of each line that looks like wrapped prose. No offset moves."""

    def joined(match: regex.Match[str]) -> str:
        words = match[1].split()
        is_prose = any(word[0].isalpha() and word == word.lower() for word in words)
        return match[1] + " " if is_prose and (len(words) >= 4 or len(match[1]) >= 20) else match[0]

    line = rf"(?m)^ ([^\n]{{1,{MAX_WRAPPED}}}+) \n (?=[^\S\n]*+\S)"
    return _compiled(line).sub(joined, text) if "\n" in text else text


def crosses_sentences(text: str, span: Span) -> bool:
    breaks = _compiled(_BREAK).finditer(text[span.start : span.end])
    return any(match.end() < span.end - span.start for match in breaks)


def item_starts(text: str, start: int, end: int) -> Iterator[int]:
    """Where a line starts within a span, after a blank line or after an item of a list. Other lines are wrapped."""
    for gap in _compiled(r"\n\s*+").finditer(text, start, end):
        line_start = text.rfind("\n", max(0, gap.start() - MAX_ITEM - 1), gap.start()) + 1
        width = gap.start() - line_start
        is_item = width <= MAX_ITEM and _compiled(_LEAD).fullmatch(text, line_start, max(start, line_start))
        following = text[gap.end() : gap.end() + 2 * MAX_ITEM].partition("\n")[0].rstrip()
        # A span can fill a line of narrow prose too. But then that line is full, and the next has other words.
        is_full = width + len(following.partition(" ")[0]) >= len(following)
        if gap[0].count("\n") > 1 or (is_item and (not is_full or gap.end() + len(following) <= end)):
            yield gap.end()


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


def span_layers[Range: (Span, PredictedSpan)](spans: Iterable[Range]) -> list[list[Range]]:
    """The outermost spans, then those just inside them, and so on. A span that crosses another is in no layer."""
    layers: list[list[Range]] = [[]]
    around: list[Range] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        while around and around[-1].end <= span.start:
            around.pop()
        if not around or span.end <= around[-1].end:
            if len(around) == len(layers):
                layers.append([])
            layers[len(around)].append(span)
            around.append(span)
    return layers


def spans_by_height(spans: Iterable[Span]) -> defaultdict[int, list[Span]]:
    """At 0, those that hold no other. Any other lies one above the highest that it holds."""
    found: defaultdict[int, list[Span]] = defaultdict(list)
    below: list[tuple[int, int]] = []  # the start and the height of each span of the next layer
    for layer in reversed(span_layers(spans)):
        held = (below[bisect_left(below, (start,)) : bisect_left(below, (end,))] for start, end, _ in layer)
        heights = [max((height + 1 for _, height in inside), default=0) for inside in held]
        below = [(span.start, height) for span, height in zip(layer, heights, strict=True)]
        for span, height in zip(layer, heights, strict=True):
            found[height].append(span)
    return found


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
