"""finetune push and export"""

import argparse
from dataclasses import fields
from pathlib import Path

from finetune.cli.main import add_settings, given_settings
from finetune.config import DataConfig, DeviceConfig, InferenceConfig
from finetune.console import log, printable


def configure_push(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run's folder, or a model's")
    parser.add_argument("repo", metavar="REPO", help="the repository, as OWNER/NAME; created if it does not exist")
    parser.add_argument("--public", action="store_true", help="create a public repository, or push to one")
    parser.add_argument("--dry-run", action="store_true", help="list the files and their sizes, and send nothing")


def run_push(arguments: argparse.Namespace) -> None:
    from finetune.publishing import hub

    if not arguments.dry_run:
        print(hub.push(arguments.model, arguments.repo, public=arguments.public))
        return
    upload = hub.plan(arguments.model, arguments.repo)
    for name in upload.files:
        print(f"{upload.size(name):>13,}  {printable(name)}")
    if upload.left_out:
        log(f"Not sent: {', '.join(upload.left_out)}")
    log("This was a dry run: the hub was not contacted.")


def configure_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a model's folder or a hub id")
    parser.add_argument("out", metavar="DIR", type=Path, help="a new or empty folder for the export")
    parser.add_argument("--int8", action="store_true", help="a quarter of the size, and faster on a CPU")
    parser.add_argument("--data", metavar="FILE", help="texts to check the export on; unset, a run's dev data")
    names = {field.name for field in fields(DataConfig) + fields(DeviceConfig)} - {"precision"}
    add_settings(parser, DataConfig, DeviceConfig, only=names)


def run_export(arguments: argparse.Namespace) -> None:
    from finetune.workflows.export import export

    data_config = given_settings(arguments, DataConfig)
    config = InferenceConfig.parse(given_settings(arguments, DeviceConfig))
    checked = export(
        arguments.model, arguments.out, config, int8=arguments.int8, data=arguments.data, data_config=data_config
    )
    print(printable("\n".join([*checked, f"The export is in {arguments.out}."])))
