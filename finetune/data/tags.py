"""Recognise a column of entity tags, and count the tags that break its scheme."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from finetune.data.rows import Notes, Row
from finetune.data.tag_schemes import OUTSIDE, Run, has_prefix, parse_tag


def are_entity_tags(counts: Counter[str]) -> bool:
    """Whether these tags mark runs of words. Without prefixes only a large share of O tells them from word classes."""
    prefixed = sum(count for tag, count in counts.items() if has_prefix(tag))
    outside, untyped = counts[OUTSIDE] + counts["o"], counts["B"] + counts["I"]
    total = counts.total()
    return prefixed + outside > 0 and (prefixed + outside + untyped >= 0.8 * total or outside >= 0.3 * total)


def has_typed_tag(tags: Iterable[str]) -> bool:
    """Whether one is plainly an entity tag, as B-PER is and e-mail is not."""
    return any(tag[:1].isupper() and has_prefix(tag) for tag in tags)


def are_capital_tags(tags: Collection[str]) -> bool:
    return any(map(str.isupper, tags)) and all(tag == tag.upper() for tag in tags)


class SchemeWatch:
    """Which tags are ill-formed depends on the scheme, and the scheme is known only after the last sentence."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, Row] = {}

    def see(self, tags: Sequence[str], runs: Sequence[Run], row: Row) -> None:
        previous = None
        for run in runs:
            first, last = parse_tag(tags[run.start])[0], parse_tag(tags[run.end - 1])[0]
            touches = previous is not None and (previous.end, previous.label) == (run.start, run.label)
            if not has_prefix(tags[run.start]) and run.label != "_":
                self._count("bare", row)
            elif first in "IE":
                self._count("unopened", row)
            elif not touches:  # IOB1 opens only the runs that touch another
                self._count("opened", row)
            self._count("closed" if last in "ES" else "unclosed", row)
            previous = run

    def _count(self, kind: str, row: Row) -> None:
        self._counts[kind] += 1
        self._firsts.setdefault(kind, row)

    def report(self, notes: Notes) -> None:
        if not self._counts["opened"]:  # IO, IOB1 or IOE
            return
        faults = {
            "unopened": "Ill-formed tags (an I- that continues nothing), read as the start of a span",
            "bare": "Ill-formed tags (no B- or I-), read as spans",
        }
        if self._counts["closed"]:
            faults["unclosed"] = "Ill-formed tags (a span with no closing tag), read as ending there"
        for kind, what in faults.items():
            if self._counts[kind]:
                notes.count(what, self._firsts[kind].where, self._counts[kind])
