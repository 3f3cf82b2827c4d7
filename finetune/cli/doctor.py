"""finetune doctor"""

import argparse

from finetune.api.doctor import diagnosis_lines
from finetune.cli.main import add_settings, parse_settings
from finetune.config import DeviceConfig


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, DeviceConfig)


def run_doctor(arguments: argparse.Namespace) -> None:
    for line in diagnosis_lines(parse_settings(arguments, DeviceConfig)):
        print(line, flush=True)
