"""Whether an export agrees with its source: in subwords, in scores, in answers, and against gold."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from finetune.data.types import Example, Prediction
from finetune.metrics.report import percentile_interval
from finetune.metrics.score import SCORERS, score
from finetune.models.pipeline import WindowedPipeline

_SENTENCES = (
    "Hydro Quebec opened a site in Saguenay on Monday, its third in Canada.",
    "Marie Curie left Warsaw for Paris in 1891 and studied at the Sorbonne.",
    "The World Health Organization met in Geneva with ministers from Kenya, Peru and Viet Nam.",
    "Shares of Toyota fell 3.5% in Tokyo after the Bank of Japan raised its rate.",
    "Ajax beat Benfica 2-1 in Lisbon, and will meet Celtic in the next round.",
    "just saw Casablanca again lol, humphrey bogart is SO good #movies @cinema",
    "My card has not arrived yet. Can you tell me where it is?",
    "I was charged twice for one transfer and I want a refund now!",
    "How do I reset my password?",
    "Book a table for four in Chicago at 7 pm tomorrow.",
    "Play something by Nina Simone on the kitchen speaker",
    "What a wonderful film: warm, funny and beautifully acted.",
    "Terrible service, cold food, and we will never come back.",
    "Thanks so much, that made my day 😊",
    "I am worried, and a little angry, that nobody told us.",
    "Mutations in BRCA1 raise the risk of breast cancer and ovarian cancer.",
    "The patient has type 2 diabetes and takes 500 mg of metformin twice a day.",
    "Under Article 6 of the Convention, the court in Strasbourg dismissed the appeal on 12 March 2019.",
    "Write to help@example.org, call 555-0142, or see https://example.org/orders?id=88213.",
    "The server returned error 502 after we upgraded PostgreSQL on Debian.",
    "Victor Hugo a vécu à Guernesey, où il a achevé Les Misérables.",
    "Die Deutsche Bahn baut eine neue Strecke zwischen München und Zürich.",
    "Gabriel García Márquez nació en Aracataca, Colombia.",
    "Лев Толстой родился в Ясной Поляне.",
    "北京大学位于中国北京市海淀区。",
    "ولد نجيب محفوظ في القاهرة.",
    "A text may hold [SEP], [CLS], </s>, <s> or <mask> as plain words.",
    "  Spaces,\ttabs,\nlines, a soft\u00adhyphen and a \u200b zero-width space.",
    "No",
    "",
)
SPARE_ANSWERS = 3  # near ties turn, and among a few texts that is a large share
MIN_SPREAD = 0.1  # of logits. A model that varies less is all but constant, and any error would look large beside it
MAX_SCORE_DROP = 0.01  # of the headline score


def probes(*, paired: bool) -> list[Example]:
    """Each sentence, runs of several, and one text that no window holds."""
    runs = [" ".join(_SENTENCES[start::step]) for step in (7, 13) for start in range(7)]
    texts = [*_SENTENCES, *runs, " ".join(_SENTENCES[:26] * 2)]
    if not paired:
        return [Example(text) for text in texts]
    # Every other text is paired with itself, for the models that judge likeness.
    return [Example(text, texts[number - number % 2]) for number, text in enumerate(texts)]


class Limits(NamedTuple):
    error: float  # of the scores, as a share of how much they vary from input to input
    changed: float  # the share of the answers


FP32, INT8 = Limits(error=0.002, changed=0.002), Limits(error=0.2, changed=0.1)


class Finding(NamedTuple):
    text: str
    is_good: bool


class _Outputs(NamedTuple):
    """What one model makes of the examples."""

    subwords: list[int]
    logits: list[NDArray[np.float64]]  # for each head, (words or windows, outputs)
    predictions: list[Prediction]


def compare(
    source: WindowedPipeline, export: WindowedPipeline, groups: Sequence[Sequence[Example]], limits: Limits
) -> list[Finding]:
    """The examples of one group are all pairs or all single texts."""
    before, after = _run(source, groups), _run(export, groups)
    if before.subwords != after.subwords:
        return [Finding("Subwords: they differ.", False)]
    findings = [
        Finding(f"Subwords: all {len(before.subwords):,} are the same.", True),
        _compare_scores(before, after, 0 if source.task == "regression" else MIN_SPREAD, limits.error),
    ]
    if source.task != "regression":
        findings.append(_compare_answers(before.predictions, after.predictions, limits.changed))
    examples = [example for group in groups for example in group]
    return [*findings, *_compare_with_gold(source, examples, before.predictions, after.predictions)]


def _run(model: WindowedPipeline, groups: Sequence[Sequence[Example]]) -> _Outputs:
    subwords, logits, predictions = [], [], []
    for examples in groups:
        windows = model.task_spec.windows(examples, model.subwords, model.window_config)
        scores = model.backend(windows)()
        subwords += windows.input_ids.values.tolist()
        logits.append([scores.logits, *scores.extra_logits])
        predictions += model.task_spec.decode(examples, windows, scores)
    return _Outputs(
        subwords, [np.concatenate(head, dtype=np.float64) for head in zip(*logits, strict=True)], predictions
    )


def _compare_scores(before: _Outputs, after: _Outputs, min_spread: float, limit: float) -> Finding:
    """Of the head that is off the most."""
    error = max(_error(*pair, min_spread) for pair in zip(before.logits, after.logits, strict=True))
    return Finding(f"Scores: off by {error:.2%} of their spread; the limit is {limit:.1%}.", error <= limit)


def _error(before: NDArray[np.float64], after: NDArray[np.float64], min_spread: float) -> float:
    """Against the spread of each output, so that an export that says the same to everything fails."""
    rounding = 1000 * float(np.finfo(np.float32).eps * np.abs(before).max())
    spread = max(float(np.sqrt(before.var(axis=0).mean())), min_spread, rounding)
    return float(np.sqrt(np.square(after - before).mean())) / spread


def _compare_answers(before: Sequence[Prediction], after: Sequence[Prediction], limit: float) -> Finding:
    given, now = set(_answer_items(before)), set(_answer_items(after))
    lost, new = len(given - now), len(now - given)
    if not given and not now:
        return Finding("Answers: neither model found anything in these texts, so only the scores tell.", True)
    allowed = SPARE_ANSWERS + int(limit * len(given))
    text = f"Answers: of the source's {len(given):,}, {lost:,} are gone, and {new:,} are new; the limit is {allowed:,}."
    return Finding(text, max(lost, new) <= allowed)


def _answer_items(predictions: Sequence[Prediction]) -> Iterator[Hashable]:
    """Each class, label, tag or span, with its place."""
    for number, prediction in enumerate(predictions):
        names = [prediction.label] if prediction.label is not None else (prediction.labels or ())
        yield from ((number, name) for name in names)
        yield from ((number, span.start, span.end, span.label) for span in prediction.spans or ())


def _compare_with_gold(
    source: WindowedPipeline, examples: Sequence[Example], before: Sequence[Prediction], after: Sequence[Prediction]
) -> list[Finding]:
    """A loss counts when it is large, and more than the chance of which examples were drawn."""
    if all(getattr(example, SCORERS[source.task].field) is None for example in examples):
        return []
    old, new = (score(source.task, examples, answers, interval=True) for answers in (before, after))
    (name, was), (_, now) = old.headline, new.headline
    is_large = was - now > MAX_SCORE_DROP
    is_worse = is_large and percentile_interval(name, np.subtract(old.resampled, new.resampled)).low > 0
    return [Finding(f"Against the gold: {name} {now:.4f}, and the source's {was:.4f}.", not is_worse)]
