"""Where what was hidden turns up again: later in the text, or in a column that repeats it."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from finetune.data.types import Span
from finetune.data.words import Bounds, split_words
from finetune.workflows.redaction.escapes import in_spelling, without_html_escapes
from finetune.workflows.redaction.finder import Found, without_codes

SHORTEST_NAME = 3
JOINERS = (" ", ".", "_", "-", "+", "%20", "")  # of a name's words, as in an address or a file's name
COPIED_SHARE = 0.8  # of a cell's words; another tokenizer may cut a few of them elsewhere


class Names:
    """Finds occurrences of many names, as whole words, in one pass."""

    def __init__(self, names: Iterable[tuple[str, str]]) -> None:
        self._by_opening: dict[str, dict[str, str]] = defaultdict(dict)
        for name, label in dict(names).items():
            for spelling in _spellings(without_html_escapes(name).text.strip()):
                self._by_opening[spelling[: _atoms(spelling)[0][1]]][spelling] = label

    def find(self, spelled: str) -> list[Span]:
        if not self._by_opening:
            return []
        text, escapes = without_html_escapes(spelled)
        return in_spelling(self._occurrences(text), escapes)

    def _occurrences(self, text: str) -> Iterator[Span]:
        atoms = _atoms(without_codes(text))
        ends = {end for _, end in atoms}
        for start, end in atoms:
            for name, label in self._by_opening.get(text[start:end], {}).items():
                if start + len(name) in ends and text.startswith(name, start):
                    yield Span(start, start + len(name), label)


class Copies:
    """Finds in a row's other cells what was hidden in its texts."""

    def __init__(self, texts: Sequence[tuple[str, Found]]) -> None:
        hidden = [(text[span.start : span.end], span.label) for text, found in texts for span in found.hidden]
        names = [(name, label) for name, label in hidden if not name.islower()] + list(answered_names(texts))
        self.names = Names([*names, *((json.dumps(name)[1:-1], label) for name, label in names)])
        self._hidden_words = {word: label for name, label in hidden for word, _ in _words(name)}
        self._words = {word for text, _ in texts for word, _ in _words(text)}

    def find(self, cell: str) -> Iterator[Span]:
        """A cell that is made of the text's words, as its tokens or a span's text are, loses each hidden word."""
        yield from self.names.find(cell)
        words = _words(cell)
        is_small_number = len(cell) < 4 and cell.isdecimal()  # an id or a class, which a text may hold by chance
        if not is_small_number and sum(word in self._words for word, _ in words) >= COPIED_SHARE * len(words):
            yield from (Span(*bounds, self._hidden_words[word]) for word, bounds in words if word in self._hidden_words)


def answered_names(texts: Iterable[tuple[str, Found]]) -> Iterator[tuple[str, str]]:
    return ((text[span.start : span.end], span.label) for text, found in texts for span in found.names)


def _spellings(name: str) -> set[str]:
    if not _is_telling(name):
        return set()
    words = name.split()
    is_full_name = len(words) > 1 and all(word[0].isupper() for word in words)
    fused = [joiner.join(words) for joiner in JOINERS if is_full_name]
    forms = {name, " ".join(words), *fused, *map(str.lower, fused), *map(str.upper, fused)}
    return forms | {unicodedata.normalize(accents, form) for form in forms for accents in ("NFC", "NFD")}


def _is_telling(name: str) -> bool:
    """Two letters turn up by chance, but for scripts where they are two words."""
    return sum(map(str.isalnum, name)) >= SHORTEST_NAME + name.isdecimal() or (name.isalpha() and len(_atoms(name)) > 1)


def _words(text: str) -> list[tuple[str, Bounds]]:
    return [(text[start:end].casefold(), (start, end)) for start, end in _atoms(text) if text[start].isalnum()]


def _atoms(text: str) -> list[Bounds]:
    """Words, cut again at every mark: a name may lie in an address or a mention."""
    atom = re.compile(r"[^\W_]+|\S")
    return [match.span() for word in split_words(text) for match in atom.finditer(text, *word)]
