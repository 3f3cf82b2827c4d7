"""finetune serve."""

import argparse
import signal
from contextlib import ExitStack, suppress

from finetune.api.serve import serve
from finetune.cli.main import add_settings, keywords
from finetune.cli.predict import MODEL_HELP
from finetune.config import InferenceConfig
from finetune.console import log


def configure_serve(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    about = "the address to listen on; any but loopback needs a token in FINETUNE_TOKEN. Default: 127.0.0.1."
    add("--host", default="127.0.0.1", metavar="H", help=about)
    add("--port", type=int, default=8000, metavar="P", help="0 picks a free one. Default: 8000.")
    add("--no-token", action="store_true", help="let anyone who can reach the host call the model")
    add("--below", type=float, metavar="P", help="abstain on an item whose certainty is below P, 0 to 1")
    add_settings(parser, InferenceConfig)


def run_serve(arguments: argparse.Namespace) -> None:
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        with suppress(KeyboardInterrupt):
            stack.enter_context(serve(**keywords(arguments))).wait()
        log("Stopping, once the requests in flight are answered.")
