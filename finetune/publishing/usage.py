"""The card's examples of use. Each Python block runs as it stands."""

import re

from finetune.reading import TaskName

# The comment marks the line, so that a push finds it again in an edited or downloaded card.
_MARK = "  # this model's folder or hub id"
_MODEL = f'model = "."{_MARK}'

_TEXT = '"The new library in Lisbon opens on Monday ."'
_PAIR = '"A library is about to open ."'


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
