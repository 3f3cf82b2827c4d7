"""Several files under one URL, named in braces as curl does: https://HOST/train/seq.{in,out}"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from finetune.data.formats.detect import path_rows
from finetune.data.io import display_name, open_bytes
from finetune.data.rows import Context, Row
from finetune.errors import UserError

# Only a file's name may vary, and only by characters that keep its copy inside the temporary folder.
_URL_SET = r"(https?://[^?#]+/)([\w.-]*)\{([\w.,-]+)\}([\w.-]*)(\?.*)?"


def url_set(source: str) -> dict[str, str]:
    """The URL of each file, by its name. Nothing, for a source with no such braces."""
    match = re.fullmatch(_URL_SET, source, re.IGNORECASE)
    if not match:
        return {}
    folder, before, choices, after, query = match.groups("")
    names = (before + choice + after for choice in choices.split(","))
    return {name: folder + name + query for name in names}


def url_set_rows(source: str, context: Context) -> Iterator[Row]:
    """The files are read as one folder, under their addresses."""
    with tempfile.TemporaryDirectory() as folder:
        urls = {Path(folder, name): url for name, url in url_set(source).items()}
        for path, url in urls.items():
            with open_bytes(url) as stream, path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        address = display_name(source).rpartition("/")[0]
        try:
            for row in path_rows(list(urls), context):
                yield row._replace(file=row.file.replace(folder, address))
        except UserError as error:
            raise type(error)(str(error).replace(folder, address)) from None
