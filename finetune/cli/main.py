"""The `finetune` command. A subcommand NAME is two functions, `configure_NAME(parser)` and `run_NAME(arguments)`."""

import argparse
import ctypes
import dataclasses
import importlib
import io
import os
import platform
import re
import shlex
import signal
import sys
import typing
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NoReturn

from finetune.config import LLMConfig, Settings, Sources, allowed_types, did_you_mean
from finetune.console import ignore_broken_pipes, log, printable
from finetune.errors import DISTRIBUTION, UserError

COMMANDS = {
    "train": "Fine-tune an encoder, or train a baseline model, on labelled data.",
    "tune": "Search for the settings that score best on dev data, and keep the best run.",
    "baselines": "Train every baseline model that fits the task, and compare them.",
    "distil": "Train a small student on a teacher's predictions, and compare the two.",
    "evaluate": "Score a model on labelled data.",
    "score": "Score a file of predictions against gold labels.",
    "compare": "Score several models on the same data, with paired differences.",
    "predict": "Label text with a model.",
    "serve": "Serve a model over HTTP.",
    "explain": "Show the words and transitions behind a model's predictions.",
    "redact": "Replace the spans that a tagger finds with placeholders.",
    "export": "Write a model as ONNX, to run without torch.",
    "push": "Upload a model to the Hugging Face hub.",
    "data": "Check, convert or split labelled data, or measure raters' agreement.",
    "label": "Choose what to label, label by rules or a language model, and review.",
    "doctor": "Test this machine's devices and fast paths, and say what it will use.",
}
# Where a command is not in the module of its own name.
_MODULES = {"tune": "train", "baselines": "train", "redact": "predict", "push": "publish", "export": "publish"}
_MODULES |= {"score": "evaluate", "compare": "evaluate", "explain": "evaluate"}

# The two arguments that are easily swapped: the model, and what follows it.
_SWAPPABLE = {
    "evaluate": ("model", "data"),
    "predict": ("model", "file"),
    "redact": ("model", "file"),
    "export": ("model", "out"),
    "push": ("model", "repo"),
    "label rules": ("rules", "data"),
    "label llm": ("prompt", "data"),
}
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # mallopt's names for them


class _Once(argparse.Action):
    """argparse would keep the last value, and drop the others without a word."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("_given", set())
        if flag and self.dest in given:
            parser.error(f"{flag} takes one value, and is given twice. Leave one out")
        given.add(self.dest)
        setattr(namespace, self.dest, value)


class _OneOrSeveral(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if (earlier := getattr(namespace, self.dest, None)) is not None:
            value = Sources([earlier, value] if isinstance(earlier, str) else [*earlier, value])
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        unknown = re.match(r"unrecognized arguments: (--[^\s=]+)", message)
        hint = did_you_mean(unknown[1], self._option_string_actions) if unknown else ""
        raise UserError(f"{message}.{hint} See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    with ignore_broken_pipes():
        return _exit_status([_with_hyphens(word) for word in (sys.argv[1:] if argv is None else argv)])


def add_action(actions: Any, name: str, run: Callable[..., None], about: str) -> argparse.ArgumentParser:
    """A subcommand of a command, such as `data check`."""
    parser: argparse.ArgumentParser = actions.add_parser(name, help=about, description=about, allow_abbrev=False)
    parser.set_defaults(action=run)
    return parser


def add_settings(parser: argparse.ArgumentParser, *classes: type[Settings], only: Container[str] | None = None) -> None:
    general, llm = parser.add_argument_group("settings"), parser.add_argument_group("settings for a prompt file")
    for field in (field for settings in classes for field in dataclasses.fields(settings)):
        if only is not None and field.name not in only:
            continue
        value_type = allowed_types(field)[0]
        default = "" if field.default in (None, ()) else f" Default: {field.default}."
        options: dict[str, Any] = {"metavar": {int: "N", float: "X"}.get(value_type, "VALUE")}
        if value_type is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif typing.get_origin(value_type) is tuple:
            options["action"] = "append"
        elif value_type is object or field.name == "text_column":
            options["action"] = _OneOrSeveral
        elif typing.get_origin(value_type) is Literal:
            options["metavar"] = "{" + ",".join(typing.get_args(value_type)) + "}"
        about = (field.metadata["about"] + default).replace("%", "%%")
        group = llm if field in dataclasses.fields(LLMConfig) else general
        group.add_argument("--" + field.name.replace("_", "-"), default=argparse.SUPPRESS, help=about, **options)


def given_settings(arguments: argparse.Namespace, settings: type[Settings]) -> dict[str, Any]:
    """The settings that the user typed, and no defaults."""
    names = {field.name for field in dataclasses.fields(settings)}
    return {name: value for name, value in vars(arguments).items() if name in names}


def keywords(arguments: argparse.Namespace, *own: str) -> dict[str, Any]:
    """What was parsed, for the command's function. `own` names what the command line keeps for itself."""
    return {name: value for name, value in vars(arguments).items() if name not in (*own, "json", "action", "_given")}


def parse_settings[S: Settings](arguments: argparse.Namespace, settings: type[S]) -> S:
    return settings.parse(given_settings(arguments, settings))


def _exit_status(argv: list[str]) -> int:
    try:
        try:
            _dispatch(argv)
        finally:
            sys.stdout.flush()  # also after --help, which exits
    except (UserError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)  # from any process, since it may be the only one to fail
        return 2
    except MemoryError:
        print("error: The data does not fit in memory. Give a part of it.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        log("Interrupted.")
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
        raise UserError(f"There is no command named {name}.{did_you_mean(name, COMMANDS)} See `finetune --help`.")
    module = importlib.import_module(f"finetune.cli.{_MODULES.get(name, name)}")
    parser = Parser(prog=f"finetune {name}", description=COMMANDS[name], allow_abbrev=False)
    getattr(module, f"configure_{name}")(parser)
    # Flags may come between MODEL and FILE, which argparse allows only where there are no subcommands.
    arguments = (parser.parse_args if parser._subparsers else parser.parse_intermixed_args)(argv[1:])
    if name not in ("data", "score", "push") and getattr(arguments, "fast_paths", True):
        keep_freed_memory()
        if name not in ("train", "tune", "baselines", "distil", "doctor"):
            limit_kernel_cache()
    try:
        getattr(module, f"run_{name}")(arguments)
    except UserError as error:
        raise _with_usage_hint(error, argv, arguments) from None


def _with_hyphens(word: str) -> str:
    """A flag may be spelled as its recipe key is: --batch_size."""
    return re.sub(r"^--[a-z_-]+(?==|$)", lambda flag: flag[0].replace("_", "-"), word)


def _with_usage_hint(error: UserError, words: list[str], arguments: argparse.Namespace) -> UserError:
    """`words` are those after `finetune`."""
    command = words[0] if words[0] in _SWAPPABLE else " ".join(words[:2])
    if command in _SWAPPABLE:
        first, second = (str(getattr(arguments, name) or "") for name in _SWAPPABLE[command])
        if _is_model(second) and not _is_model(first):
            return UserError(f"The model comes first: finetune {command} {shlex.join([second, first])}")
        if command == "predict" and " " in second and f"no file or folder {second}" in str(error):
            return UserError(f"{error} To label those words, give --text {shlex.quote(second)}.")
    if words[0] == "score" and _is_model(arguments.gold):
        return UserError(f"{arguments.gold} is a model. To score it, give: finetune evaluate MODEL DATA")
    return error


def _is_model(name: str) -> bool:
    """As far as a glance shows. An export is not counted, since an earlier one may be what `export` was refused for."""
    folders = (Path(name), Path(name, "model")) if name else ()
    is_saved = any((folder / "config.json").is_file() and not (folder / "model.onnx").exists() for folder in folders)
    return is_saved or name.lower().endswith((".yaml", ".yml"))


@contextmanager
def interrupted_by_sigterm() -> Iterator[None]:
    """As by Ctrl-C, so that the command can clean up."""
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)


def keep_freed_memory() -> None:
    """glibc hands each batch's memory back to the system, and faulting it in again costs a tenth of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)


def limit_kernel_cache() -> None:
    """oneDNN keeps a kernel for each shape that it meets, so memory would grow with the length of a stream.

    It reads these at its first product. Training meets the same shapes again and again, and is left the default.
    """
    for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(capacity, "128")
