"""The manual's reference pages for the settings, the commands and the Python API, as Markdown."""

import argparse
import ast
import dataclasses
import importlib
import re
from pathlib import Path

import finetune
from finetune import config
from finetune.cli.main import _MODULES, COMMANDS, Parser

PACKAGE = Path(finetune.__file__).parent
NOTICE = "<!-- `make generate` writes this page from the code. -->"
SETTINGS = {
    "Reading data": config.DataConfig,
    "Devices": config.DeviceConfig,
    "Training": config.Recipe,
    "Prompt files": config.LLMConfig,
    "Splitting": config.SplitConfig,
}
# What the functions take and return, by file. They are read and not imported, since some need an extra.
CLASSES = {
    "models/base.py": ["Model", "RunResult"],
    "data/types.py": ["Prediction", "PredictedSpan"],
    "metrics/report.py": ["Report", "LabelScore", "Interval", "Confusion", "CoveragePoint", "PrecisionRecallPoint"],
    "metrics/decision.py": ["Decision"],
    "metrics/comparison.py": ["RankedModel", "Difference", "Cost"],
    "workflows/baselines.py": ["BaselineResults"],
    "workflows/tune.py": ["Tuned"],
    "workflows/distil.py": ["Distilled"],
    "workflows/export.py": ["Exported"],
    "data/validate.py": ["Summary"],
    "workflows/data.py": ["SplitSummary"],
    "workflows/agreement.py": ["Agreement"],
    "api/predict.py": ["Written", "Redaction"],
    "serving/server.py": ["Server"],
    "console.py": ["Progress"],
    "errors.py": ["UserError"],
    "integrations/sklearn.py": ["TextClassifier", "TextRegressor"],
}
# The classes whose other members are for the package itself.
MEMBERS = {
    "Model": {"run", "task", "labels", "predict", "evaluate", "inputs", "with_certainty", "typed", "by_reference"}
}
INTERNAL = {f"Report.{name}" for name in ("resampled", "headline_name", "shown_figures", "present_labels", "summary")}


def page(title, *blocks):
    return "\n\n".join([f"# {title}", NOTICE, *filter(None, blocks)]) + "\n"


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]) if rows else ""


def own_fields(settings):
    inherited = {name for base in settings.__bases__ for name in base.__dataclass_fields__}
    return [field for field in dataclasses.fields(settings) if field.name not in inherited]


def setting_row(field):
    default = "" if field.default in (None, ()) else f"`{field.default}`"
    takes = " or ".join(
        "data" if kind is object else config._describe_type(kind) for kind in config.allowed_types(field)
    )
    bounds = [
        f", {word} {field.metadata[key]}"
        for key, word in (("min", "from"), ("max", "up to"))
        if field.metadata[key] is not None
    ]
    return [f"`{field.name}`", default, field.metadata["about"], takes + "".join(bounds)]


def settings_page():
    blocks = [
        "Each setting is a flag (`--batch-size 32`, `--crf`, `--no-crf`) and a Python keyword.\n"
        "Those of the first three tables are also keys of a [recipe](training.md#recipes).\n"
        "[Commands](commands.md) says which each command takes."
    ]
    for title, settings in SETTINGS.items():
        rows = [setting_row(field) for field in own_fields(settings)]
        blocks += [f"## {title}", table(["Setting", "Default", "Meaning", "Takes"], rows)]
    return page("Settings", *blocks)


def parsers():
    """That of each command, or of each of its actions."""
    for name, about in COMMANDS.items():
        parser = Parser(prog=f"finetune {name}", description=about)
        getattr(importlib.import_module(f"finetune.cli.{_MODULES.get(name, name)}"), f"configure_{name}")(parser)
        yield from parser._subparsers._group_actions[0].choices.values() if parser._subparsers else [parser]


def spelling(action):
    if not action.option_strings:
        return f"[{action.metavar}]" if action.nargs == "?" else action.metavar + "..." * (action.nargs == "+")
    flags = ", ".join(action.option_strings)
    if action.nargs == 0:
        return flags
    return (
        f"{flags} {'{' + ','.join(action.choices) + '}' if action.choices else action.metavar or action.dest.upper()}"
    )


def settings_taken(names):
    """A link for each whole table of settings, and then the other flags."""
    taken = []
    for title, settings in SETTINGS.items():
        group = [field.name for field in own_fields(settings)]
        if set(group) <= set(names):
            taken.append(f"[{title.lower()}](settings.md#{title.lower().replace(' ', '-')})")
            names = [name for name in names if name not in group]
    taken += [f"`--{name.replace('_', '-')}`" for name in names]
    return f"[Settings](settings.md): {', '.join(taken)}." if taken else ""


def command_blocks(parser):
    groups = [group for group in parser._action_groups if group.title.startswith("settings")]
    settings = [action for group in groups for action in group._group_actions]
    own = [action for action in parser._actions[1:] if action not in settings and action.help != argparse.SUPPRESS]
    needed = [action for action in own if not action.option_strings] + [
        a for a in own if a.option_strings and a.required
    ]
    return [
        f"## {parser.prog.removeprefix('finetune ')}",
        parser.description,
        f"```text\n{' '.join([parser.prog, *map(spelling, needed), '[options]'])}\n```",
        table(["Argument", "Meaning"], [[f"`{spelling(action)}`", action.help] for action in own]),
        settings_taken([action.dest for action in settings]),
    ]


def commands_page():
    about = (
        "Results go to standard output, and progress to standard error. A mistake in the input or the settings exits\n"
        "with status 2. No command writes over its own input."
    )
    return page("Commands", about, *(block for parser in parsers() for block in command_blocks(parser)))


def definition(file, name):
    """The last of that name, which follows any overloads, with the lines of its file."""
    source = (PACKAGE / file).read_text(encoding="utf-8")
    return [node for node in ast.parse(source).body if getattr(node, "name", None) == name][-1], source.splitlines()


def signature(function, name):
    """One line, or a line for each parameter."""
    parameters = re.split(r", (?![^\[(]*[\])])", ast.unparse(function.args).replace("=", " = "))
    parameters = [parameter for parameter in parameters if parameter != "self"]
    returns = f" -> {ast.unparse(function.returns)}"
    line = f"{name}({', '.join(parameters)}){returns}"
    lines = [line] if len(line) <= 100 else [f"{name}(", *(f"    {one}," for one in parameters), f"){returns}"]
    return "\n".join(["```python", *lines, "```"])


def docstring(node):
    """With its `Args:` as a list."""
    text = re.sub(r"\n {8}", " ", ast.get_docstring(node) or "")
    text = re.sub(r"^Returns:\n +(.)", lambda found: f"Returns {found[1].lower()}", text, flags=re.MULTILINE)
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text.replace("Args:\n", ""), flags=re.MULTILINE)
    return re.sub(r"^ +", "", text, flags=re.MULTILINE)


def function_blocks(file, name, prefix):
    function, _ = definition(file, name)
    return [f"### {prefix}{name}", signature(function, name), docstring(function)]


def class_blocks(file, name):
    node, lines = definition(file, name)
    fields, methods = [], []
    for member in node.body:
        own = member.target.id if isinstance(member, ast.AnnAssign) else getattr(member, "name", "_")
        if own.startswith("_") or f"{name}.{own}" in INTERNAL or own not in MEMBERS.get(name, [own]):
            continue
        if isinstance(member, ast.AnnAssign):
            fields.append((own, member.annotation, lines[member.lineno - 1].partition("  # ")[2]))
        elif "property" in map(ast.unparse, member.decorator_list):
            fields.append((own, member.returns, docstring(member).replace("\n", " ")))
        else:
            methods += [signature(member, f"{name}.{own}"), docstring(member)]
    listed = [f"- `{own}: {ast.unparse(kind)}`{about and ': ' + about}" for own, kind, about in fields]
    return [f"### {name}", docstring(node), "\n".join(listed), *methods]


def python_page():
    blocks = [
        "`**settings` are the [settings](settings.md) of the function's [command](commands.md), and `progress`:\n"
        "False for silence, or a function that gets each [`Progress`](#progress).\n"
        "Results that are tables have `to_frame()`. [Python](../python.md) has examples.",
        "## Functions",
    ]
    for name in filter(str.islower, finetune.__all__):
        file = getattr(finetune, name).__module__.removeprefix("finetune.").replace(".", "/") + ".py"
        blocks += function_blocks(file, name, "finetune.")
    blocks += [*function_blocks("integrations/ray.py", "predict", "finetune.integrations.ray."), "## Classes"]
    blocks += [block for file, names in CLASSES.items() for name in names for block in class_blocks(file, name)]
    return page("Python API", *blocks)
