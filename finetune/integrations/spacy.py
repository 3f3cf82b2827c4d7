"""The spaCy component `finetune`. spaCy imports this module for every pipeline, so it imports nothing slow."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from finetune.config import InferenceConfig
from finetune.data.types import Example, Prediction
from finetune.errors import UserError, needing_extra
from finetune.registry import CLASS_TASKS

with needing_extra("spacy", "The spaCy component"):
    from spacy.language import Language
    from spacy.tokens import Doc, Span, SpanGroup
    from spacy.util import filter_spans

if TYPE_CHECKING:
    from finetune.models.base import Model


class Component:
    """Sets `doc.cats` from classes, `doc.spans` and `doc.ents` from spans, and `token.tag_` from a word's tag."""

    def __init__(self, name: str, model: str | None, spans_key: str, settings: dict[str, Any]) -> None:
        self.name, self.spans_key = name, spans_key
        self._model_name, self._config = model, InferenceConfig.parse(settings)
        self._model: Model | None = None

    @property
    def loaded(self) -> Model:
        """Late, since `spacy.load` first makes the component from its config, whose folder may be gone."""
        if self._model is None:
            from finetune.models.loading import load_model

            if self._model_name is None:
                raise UserError('Name the model: nlp.add_pipe("finetune", config={"model": FOLDER}).')
            self._model = load_model(self._model_name, self._config)
        return self._model

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        for batch in batched(docs, batch_size, strict=False):
            answers = self.loaded.stream([self._example(doc) for doc in batch])
            for doc, answer in zip(batch, answers, strict=True):
                self._annotate(doc, answer)
                yield doc

    def _example(self, doc: Doc) -> Example:
        if self.loaded.task != "pos":
            return Example(doc.text)
        words = tuple(token.text for token in doc if not token.is_space)
        return Example(" ".join(words), tokens=words)

    def _annotate(self, doc: Doc, answer: Prediction) -> None:
        if self.loaded.task == "pos":
            for token, tag in zip((token for token in doc if not token.is_space), answer.tags or (), strict=False):
                token.tag_ = tag
        elif answer.spans is not None:
            self._set_spans(doc, answer)
        if answer.value is not None:
            doc.cats["value"] = answer.value
        chosen = answer.labels or ([] if answer.label is None else [answer.label])
        doc.cats.update(answer.probabilities or dict.fromkeys(chosen, 1.0))
        if self.loaded.task in CLASS_TASKS:
            doc.user_data[self.name] = list(chosen)  # with thresholds, these need not be the likeliest

    def _set_spans(self, doc: Doc, answer: Prediction) -> None:
        """A span that ends inside a token takes all of it. Entities cannot overlap, and earlier ones stay."""
        found = [(doc.char_span(*own[:3], alignment_mode="expand"), own.score) for own in answer.spans or ()]
        spans: list[Span] = [span for span, _ in found if span]
        doc.spans[self.spans_key] = SpanGroup(doc, spans=spans, attrs={"scores": [s for span, s in found if span]})
        free = [span for span in spans if not any(token.ent_type for token in span)]
        doc.set_ents(filter_spans([*doc.ents, *free]))

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        if self.loaded.saved is None:
            raise UserError(
                f"{self._model_name} has no model files to save with a pipeline. Train a model on its labels."
            )
        saved = self.loaded.saved.with_files()  # the folder may be the one that is about to be replaced
        self._model = self.loaded.with_attributes(saved=saved)
        if Path(path).exists():
            shutil.rmtree(path)
        saved.write(Path(path))

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> Self:
        from finetune.models.loading import load_model

        self._model = load_model(Path(path), self._config)
        return self


@Language.factory(  # type: ignore[untyped-decorator,unused-ignore]
    "finetune",
    default_config={"model": None, "spans_key": "sc", "settings": {}},
    assigns=["doc.ents", "doc.spans", "doc.cats", "token.tag"],
)
def make_component(nlp: Language, name: str, model: str | None, spans_key: str, settings: dict[str, Any]) -> Component:
    """`settings` are the keywords of `finetune.load`."""
    return Component(name, model, spans_key, settings)
