"""finetune label llm"""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from finetune.cli.answering import require_apart, require_json_lines
from finetune.cli.flags import add_settings, given_settings
from finetune.cli.label.shared import add_pool
from finetune.console import say
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.running import Prompting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT.yaml", help="the model, the guidelines, the labels and some examples")
    add_pool(parser)
    add_settings(parser, Prompting, Reading)


def run(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from finetune.labelling.llm.model import PromptedModel
    from finetune.labelling.llm.prompt import read_prompt
    from finetune.labelling.yaml_file import read_written
    from finetune.workflows.machine_labels import read_pool
    from finetune.workflows.outputs import require_kept, require_replaceable, write_records

    settings = Prompting.parse(given_settings(arguments, Prompting))
    require_json_lines(arguments.out)
    require_apart(arguments.out, "--out", [arguments.prompt, arguments.file, *vars(arguments).get("labels", ())], [])
    if arguments.json and not arguments.out:
        raise UserError("--json prints the report, so the labels need a file. Give --out.")
    model = PromptedModel(read_prompt(read_written(arguments.prompt), settings.llm_model), settings)
    if arguments.out:  # where there are answers already, it may be the file of a run that is being resumed
        require_replaceable(arguments.out, arguments.overwrite or bool(model.journal.answers))
    pool = read_pool(arguments.file, model, given_settings(arguments, Reading), arguments.relabel)

    def label(examples: Sequence[Example]) -> Iterator[Prediction]:
        with closing(model.up_to_the_cap(examples)) as answers:
            yield from tqdm(answers, total=len(examples), unit="text", leave=False, disable=None)

    records: Iterable[dict[str, Any]] = pool.labelled(label)
    if arguments.out and not arguments.overwrite and arguments.out.expanduser().is_file():
        records = list(records)
        require_kept(arguments.out.expanduser(), records)
    write_records(records, arguments.out)
    say(model.account.summary(model.endpoint.requests))
    if model.account.outcomes["not_asked"] or model.account.outcomes["failed"]:
        say("The same command again asks only for what is missing.")
    if arguments.json:
        print(json.dumps(model.account.to_json(model.endpoint.requests), indent=2))
