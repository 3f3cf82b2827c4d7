"""Context, nested spans, partial labels and intents with slots, each beside the plain tagger.

Usage: python -m benchmarks.tagging DATA OUT [RUN...], where DATA holds the public data sets. Finished runs are kept.
"""

import argparse
import json
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import finetune
from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.write import as_record

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILEG = "--train multileg/train --dev multileg/dev --test {data}/multileg_en/test --document-column file"
UNER = "--train uner/train.iob2 --dev uner/dev.iob2 --test {data}/uner_en_ewt/en_ewt-ud-test.iob2"
LITBANK = "--train litbank/train --dev litbank/dev --test litbank/test"
SNIPS = "--dev {data}/snips/dev --test {data}/snips/test"
RUNS = {
    "uner-alone": f"{UNER} --no-context",
    "uner-context": UNER,
    "multileg-alone": f"{MULTILEG} --no-context",
    "multileg-context": MULTILEG,
    "litbank-alone": f"{LITBANK} --no-context --no-nested",
    "litbank-flat": f"{LITBANK} --no-nested",
    "litbank-nested": LITBANK,
    "snips-whole": f"--train {{data}}/snips/train {SNIPS} --task ner",
    "snips-joint": f"--train {{data}}/snips/train {SNIPS} --task joint",
    "snips-partial": f"--train halves/0.jsonl --train halves/1.jsonl {SNIPS} --task ner --partial",
}
# The training file, the test file, and the type that the earlier run lacks.
NEW_TYPES = {
    "uner-new": ("{out}/uner/train.iob2", "{data}/uner_en_ewt/en_ewt-ud-test.iob2", "ORG"),
    "snips-new": ("{data}/snips/train", "{data}/snips/test", "artist"),
}
NEW_ROWS, OLD_ROWS = 40, 3000


def copy_documents(paths, folder, split_of):
    """A document's files share their stem."""
    stems = sorted({path.stem for path in paths})
    for path in paths:
        (folder / split_of(stems.index(path.stem))).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / split_of(stems.index(path.stem)))


def write_sentences(path, sentences, types):
    """Only the spans of these types are marked."""
    path.parent.mkdir(exist_ok=True)
    rows = ({"tokens": words, "tags": [tag if tag[2:] in types else "O" for tag in tags]} for words, tags in sentences)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def read_snips(folder):
    lines = ((folder / name).read_text(encoding="utf-8").splitlines() for name in ("seq.in", "seq.out"))
    return [(words.split(), tags.split()) for words, tags in zip(*lines, strict=True)]


def prepare(data, out):
    """Every tenth document is dev. Of LitBank, every fifth is test."""
    copy_documents(list(data.glob("multileg_en/train/*")), out / "multileg", lambda n: "train" if n % 10 else "dev")
    litbank = list(data.glob("litbank/brat/*"))
    copy_documents(litbank, out / "litbank", lambda n: "test" if n % 5 == 2 else "train" if n % 10 else "dev")
    documents = re.split(r"(?m)^(?=# newdoc)", (data / "uner_en_ewt/en_ewt-ud-dev.iob2").read_text("utf-8"))[1:]
    (out / "uner").mkdir(exist_ok=True)
    (out / "uner/train.iob2").write_text("".join(text for n, text in enumerate(documents) if n % 10), "utf-8")
    (out / "uner/dev.iob2").write_text("".join(documents[::10]), "utf-8")
    snips = read_snips(data / "snips/train")
    types = sorted({tag[2:] for _, tags in snips for tag in tags} - {""})
    for half in (0, 1):  # half of the rows, with half of the types
        write_sentences(out / f"halves/{half}.jsonl", snips[half::2], types[half::2])


def train(out, name, flags, seed, model=ENCODER):
    """The run's metrics, with the processor time of its whole command."""
    run = out / "runs" / f"{name}-{seed}"
    if not (run / "cpu_seconds").is_file():
        command = [sys.executable, "-m", "finetune", "train", "--model", model, *flags, "--seed", str(seed)]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*command, "--out", run, "--overwrite"], cwd=out, check=True, stdout=subprocess.DEVNULL)
        (run / "cpu_seconds").write_text(str(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
    return json.loads((run / "metrics.json").read_text()) | {"cpu_seconds": float((run / "cpu_seconds").read_text())}


def figures(data, out, name, seed):
    metrics = train(out, name, [word.format(data=data) for word in RUNS[name].split()], seed)
    test = metrics["test"]
    found = {"F1": test["f1"]}
    if "inner" in test:
        found |= {"outer F1": test["outer"]["f1"], "inner recall": test["inner"]["recall"]}
    if "intents" in test:
        found |= {"intents": test["accuracy"], "exact match": test["exact_match"]}
    if name.endswith("-context"):
        model, flags = finetune.load(out / "runs" / f"{name}-{seed}"), RUNS[name].format(data=data).split()
        examples = model.labelled(flags[flags.index("--test") + 1])
        found["F1, each row alone"] = model.report([replace(example, document=None) for example in examples]).f1
    return {key: 100 * value for key, value in found.items()} | {"CPU seconds": metrics["cpu_seconds"]}


def write_examples(path, examples, is_marked):
    marked = (replace(e, spans=tuple(span for span in e.spans if is_marked(span.label)), extra=None) for e in examples)
    path.write_text("".join(json.dumps(as_record(example)) + "\n" for example in marked), encoding="utf-8")
    return path


def new_type_figures(data, out, name, seed):
    """One earlier run serves every seed. The new rows each hold the new type, and that run has not seen them."""
    source, test, new = (part.format(data=data, out=out) for part in NEW_TYPES[name])
    examples = read_corpus(source, DataConfig(task="ner")).examples
    reserve = random.Random(0).sample([example for example in examples if new in example.label_names], 2 * NEW_ROWS)
    rest = [example for example in examples if example not in reserve][:OLD_ROWS]
    old = write_examples(out / f"{name}-old.jsonl", rest, new.__ne__)
    rows = write_examples(out / f"{name}-{seed}.jsonl", random.Random(seed).sample(reserve, NEW_ROWS), new.__eq__)
    on_test, earlier = ["--test", test, "--task", "ner"], out / "runs" / f"{name}-old-0"
    train(out, f"{name}-old", ["--train", old, *on_test], 0)
    alone = train(out, f"{name}-alone", ["--train", rows, *on_test], seed)
    added = train(out, name, ["--train", rows, *on_test, "--partial"], seed, earlier)

    others = {label for example in examples for label in example.label_names} - {new}
    gold = read_corpus(test, DataConfig(task="ner")).examples
    judged = [replace(example, types=frozenset(others), document=None) for example in gold]
    before, after = (finetune.load(run).report(judged).f1 for run in (earlier, out / "runs" / f"{name}-{seed}"))
    alone, added = (metrics["test"]["per_label"][new]["f1"] for metrics in (alone, added))
    found = {"old types before": before, "old types after": after, "new type alone": alone, "new type added": added}
    return {key: 100 * value for key, value in found.items()}


def prediction_seconds(data, out):
    """The quickest of five turns each."""
    texts = (data / "snips/train/seq.in").read_text(encoding="utf-8").splitlines()[:3000]
    models = {name: finetune.load(out / "runs" / f"{name}-0") for name in ("snips-whole", "snips-joint")}
    seconds = {name: [] for name in models}
    for name in [*models] * 5:
        started = time.process_time()
        models[name].predict(texts)
        seconds[name].append(time.process_time() - started)
    return {name: round(min(times), 2) for name, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="*", default=[*RUNS, *NEW_TYPES])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    data, out = arguments.data.resolve(), arguments.out.resolve()
    prepare(data, out)
    for name in arguments.runs:
        rows = [(figures if name in RUNS else new_type_figures)(data, out, name, n) for n in range(arguments.seeds)]
        for key in rows[0]:
            values = [row[key] for row in rows]
            print(f"{name}: {key} {statistics.fmean(values):.2f} ({', '.join(f'{value:.2f}' for value in values)})")
    if {"snips-whole", "snips-joint"} <= set(arguments.runs):
        print(f"Seconds to label 3,000 texts: {prediction_seconds(data, out)}")


if __name__ == "__main__":
    main()
