"""The one error that users are meant to see."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

DISTRIBUTION = "finetune-encoders"


class UserError(Exception):
    """A mistake that the user can fix. The message says what, where, and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of our stack."""
        flag = re.search(r"(?<!\S)--([a-z][a-z-]+)", str(self))
        note = [f"In Python, a flag is a keyword: {flag[0]} is {flag[1].replace('-', '_')}=..."] if flag else []
        return [f"UserError: {self}", *note]


class Diverged(UserError):
    """A loss or a score is not finite."""


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        # The libraries are named, since an index does not hold this project, and the user may not hold its source.
        command = shlex.join([sys.executable, "-m", "pip", "install", *(_requirements(extra) or [str(error.name)])])
        raise UserError(
            f"{purpose} needs {error.name}, of the extra {DISTRIBUTION}[{extra}]. Install it with: {command}"
        ) from error


def _requirements(extra: str) -> list[str]:
    from importlib.metadata import distributions

    lines = (line.partition(";") for found in distributions(name=DISTRIBUTION) for line in found.requires or ())
    return sorted({name.strip() for name, _, marker in lines if re.search(f"""extra == ['"]{extra}['"]""", marker)})


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA has an error of its own for it. MPS and the CPU say it in words."""
    words = re.search("out of memory|allocate memory|invalid buffer size", str(error), re.IGNORECASE)
    return bool(words) or type(error).__name__ in ("OutOfMemoryError", "MemoryError")
