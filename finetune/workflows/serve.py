"""Serving a model over HTTP."""

import threading
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetune.config import InferenceConfig
from finetune.console import log
from finetune.data.types import SOURCE
from finetune.errors import UserError, needing_extra
from finetune.labelling.llm.model import PromptedModel
from finetune.models.base import Model, is_answered
from finetune.workflows.predict import abstaining, as_row, load_named

if TYPE_CHECKING:
    from finetune.serving.answers import Answer
    from finetune.serving.server import Server


def serve(
    model: Model | str | Path,
    config: InferenceConfig | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    no_token: bool = False,
    below: float | None = None,
) -> Server:
    """Start a server, and return once it answers. `config` is for a model that is given by name."""
    if isinstance(model, Model) and config not in (None, InferenceConfig()):
        raise UserError("The model is loaded already, so settings cannot change it. Give them where it is loaded.")
    with needing_extra("serve", "Serving"):
        from finetune.serving.app import Service, create_app
        from finetune.serving.server import Server, bind

    listener, access = bind(host, port, no_token)  # first, since a model may take long to load
    try:
        config = config or InferenceConfig()
        model = load_named(model, config, None) if isinstance(model, Model) else _load_on_a_thread(str(model), config)
        model.check_below(below)
        if isinstance(model, PromptedModel):
            model.withhold_replies()  # they may quote a text
        service = Service(model, below, partial(_record, model))
        server = Server(create_app(service, access), listener, on_stop=service.batcher.close)
    except BaseException:
        listener.close()
        raise
    reach = "" if access.is_loopback else f", and to other machines on {host}"
    log(f"Serving at {server.url}{reach}, with {'a' if access.token else 'no'} token.")
    return server


def _load_on_a_thread(name: str, config: InferenceConfig) -> Model:
    """OpenMP keeps a pool for each live thread that has run torch, and with two pools every operation is slower."""
    loaded: Future[Model] = Future()

    def load() -> None:
        try:
            loaded.set_result(load_named(name, config, None))
        except BaseException as error:
            loaded.set_exception(error)

    # A daemon, so that Ctrl+C need not wait for a download.
    threading.Thread(target=copy_context().run, args=(load,), daemon=True).start()
    return loaded.result()


def _record(model: Model, answer: Answer, top_k: int | None) -> dict[str, Any]:
    prediction, origin = answer.prediction, {SOURCE: model.source} if is_answered(answer.prediction) else {}
    if answer.certainty is not None:  # the server has abstained already, where it had to
        prediction, origin = abstaining(prediction, answer.certainty, 0, model.source)
    return as_row(answer.example, model.typed(prediction), top_k, origin)
