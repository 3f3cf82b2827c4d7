"""Finding again what was redacted: a name anywhere in the file, and a text's words in the cells that copy it."""

import sqlite3
import unicodedata
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from string import digits

import regex

from finetune.data.types import Span
from finetune.data.words import Bounds, token_bounds
from finetune.redaction.records import TEXT_KINDS, Cell, to_source_offsets, unescape, without_codes

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTERS = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]++"
# Words are cut at every mark, since a name may lie in an address. The marks that join its words there do not count.
_PIECE = rf"(?V1)[A-Za-z0-9]++(?![^\x00-\x7f])|{_LETTERS}(?:\p{{Cf}}++{_LETTERS})*+|(?![\s._+\-\\>\p{{Cf}}])\X"
_ANY_CASE, _REVERSED = b" any case", b" reversed"  # in place of a spelling, which starts with no space
_MIN_NAME_LENGTH = 3
_MAX_PIECES = 32  # a longer span is looked for in parts
_CACHED = 50_000
_SHORT = 40  # characters
_COPIED_SHARE = 0.8  # of a cell's words; another tokenizer may cut a few of them elsewhere
_MAX_ORIGINALS = 8


class Mentions:
    """The names that were redacted. They lie in a temporary database, since a large file may hold millions."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            "CREATE TABLE names (key, spelling, label, PRIMARY KEY (key, spelling)) WITHOUT ROWID;"
            "CREATE TABLE numbers (name, label, number, PRIMARY KEY (name, label)) WITHOUT ROWID;"
        )
        self._insert = lru_cache(_CACHED)(partial(_insert, self._database))
        self._labels = lru_cache(_CACHED)(partial(_labels, self._database))
        self._is_empty = True
        self._without_names: set[str] = set()  # short texts, which a table repeats

    def add(self, name: str, label: str) -> None:
        self._insert(name, label)
        self._labels.cache_clear()
        self._without_names.clear()
        self._is_empty = False

    def find(self, spelled: str) -> list[Span]:
        """Their occurrences as whole words, however these are spaced, wrapped or escaped."""
        if self._is_empty or spelled in self._without_names:
            return []
        text, escapes = unescape(spelled)
        meant = to_source_offsets(self._occurrences(text), escapes) if escapes else []
        found = [*self._occurrences(spelled), *meant]
        if not found and len(spelled) <= _SHORT and len(self._without_names) < _CACHED:
            self._without_names.add(spelled)
        return found

    def find_across(self, cells: Sequence[Cell]) -> Iterator[tuple[int, Span]]:
        """The occurrences that lie over several cells of one word each, such as a first name and a last name."""
        words = {n: text for n, cell in enumerate(cells) if _is_word(text := cell.text) and _is_compared(cell)}
        if len(words) < 2 or not (found := self.find(" ".join(words.values()))):
            return
        numbers, starts = list(words), [start for start, _ in token_bounds(words.values())]
        for start, end, label in found:
            covered = numbers[bisect_right(starts, start) - 1 : bisect_left(starts, end)]
            yield from ((number, Span(0, len(words[number]), label)) for number in covered if len(covered) > 1)

    def number(self, name: str, label: str, unused: int) -> int:
        """The number that this name was given before, or else `unused`."""
        key = _encoded(name), label
        self._database.execute("INSERT OR IGNORE INTO numbers VALUES (?, ?, ?)", (*key, unused))
        return int(self._database.execute("SELECT number FROM numbers WHERE name = ? AND label = ?", key).fetchone()[0])

    def _occurrences(self, text: str) -> Iterator[Span]:
        pieces, bounds = _pieces(text)
        reached = 0
        for first, piece in enumerate(pieces):
            key, end = piece.casefold(), first + 1
            while labels := self._labels(key):
                label = labels.get(_encoded(" ".join(pieces[first:end]))) or labels.get(_ANY_CASE)
                if label := label or (labels.get(_REVERSED) if first >= reached else None):  # not Anna Karl, Anna Karl
                    reached = max(reached, end)
                    yield Span(bounds[first][0], bounds[end - 1][1], label)
                if end == len(pieces):
                    break
                key, end = key + pieces[end].casefold(), end + 1
            is_numbered = key[-1:].isdecimal() and not pieces[end - 1].isdecimal()  # as in anna.karl92
            if is_numbered and (label := self._labels(key.rstrip(digits)).get(_ANY_CASE)):
                yield Span(bounds[first][0], bounds[end - 1][1], label)


def _insert(database: sqlite3.Connection, spelled: str, label: str) -> None:
    name = without_codes(unescape(spelled).text).strip()
    pieces, words = _pieces(name)[0], name.split()
    if not _is_distinctive(name, pieces):
        return
    is_full_name = len(words) > 1 and all(word[0].isupper() for word in words)
    rows = []
    for start in range(0, len(pieces), _MAX_PIECES):
        part = pieces[start : start + _MAX_PIECES] if start + _MAX_PIECES < len(pieces) else pieces[-_MAX_PIECES:]
        rows += _rows(part, _ANY_CASE if is_full_name else _encoded(" ".join(part)), label)
    if is_full_name and len(pieces) == 2:  # as lists of people give it
        rows += [*_rows(pieces[::-1], _REVERSED, label), *_rows([pieces[1], ",", pieces[0]], _REVERSED, label)]
    database.executemany("INSERT OR IGNORE INTO names VALUES (?, ?, ?)", rows)


def _rows(pieces: Sequence[str], spelling: bytes, label: str) -> list[tuple[bytes, bytes, str]]:
    """A name's key is its pieces run together in lower case. Each beginning of one has a row with no label."""
    *beginnings, key = map(_encoded, accumulate(piece.casefold() for piece in pieces))
    return [(key, spelling, label), *((beginning, b"", "") for beginning in beginnings)]


def _labels(database: sqlite3.Connection, key: str) -> dict[bytes, str]:
    return dict(database.execute("SELECT spelling, label FROM names WHERE key = ?", (_encoded(key),)))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _is_distinctive(name: str, pieces: Sequence[str]) -> bool:
    """Two letters turn up by chance, but for scripts where they are two words."""
    min_length = _MIN_NAME_LENGTH + 1 if name.isdecimal() else _MIN_NAME_LENGTH
    return sum(map(str.isalnum, name)) >= min_length or (name.isalpha() and len(pieces) > 1)


def _pieces(text: str) -> tuple[list[str], list[Bounds]]:
    bounds = [match.span() for match in _piece_pattern().finditer(without_codes(text))]
    pieces = [text[start:end] for start, end in bounds]
    return pieces if text.isascii() else [piece if piece.isascii() else _normalized(piece) for piece in pieces], bounds


@lru_cache(1)
def _piece_pattern() -> regex.Pattern[str]:
    return regex.compile(_PIECE)


def _normalized(piece: str) -> str:
    visible = "".join(character for character in piece if unicodedata.category(character) != "Cf")
    return unicodedata.normalize("NFKC", visible).replace("’", "'")


def copied_words(cells: Sequence[Cell], hidden: Sequence[Sequence[Span]]) -> Iterator[tuple[int, Span]]:
    """A cell that is made of another's words, as its tokens or a span's text are, loses each hidden word."""
    numbers = [n for n, cell in enumerate(cells) if _is_compared(cell)]
    if len(numbers) < 2 or not any(hidden[number] for number in numbers):
        return
    texts = {number: cells[number].text for number in numbers}
    words = {number: _words(text) for number, text in texts.items()}
    # Of two cells with much the same words, the original is the one that was read, and is no list.
    rank = {n: (cells[n].treatment != "read", len(cells[n].values) > 1, -len(words[n]), n) for n in numbers}
    for original in sorted((n for n in numbers if hidden[n]), key=lambda n: -len(words[n]))[:_MAX_ORIGINALS]:
        text, known = texts[original], {word for word, _ in words[original]}
        labels = {word: label for start, end, label in hidden[original] for word, _ in _words(text[start:end])}
        for number, own in words.items():
            is_later = rank[number] > rank[original] or len(own) < _COPIED_SHARE * len(words[original])
            is_answered = texts[number] == text and cells[number].treatment == "read"
            is_id = len(texts[number]) < 4 and texts[number].isdecimal()  # which a text may hold by chance
            is_copy = is_later and sum(word in known for word, _ in own) >= _COPIED_SHARE * len(own)
            if is_copy and not is_answered and not is_id:
                yield from ((number, Span(*bounds, labels[word])) for word, bounds in own if word in labels)


def _is_compared(cell: Cell) -> bool:
    """A class must be redacted alike in every row, whatever lies beside it."""
    return cell.kind in TEXT_KINDS and cell.treatment != "keep" and not cell.is_identifier


def _is_word(text: str) -> bool:
    return text[:1].isalpha() and " " not in text


def _words(text: str) -> list[tuple[str, Bounds]]:
    return [(piece.casefold(), bounds) for piece, bounds in zip(*_pieces(text), strict=True) if piece[:1].isalnum()]
