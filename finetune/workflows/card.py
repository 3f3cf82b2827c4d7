"""What a run tells its model card."""

from pathlib import Path

from finetune.config import (
    Recipe,
)
from finetune.data.store import values_of
from finetune.data.types import Corpus, machine_source
from finetune.metrics.report import Report
from finetune.models.loading import Fetched
from finetune.models.metadata import read_metadata, training_vocabulary
from finetune.publishing.model_card import CardData
from finetune.publishing.report.error_analysis import Evaluation
from finetune.workflows.settings import public_settings


def card_data(
    folder: Path,
    recipe: Recipe,
    encoder: Fetched | None,
    corpus: Corpus,
    evaluations: dict[str, Evaluation],
    unseen: dict[str, Report],
) -> CardData:
    metadata = read_metadata(folder)
    assert metadata
    scored = {split: [answer.example for answer in own.answers] for split, own in evaluations.items()}
    sources = {split: values_of(own, machine_source) for split, own in ({"train": corpus.examples} | scored).items()}
    return CardData(
        task=corpus.task,
        labels=getattr(metadata.task, "types", metadata.task.labels),
        intents=getattr(metadata.task, "intents", ()),
        base_model=encoder.hub_id if encoder else None,
        pairs=bool(getattr(metadata.task, "pairs", False)),
        crf=metadata.crf,
        scheme=getattr(metadata.task, "scheme", None),
        window=metadata.window_config.window if metadata.window_config else None,
        examples=len(corpus.examples),
        settings=public_settings(recipe),
        scores={split: evaluation.report for split, evaluation in evaluations.items()},
        machine_labels={split: sum(map(bool, own)) for split, own in sources.items()},
        unseen=unseen,
        on_sample=recipe.sample,
        kind=metadata.kind,
        has_vocabulary=bool(training_vocabulary(metadata.kind, metadata.task.name)),
    )
