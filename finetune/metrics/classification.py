"""Scores for one label a text, one tag a word, and any number of labels a text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from finetune.data.types import Example, Prediction
from finetune.metrics.counts import Answer, Counts, LabelCounts, Matches
from finetune.metrics.report import LEARNED_NOTHING, Confusion, Report, f1_of, of_known_words, share
from finetune.registry import TaskName


def class_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Answer]:
    return [(example.label or "", prediction.label) for example, prediction in zip(gold, predicted, strict=True)]


def tag_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[list[Answer]]:
    return list(map(_word_answers, gold, predicted, strict=True))


def count_classes(counts: Counts, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
    counts.answers.update(class_answers(gold, predicted))


def count_tags(counts: Counts, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
    counts.answers.update(chain.from_iterable(tag_answers(gold, predicted)))


def count_label_sets(counts: Counts, gold: Sequence[Example], predicted: Sequence[Prediction]) -> None:
    matches = list(map(label_set_matches, gold, predicted, strict=True))
    counts.labels.add(*([label for own in matches for label in own[:3][side]] for side in range(3)))
    counts.totals["wholly right"] += sum(own.is_right for own in matches)
    if len(counts.gold_sets) < 2:
        counts.gold_sets.update(frozenset(own.gold) for own in matches)
    if len(counts.found_sets) < 2:
        counts.found_sets.update(frozenset(own.found) for own in matches)


def class_report(counts: Counts) -> Report:
    return _answers_report("classification", counts)


def tag_report(counts: Counts) -> Report:
    return _answers_report("pos", counts)


def label_set_report(counts: Counts) -> Report:
    report = counts.labels.report("multilabel", counts.examples, share(counts.totals["wholly right"], counts.examples))
    return replace(report, notes=_label_set_baseline_notes(counts, report))


def class_matches(example: Example, prediction: Prediction) -> Matches:
    return _matches([(example.label or "", prediction.label)])


def tag_matches(example: Example, prediction: Prediction) -> Matches:
    return _matches(_word_answers(example, prediction))


def label_set_matches(example: Example, prediction: Prediction) -> Matches:
    wanted, found = set(example.labels or ()), set(prediction.labels or ())
    return Matches([*wanted], [*found], [*wanted & found], wanted == found and prediction.labels is not None)


def _word_answers(example: Example, prediction: Prediction) -> list[Answer]:
    if not example.tags:
        return []
    return of_known_words(example, zip(example.tags, prediction.tags or [None] * len(example.tags), strict=True))


def _matches(answers: Sequence[Answer]) -> Matches:
    correct = [gold for gold, found in answers if gold == found]
    found = [label for _, label in answers if label is not None]
    return Matches([gold for gold, _ in answers], found, correct, len(correct) == len(answers))


def _answers_report(task: TaskName, counts: Counts) -> Report:
    labels, errors = LabelCounts(), Counter[Answer]()
    for (gold, found), times in counts.answers.items():
        labels.gold[gold] += times
        if found is not None:
            labels.found[found] += times
        if found == gold:
            labels.correct[gold] += times
        else:
            errors[gold, found] = times
    confusions = tuple(Confusion(gold, found, times) for (gold, found), times in errors.most_common())
    report = labels.report(task, counts.examples, share(labels.correct.total(), labels.gold.total()))
    return replace(report, confusions=confusions, notes=_baseline_notes(labels))


def _baseline_notes(labels: LabelCounts) -> tuple[str, ...]:
    if len(labels.gold) < 2:
        return ()
    if len(labels.found) == 1:
        return (f"{LEARNED_NOTHING}: it answers {next(iter(labels.found))} everywhere.",)
    label, support = labels.gold.most_common(1)[0]
    return (_no_better(label, "accuracy", support / labels.gold.total()),) if labels.correct.total() <= support else ()


def _label_set_baseline_notes(counts: Counts, report: Report) -> tuple[str, ...]:
    supports = counts.labels.gold
    if supports and not counts.labels.found:
        return (f"{LEARNED_NOTHING}: it gives no labels at all.",)
    if len(counts.gold_sets) < 2:
        return ()
    if len(counts.found_sets) == 1:
        return (f"{LEARNED_NOTHING}: it gives every text the same labels.",)
    label = max(sorted(supports), key=supports.__getitem__)
    constant = f1_of(supports[label], counts.examples, supports[label]) / len(report.per_label or ())  # others score 0
    return (_no_better(label, "macro F1", constant),) if report.headline[1] <= constant else ()


def _no_better(label: str, name: str, figure: float) -> str:
    return f"The model does no better than always answering the most frequent label, {label} ({name} {figure:.2%})."
