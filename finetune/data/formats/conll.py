"""CoNLL, CoNLL-U and OntoNotes: a word on each line, a blank line after each sentence, which is a row of lists."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, compress, groupby, islice
from typing import Any, NamedTuple

from finetune.data.columns import LABELS, TEXTS, WORDS, are_more_than_words, numbers_sentences, plain_name
from finetune.data.io import MAX_COLUMNS, MAX_EXAMPLE_CHARACTERS, TextFile
from finetune.data.tag_schemes import OUTSIDE, are_capital_tags, are_entity_tags, has_prefix, has_typed_tag
from finetune.data.types import SOURCE, ReadContext, Row, default_column_names, excerpt, place
from finetune.errors import UserError

_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_PADDING = " \t\r\n"  # not every space: a no-break space may be a word
_QUOTED_CELL = r'(?<![^\t])"((?:[^"\t]|"")*)"(?![^\t\r\n])'
_NOT_A_WORD = r"\d+[-.]\d+"
_LONG_SENTENCE = 300  # words
_NEW_DOCUMENT = r"#\s*(?:newdoc|begin document)\b"
_LABEL_STUDIO_START = ["-DOCSTART-", "-X-", "O"]  # it heads an export of unrelated texts
_METADATA = r"#\s*(?:new(?:doc|par)\b|[\w.:-]+(?: \w+)? = )"

# A document, a part and a position; the word and its part of speech; five more; the entity, as (GPE*, * or *).
_ONTONOTES_LINE = r"\S+\s+\d+\s+\d+\s+(\S+)\s+(\S+)(?:\s+\S+){5}\s+(?=[(*])(?:\((\w+))?\*?(\))?(?:\s|$)"


class Table(NamedTuple):
    """How the first lines divide into columns."""

    separator: str
    columns: list[tuple[str, ...]]
    agreement: float  # the share of lines with that many columns


class Sentence(NamedTuple):
    lines: list[int]  # of each word
    words: list[list[str]]  # the cells of each
    source: str  # of its tags, where a comment names one
    document: str | None
    intent: str  # where a comment gives one


def is_conll(file: TextFile, context: ReadContext) -> bool:
    """Prose has no column of tags, and a table of texts has spaces in its cells."""
    separator, columns, agreement = _table(_unquoted(file).head)
    if len(columns) < 2 or agreement < 0.7:
        return False
    if _is_conllu(columns) or _declared_columns(file.head):
        return True
    if separator == " " and any({*column} in ({"|"}, {"|||"}) for column in columns):  # texts of one length, in a table
        return False
    height = len(columns[0])
    sentences = sum(is_filled for is_filled, _ in groupby(bool(line.strip()) for line in file.head))
    # A type may hold a space, but a sentence's tags in one cell are several.
    if any(are_more_than_words(column) and not _are_spaced_tags(column) for column in columns):
        return False
    if sentences == 1 and any(numbers_sentences(column[0]) for column in columns):
        return False
    # In texts that follow one pattern, the same "I" or "e-mail" on every line is no tag.
    varied = [c for c in columns if height < 4 or separator == "\t" or len({*c}) > 1 or c[0] == OUTSIDE]
    if height > 1 and any(_marks_entities(column, context) for column in varied):
        return context.may_be_tagged or sentences > 1
    if not context.may_be_tagged:
        return False
    if context.needs_labels and context.config.task:
        return True
    # One empty row does not turn a table of short texts into sentences.
    if sentences < 2 or not 2 <= height / sentences <= 100 or plain_name(columns[0][0]) in TEXTS:
        return False
    tags = [column for column in columns[1:] if context.needs_labels or len(set(column)) < height]  # tags recur
    tags = [column for column in tags if column in varied]
    return (separator == "\t" and sentences > 2 and bool(tags)) or (height > 3 and any(map(are_capital_tags, tags)))


def read_conll(file: TextFile, context: ReadContext) -> Iterator[Row]:
    return noting_endless(_conll_rows(_without_title(_unquoted(file), context), context), context)


def noting_endless(sentences: Iterator[Row], context: ReadContext) -> Iterator[Row]:
    """Without its breaks a file still reads, as a few examples that are far too long."""
    what = "Sentences so long that the blank lines or ids between sentences may be missing"
    count, length, row = 0, 0, None
    for row in sentences:
        count, length = count + 1, len(next(iter(row.cells.values()), ()))
        if length > _LONG_SENTENCE:
            context.notes.count(what, row.where)
        yield row
    if row and count == 1 and _LONG_SENTENCE // 4 < length <= _LONG_SENTENCE:
        context.notes.count(what, row.where)


def _conll_rows(file: TextFile, context: ReadContext) -> Iterator[Row]:
    table = _table(file.head)
    columns, declared = table.columns, _declared_columns(file.head)
    declared = declared if len(declared) == len(columns) else []
    first = [column[0] for column in columns]
    header = first if not declared and _is_header(first, context) else None
    titles = declared or (_CONLLU if _is_conllu(columns) else header or default_column_names(len(columns)))
    ids = declared.index("id") if "id" in declared else 0 if len(columns) > 2 and _are_ids(columns[0]) else None
    # CoNLL-U Plus has a star for no value, as against an underscore for one that is not known.
    starred = [name for name, column in zip(declared, columns, strict=False) if "*" in column and has_typed_tag(column)]
    language = _language_prefix(columns[0]) if columns else ""
    for lines, words, source, document, intent in _sentences(file, table, context):
        number = lines[0]
        if header and words[0] == header:
            number, lines, words, header = number + 1, lines[1:], words[1:], None
        if ids is not None:  # multiword ranges and empty nodes are not words
            are_words = [word[ids].isdecimal() or not re.fullmatch(_NOT_A_WORD, word[ids]) for word in words]
            lines, words = list(compress(lines, are_words)), list(compress(words, are_words))
        if words:
            cells: dict[str, Any] = dict(zip(titles, zip(*words, strict=True), strict=True))
            if language:
                cells[titles[0]] = tuple(word.removeprefix(language) for word in cells[titles[0]])
            for name in starred:
                cells[name] = tuple(OUTSIDE if tag == "*" else tag for tag in cells[name])
            if intent and context.config.task == "joint":
                cells["intent"] = intent
            yield Row(cells | {SOURCE: source} if source else cells, file.name, number, document, _compact(lines))


def _compact(lines: list[int]) -> Sequence[int]:
    """Most sentences have no gap, and a range takes no memory for each word."""
    whole = range(lines[0], lines[-1] + 1)
    return whole if len(whole) == len(lines) else tuple(lines)


def is_ontonotes(file: TextFile, context: ReadContext) -> bool:
    return bool(re.match(_ONTONOTES_LINE, next(filter(_is_word_line, file.head), "")))


def read_ontonotes(file: TextFile, context: ReadContext) -> Iterator[Row]:
    for are_words, group in groupby(enumerate(file.lines, 1), key=lambda numbered: _is_word_line(numbered[1])):
        if are_words:
            lines = list(group)
            columns = zip(*_ontonotes_words(lines, file.name), strict=True)
            cells = dict(zip(("tokens", "pos_tags", "ner_tags"), columns, strict=True))
            document, numbers = f"{file.name}, {lines[0][1].split()[0]}", [number for number, _ in lines]
            yield Row(cells, file.name, numbers[0], document, _compact(numbers))


def _unquoted(file: TextFile) -> TextFile:
    """A quote is usually a word. A file that went through a spreadsheet has it as four quotes, or quotes every cell."""
    cells = {cell for line in file.head if "\t" in line for cell in line.rstrip("\r\n").split("\t")} - {""}
    if '"' in cells or not ('""""' in cells or all(cell[0] == '"' for cell in cells or " ")):
        return file
    unquote = partial(re.compile(_QUOTED_CELL).sub, lambda match: match[1].replace('""', '"'))
    return file._replace(head=list(map(unquote, file.head)), lines=map(unquote, file.lines))


def _table(head: list[str]) -> Table:
    lines = [line for line in (line.strip(_PADDING) for line in head) if line and not line.startswith("-DOCSTART-")]
    lines = [line for line in lines if not line.startswith("#")] or [n for n in lines if not re.match(_METADATA, n)]
    separator = "\t" if 2 * sum("\t" in line for line in lines) > len(lines) else " "
    rows = [_split_cells(line, separator) for line in lines]
    if separator == " " and (outside := Counter(len(row) for row in rows if row[-1] == OUTSIDE)):
        usual = outside.most_common(1)[0][0]
        rows = [_with_spaced_type(row, usual, Counter()) or row for row in rows]
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    return Table(separator, list(zip(*(r for r in rows if len(r) == width), strict=True)), count / max(len(rows), 1))


def _split_cells(line: str, separator: str) -> list[str]:
    gap = "\t+" if separator == "\t" and "\t" in line else "[ \t]+"
    return [cell.strip(" ") for cell in re.split(gap, line, maxsplit=MAX_COLUMNS)]


def _with_spaced_type(cells: list[str], width: int, types: Counter[str]) -> list[str]:
    """The cells of a line whose tag is such as "B-Full Name", as Label Studio writes it. None of any other line."""
    if len(cells) <= width or width < 2 or not has_typed_tag(cells[width - 1 : width]):
        return []
    tag = " ".join(cells[width - 1 :])
    is_stray = types[cells[width - 1][2:]] and types[tag[2:]] < 2  # a known tag, and a cell too many
    is_tags = any(cell == OUTSIDE or has_typed_tag([cell]) for cell in cells[width:])
    return [*cells[: width - 1], tag] if cells[1:3] == ["-X-", "_"] or not (is_stray or is_tags) else []


def _marks_entities(column: tuple[str, ...], context: ReadContext) -> bool:
    """Among texts to label, lines such as "Plan B" and "send e-mail" are not tagged words."""
    is_plain = context.needs_labels or has_typed_tag(column) or 2 * column.count(OUTSIDE) > len(column)
    return is_plain and are_entity_tags(Counter(column))


def _language_prefix(words: tuple[str, ...]) -> str:
    """WikiANN writes each word as en:word."""
    match = re.match(r"[a-z]{2,3}(?:-[a-z]+)*:(?=.)", words[0])
    return match[0] if match and len(words) > 1 and all(word.startswith(match[0]) for word in words) else ""


def _is_conllu(columns: list[tuple[str, ...]]) -> bool:
    """A number and nine words make ten columns too, but have no heads."""
    if len(columns) != len(_CONLLU) or not all(re.fullmatch(r"\d+([-.]\d+)?", cell) for cell in columns[0]):
        return False
    heads = columns[_CONLLU.index("head")]
    return 2 * sum(map(str.isalpha, heads)) <= len(heads) and {*columns[1]} != {"|"}


def _are_ids(column: tuple[str, ...]) -> bool:
    """Whether it numbers the words. WebAnno 2 and others number each as sentence-word, which is no range."""
    numbers = sum(map(str.isdecimal, column))
    return 2 * numbers > len(column) and all(cell.isdecimal() or re.fullmatch(_NOT_A_WORD, cell) for cell in column)


def _declared_columns(head: list[str]) -> list[str]:
    """Those that the first line of CoNLL-U Plus names."""
    match = re.match(r"#\s*global\.columns\s*=(.*)", next((line for line in head if line.strip()), ""))
    return match[1].lower().split() if match else []


def _without_title(file: TextFile, context: ReadContext) -> TextFile:
    """A first line that is no tagged word becomes blank, so that the others keep their numbers."""
    first = next((n for n, line in enumerate(file.head) if line.strip()), None)
    if first is None or context.config.header is not None or file.head[first].startswith(("#", "-DOCSTART-")):
        return file
    below = file.head[first + 1 :]
    separator, columns, _ = _table(below)
    cells = _split_cells(file.head[first].strip(_PADDING), separator)
    if len(columns) < 2 or len(columns[0]) < 4:
        return file
    if len(cells) == len(columns):
        is_title = not _is_header(cells, context) and _lacks_tags(cells[1:], columns[1:])
    else:
        is_title = not below[0].strip() and not any(cells[-1] in column for column in columns[1:])
    if not is_title:
        return file
    context.notes.count("Titles above the words, skipped", place(file.name, first + 1))
    blanks = ["\n"] * (first + 1)
    return file._replace(head=blanks + below, lines=chain(blanks, islice(file.lines, first + 1, None)))


def _lacks_tags(cells: list[str], columns: list[tuple[str, ...]]) -> bool:
    """Whether there are columns of tags, and each has something else on this line."""
    lacks = []
    for cell, column in zip(cells, columns, strict=True):
        if _are_tags(column):
            lacks.append(not (cell in ("O", "o", "_") or has_prefix(cell) or cell in {tag[2:] for tag in column}))
        elif are_capital_tags(column):
            lacks.append(cell not in column and (cell != cell.upper() or cell.isdecimal()))
    return bool(lacks) and all(lacks)


def _are_tags(column: tuple[str, ...]) -> bool:
    return all(tag == OUTSIDE or has_prefix(tag) for tag in column)


def _are_spaced_tags(column: tuple[str, ...]) -> bool:
    later = {word for tag in column for word in tag.split()[1:]}
    return _are_tags(column) and OUTSIDE not in later and not has_typed_tag(later)


def _is_header(cells: list[str], context: ReadContext) -> bool:
    if context.config.header is not None:
        return context.config.header
    keys = set(map(plain_name, cells))
    return (
        bool(keys & {*WORDS, "text"})
        and bool(keys & set(LABELS))
        and ("POS" not in cells[-1:] or bool(keys & {*WORDS}))
    )


def _sentences(file: TextFile, table: Table, context: ReadContext) -> Iterator[Sentence]:
    separator, width = table.separator, len(table.columns)
    tags = Counter(tag[2:] for tag in table.columns[-1]) if width else Counter()
    words: list[list[str]] = []
    lines: list[int] = []
    start, widened, source, intent = 0, 0, "", ""
    # Some files have the mark only between documents.
    document = file.name if any(line.startswith("-DOCSTART-") for line in file.head[1:]) else None
    for number, line in enumerate(file.lines, 1):
        if not words:
            start, widened = number, 0
        cells = line.strip(_PADDING).split(separator, width)
        if len(cells) != width or "" in cells or line[0] in "#-":
            if not line.strip() or line.startswith("-DOCSTART-"):
                if words:
                    yield Sentence(lines, words, source, document, intent)
                lines, words, source, intent = [], [], "", ""
                if line.strip() and not (number == 1 and width == 4 and line.split() == _LABEL_STUDIO_START):
                    document = place(file.name, number)
                continue
            if _is_comment(line, separator, width, starts_sentence=not words):
                source = line.partition("=")[2].strip() if line.startswith(f"# {SOURCE} = ") else source
                intent = found[1] if (found := re.fullmatch(r"# ?intent ?[=:]\s*(.*?)\s*", line)) else intent
                document = place(file.name, number) if re.match(_NEW_DOCUMENT, line) else document
                continue
            if separator == " " and (cells := _with_spaced_type(_split_cells(line.strip(_PADDING), " "), width, tags)):
                words.append(cells)
                lines.append(number)
                continue
            cells = _repaired_cells(line, separator, width, place(file.name, number), context)
            if not cells:
                continue
            widened += len(line.split()) > width and "\t" not in line
            if widened > len(words) >= 4:  # every word so far: a further column, and not words that hold spaces
                raise UserError(
                    f"{place(file.name, start)}: this sentence has more than the {width} columns of those above."
                    " Give each word the same columns."
                )
        if number - start > MAX_EXAMPLE_CHARACTERS // 5:
            raise UserError(f"{place(file.name, start)}: this sentence never ends. Put a blank line after each one.")
        words.append(cells)
        lines.append(number)
    if words:
        yield Sentence(lines, words, source, document, intent)


def _is_comment(line: str, separator: str, width: int, starts_sentence: bool) -> bool:
    """A hashtag has its tags after it, like any word."""
    if not line.startswith("#"):
        return False
    cells = _split_cells(line.strip(_PADDING), separator)
    if separator == "\t" and "\t" in line and len(cells) == width and " = " not in cells[0]:
        return False
    if re.match(_METADATA, line):
        return True
    is_remark = line.startswith("# ") and (separator == "\t" or (starts_sentence and cells[-1].islower()))
    return is_remark or (len(cells) != width and (starts_sentence or line.startswith("# ")))


def _repaired_cells(line: str, separator: str, width: int, where: str, context: ReadContext) -> list[str]:
    """The cells of a line that does not simply split; none for a word that is only a space."""
    cells = _split_cells(line.strip(_PADDING), separator)
    if len(cells) != width and len(exact := line.rstrip("\r\n").split("\t")) == width > 2 and exact[0].strip():
        cells = exact  # some cells are empty
    if len(cells) == width:
        return cells
    if len(cells) == width - 1 and line[0] in " \t":
        context.notes.count("Words that are only a space, set aside", where)
        return []
    surplus = len(cells) - width + 1
    is_spaced = separator == " " or "\t" not in line
    if surplus > 1 and is_spaced and not are_entity_tags(Counter(cells[1:surplus])):
        context.notes.count("Lines with extra spaces, read as a word that holds them", where)
        return [" ".join(cells[:surplus]), *cells[surplus:]]
    raise UserError(
        f"{where}: {excerpt(line.strip())} has {len(cells)} columns where other lines have {width}."
        " Give each word the same columns, on a line of its own."
    )


def _is_word_line(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")


def _ontonotes_words(lines: list[tuple[int, str]], file: str) -> Iterator[tuple[str, str, str]]:
    inside = None
    for number, line in lines:
        if not (match := re.match(_ONTONOTES_LINE, line)):
            raise UserError(f"{place(file, number)} lacks the columns of OntoNotes that other lines have. Correct it.")
        word, part_of_speech, opens, closes = match.groups()
        yield word, part_of_speech, f"B-{opens}" if opens else f"I-{inside}" if inside else OUTSIDE
        inside = None if closes else opens or inside
