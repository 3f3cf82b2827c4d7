"""An earlier run's own answers, which stand in for the labels that the new data lacks."""

from dataclasses import replace
from pathlib import Path

from finetune.config import InferenceConfig, Recipe
from finetune.console import log
from finetune.data.types import Corpus, Example, Prediction, Span, listing
from finetune.models.loading import load_model
from finetune.models.metadata import read_metadata
from finetune.tasks.ner import Ner


def with_earlier_answers(corpus: Corpus, folder: Path, recipe: Recipe) -> Corpus:
    """The training data, also marked with the span types that the run in `folder` knows and that no file marks."""
    earlier = read_metadata(folder)
    if not (earlier and earlier.window_config and isinstance(earlier.task, Ner) and earlier.task.name == corpus.task):
        return corpus
    marked = {span.label.casefold() for example in corpus.examples for span in example.spans or ()}
    lacking = [name for name in earlier.task.types if name.casefold() not in marked]
    if not lacking or recipe.drop_labels:
        return corpus
    log(f"The earlier run's own answers stand in for the types that no file marks: {listing(lacking, max_items=20)}.")
    answers = load_model(folder, InferenceConfig.after(recipe)).stream(corpus.examples)
    pairs = zip(corpus.examples, answers, strict=True)
    return replace(corpus, examples=[_merged(example, answer, frozenset(lacking)) for example, answer in pairs])


def _merged(example: Example, answer: Prediction, types: frozenset[str]) -> Example:
    """The gold wins wherever the two overlap."""
    gold = example.spans or ()
    is_marked = bytearray(len(example.text))
    for start, end, _ in gold:
        is_marked[start:end] = b"\1" * (end - start)
    found = (Span(*span[:3]) for span in answer.spans or () if span.label in types)
    spans = sorted([*gold, *(span for span in found if is_marked.find(1, span.start, span.end) < 0)])
    return replace(example, spans=tuple(spans), types=None if example.types is None else example.types | types)
