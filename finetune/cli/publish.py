"""finetune push and export"""

import argparse
from dataclasses import fields
from pathlib import Path

from finetune.api.publish import export, push
from finetune.cli.main import add_settings, keywords
from finetune.config import DataConfig, DeviceConfig
from finetune.console import log, printable


def configure_push(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run's folder, or a model's")
    parser.add_argument("repo", metavar="REPO", help="the repository, as OWNER/NAME; created if it does not exist")
    parser.add_argument("--public", action="store_true", help="create a public repository, or push to one")
    parser.add_argument("--dry-run", action="store_true", help="list the files and their sizes, and send nothing")


def run_push(arguments: argparse.Namespace) -> None:
    upload = push(**keywords(arguments))
    if upload.url:
        print(upload.url)
        return
    for name in upload.files:
        print(f"{upload.size(name):>13,}  {printable(name)}")
    if upload.left_out:
        log(f"Not sent: {', '.join(upload.left_out)}")
    log("This was a dry run: the hub was not contacted.")


def configure_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a model's folder or a hub id")
    parser.add_argument("out", metavar="DIR", type=Path, help="a new or empty folder for the export")
    parser.add_argument("--int8", action="store_true", help="a quarter of the size, and faster on a CPU")
    parser.add_argument("--data", metavar="FILE", help="texts to check the export on; by default, a run's dev data")
    names = {field.name for field in fields(DataConfig) + fields(DeviceConfig)} - {"precision"}
    add_settings(parser, DataConfig, DeviceConfig, only=names)


def run_export(arguments: argparse.Namespace) -> None:
    print(printable(repr(export(**keywords(arguments)))))
