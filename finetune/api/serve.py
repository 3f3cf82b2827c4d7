"""serve."""

from typing import TYPE_CHECKING, Unpack

from finetune.api.command import as_source, command
from finetune.config import InferenceConfig
from finetune.keywords import InferenceKeywords, PathLike

if TYPE_CHECKING:
    from finetune.models.base import Model
    from finetune.serving.server import Server


@command
def serve(
    model: PathLike | Model,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    no_token: bool = False,
    below: float | None = None,
    **settings: Unpack[InferenceKeywords],
) -> Server:
    """Serve a model over HTTP on a thread, and return once it answers. Port 0 picks a free one.

    The server has `url`, `wait()` and `close()`, and is a context manager.
    """
    from finetune.workflows import serve as workflow

    config = InferenceConfig.parse(settings)
    return workflow.serve(as_source(model), config, host=host, port=port, no_token=no_token, below=below)
