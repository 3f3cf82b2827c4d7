"""The model card: what a model does, how well, and how to use it. It quotes no training text."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from finetune.console import printable
from finetune.metrics.decision import Decision
from finetune.metrics.render import macro_rule
from finetune.metrics.report import Report
from finetune.registry import ENCODER, EXTRA_HEADS_FILE, MODELS, SENTENCE, SEQUENCE_TASKS, SPAN_TASKS, TaskName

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
    "joint": "Intent classifier and slot tagger",
}
# A report's field: the hub's name for the metric, and the reader's.
_METRICS = {
    "exact_match": ("exact_match", "Exact match"),
    "accuracy": ("accuracy", "Accuracy"),
    "precision": ("precision", "Precision"),
    "recall": ("recall", "Recall"),
    "f1": ("f1", "Micro F1"),
    "macro_f1": ("f1", "Macro F1"),
    "roc_auc": ("roc_auc", "ROC AUC"),
    "average_precision": ("average_precision", "Average precision"),
    "pearson": ("pearsonr", "Pearson"),
    "spearman": ("spearmanr", "Spearman"),
    "rmse": ("rmse", "RMSE"),
}
_JOINT_METRICS = {"accuracy": ("accuracy", "Intent accuracy"), "f1": ("f1", "Slot F1")}


@dataclasses.dataclass(frozen=True)
class CardData:
    task: TaskName
    labels: Sequence[str]  # classes, word tags or span types
    base_model: str | None  # a hub id; None when the encoder was a local folder
    pairs: bool
    crf: bool
    scheme: Literal["bio", "bioes"] | None
    window: int | None  # subwords; None for a model that reads text whole
    examples: int  # trained on
    settings: Mapping[str, str | int | float | bool]  # free of paths
    scores: Mapping[str, Report]  # by split: "dev", "test"
    on_sample: bool  # trained on the shipped sample, so the scores are no benchmark
    kind: str = ENCODER  # a key of MODELS
    has_vocabulary: bool = False  # one that was gathered from the training text
    unseen: Mapping[str, Report] = dataclasses.field(default_factory=dict)  # by split, of the texts not trained on
    intents: Sequence[str] = ()  # of a joint model, whose `labels` are its slots
    machine_labels: Mapping[str, int] = dataclasses.field(default_factory=dict)  # by split, from rules or models
    unlabelled: int = 0  # texts that it also learned from
    decision: Decision | None = None

    @property
    def tags_words(self) -> bool:
        return self.task not in SEQUENCE_TASKS

    @property
    def metrics(self) -> dict[str, tuple[str, str]]:
        return _METRICS | _JOINT_METRICS if self.task == "joint" else _METRICS


def write_card(card: CardData, model_folder: Path) -> None:
    sections = [_metadata, _summary, _usage, _additions, _decision, _scores, _labels, _settings]
    text = "\n\n".join(block for section in sections for block in section(card))
    (model_folder / "README.md").write_text(text + "\n", encoding="utf-8")


def with_repository(card: str, repo: str) -> str:
    """The card, with its examples loading the model from `repo`."""
    return re.sub(rf'(?m)^model = "[^"\n]*"(?={re.escape(_MARK)})', f'model = "{repo}"', card)


def _metadata(card: CardData) -> list[str]:
    import yaml

    pipeline_tag = "token-classification" if card.tags_words else "text-classification"
    results = [_result(card, split, pipeline_tag) for split in card.scores]
    tags = ["finetune-encoders", card.task]
    if card.crf:
        tags.append("crf")
    if card.kind != ENCODER:
        tags.append(card.kind)
    header = {
        "library_name": {ENCODER: "transformers", SENTENCE: "sentence-transformers"}.get(
            card.kind, "finetune-encoders"
        ),
        "pipeline_tag": pipeline_tag,
        "base_model": card.base_model,
        "tags": tags,
        "model-index": results and [{"name": _TITLES[card.task], "results": results}],
    }
    known = {key: value for key, value in header.items() if value}
    return [f"---\n{yaml.safe_dump(known, sort_keys=False)}---"]


def _result(card: CardData, split: str, pipeline_tag: str) -> dict[str, Any]:
    data = "Model-labelled sample (no benchmark)" if card.on_sample else "Held-out data"
    data += ", with labels from rules or models" if card.machine_labels.get(split) else ""
    return {
        "task": {"type": pipeline_tag},
        "dataset": {"type": "custom", "name": data, "split": split},
        "metrics": [
            {"type": card.metrics[field][0], "name": card.metrics[field][1], "value": round(float(value), 4)}
            for field, value in card.scores[split].shown_figures.items()
        ],
    }


def _summary(card: CardData) -> list[str]:
    about, base = MODELS[card.kind].about, card.base_model and _literal(card.base_model)
    if card.kind == ENCODER:
        model = f"{base or about}, fine-tuned"
    else:
        model = f"{about} ({base}), trained" if base else f"{about}, trained"
    head = " with a CRF" if card.crf else ""
    examples = "pairs of texts" if card.pairs else "examples"
    data = f"{card.examples:,} {examples}" if card.examples else "the labels' names, with no labelled example"
    blocks = [f"# {_TITLES[card.task]}", f"{model}{head} on {data}."]
    if card.has_vocabulary:
        blocks.append("Its vocabulary holds words of the training text.")
    if card.on_sample:
        blocks.append("Its data is finetune's small model-labelled sample, so **the scores are no benchmark**.")
    return blocks


def _usage(card: CardData) -> list[str]:
    return [
        "## Use",
        "With finetune (the `finetune-encoders` distribution, which is installed from its source, not from PyPI):",
        _finetune_example(card.task, pairs=card.pairs),
        *_plain_usage(card),
    ]


def _plain_usage(card: CardData) -> list[str]:
    if card.kind == SENTENCE:
        lead = "No head of transformers pools as this one does. With sentence-transformers, which cuts long text off:"
        return [lead, _sentence_example()]
    if card.kind != ENCODER:
        return ["This is not a transformers checkpoint: load it with finetune."]
    lead = "With transformers alone" + ", for the slots" * (card.task == "joint")
    if card.task == "pos":
        return [f"{lead}, where a word's tag is that of its first subword:", _word_pipeline_example()]
    if card.scheme == "bioes":
        caveat = "`pipeline` does not understand BIOES tags and cannot group them into spans, so read one tag a word"
        return [f"{lead}. {caveat}:", _word_pipeline_example()]
    if card.task in SPAN_TASKS:
        return [f"{lead}:", _span_pipeline_example()]
    return [f"{lead}:", _text_pipeline_example(card.task, pairs=card.pairs, window=card.window or 512)]


def _finetune_example(task: TaskName, *, pairs: bool) -> str:
    answer = {
        "classification": "prediction.label, prediction.score",
        "multilabel": "prediction.labels",
        "regression": "prediction.value",
        "ner": "[(span.text, span.label) for span in prediction.spans]",
        "pos": "[(word.text, word.label) for word in prediction.spans]",
        "joint": "prediction.label, [(span.text, span.label) for span in prediction.spans]",
    }[task]
    texts = f"[({_TEXT}, {_PAIR})]" if pairs else f"[{_TEXT}]"
    return f"""```python
import finetune

{_MODEL}
texts = {texts}
for prediction in finetune.load(model).predict(texts):
    print({answer})
```"""


def _text_pipeline_example(task: TaskName, *, pairs: bool, window: int) -> str:
    options = {"multilabel": ', top_k=None, function_to_apply="sigmoid"', "regression": ', function_to_apply="none"'}
    text = f'{{"text": {_TEXT}, "text_pair": {_PAIR}}}' if pairs else _TEXT
    return f"""```python
from transformers import pipeline

{_MODEL}
classify = pipeline("text-classification", model=model{options.get(task, "")})
texts = [{text}]
print(classify(texts, truncation=True, max_length={window}))
```"""


def _sentence_example() -> str:
    return f"""```python
from sentence_transformers import SentenceTransformer
from transformers import AutoConfig

{_MODEL}
logits = SentenceTransformer(model).encode({_TEXT})
print(AutoConfig.from_pretrained(model).id2label[int(logits.argmax())])
```"""


def _span_pipeline_example() -> str:
    return f"""```python
from transformers import pipeline

{_MODEL}
find_spans = pipeline("token-classification", model=model, aggregation_strategy="first")
print(find_spans({_TEXT}))
```"""


def _word_pipeline_example() -> str:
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


def _additions(card: CardData) -> list[str]:
    if card.kind != ENCODER:
        return []
    additions = [f"Long text is read whole, in windows of up to {card.window} subwords. transformers cuts it off."]
    if card.tags_words:
        additions.append("Raw text is split into words as it was in training, with offsets into your own string.")
    if card.crf:
        additions.append("The CRF in `crf.safetensors` chooses the tags together. transformers does not read it.")
    if card.task in SPAN_TASKS:
        additions.append("Decoding is constrained, so the tags always form valid spans.")
    if card.settings.get("context"):
        additions.append("The sentences of one document are read together, as in training.")
    if card.settings.get("nested"):
        additions.append(f"`{EXTRA_HEADS_FILE}` finds spans inside spans. transformers gives only the outer ones.")
    if card.intents:
        additions.append(f"`{EXTRA_HEADS_FILE}` gives the intent. transformers gives only the slots.")
    if card.task == "multilabel":
        additions.append("Thresholds choose the labels. transformers gives only each label's probability.")
    return ["## What only finetune adds", "\n".join(f"- {addition}" for addition in additions)]


def _decision(card: CardData) -> list[str]:
    if card.decision is None:
        return []
    blocks = ["## Threshold", card.decision._replace(positive=_literal(card.decision.positive)).describe()]
    if card.decision.threshold is not None:
        blocks.append("finetune applies it, and the scores below are with it. Plain transformers does not apply it.")
    return blocks


def _scores(card: CardData) -> list[str]:
    if not card.scores:
        return ["## Scores", "The model was not scored on held-out data."]
    fields = [field for field in _METRICS if any(field in report.shown_figures for report in card.scores.values())]
    reports = {**card.scores, **{f"{split}, unseen texts": report for split, report in card.unseen.items()}}
    rows = [
        [split, f"{report.examples:,}", *(_number(report.figures.get(field)) for field in fields)]
        for split, report in reports.items()
    ]
    note = "Measured with finetune."
    if card.task in SPAN_TASKS:
        note += " A span counts when its type and both of its ends are right."
    for split, report in card.scores.items():
        if "inner" in report.parts:
            outer, inner = (_number(report.parts[name].f1) for name in ("outer", "inner"))
            note += f" On the {split} split, F1 is {outer} for outer spans and {inner} for inner ones."
    for split, report in card.scores.items():
        if count := card.machine_labels.get(split):
            note += f" Of the {report.examples:,} {split} examples, {count:,} are rule-labelled or model-labelled."
            note += " On those, the score measures agreement with their source."
    if card.unseen:
        note += " Unseen texts are those that the training data does not hold."
    for split, report in card.scores.items():
        if report.absent_labels:
            note += f" Some predicted labels have no example in the {split} split. {macro_rule(report)}"
    if "cross_validation" in card.scores:
        note += " " + card.scores["cross_validation"].notes[0]
    if "dev" in card.scores:
        note += " Training could consult the dev split, so its scores may be optimistic."
    return ["## Scores", _table(["Split", "Examples", *(card.metrics[field][1] for field in fields)], rows), note]


def _labels(card: CardData) -> list[str]:
    """The model's own labels. Those that only the held-out data has are that data's text, and stay out."""
    if card.task == "regression":
        return []
    split = next(reversed([*card.scores]), "test")
    report = card.scores.get(split)
    blocks = ["## Slots" if card.intents else "## Labels", _label_table(card.labels, report, split)]
    if card.intents:
        blocks += ["## Intents", _label_table(card.intents, report and report.parts["intents"], split)]
    return blocks


def _label_table(labels: Sequence[str], report: Report | None, split: str) -> str:
    if not report or not report.per_label:
        return ", ".join(map(_literal, labels))
    rows = []
    for label in labels:
        score = report.per_label.get(label)
        figures = (score.precision, score.recall, score.f1) if score and score.support else (None, None, None)
        rows.append([_literal(label), *map(_number, figures), f"{score.support if score else 0:,}"])
    return _table(["Label", "Precision", "Recall", "F1", f"In the {split} split"], rows)


def _settings(card: CardData) -> list[str]:
    rows = [[_literal(name), _literal(str(value))] for name, value in card.settings.items()]
    made = card.machine_labels.get("train")
    notes = [f"{made:,} of the training examples are rule-labelled or model-labelled."] if made else []
    notes += [f"The model also learned from {card.unlabelled:,} unlabelled texts."] if card.unlabelled else []
    blocks = [*notes, _table(["Setting", "Value"], rows)] if rows else notes
    return ["## Training settings", *blocks] if blocks else []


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
