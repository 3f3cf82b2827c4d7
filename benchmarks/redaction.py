"""What `redact` covers of the gold spans and costs of the other text, beside plain `predict`.

    python -m benchmarks.redaction MODEL DATA [--thresholds 0.1 0.3]

Each file of DATA becomes one plain document, with an example on each line. Characters are counted without white space.
"""

import argparse
import itertools
import time
from collections import Counter

import finetune
from finetune.api.predict import THRESHOLD
from finetune.data.types import Example
from finetune.models.base import Model
from finetune.redaction.detect import Finder, Redactor
from finetune.redaction.formats import plain_records
from finetune.redaction.records import rewrite_record


class CachedModel(Model):
    """Reads each text once, however many thresholds are tried."""

    task, labels = "ner", ()

    def __init__(self, model):
        self.model, self.labels, self.answers = model, model.labels, {}

    def with_marginals(self, examples):
        texts = [example.text for example in examples]
        new = [text for text in texts if text not in self.answers]
        self.answers |= zip(new, self.model.with_marginals(map(Example, new)), strict=True)
        return (self.answers[text] for text in texts)

    def stream(self, examples):
        return (prediction for prediction, _ in self.with_marginals(examples))


def placed(examples, spans):
    """Each example's spans as offsets into the document."""
    starts = itertools.accumulate((len(example.text) + 1 for example in examples), initial=0)
    return [(start + s.start, start + s.end) for start, own in zip(starts, spans, strict=False) for s in own]


def redacted(examples, finder):
    offset, hidden = 0, []
    for record, spans in Redactor(finder).hide(plain_records(example.text + "\n" for example in examples)):
        rewrite_record(record, spans)  # for its time
        for cell, own in zip(record.cells, spans, strict=True):
            hidden += [(offset + cell.values[0].start + s.start, offset + cell.values[0].start + s.end) for s in own]
        offset += len(record.source)
    return hidden


def counts(examples, hidden):
    text = "\n".join(example.text for example in examples)

    def characters(start, end):
        return {place for place in range(start, end) if not text[place].isspace()}

    spans = [characters(*bounds) for bounds in placed(examples, (example.spans for example in examples))]
    gold, gone = set().union(*spans), set().union(*itertools.starmap(characters, hidden))
    totals = {"gold": len(gold), "spans": len(spans), "other": len(characters(0, len(text))) - len(gold)}
    return Counter(totals, covered=len(gold & gone), whole=sum(span <= gone for span in spans), lost=len(gone - gold))


def show(title, documents, hide):
    started = time.process_time()
    hidden = list(map(hide, documents))
    seconds, n = time.process_time() - started, sum(map(counts, documents, hidden, strict=True), Counter())
    shares = n["covered"] / n["gold"], n["whole"] / n["spans"], n["lost"] / n["other"]
    print(f"| {title} | {' | '.join(f'{share:.2%}' for share in shares)} | {seconds:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--thresholds", type=float, nargs="+", default=[THRESHOLD])
    arguments = parser.parse_args()
    model = finetune.load(arguments.model)
    examples = model.labelled(arguments.data)
    documents = [list(group) for _, group in itertools.groupby(examples, key=lambda example: example.file)]
    words, spans = sum(len(e.text.split()) for e in examples), sum(len(e.spans) for e in examples)
    print(f"{len(documents)} documents, {words:,} words, {spans:,} spans. Only the first two rows run the model.")
    print("| | Gold characters covered | Gold spans wholly covered | Other characters lost | CPU seconds |")
    show("predict", documents, lambda lines: placed(lines, (answer.spans for answer in model.stream(lines))))
    cached = CachedModel(model)
    for threshold in arguments.thresholds:
        finder = Finder(cached, (), threshold)
        show(f"redact at {threshold}", documents, lambda lines, finder=finder: redacted(lines, finder))
        show(
            "the same without repeats",
            documents,
            lambda lines, finder=finder: placed(lines, (own.hidden for own in finder.find(e.text for e in lines))),
        )


if __name__ == "__main__":
    main()
