"""The rules file, and what each rule says of a text."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import regex
import yaml

from finetune.data.io import open_bytes, read_lines
from finetune.data.types import Example, Span
from finetune.data.words import Bounds
from finetune.errors import UserError
from finetune.labelling.phrases import PhraseMatcher, Words
from finetune.labelling.yaml_file import YamlNode
from finetune.registry import TaskName

_MATCHERS = ("keywords", "patterns", "gazetteer")
_PATTERN_SECONDS = 1.0  # on one text, and as long again for each _PATTERN_CHARACTERS of it
_PATTERN_CHARACTERS = 100_000


@dataclass(frozen=True)
class Rule:
    name: str
    label: str
    phrases: tuple[str, ...]  # its keywords, and its gazetteer's entries
    case_sensitive: bool  # of the phrases
    patterns: tuple[tuple[regex.Pattern[str], str], ...]  # each with its place in the file
    weight: float | None  # where the file sets one
    gazetteer: Path | None


@dataclass(frozen=True)
class RulesFile:
    node: YamlNode
    task: TaskName
    rules: tuple[Rule, ...]
    default: str | None
    complete: bool  # whether the rules' silence is itself a label

    @property
    def paths(self) -> list[Path]:
        return [self.node.path, *(rule.gazetteer for rule in self.rules if rule.gazetteer)]

    def with_weights(self, weights: Sequence[float], folder: Path) -> str:
        """The text of a copy that is to lie in `folder`."""
        content = self.node.plain()
        for entry, rule, weight in zip(content["rules"], self.rules, weights, strict=True):
            entry["weight"] = weight
            if rule.gazetteer:
                entry["gazetteer"] = os.path.relpath(rule.gazetteer.resolve(), folder.resolve())
        return yaml.safe_dump(content, allow_unicode=True, sort_keys=False)


def read_rules(node: YamlNode) -> RulesFile:
    fields = node.fields(("task", "rules"), ("default", "complete"))
    task = fields["task"].task()
    if not fields["rules"].is_list or not fields["rules"].items():
        raise fields["rules"].error("rules takes a list. Start each rule with a dash, as in `- label: refund`.")
    spellings: dict[str, str] = {}
    names: Counter[str] = Counter()
    rules = tuple(_read_rule(entry, spellings, names) for entry in fields["rules"].items())
    default = fields["default"].label(spellings) if "default" in fields else None
    if default and task == "ner":
        raise fields["default"].error("spans have no default. Remove it.")
    complete = "complete" in fields and fields["complete"].flag()
    if complete and task == "classification" and not default:
        raise fields["complete"].error("complete needs a class for the texts that no rule matches. Add `default`.")
    return RulesFile(node, task, rules, default, complete)


class Vote(NamedTuple):
    rule: int
    span: Span  # a vote on the whole text runs from 0 to 0


class Matcher:
    def __init__(self, rules: Sequence[Rule], marks_spans: bool) -> None:
        self._rules, self._marks_spans = rules, marks_spans
        self._phrases = {exact: PhraseMatcher[int](exact) for exact in {r.case_sensitive for r in rules if r.phrases}}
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


def _read_rule(entry: YamlNode, spellings: dict[str, str], names: Counter[str]) -> Rule:
    fields = entry.fields(("label",), (*_MATCHERS, "name", "weight", "case_sensitive"))
    label = fields["label"].label(spellings)
    name = fields["name"].text() if "name" in fields else label
    names[name] += 1
    case_sensitive = fields["case_sensitive"].flag() if "case_sensitive" in fields else None
    phrases = _read_keywords(fields["keywords"]) if "keywords" in fields else []
    path, entries = _read_gazetteer(fields["gazetteer"]) if "gazetteer" in fields else (None, [])
    patterns = fields["patterns"].items() if "patterns" in fields else []
    if not (phrases or entries or patterns):
        raise entry.error(f"the rule {name} has nothing to match. Give it {', '.join(_MATCHERS)} or several of them.")
    return Rule(
        name if names[name] == 1 else f"{name} ({names[name]})",
        label,
        (*phrases, *entries),
        bool(case_sensitive),
        tuple((_read_pattern(pattern, ignore_case=case_sensitive is False), pattern.where) for pattern in patterns),
        fields["weight"].number() if "weight" in fields else None,
        path,
    )


def _read_keywords(node: YamlNode) -> list[str]:
    if not node.is_list and any(mark in node.text().strip() for mark in ",\n"):
        raise node.error("several keywords make a list. Put them in brackets, as in [refund, money back].")
    return [item.text() for item in node.items()]


def _read_gazetteer(node: YamlNode) -> tuple[Path | None, list[str]]:
    if node.is_list:
        return None, _read_keywords(node)
    path = node.path.parent / Path(node.text()).expanduser()
    if not path.is_file():
        raise node.error(f"there is no file {path}. Name a file beside the rules, or give a list in brackets.")
    with open_bytes(str(path)) as stream:
        entries = [line.strip() for line in read_lines(stream, str(path), "utf-8") if line.strip()]
    if not entries:
        raise node.error(f"{path} is empty. Write one entry a line.")
    return path, entries


def _read_pattern(node: YamlNode, ignore_case: bool) -> regex.Pattern[str]:
    if "\b" in node.text():
        raise node.error("between double quotes, \\b is a backspace. Put the pattern in single quotes.")
    try:
        return regex.compile(node.text().rstrip("\n"), regex.IGNORECASE if ignore_case else 0)
    except regex.error as error:
        raise node.error(f"this is not a regular expression: {error}. Correct it, or make it a keyword.") from None


def _pattern_spans(pattern: regex.Pattern[str], text: str, seconds: float) -> Iterator[Bounds]:
    """The group named `span`, or else the whole match, without white space at its edges."""
    group: str | int = "span" if "span" in pattern.groupindex else 0
    for match in list(pattern.finditer(text, timeout=seconds)):
        if (covered := match[group] or "").strip():
            start = match.end(group) - len(covered.lstrip())
            yield start, start + len(covered.strip())
