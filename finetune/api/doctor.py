"""doctor."""

import getpass
import io
import re
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from typing import Unpack

from finetune.api.command import command
from finetune.config import DeviceConfig
from finetune.console import printable, reporting_to
from finetune.errors import UserError, first_line
from finetune.keywords import DeviceKeywords


class Diagnosis(list[str]):
    """The lines of the report. They name no path, user or token."""

    def __repr__(self) -> str:
        return "\n".join(self)


@command
def doctor(**settings: Unpack[DeviceKeywords]) -> Diagnosis:
    """Try this machine's devices and fast paths, and say what training will use. It raises where that cannot work."""
    return Diagnosis(diagnosis_lines(DeviceConfig.parse(settings)))


def diagnosis_lines(settings: DeviceConfig) -> Iterator[str]:
    """Each as soon as it is known."""
    try:
        with redirect_stderr(io.StringIO()), reporting_to(False):  # progress and warnings name folders
            from finetune.workflows.doctor import diagnose

            yield from (printable(_anonymize(line)) for line in diagnose(settings))
    except Exception as error:  # whatever it is, a traceback would show the user's paths
        cause = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"Training would not work here. {cause}{_anonymize(first_line(error))}") from None


def _anonymize(text: str) -> str:
    """Libraries' errors quote paths and addresses, and those hold names and tokens."""
    text = re.sub(r"""(['"])[^'"]*[/\\][^'"]*\1|[^\s('"]*[/\\][^\s)'"]*""", "PATH", text)
    text = re.sub(r"\b(hf_|sk-)[\w-]{16,}", "TOKEN", text)
    with suppress(KeyError, OSError):  # a container's user may have no name
        text = re.sub(rf"\b{re.escape(getpass.getuser())}\b", "USER", text)
    return text
