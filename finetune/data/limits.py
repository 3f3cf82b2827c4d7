"""Sizes past which input is refused. Each lies well above real use."""

from finetune.errors import UserError

MAX_EXAMPLE_CHARACTERS = 5_000_000
MAX_LINE_CHARACTERS = 50_000_000  # an example with its annotations and escapes
MAX_JSON_FILE_CHARACTERS = 500_000_000  # a .json file is parsed whole; JSONL has no such limit
MAX_JSON_DEPTH = 100
MAX_LABELS = 50_000
MAX_LABEL_CHARACTERS = 1_000
MAX_COLUMNS = 20_000


def require_few_columns(count: int, file: str) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{file} has more than {MAX_COLUMNS:,} columns. Keep those of the texts and labels.")
