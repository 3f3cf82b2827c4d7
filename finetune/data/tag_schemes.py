"""Tag schemes: the one home of the rules that turn tags into token spans and back."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

from finetune.data.types import Notes, Row

Scheme = Literal["io", "iob1", "bio", "ioe1", "ioe2", "bioes", "bilou", "bmes"]
OUTSIDE = "O"
IGNORED_TAG = "-100"  # what transformers gives a word that is left out of the loss
_MARKS = ("-", "_", "?", "")  # beside an outside tag, these say that nobody gave the word a tag
_OUTSIDE_NAMES = ("0", "out", "outside", "other", "none")
_ENTITY_KEYS = ("ner", "ne", "name", "entity", "ent")  # of an attribute, as in CoNLL-U's MISC column
_CHUNKS = {"NP", "VP", "PP"}
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
_OTHER_ROLES = (("B.", "I."), ("B:", "I:"), ("BEGIN-", "INSIDE-"), ("B", "I"))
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


class TagStyle(NamedTuple):
    """How one file spells its entity tags."""

    outside: str = OUTSIDE  # a further outside tag, such as 0
    is_suffixed: bool = False  # PER-B
    attribute: str | None = None  # the key, in cells such as SpaceAfter=No|name=B-PER
    is_typed: bool = False  # whether tags such as B-PER show that these are entity tags
    roles: tuple[str, ...] = ()  # what stands for B- and for I-, as in B.PER

    @property
    def remarks(self) -> list[str]:
        """Where it differs from the usual."""
        outside = [f"outside is {self.outside or 'empty'}"] * (self.outside != OUTSIDE)
        return [*[f"under {self.attribute}="] * bool(self.attribute), *["role last"] * self.is_suffixed, *outside]

    def standard(self, tag: str) -> str | None:
        """The tag with its role first, and O for outside. None where it is unknown."""
        if self.attribute:
            tag = _attributes(tag).get(self.attribute, OUTSIDE)
        if tag == self.outside:
            return OUTSIDE
        if tag in _MARKS or tag == IGNORED_TAG:
            return None
        for role, own in zip("BI", self.roles, strict=False):
            if tag.startswith(own):
                return f"{role}-{tag.removeprefix(own)}"
        return f"{tag[-1]}-{tag[:-2]}" if self.is_suffixed and _has_suffix(tag) else tag


def styles_by_file(files: Iterable[tuple[str, Counter[str]]]) -> dict[str | None, TagStyle]:
    """A file that shows too little is left out. It goes by the style of all together, which is under None."""
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for file, tags in files:
        for tag, count in tags.items():
            counts[file][tag.strip()] += count
            counts[None][tag.strip()] += count
    own = {file: style for file, tags in counts.items() if (style := tag_style(tags)).is_typed}
    return own | {None: tag_style(counts[None])}


def tag_style(counts: Counter[str]) -> TagStyle:
    by_key: dict[str, Counter[str]] = defaultdict(Counter)
    for tag in (tag for tag in counts if "=" in tag and not has_prefix(tag)):
        for key, value in _attributes(tag).items():
            by_key[key][value] += counts[tag]
    keys = [key for key, values in by_key.items() if key.lower() in _ENTITY_KEYS or _style(values).is_typed]
    keys = [key for key in keys if are_entity_tags(by_key[key]) and not are_chunks(by_key[key])]
    if not keys or _style(counts).is_typed:
        return _style(counts)
    key = min(keys, key=lambda key: key.lower() not in _ENTITY_KEYS)
    return _style(by_key[key])._replace(attribute=key, is_typed=True)


def _style(counts: Counter[str]) -> TagStyle:
    for begin, inside in _OTHER_ROLES if OUTSIDE in counts and not any(map(has_prefix, counts)) else ():
        others = counts.keys() - {OUTSIDE, *_MARKS, *_ROLES}
        has_both = any(begin + tag.removeprefix(inside) in others for tag in others if tag.startswith(inside))
        if has_both and all(tag.startswith((begin, inside)) for tag in others):
            return TagStyle(is_typed=True, roles=(begin, inside))
    prefixed, suffixed = ([tag for tag in counts if has_role(tag)] for has_role in (has_prefix, _has_suffix))
    is_suffixed = _total(counts, suffixed) > _total(counts, prefixed)
    is_suffixed = is_suffixed and any(tag[-1] == "B" or (tag[-1] == "I" and OUTSIDE in counts) for tag in suffixed)
    typed = set(suffixed if is_suffixed else prefixed)
    is_typed = is_suffixed or any(tag[0] in "BI" or tag[:2] in ("S-", "U-") for tag in typed) or {"B", "I"} <= {*counts}
    types = {tag[:-2] if is_suffixed else tag[2:] for tag in typed} | {*_ROLES, IGNORED_TAG}
    bare = Counter({tag: count for tag, count in counts.items() if tag not in typed and tag not in types})
    if OUTSIDE in counts or "o" in counts or not bare:
        return TagStyle("0" if "0" in bare else OUTSIDE, is_suffixed, is_typed=is_typed)
    commonest = bare.most_common(1)[0][0]
    words = Counter({tag: count for tag, count in bare.items() if tag not in _MARKS})
    if is_typed:  # a lone bare tag among those with a role is the outside tag, whatever its name
        named = next((tag for tag, _ in words.most_common() if tag.lower() in _OUTSIDE_NAMES), None)
        is_lone = commonest in _MARKS or bare[commonest] >= 0.8 * words.total()
        return TagStyle(named or (commonest if is_lone else OUTSIDE), is_suffixed, is_typed=True)
    others = words.keys() - {commonest}
    is_filler = commonest == "0" or (commonest in _MARKS and bool(others))
    return TagStyle(commonest if is_filler and all(re.fullmatch(r"[^\W\d][\w-]*", tag) for tag in others) else OUTSIDE)


def _attributes(cell: str) -> dict[str, str]:
    return {key: value for key, _, value in (part.partition("=") for part in cell.split("|"))}


def _has_suffix(tag: str) -> bool:
    return len(tag) > 2 and tag[-2] in "-_" and tag[-1] in _ROLES


def _total(counts: Counter[str], tags: Iterable[str]) -> int:
    return sum(counts[tag] for tag in tags)


def are_entity_tags(counts: Counter[str]) -> bool:
    """Whether these tags mark spans of words. Without prefixes only a large share of O tells them from word classes."""
    if (style := _style(counts)).is_typed:
        known: Counter[str] = Counter()
        for tag, count in counts.items():
            known[style.standard(tag) or ""] += count
        del known[""]
        odd = [tag for tag in known if tag not in (OUTSIDE, "o", *_ROLES) and not has_prefix(tag)]
        if len(odd) <= 1 and 2 * _total(known, odd) <= known.total():
            return True
        counts = known
    prefixed = sum(count for tag, count in counts.items() if has_prefix(tag))
    outside, untyped = counts[OUTSIDE] + counts["o"], counts["B"] + counts["I"]
    total = counts.total()
    return prefixed + outside > 0 and (prefixed + outside + untyped >= 0.8 * total or outside >= 0.3 * total)


def could_be_entity_tags(counts: Counter[str]) -> bool:
    """Tags in an attribute, or bare types among a filler such as 0. A column of other things may look the same."""
    style = tag_style(counts)
    return style.attribute is not None or (style.outside != OUTSIDE and 2 * counts[style.outside] >= counts.total())


def are_chunks(counts: Counter[str]) -> bool:
    """Whether the spans are phrases, in which entities lie too."""
    style = _style(counts)
    return not _CHUNKS.isdisjoint(parse_tag(style.standard(tag) or OUTSIDE)[1].upper() for tag in counts)


def inner_layers(columns: Iterable[Sequence[Sequence[str]]]) -> list[int]:
    """Of columns that hold each sentence's tags: the outer layer and then those inside it, or else nothing."""
    spans, words = [], 0
    for sentences in columns:
        counts = Counter(chain.from_iterable(sentences))
        style, words = tag_style(counts), counts.total()
        spellings = {tag: style.standard(tag.strip()) or OUTSIDE for tag in counts}
        spans.append([token_spans_from_tags([spellings[tag] for tag in tags]) for tags in sentences])
    outer, *others = sorted(range(len(spans)), key=lambda index: -sum(map(len, spans[index])))
    inner = [index for index in others if _is_inner_layer(spans[outer], spans[index], words)]
    return [outer, *inner] if any(spans[outer]) and len(inner) == len(others) else []


def _is_inner_layer(outer: Sequence[Sequence[TokenSpan]], inner: Sequence[Sequence[TokenSpan]], words: int) -> bool:
    """Of each sentence's spans. A rater or a model repeats the other's spans, and chunks cover nearly every word."""
    count, inside, repeated = sum(map(len, inner)), 0, 0
    covered = sum(span.end - span.start for spans in outer for span in spans)
    if 2 * count > sum(map(len, outer)) or (covered > 0.8 * words and words > 50):
        return False
    for above, below in zip(outer, inner, strict=True):
        owners = {word: span for span in above for word in range(span.start, span.end)} if below else {}
        inside += sum(span.start in owners and span.end <= owners[span.start].end for span in below)
        repeated += sum(owners.get(span.start) == span for span in below)
    return inside >= 0.95 * count and repeated <= 0.1 * count


def has_typed_tag(tags: Iterable[str]) -> bool:
    """Whether one is plainly an entity tag, as B-PER and PER-B are and e-mail is not."""
    return any(tag[:1].isupper() and (has_prefix(tag) or (tag.isupper() and tag[-2:] == "-B")) for tag in tags)


def are_capital_tags(tags: Collection[str]) -> bool:
    return any(map(str.isupper, tags)) and all(tag == tag.upper() for tag in tags)


class SchemeValidator:
    """Which tags are ill-formed depends on a file's scheme, and that is known only after its last sentence."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)  # by file
        self._firsts: dict[tuple[str, str], Row] = {}

    def update(self, tags: Sequence[str], spans: Sequence[TokenSpan], row: Row) -> None:
        previous, counts = None, self._counts[row.file]
        for span in spans:
            first, last = parse_tag(tags[span.start])[0], parse_tag(tags[span.end - 1])[0]
            if not has_prefix(tags[span.start]) and span.label != "_":
                opening = "bare"
            elif first in "IE":
                opening = "unopened"
            else:  # IOB1 opens only the spans that touch another
                touches = previous is not None and (previous.end, previous.label) == (span.start, span.label)
                opening = "touching" if touches else "opened"
            for case in (opening, "closed" if last in "ES" else "unclosed"):
                if case not in counts:
                    self._firsts[row.file, case] = row
                counts[case] += 1
            previous = span

    def add(self, later: SchemeValidator) -> None:
        for file, counts in later._counts.items():
            self._counts[file].update(counts)
        self._firsts = later._firsts | self._firsts

    @property
    def schemes(self) -> list[str]:
        return list(dict.fromkeys(_scheme_name(counts) for counts in self._counts.values() if counts))

    def report(self, notes: Notes) -> None:
        for file, counts in self._counts.items():
            for case, what in _faults(counts).items():
                if counts[case]:
                    notes.count(what, self._firsts[file, case].where, counts[case])


def _opens_spans(counts: Counter[str]) -> bool:
    """Most spans decide, so that one stray B- does not make all the rest ill-formed."""
    return counts["opened"] >= max(counts["unopened"], 1)


def _scheme_name(counts: Counter[str]) -> str:
    if _opens_spans(counts):
        return "BIOES" if counts["closed"] > counts["unclosed"] else "BIO"
    return "IOE" if counts["closed"] else "IOB1" if counts["touching"] or counts["opened"] else "IO"


def _faults(counts: Counter[str]) -> dict[str, str]:
    if not _opens_spans(counts):
        return {"opened": "Stray tags (a B- where the file starts its spans with I-), read as the start of a span"}
    faults = {
        "unopened": "Ill-formed tags (an I- that continues nothing), read as the start of a span",
        "bare": "Ill-formed tags (no B- or I-), read as spans",
    }
    if counts["closed"] > counts["unclosed"]:
        return faults | {"unclosed": "Ill-formed tags (a span with no closing tag), read as ending there"}
    return faults | {"closed": "Stray tags (an E- or S- where the file has no others), read as the end of a span"}
