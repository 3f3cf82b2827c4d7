"""Text for a terminal."""

import os
import re
import sys

_CONTROLS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot drive the terminal."""
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text)


def launched_processes() -> int | None:
    """How many processes a launcher such as torchrun has started, if one has. Known before torch is imported."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else None


def is_main_process() -> bool:
    return (launched_processes() or 1) == 1 or os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    """Report progress on standard error, once however many processes run."""
    if is_main_process():
        print(printable(message), file=sys.stderr, flush=True)
