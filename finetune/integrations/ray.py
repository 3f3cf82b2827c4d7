"""A model over a Ray data set, on as many machines as its cluster has."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

import pyarrow as pa

from finetune.api.command import command, partition_settings
from finetune.api.predict import checked_model
from finetune.config import InferenceConfig
from finetune.data.columns import as_string
from finetune.data.formats.frames import item_example
from finetune.data.types import Example, listing
from finetune.errors import UserError, needing_extra
from finetune.keywords import InferenceKeywords, PathLike
from finetune.models.base import MAX_ITEMS, Model
from finetune.workflows.predict import answer_names, answer_rows, require_unprompted, reserved_names
from finetune.workflows.tables.arrow import answer_types, as_array
from finetune.workflows.tables.layout import GOLD, GOLD_SOURCE, input_titles


@command
def predict(
    model: Model | PathLike,
    dataset: Any,
    *,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    top_k: int | None = None,
    fallback: Model | PathLike | None = None,
    below: float | None = None,
    processes: int | None = None,
    num_cpus: float = 1,
    num_gpus: float = 0,
    **settings: Unpack[InferenceKeywords],
) -> Any:
    """Add a model's answers to a `ray.data.Dataset`. Like any step of Ray Data, it runs when the result is used.

    Args:
        model: As for `finetune.predict`. Its files are sent through Ray, so the machines need share no disk.
        dataset: A `ray.data.Dataset`.
        text_column: The column of texts or of words; several are joined. Left out, the trained ones, or else `text`.
        pair_column: The column of second texts, for a model of pairs.
        top_k: Add this many of the likeliest classes.
        fallback: A second model, for the items that the first is unsure of.
        below: Hand on an item whose certainty is lower. With no `fallback`, abstain.
        processes: How many actors hold the model. Left out, Ray adds them as it has room.
        num_cpus: The cores of each actor.
        num_gpus: The GPUs of each actor.
    """
    with needing_extra("ray", "Predicting with Ray"):
        import ray.data

    if not isinstance(dataset, ray.data.Dataset):
        raise UserError("Give a Ray data set, such as ray.data.read_parquet(FOLDER). For other data: finetune.predict.")
    [running] = partition_settings(settings, InferenceConfig)
    loaded = checked_model(model, running, top_k=top_k, below=below, fallback=fallback, lazily=True)
    require_unprompted(loaded)
    texts, pair = _input_columns(loaded, dataset.columns() or [], text_column, pair_column)
    below = below if fallback is None else None
    return dataset.map_batches(
        _Actor,
        fn_constructor_args=(ray.put(pickle.dumps(loaded)), texts, pair, top_k, below),
        batch_format="pyarrow",
        batch_size=MAX_ITEMS,
        compute=ray.data.ActorPoolStrategy(size=processes),
        num_cpus=num_cpus,
        num_gpus=num_gpus,
    )


def _input_columns(
    model: Model, names: Sequence[str], text: str | Sequence[str] | None, pair: str | None
) -> tuple[list[str], str | None]:
    """By name alone, since a guess could differ from one batch to the next."""
    trained = model.columns
    if text is not None:
        texts = [text] if isinstance(text, str) else list(text)
    elif trained and trained.texts and set(trained.texts) <= set(names):
        texts = [trained.words if trained.words in names and trained.words else trained.text, *trained.joined]
    else:
        texts = list(trained.texts) if trained and trained.joined else ["text"]
    if pair is None and trained and trained.pair:
        pair = trained.pair if trained.pair in names else "pair"
    for name, flag in (*((name, "text_column") for name in texts), (pair, "pair_column")):
        if name is not None and name not in names:
            raise UserError(f"The data set has no column {name}. Give {flag} one of: {listing(list(names))}.")
    return texts, pair


class _Actor:
    def __init__(self, sent: Any, texts: list[str], pair: str | None, top_k: int | None, below: float | None) -> None:
        import ray

        self.model: Model = pickle.loads(ray.get(sent) if isinstance(sent, ray.ObjectRef) else sent)
        self.texts, self.pair, self.top_k, self.below = texts, pair, top_k, below

    def __call__(self, batch: Any) -> Any:
        has_words = len(self.texts) == 1 and pa.types.is_nested(batch.schema.field(self.texts[0]).type)
        names, types = answer_names(self.model, self.top_k, self.below, has_words), answer_types(self.model)
        if has_words and self.texts == ["tokens"] and "tokens" in names:
            names.remove("tokens")
        rows = list(answer_rows(self.model, self._examples(batch, has_words), self.top_k, self.below))
        table = batch.replace_schema_metadata().rename_columns(self._titles(batch.column_names, names))
        for field in (pa.field(name, types[name]) for name in names):
            table = table.append_column(field, as_array([row.get(field.name) for row in rows], field))
        return table

    def _examples(self, batch: Any, has_words: bool) -> Iterator[Example]:
        columns = [batch[name].to_pylist() for name in self.texts]
        pairs = map(as_string, batch[self.pair].to_pylist()) if self.pair else [None] * len(batch)
        for number, (pair, *cells) in enumerate(zip(pairs, *columns, strict=True), 1):
            if has_words:
                yield replace(item_example(cells[0] or [], number, self.model.task), pair=pair)
            else:
                texts = [as_string(cell) for cell in cells]
                yield Example("\n".join(filter(str.strip, texts)) if len(texts) > 1 else texts[0], pair)

    def _titles(self, columns: Sequence[str], answers: Sequence[str]) -> list[str]:
        """Gold keeps its cells, under the name that `predict` gives it."""
        moved = {name: f"gold_{name}" for name in answers if f"gold_{name}" in (*GOLD, GOLD_SOURCE)}
        moved = {name: gold for name, gold in moved.items() if gold not in columns and name not in self.texts}
        titles = input_titles([name for name in columns if name not in moved], {*answers, *reserved_names(self.model)})
        return [moved.get(name) or titles[name] for name in columns]
