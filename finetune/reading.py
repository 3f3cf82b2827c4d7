"""The settings of every command that reads data."""

from dataclasses import dataclass
from typing import Literal

from finetune.settings import Settings, setting

TaskName = Literal["classification", "multilabel", "regression", "ner", "pos"]


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    task: TaskName | None = setting(None, "What the labels are. Inferred where the data leaves no doubt.")
    text_column: int | str | None = setting(None, "The column of texts or words: a name, or a number from 1.", least=1)
    pair_column: int | str | None = setting(None, "The column of second texts, for pairs.", least=1)
    label_column: int | str | None = setting(None, "The column of labels, tags or spans.", least=1)
    encoding: str = setting("utf-8", "The encoding of text files.")
    header: bool | None = setting(None, "Whether a table's first row names its columns. Inferred by default.")
    labels: tuple[str, ...] = setting((), "The names of labels numbered from 0: a file, or a list with commas.")
    data_config: str | None = setting(None, "The configuration of a hub data set.")
    data_revision: str | None = setting(None, "The branch, tag or commit of a hub data set.")

    @property
    def names_a_column(self) -> bool:
        return (self.text_column, self.pair_column, self.label_column) != (None, None, None)
