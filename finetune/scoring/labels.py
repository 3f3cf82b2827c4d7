"""Scores for one label a text, one tag a word, and any number of labels a text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from finetune.data.records import Example, Prediction
from finetune.reading import TaskName
from finetune.scoring.counts import count_scores, labelled_report, share
from finetune.scoring.report import Confusion, Report

Answer = tuple[str, str | None]  # the gold, and the prediction if there is one


def class_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[Answer]:
    return [(example.label or "", prediction.label) for example, prediction in zip(gold, predicted, strict=True)]


def tag_answers(gold: Sequence[Example], predicted: Sequence[Prediction]) -> list[list[Answer]]:
    return [
        list(zip(example.tags, prediction.tags or [None] * len(example.tags), strict=True)) if example.tags else []
        for example, prediction in zip(gold, predicted, strict=True)
    ]


def score_classes(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    return _score_answers("classification", len(gold), class_answers(gold, predicted))


def score_tags(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    return _score_answers("pos", len(gold), list(chain.from_iterable(tag_answers(gold, predicted))))


def score_label_sets(gold: Sequence[Example], predicted: Sequence[Prediction]) -> Report:
    wanted = [set(example.labels or ()) for example in gold]
    found = [set(prediction.labels or ()) for prediction in predicted]
    correct = map(set.intersection, wanted, found)
    exact = sum(a == b and answer.labels is not None for a, b, answer in zip(wanted, found, predicted, strict=True))
    scores = count_scores(*(chain.from_iterable(sets) for sets in (wanted, found, correct)))
    return labelled_report("multilabel", len(gold), share(exact, len(gold)), scores)


def _score_answers(task: TaskName, examples: int, answers: Sequence[Answer]) -> Report:
    correct = [gold for gold, found in answers if gold == found]
    scores = count_scores((gold for gold, _ in answers), (found for _, found in answers if found is not None), correct)
    errors = Counter(answer for answer in answers if answer[0] != answer[1])
    confusions = tuple(Confusion(gold, found, times) for (gold, found), times in errors.most_common())
    return replace(labelled_report(task, examples, share(len(correct), len(answers)), scores), confusions=confusions)
