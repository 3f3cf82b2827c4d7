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


def _nested(rng):
    """A place within the name of a bank, and at times a person within the name of that place."""
    text, spans = " ".join(_filler(rng)) + " ", []
    place, person = rng.choice(PLACES), rng.choice(PEOPLE)
    name, parts = rng.choice(
        [
            (place, {place: "LOC"}),
            (f"Bank {place}", {f"Bank {place}": "ORG", place: "LOC"}),
            (f"Bank {person} Bay", {f"Bank {person} Bay": "ORG", f"{person} Bay": "LOC", person: "PER"}),
        ]
    )
    for part, label in parts.items():
        start = len(text) + name.index(part)
        spans.append({"start": start, "end": start + len(part), "label": label})
    return {"text": f"{text}{name} {' '.join(_filler(rng))}", "spans": spans}


def _joint(rng):
    row, intent = _ner(rng), rng.choice(list(CUES))
    return {"tokens": [CUES[intent], *row["tokens"]], "tags": ["O", *row["tags"]], "intent": intent}


KINDS = {
    "ner": _ner,
    "pos": _pos,
    "nested": _nested,
    "joint": _joint,
    "classification": _classification,
    "pairs": _pairs,
    "multilabel": _multilabel,
    "regression": _regression,
}


def rows(kind, count, seed=0):
    rng = random.Random(seed)
    return [KINDS[kind](rng) for _ in range(count)]


def with_documents_and_gaps(records):
    """Five to a document, with the last word's tag unknown."""
    ends = ((row["text"].rindex(" ") + 1, len(row["text"])) for row in records)
    return [
        row | {"part": n // 5, "unknown_spans": [end]} for n, (row, end) in enumerate(zip(records, ends, strict=True))
    ]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path
