"""Tag schemes: the one home of the rules that turn tags into token spans and back."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from finetune.data.types import Notes, Row

Scheme = Literal["io", "iob1", "bio", "ioe1", "ioe2", "bioes", "bilou", "bmes"]
OUTSIDE = "O"
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
# The prefixes of a span's first, middle and last word, and of a span of one word.
_PREFIXES = {
    "io": "IIII",
    "iob1": "BIIB",
    "bio": "BIIB",
    "ioe1": "IIEE",
    "ioe2": "IIEE",
    "bioes": "BIES",
    "bilou": "BILU",
    "bmes": "BMES",
}


class TokenSpan(NamedTuple):
    """Labelled words, by index. The end is exclusive."""

    start: int
    end: int
    label: str


@lru_cache(maxsize=4096)
def parse_tag(tag: str) -> tuple[str, str]:
    """A tag of any scheme as its role (B, I, E, S or O) and its label. A tag with no prefix is IO's."""
    if tag in (OUTSIDE, "o"):
        return OUTSIDE, ""
    if has_prefix(tag):
        return _ROLES[tag[0].upper()], tag[2:]
    if tag in _ROLES:  # untyped, as in plain B/I/O; "_" is seqeval's name for that type
        return _ROLES[tag], "_"
    return "I", tag


def has_prefix(tag: str) -> bool:
    return len(tag) > 2 and tag[1] in "-_" and tag[0].upper() in _ROLES


def token_spans_from_tags(tags: Sequence[str]) -> list[TokenSpan]:
    """Read tags of any scheme as conlleval does: a tag that continues nothing starts a span."""
    spans: list[TokenSpan] = []
    open_label = None
    for index, tag in enumerate(tags):
        role, label = parse_tag(tag)
        if role in "IE" and label == open_label:
            spans[-1] = TokenSpan(spans[-1].start, index + 1, label)
        elif role != OUTSIDE:
            spans.append(TokenSpan(index, index + 1, label))
        open_label = label if role in "BI" else None
    return spans


def tags_from_token_spans(spans: Iterable[TokenSpan], length: int, scheme: Scheme = "bio") -> list[str]:
    """Write spans that do not overlap. IO cannot keep touching spans of one label apart."""
    spans = list(spans)
    first, middle, last, single = tuple(_PREFIXES[scheme])
    tags = [OUTSIDE] * length
    for start, end, label in spans:
        prefixes = single if end - start == 1 else first + middle * (end - start - 2) + last
        tags[start:end] = [f"{prefix}-{label}" for prefix in prefixes]
    if scheme in ("iob1", "ioe1"):  # these mark an edge only where it touches a span of the same label
        touching = {(span.start, span.label) for span in spans} & {(span.end, span.label) for span in spans}
        for start, end, label in spans:
            edge, word = (start, start) if scheme == "iob1" else (end, end - 1)
            if (edge, label) not in touching:
                tags[word] = f"I-{label}"
    return tags


def tag_set(labels: Iterable[str], scheme: Scheme) -> list[str]:
    """Every tag of a scheme, with O first."""
    return [OUTSIDE, *(f"{prefix}-{label}" for label in labels for prefix in dict.fromkeys(_PREFIXES[scheme]))]


def are_entity_tags(counts: Counter[str]) -> bool:
    """Whether these tags mark spans of words. Without prefixes only a large share of O tells them from word classes."""
    prefixed = sum(count for tag, count in counts.items() if has_prefix(tag))
    outside, untyped = counts[OUTSIDE] + counts["o"], counts["B"] + counts["I"]
    total = counts.total()
    return prefixed + outside > 0 and (prefixed + outside + untyped >= 0.8 * total or outside >= 0.3 * total)


def has_typed_tag(tags: Iterable[str]) -> bool:
    """Whether one is plainly an entity tag, as B-PER is and e-mail is not."""
    return any(tag[:1].isupper() and has_prefix(tag) for tag in tags)


def are_capital_tags(tags: Collection[str]) -> bool:
    return any(map(str.isupper, tags)) and all(tag == tag.upper() for tag in tags)


class SchemeValidator:
    """Which tags are ill-formed depends on the scheme, and the scheme is known only after the last sentence."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, Row] = {}

    def update(self, tags: Sequence[str], spans: Sequence[TokenSpan], row: Row) -> None:
        previous = None
        for span in spans:
            first, last = parse_tag(tags[span.start])[0], parse_tag(tags[span.end - 1])[0]
            touches = previous is not None and (previous.end, previous.label) == (span.start, span.label)
            if not has_prefix(tags[span.start]) and span.label != "_":
                self._count("bare", row)
            elif first in "IE":
                self._count("unopened", row)
            elif not touches:  # IOB1 opens only the spans that touch another
                self._count("opened", row)
            self._count("closed" if last in "ES" else "unclosed", row)
            previous = span

    def _count(self, case: str, row: Row) -> None:
        self._counts[case] += 1
        self._firsts.setdefault(case, row)

    def report(self, notes: Notes) -> None:
        if not self._counts["opened"]:  # IO, IOB1 or IOE
            return
        faults = {
            "unopened": "Ill-formed tags (an I- that continues nothing), read as the start of a span",
            "bare": "Ill-formed tags (no B- or I-), read as spans",
        }
        if self._counts["closed"]:
            faults["unclosed"] = "Ill-formed tags (a span with no closing tag), read as ending there"
        for case, what in faults.items():
            if self._counts[case]:
                notes.count(what, self._firsts[case].where, self._counts[case])
