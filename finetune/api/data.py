"""data check, convert, split and agreement."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from finetune.api.command import as_names, as_source, command, partition_settings, source_list
from finetune.config import DataConfig, Split, SplitConfig
from finetune.display import Table
from finetune.errors import UserError
from finetune.keywords import DataKeywords, PathLike, SplitKeywords

if TYPE_CHECKING:
    from finetune.data.tag_schemes import Scheme
    from finetune.data.validate import Summary
    from finetune.workflows.agreement import Agreement
    from finetune.workflows.data import SplitSummary


@command
def data_check(data: Any, **settings: Unpack[DataKeywords]) -> Table[Summary]:
    """Count what labelled data holds, and say what is wrong with it: a summary for each file or split.

    `data` is one source, or a list of paths, which are also checked against each other.
    """
    from finetune.data.validate import check

    return Table(check(source_list(data), DataConfig.parse(settings)))


@command
def data_convert(
    data: Any,
    out: PathLike,
    *,
    format: Literal["conll", "jsonl", "csv", "tsv", "label-studio"] | None = None,
    scheme: Scheme = "bio",
    part: Split | None = None,
    overwrite: bool = False,
    **settings: Unpack[DataKeywords],
) -> Path:
    """Write labelled data in the format that `out` ends in, and give that path."""
    from finetune.workflows.data import convert

    convert(as_source(data), Path(out), DataConfig.parse(settings), format, scheme, part, overwrite)
    return Path(out)


@command
def data_split(data: PathLike, *, out: PathLike, **settings: Unpack[SplitKeywords]) -> SplitSummary:
    """Write a file's rows as train, dev and test parts, with duplicates on one side. Gives what each part holds."""
    from finetune.workflows.data import split

    if not isinstance(data, str | os.PathLike):
        raise UserError("data_split cuts a file, and keeps its format. Write the data to one with data_convert first.")
    reading, splitting = partition_settings(settings, DataConfig, SplitConfig)
    return split(os.fspath(data), Path(out), DataConfig.parse(reading), SplitConfig.parse(splitting))


@command
def data_agreement(
    files: PathLike | Sequence[PathLike], *, raters: str | Sequence[str] = (), **settings: Unpack[DataKeywords]
) -> Agreement:
    """Measure how well raters agree: from a file for each, or from one file with the columns `raters`."""
    from finetune.workflows.agreement import agreement

    return agreement(as_names(files), DataConfig.parse(settings), ",".join(as_names(raters)) or None)
