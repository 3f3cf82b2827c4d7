"""The `finetune` command. Each subcommand is a module with `configure(parser)` and `run(arguments)`."""

import argparse
import importlib
import io
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from finetune.cli.slips import explained
from finetune.console import ignore_broken_pipes, printable, say
from finetune.errors import DISTRIBUTION, UserError
from finetune.settings import nearest

COMMANDS = {
    "train": "Fine-tune an encoder, or train a simpler model, on labelled data.",
    "baselines": "Train every simpler model that fits the task, and compare them.",
    "evaluate": "Score a model on labelled data.",
    "score": "Score predictions against gold.",
    "compare": "Score several models on the same data, with paired differences.",
    "predict": "Label text with a model.",
    "explain": "Show the words and transitions behind a model's answers.",
    "redact": "Replace the spans that a tagger finds with placeholders.",
    "export": "Write a model as ONNX, to run without torch.",
    "push": "Upload a model to the hub.",
    "data": "Check, convert or split labelled data, or measure raters' agreement.",
    "label": "Choose what to label, label by rules or a language model, and review.",
    "doctor": "Try this machine's devices and fast paths, and say what it will use.",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[^\s=]+)", message)
        hint = nearest(unknown[1], self._option_string_actions) if unknown else ""
        raise UserError(f"{message}.{hint} See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    with ignore_broken_pipes():
        return _exit_status([_with_hyphens(word) for word in (sys.argv[1:] if argv is None else argv)])


def _exit_status(argv: list[str]) -> int:
    try:
        try:
            _dispatch(argv)
        finally:
            sys.stdout.flush()  # also after --help, which exits
    except (UserError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)  # from any process, since it may be the only one to fail
        return 2
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    return 0


def _dispatch(argv: list[str]) -> None:
    listing = "\n".join(f"  {name:11}{about}" for name, about in COMMANDS.items())
    top = Parser(prog="finetune", epilog=f"commands:\n{listing}", formatter_class=argparse.RawTextHelpFormatter)
    top.add_argument("command", help="one of the commands below; each has its own --help")
    top.add_argument("--version", action="store_true", help="show the version and exit")
    if argv[:1] == ["--version"]:
        from importlib.metadata import version

        print(f"finetune {version(DISTRIBUTION)}")
        return
    if argv[:1] in ([], ["help"]):
        argv = [*argv[1:], "--help"]
    name = top.parse_args(argv[:1]).command
    if name not in COMMANDS:
        raise UserError(f"There is no command named {name}.{nearest(name, COMMANDS)} See `finetune --help`.")
    command = importlib.import_module(f"finetune.cli.{name}")
    parser = Parser(prog=f"finetune {name}", description=COMMANDS[name], allow_abbrev=False)
    command.configure(parser)
    # Flags may come between MODEL and FILE, which argparse allows only where there are no subcommands.
    arguments = (parser.parse_args if parser._subparsers else parser.parse_intermixed_args)(argv[1:])
    if name not in ("data", "score", "push") and getattr(arguments, "fast_paths", True):
        from finetune.models.neural.fast.memory import keep_few_kernels, keep_freed_memory

        keep_freed_memory()
        if name not in ("train", "baselines", "doctor"):
            keep_few_kernels()
    try:
        command.run(arguments)
    except UserError as error:
        raise explained(error, argv, arguments) from None


def _with_hyphens(word: str) -> str:
    """A flag may be spelled as its recipe key is: --batch_size."""
    return re.sub(r"^--[a-z_-]+(?==|$)", lambda flag: flag[0].replace("_", "-"), word)
