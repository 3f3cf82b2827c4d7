"""finetune doctor"""

import argparse
import getpass
import io
import re
from contextlib import redirect_stderr, suppress

from finetune.cli.main import add_settings, parse_settings
from finetune.config import DeviceConfig
from finetune.console import printable
from finetune.errors import UserError, first_line


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, DeviceConfig)


def run_doctor(arguments: argparse.Namespace) -> None:
    settings = parse_settings(arguments, DeviceConfig)
    try:
        with redirect_stderr(io.StringIO()):  # progress and warnings name folders
            from finetune.workflows.doctor import diagnose

            for line in diagnose(settings):
                print(printable(_anonymize(line)), flush=True)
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
