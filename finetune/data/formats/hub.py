"""Data sets on the hub, named as OWNER/NAME or OWNER/NAME:SPLIT."""

import re
from pathlib import Path
from typing import Any

from finetune.errors import UserError
from finetune.reading import Reading

_FILE_SUFFIX = r"\.(csv|tsv|txt|jsonl?|ndjson|conllu?|bio|iob2?|parquet|xlsx?|gz|ya?ml)$"


def is_hub_id(source: str) -> bool:
    """Whether a name that is no path could be a data set's, and is not just a mistyped file's."""
    name = source.partition(":")[0]
    is_local = "/" in name and Path(name).parent.is_dir()
    is_shaped = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(:[^/].*)?", source, re.ASCII)
    return bool(is_shaped) and not is_local and not re.search(_FILE_SUFFIX, name, re.IGNORECASE)


def load_from_hub(source: str, reading: Reading) -> Any:
    """A Dataset where the id names a split, or else a DatasetDict."""
    from datasets import load_dataset

    name, _, split = source.partition(":")
    try:
        return load_dataset(name, reading.data_config, split=split or None, revision=reading.data_revision)
    except Exception as error:  # datasets has no common type for a wrong name, a refusal and a lost connection
        if "scripts are no longer supported" in str(error):
            raise UserError(
                f"The data set {name} is built by a script, which the datasets library no longer runs. Try the hub's"
                " converted copy, with --data-revision refs/convert/parquet."
            ) from None
        raise UserError(
            f"There is no file or folder {source}, and it did not load as a hub data set: {error}\n"
            "Check the name, --data-config and --data-revision; a private data set needs `hf auth login`."
        ) from None
