"""finetune push MODEL REPO"""

import argparse
from pathlib import Path

from finetune.console import printable, say
from finetune.publishing import hub


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run's folder, or a model's")
    parser.add_argument("repo", metavar="REPO", help="the repository, as OWNER/NAME; created if it does not exist")
    parser.add_argument("--public", action="store_true", help="create a public repository, or push to one")
    parser.add_argument("--dry-run", action="store_true", help="list the files and their sizes, and send nothing")


def run(arguments: argparse.Namespace) -> None:
    if not arguments.dry_run:
        print(hub.push(arguments.model, arguments.repo, public=arguments.public))
        return
    upload = hub.plan(arguments.model, arguments.repo)
    for name in upload.files:
        print(f"{upload.size(name):>13,}  {printable(name)}")
    if upload.left_out:
        say(f"Not sent: {', '.join(upload.left_out)}")
    say("This was a dry run: the hub was not contacted.")
