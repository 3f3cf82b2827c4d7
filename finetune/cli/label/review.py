"""finetune label review"""

import argparse

from finetune.cli.answering import require_json_lines
from finetune.cli.flags import add_settings
from finetune.cli.label.shared import add_out, model_and_reading, require_free
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.running import Running

_SENDING, _MERGING = ("count", "below", "all"), ("all_checked", "new_labels", "reviewed_only", "merge_encoding")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="items, with or without labels, in any format that train reads")
    add_out(parser, "NAME.xlsx, NAME.csv or Label Studio's NAME.json; to merge, NAME.jsonl")
    parser.add_argument("--model", help="a model that suggests the missing labels and ranks the others")

    sending = parser.add_argument_group("sending items out")
    sending.add_argument("--count", type=int, metavar="N", help="only the N least sure")
    sending.add_argument("--below", type=float, metavar="P", help="only those with a certainty below P")
    sending.add_argument("--all", action="store_true", help="also those that a person has labelled")

    merging = parser.add_argument_group("merging corrections back")
    merging.add_argument("--merge", metavar="REVIEWED", help="the corrected sheet, or Label Studio's JSON export")
    merging.add_argument("--all-checked", action="store_true", help="a person read every row, marked or not")
    merging.add_argument("--new-labels", action="store_true", help="accept labels that were not known before")
    merging.add_argument("--reviewed-only", action="store_true", help="write only the items that a person labelled")
    merging.add_argument("--merge-encoding", metavar="NAME", help="the encoding of a corrected CSV, if not UTF-8")
    add_settings(parser, Reading, Running)


def run(arguments: argparse.Namespace) -> None:
    from finetune.workflows import review

    _check_flags(arguments)
    _check_out(arguments)
    model, reading = model_and_reading(arguments)
    if arguments.merge:
        choices = arguments.merge_encoding or "utf-8", arguments.all_checked, arguments.new_labels
        corrections = review.Corrections(arguments.merge, *choices)
        review.take_back(arguments.file, corrections, arguments.out, reading, model, arguments.reviewed_only)
    else:
        wanted = review.Wanted(arguments.count, arguments.below, arguments.all)
        review.send(arguments.file, arguments.out, reading, model, wanted)


def _check_flags(arguments: argparse.Namespace) -> None:
    for name in _SENDING if arguments.merge else _MERGING:
        if getattr(arguments, name):
            remedy = "does not go with --merge. Leave it out" if arguments.merge else "needs --merge REVIEWED"
            raise UserError(f"--{name.replace('_', '-')} {remedy}.")
    if arguments.count is not None and arguments.count < 1:
        raise UserError("--count must be at least 1.")
    if arguments.below is not None and not 0 < arguments.below <= 1:
        raise UserError("--below is a probability. Give one above 0 and at most 1, such as 0.8.")


def _check_out(arguments: argparse.Namespace) -> None:
    from finetune.workflows import review

    out = arguments.out
    if not arguments.merge and (out is None or out.suffix.lower() not in review.WRITERS):
        raise UserError("Give --out NAME.xlsx or NAME.csv for a spreadsheet, or NAME.json for Label Studio.")
    for path in [out] if arguments.merge else [out, review.config_beside(out)]:
        require_free(path, arguments, arguments.file, arguments.merge)
    if arguments.merge:
        require_json_lines(out)
