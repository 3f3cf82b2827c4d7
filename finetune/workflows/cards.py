"""What a run tells its model card."""

import dataclasses
from pathlib import Path

from finetune.config import PARTS, Recipe
from finetune.data.types import Corpus
from finetune.metrics.report import Report
from finetune.models.fetch import Fetched
from finetune.models.metadata import read_facts
from finetune.models.relevance import unused_settings
from finetune.publishing.files import training_vocabulary
from finetune.publishing.model_card import CardFacts
from finetune.reading import Reading
from finetune.workflows.provenance import INCIDENTAL


def card_facts(
    folder: Path, recipe: Recipe, encoder: Fetched | None, corpus: Corpus, scores: dict[str, Report]
) -> CardFacts:
    facts = read_facts(folder)
    assert facts
    private = {*INCIDENTAL, *PARTS, "model", "sentence_encoder", *unused_settings(recipe.model)}
    private |= {field.name for field in dataclasses.fields(Reading)}
    return CardFacts(
        task=corpus.task,
        labels=facts.task.labels,
        base_model=encoder.hub_id if encoder else None,
        pairs=corpus.examples[0].pair is not None,
        crf=facts.crf,
        scheme=getattr(facts.task, "scheme", None),
        window=facts.sizes.window if facts.sizes else None,
        examples=len(corpus.examples),
        settings={key: value for key, value in vars(recipe).items() if key not in private and value is not None},
        scores=scores,
        on_sample=recipe.sample,
        kind=facts.kind,
        has_vocabulary=bool(training_vocabulary(folder)),
    )
