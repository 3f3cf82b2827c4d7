"""finetune label select"""

import argparse

from finetune.cli.answering import MODEL_HELP, require_json_lines
from finetune.cli.flags import add_settings
from finetune.cli.label.shared import add_out, model_and_reading, require_free
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.running import Running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pool", metavar="POOL", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--count", type=int, required=True, metavar="N", help="how many items to choose")
    parser.add_argument("--model", help=f"{MODEL_HELP}; without one, the choice is by diversity alone")
    parser.add_argument(
        "--labelled", action="append", default=[], metavar="FILE", help="items not to choose again; may be repeated"
    )
    add_out(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides samples and ties. Default: 0.")
    add_settings(parser, Reading, Running)


def run(arguments: argparse.Namespace) -> None:
    from finetune.workflows.label import select

    if arguments.count < 1 or arguments.seed < 0:
        raise UserError("--count must be at least 1, and --seed at least 0.")
    require_free(arguments.out, arguments, arguments.pool, *arguments.labelled)
    require_json_lines(arguments.out)
    model, reading = model_and_reading(arguments)
    select(arguments.pool, arguments.count, arguments.labelled, model, reading, arguments.seed, arguments.out)
