"""Made data that a tiny encoder learns in a second."""

import json
import random

FILLER = ["the", "of", "in", "and", "was", "to", "at", "for", "on", "with"]
PEOPLE = ["Anna", "Boris Karl", "Clara", "Anna Maria Karl"]
PLACES = ["Oslo", "New York", "Lima", "Quito"]
CUES = {"good": "won", "bad": "lost", "other": "said"}


def _filler(rng, most=4):
    return rng.choices(FILLER, k=rng.randint(1, most))


def _ner(rng):
    tokens, tags = [], []
    for _ in range(rng.randint(1, 3)):
        label, names = rng.choice([("PER", PEOPLE), ("LOC", PLACES)])
        before, name = _filler(rng), rng.choice(names).split()
        tokens += before + name
        tags += ["O"] * len(before) + [f"B-{label}"] + [f"I-{label}"] * (len(name) - 1)
    return {"tokens": [*tokens, "."], "tags": [*tags, "O"]}


def _pos(rng):
    row = _ner(rng)
    return row | {"tags": ["PUNCT" if word == "." else "ADP" if word in FILLER else "PROPN" for word in row["tokens"]]}


def _text(rng, cues):
    return " ".join([*_filler(rng), *cues, *_filler(rng)])


def _classification(rng):
    label = rng.choice(list(CUES))
    return {"text": _text(rng, [CUES[label]]), "label": label}


def _pairs(rng):
    row = _classification(rng)
    return {"text": _text(rng, []), "pair": row["text"], "label": row["label"]}


def _multilabel(rng):
    labels = sorted(rng.sample(list(CUES), rng.randint(0, 2)))
    return {"text": _text(rng, [CUES[label] for label in labels]), "labels": labels}


def _regression(rng):
    row = _classification(rng)
    return row | {"label": {"good": 9000.5, "other": 5000.25, "bad": 1000.75}[row["label"]] + rng.random()}


KINDS = {
    "ner": _ner,
    "pos": _pos,
    "classification": _classification,
    "pairs": _pairs,
    "multilabel": _multilabel,
    "regression": _regression,
}


def rows(kind, count, seed=0):
    rng = random.Random(seed)
    return [KINDS[kind](rng) for _ in range(count)]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path
