"""export and push."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from finetune.api.command import as_source, command, partition_settings, saved_at
from finetune.config import DataConfig, DeviceConfig, InferenceConfig
from finetune.keywords import ExportKeywords, PathLike, ProgressKeyword

if TYPE_CHECKING:
    from finetune.models.base import Model
    from finetune.publishing.files import Upload
    from finetune.workflows.export import Exported


@command
def export(
    model: PathLike | Model, out: PathLike, *, int8: bool = False, data: Any = None, **settings: Unpack[ExportKeywords]
) -> Exported:
    """Write an encoder as ONNX into a new folder, once it agrees with its source on `data` or the run's dev data.

    The result has the `folder`, and the `checks` that were made.
    """
    from finetune.workflows import export as workflow

    reading, device = partition_settings(settings, DataConfig, DeviceConfig)
    config = InferenceConfig.parse(device)
    return workflow.export(saved_at(model), Path(out), config, int8=int8, data=as_source(data), data_config=reading)


@command
def push(
    model: PathLike | Model,
    repo: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    **settings: Unpack[ProgressKeyword],
) -> Upload:
    """Upload a model to the hub, into a private repository unless it is `public`.

    The result has the `files` and the repository's `url`. A dry run contacts nothing, and has no `url`.
    """
    from finetune.publishing import hub

    partition_settings(settings)
    folder = Path(saved_at(model))
    return hub.plan(folder, repo) if dry_run else hub.push(folder, repo, public=public)
