"""The model card: what a model does, how well, and how to use it. It quotes no training text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from finetune.console import printable
from finetune.metrics.report import Report
from finetune.registry import ENCODER, KINDS, TaskName

# The comment marks the line, so that a push finds it again in an edited or downloaded card.
_MARK = "  # this model's folder or hub id"
_MODEL = f'model = "."{_MARK}'
_TEXT = '"The new library in Lisbon opens on Monday ."'
_PAIR = '"A library is about to open ."'

_TITLES = {
    "classification": "Text classifier",
    "multilabel": "Multilabel text classifier",
    "regression": "Text regression model",
    "ner": "Span tagger",
    "pos": "Word tagger",
}
# A report's field: the hub's name for the metric, and the reader's.
_METRICS = {
    "accuracy": ("accuracy", "Accuracy"),
    "precision": ("precision", "Precision"),
    "recall": ("recall", "Recall"),
    "f1": ("f1", "Micro F1"),
    "macro_f1": ("f1", "Macro F1"),
    "pearson": ("pearsonr", "Pearson"),
    "spearman": ("spearmanr", "Spearman"),
    "rmse": ("rmse", "RMSE"),
}


def with_repository(card: str, repo: str) -> str:
    """The card, with its examples loading the model from `repo`."""
    return re.sub(rf'(?m)^model = "[^"\n]*"(?={re.escape(_MARK)})', f'model = "{repo}"', card)


def with_finetune(task: TaskName, *, pairs: bool) -> str:
    answer = {
        "classification": "prediction.label, prediction.score",
        "multilabel": "prediction.labels",
        "regression": "prediction.value",
        "ner": "[(span.text, span.label) for span in prediction.spans]",
        "pos": "[(word.text, word.label) for word in prediction.spans]",
    }[task]
    texts = f"[({_TEXT}, {_PAIR})]" if pairs else f"[{_TEXT}]"
    return f"""```python
import finetune

{_MODEL}
texts = {texts}
for prediction in finetune.load(model).predict(texts):
    print({answer})
```"""


def text_pipeline(task: TaskName, *, pairs: bool, window: int) -> str:
    options = {"multilabel": ', top_k=None, function_to_apply="sigmoid"', "regression": ', function_to_apply="none"'}
    text = f'{{"text": {_TEXT}, "text_pair": {_PAIR}}}' if pairs else _TEXT
    return f"""```python
from transformers import pipeline

{_MODEL}
classify = pipeline("text-classification", model=model{options.get(task, "")})
texts = [{text}]
print(classify(texts, truncation=True, max_length={window}))
```"""


def span_pipeline() -> str:
    return f"""```python
from transformers import pipeline

{_MODEL}
find_spans = pipeline("token-classification", model=model, aggregation_strategy="first")
print(find_spans({_TEXT}))
```"""


def word_pipeline() -> str:
    """One tag a word. Every aggregation strategy would fuse neighbours that have the same tag."""
    return f"""```python
import re

from transformers import pipeline

{_MODEL}
tag = pipeline("token-classification", model=model, aggregation_strategy="none", ignore_labels=[])
text = {_TEXT}
subwords = tag(text)
for word in re.finditer(r"\\S+", text):
    first = next(subword for subword in subwords if subword["end"] > word.start())
    print(word[0], first["entity"])
```"""


@dataclass(frozen=True)
class CardFacts:
    task: TaskName
    labels: Sequence[str]  # classes, word tags or span types
    base_model: str | None  # a hub id; None when the encoder was a local folder
    pairs: bool
    crf: bool
    scheme: Literal["bio", "bioes"] | None
    window: int | None  # subwords; None for a model that reads text whole
    examples: int  # trained on
    settings: Mapping[str, str | int | float | bool]  # free of paths
    scores: Mapping[str, Report]  # by part: "dev", "test"
    on_sample: bool  # trained on the shipped sample, so the scores are no benchmark
    kind: str = ENCODER  # a row of KINDS
    has_vocabulary: bool = False  # one that was gathered from the training text

    @property
    def tags_words(self) -> bool:
        return self.task in ("ner", "pos")


def write_card(facts: CardFacts, model_folder: Path) -> None:
    sections = [_metadata, _summary, _usage, _additions, _scores, _labels, _settings]
    card = "\n\n".join(block for section in sections for block in section(facts))
    (model_folder / "README.md").write_text(card + "\n", encoding="utf-8")


def _metadata(facts: CardFacts) -> list[str]:
    import yaml

    pipeline_tag = "token-classification" if facts.tags_words else "text-classification"
    results = [_result(facts, part, pipeline_tag) for part in facts.scores]
    metadata = {
        "library_name": "transformers" if facts.kind == ENCODER else "finetune-encoders",
        "pipeline_tag": pipeline_tag,
        "base_model": facts.base_model,
        "tags": ["finetune-encoders", facts.task, *["crf"] * facts.crf, *[facts.kind] * (facts.kind != ENCODER)],
        "model-index": results and [{"name": _TITLES[facts.task], "results": results}],
    }
    known = {key: value for key, value in metadata.items() if value}
    return [f"---\n{yaml.safe_dump(known, sort_keys=False)}---"]


def _result(facts: CardFacts, part: str, pipeline_tag: str) -> dict[str, Any]:
    data = "Model-labelled sample (no benchmark)" if facts.on_sample else "Held-out data"
    return {
        "task": {"type": pipeline_tag},
        "dataset": {"type": "custom", "name": data, "split": part},
        "metrics": [
            {"type": _METRICS[field][0], "name": _METRICS[field][1], "value": round(float(value), 4)}
            for field, value in facts.scores[part].figures.items()
        ],
    }


def _summary(facts: CardFacts) -> list[str]:
    about, base = KINDS[facts.kind].about, facts.base_model and _literal(facts.base_model)
    model = (
        f"{base or about}, fine-tuned" if facts.kind == ENCODER else f"{about}{f' ({base})' if base else ''}, trained"
    )
    head = " with a CRF" if facts.crf else ""
    examples = "pairs of texts" if facts.pairs else "examples"
    blocks = [f"# {_TITLES[facts.task]}", f"{model}{head} on {facts.examples:,} {examples}."]
    if facts.has_vocabulary:
        blocks.append("Its vocabulary holds words of the training text.")
    if facts.on_sample:
        blocks.append("Its data is finetune's small model-labelled sample, so **the scores are no benchmark**.")
    return blocks


def _usage(facts: CardFacts) -> list[str]:
    return [
        "## Use",
        "With finetune (the `finetune-encoders` distribution, which is installed from its source, not from PyPI):",
        with_finetune(facts.task, pairs=facts.pairs),
        *_plain_usage(facts),
    ]


def _plain_usage(facts: CardFacts) -> list[str]:
    if facts.kind != ENCODER:
        return ["This is not a transformers checkpoint: load it with finetune."]
    lead = "With transformers alone"
    if facts.task == "pos":
        return [f"{lead}, where a word's tag is that of its first subword:", word_pipeline()]
    if facts.task == "ner" and facts.scheme == "bioes":
        caveat = "`pipeline` does not understand BIOES tags and cannot group them into spans, so read one tag a word"
        return [f"{lead}. {caveat}:", word_pipeline()]
    if facts.task == "ner":
        return [f"{lead}:", span_pipeline()]
    return [f"{lead}:", text_pipeline(facts.task, pairs=facts.pairs, window=facts.window or 512)]


def _additions(facts: CardFacts) -> list[str]:
    if facts.kind != ENCODER:
        return []
    additions = [f"Long text is read whole, in windows of up to {facts.window} subwords. transformers cuts it off."]
    if facts.tags_words:
        additions.append("Raw text is split into words as it was in training, with offsets into your own string.")
    if facts.crf:
        additions.append("The CRF in `crf.safetensors` chooses the tags together. transformers does not read it.")
    if facts.task == "ner":
        additions.append("Decoding is constrained, so the tags always form valid spans.")
    if facts.task == "multilabel":
        additions.append("Thresholds choose the labels. transformers gives only each label's probability.")
    return ["## What only finetune adds", "\n".join(f"- {addition}" for addition in additions)]


def _scores(facts: CardFacts) -> list[str]:
    if not facts.scores:
        return ["## Scores", "The model was not scored on held-out data."]
    fields = [field for field in _METRICS if any(field in report.figures for report in facts.scores.values())]
    rows = [
        [part, f"{report.examples:,}", *(_number(report.figures.get(field)) for field in fields)]
        for part, report in facts.scores.items()
    ]
    note = "Measured with finetune."
    if facts.task == "ner":
        note += " A span counts when its type and both of its ends are right."
    if "dev" in facts.scores:
        note += " Training could consult the dev part, so its scores may be optimistic."
    return ["## Scores", _table(["Part", "Examples", *(_METRICS[field][1] for field in fields)], rows), note]


def _labels(facts: CardFacts) -> list[str]:
    """The model's own labels. Those that only the held-out data has are that data's text, and stay out."""
    if facts.task == "regression":
        return []
    part = "test" if "test" in facts.scores else "dev"
    per_label = facts.scores[part].per_label if part in facts.scores else None
    if not per_label:
        return ["## Labels", ", ".join(map(_literal, facts.labels))]
    rows = []
    for label in facts.labels:
        score = per_label.get(label)
        figures = (score.precision, score.recall, score.f1) if score else (None, None, None)
        rows.append([_literal(label), *map(_number, figures), f"{score.support if score else 0:,}"])
    return ["## Labels", _table(["Label", "Precision", "Recall", "F1", f"In the {part} part"], rows)]


def _settings(facts: CardFacts) -> list[str]:
    rows = [[_literal(name), _literal(str(value))] for name, value in facts.settings.items()]
    return ["## Training settings", _table(["Setting", "Value"], rows)] if rows else []


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.4f}"


def _literal(text: str) -> str:
    """Markdown that shows `text` as it is, in a table's cell too."""
    if re.fullmatch(r"\w[\w ./:+-]*", text):
        return f"`{text}`"
    # Renderers disagree on pipes, backticks and maths inside backticks. All of them read character references.
    visible = printable(text).replace("\n", "\\n")
    return "<code>" + re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", visible) + "</code>"
