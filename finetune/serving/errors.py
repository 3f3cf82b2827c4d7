"""What a client is told when its request fails, and what the log is told."""

import traceback
from collections.abc import Mapping

from finetune.console import log


class HttpError(Exception):
    """The message goes to the client, and never to a log."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def log_failure(error: BaseException) -> None:
    """The type and the place. An error's message may quote a text, so it is left out."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log(f"A request failed with {type(error).__name__}, at:\n{frames}")
