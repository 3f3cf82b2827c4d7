"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake that the user can fix. The message says what, where, and the remedy."""


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"{purpose} needs {error.name}, of the extra finetune-encoders[{extra}]. "
            f"Install it with: pip install 'PATH_TO_FINETUNE[{extra}]'"
        ) from error
