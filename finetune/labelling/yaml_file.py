"""YAML as a person typed it: every value is text until it is asked for as something else, and knows its line."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import yaml

from finetune.config import did_you_mean
from finetune.data.labels import normalize_label
from finetune.errors import UserError
from finetune.registry import TaskName

_TASKS = ("classification", "multilabel", "ner")


@dataclass(frozen=True)
class YamlNode:
    node: yaml.Node
    path: Path
    name: str = "the file"  # what messages call it

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.node.start_mark.line + 1}"

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def error(self, message: str) -> UserError:
        return UserError(f"{self.where}: {message}")

    def text(self, may_be_empty: bool = False) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error(f"{self.name} takes text. Put single quotes around text that holds a colon or brackets.")
        if not may_be_empty and not self.node.value.strip():
            raise self.error(f"{self.name} is empty. Fill it in; text that starts with # or ! needs quotes.")
        return str(self.node.value)

    def choice(self, known: Collection[str]) -> str:
        if (text := self.text().strip()) not in known:
            raise self.error(f"{self.name} takes one of {', '.join(known)}, not {text}.{did_you_mean(text, known)}")
        return text

    def flag(self) -> bool:
        if (value := yaml.SafeLoader.bool_values.get(self.text().lower())) is None:
            raise self.error(f"{self.name} takes true or false, not {self.text()}.")
        return value

    def number(self, number_type: type[int] | type[float] = float) -> float:
        try:
            value = number_type(self.text())
        except ValueError:
            value = -1
        if not 0 <= value < math.inf:
            noun = "whole number" if number_type is int else "number"
            raise self.error(f"{self.name} takes a {noun} from 0, not {self.text()}.")
        return value

    def task(self) -> TaskName:
        return cast(TaskName, self.choice(_TASKS))

    def label(self, spellings: dict[str, str]) -> str:
        """Data files take labels that differ only in case for one, so here they must be spelled alike."""
        label = self.text().strip()
        if (first := spellings.setdefault(normalize_label(label), label)) != label:
            raise self.error(f"the label {label} is spelled {first} further up. Spell it one way.")
        return label

    def items(self) -> list[YamlNode]:
        """The entries of a list. A lone value is a list of one."""
        nodes = self.node.value if self.is_list else [self.node]
        return [YamlNode(node, self.path, f"an entry of {self.name}" if self.is_list else self.name) for node in nodes]

    def pairs(self) -> list[tuple[YamlNode, YamlNode]]:
        if not self.is_mapping:
            raise self.error(f"{self.name} takes lines of the form `key: value`.")
        pairs: dict[str, tuple[YamlNode, YamlNode]] = {}
        for key_node, node in self.node.value:
            key = YamlNode(key_node, self.path, "a key")
            if (name := key.text()) in pairs:
                raise key.error(f"{name} is given twice. Keep one, or start a new entry with a dash.")
            pairs[name] = key, YamlNode(node, self.path, name)
        return list(pairs.values())

    def fields(self, required: Collection[str], optional: Collection[str] = ()) -> dict[str, YamlNode]:
        known = [*required, *optional]
        pairs = self.pairs()
        for key, value in pairs:
            if value.name not in known:
                hint = did_you_mean(value.name, known) or f" The keys are {', '.join(known)}."
                raise key.error(f"there is no key named {value.name} here.{hint}")
        fields = {value.name: value for _, value in pairs}
        if missing := [name for name in required if name not in fields]:
            raise self.error(f"{self.name} has no {missing[0]}. It needs {' and '.join(required)}.")
        return fields

    def plain(self) -> Any:
        """As dicts, lists and strings."""
        if self.is_mapping:
            return {value.name: value.plain() for _, value in self.pairs()}
        return [item.plain() for item in self.items()] if self.is_list else self.node.value


def read_yaml(name: str | Path) -> YamlNode:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(
            f"There is no file {name}.{did_you_mean(path.name, (p.name for p in path.parent.glob('*.y*ml')))}"
        )
    try:
        with path.open("rb") as file:
            node = yaml.compose(file, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise UserError(
            f"{name} is not valid YAML: {' '.join(str(error).split())}. Patterns, and text with a colon, need single "
            "quotes."
        ) from None
    if not isinstance(node, yaml.MappingNode):
        raise UserError(f"{name} holds neither rules nor a prompt. Give a YAML file that starts as in `task: ner`.")
    return YamlNode(node, path)
