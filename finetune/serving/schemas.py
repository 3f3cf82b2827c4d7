"""The bodies of requests, which are parsed by these classes, and of responses, which they only describe."""

from typing import Any, Literal, NotRequired, TypedDict

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from finetune.data.types import Example, excerpt
from finetune.serving.errors import HttpError

MAX_TEXTS = 1024  # in one request
Label = str | int | float | bool


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Text(_Strict):
    """A text, or a pair."""

    text: str
    text_pair: str | None = Field(None, validation_alias=AliasChoices("text_pair", "pair"))


class Words(_Strict):
    """A text that is split into words already."""

    tokens: list[str]


class RecordParameters(_Strict):
    top_k: int | None = Field(None, ge=1, description="How many classes to list.")


class Parameters(RecordParameters):
    function_to_apply: Literal["sigmoid", "softmax", "none"] | None = Field(None, description="Only the model's own.")
    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = Field(
        None, description="Each gives the model's own spans."
    )
    ignore_labels: list[str] | None = Field(None, description="Span types to leave out.")
    stride: int | None = Field(None, description="Has no effect: a long text is always read whole.")


class Inputs(_Strict):
    inputs: str | Text | Words | list[str | Text | Words]

    def examples(self) -> list[Example]:
        """None has a document, so no text is another's context."""
        items = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        if len(items) > MAX_TEXTS:
            raise HttpError(413, f"A request may hold {MAX_TEXTS:,} texts. Send them in parts.")
        return [_example(item, number) for number, item in enumerate(items, 1)]


class PredictRequest(Inputs):
    parameters: RecordParameters | None = None


class InferenceRequest(Inputs):
    parameters: Parameters | None = None
    options: dict[str, Any] | None = Field(None, description="Has no effect. Older clients send it.")


def parse[R: Inputs](kind: type[R], body: bytes) -> R:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
    if fault["type"] == "json_invalid":
        raise HttpError(400, f"{fault['msg']}. Send JSON in UTF-8.")
    if fault["loc"][:1] in ((), ("inputs",)):
        shapes = 'a text, {"text": ..., "text_pair": ...}, {"tokens": [...]}, or a list of those'
        raise HttpError(422, f'The body needs "inputs", as in {{"inputs": "A text"}}. That is {shapes}.')
    raise HttpError(422, f"{excerpt('.'.join(map(str, fault['loc'])))}: {fault['msg']}. See /openapi.json.")


def _example(item: str | Text | Words, number: int) -> Example:
    if isinstance(item, Words):
        return Example(" ".join(item.tokens), tokens=tuple(item.tokens), file="the request", line=number)
    text, pair = (item, None) if isinstance(item, str) else (item.text, item.text_pair)
    return Example(text, pair, file="the request", line=number)


class ClassScore(TypedDict):
    label: str
    score: float | None
    chosen: bool


class Entity(TypedDict):
    """Offsets count code points, and the end is exclusive."""

    entity_group: str
    score: float | None
    word: str
    start: int
    end: int


class Abstained(TypedDict):
    """The one element of a text that gets no answer."""

    abstained: Literal[True]


class RankedLabel(TypedDict):
    label: Label
    score: float


class Span(TypedDict):
    """Offsets count code points, and the end is exclusive."""

    start: int
    end: int
    label: str
    text: str
    score: float | None


class Record(TypedDict):
    """A line of `finetune predict`."""

    text: str
    pair: NotRequired[str]
    label: NotRequired[Label]
    labels: NotRequired[list[Label]]
    score: NotRequired[float]
    top_k: NotRequired[list[RankedLabel]]
    tokens: NotRequired[list[str]]
    tags: NotRequired[list[str]]
    spans: NotRequired[list[Span]]
    label_source: NotRequired[str]
    certainty: NotRequired[float]
    abstained: NotRequired[bool]


class Health(TypedDict):
    status: Literal["ok"]


class Error(TypedDict):
    error: str
