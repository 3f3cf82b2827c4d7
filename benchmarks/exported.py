"""A tagger's exports beside the tuned pipeline, on a CPU: speed from raw text to spans, F1, and the first answer.

python -m benchmarks.exported en_ewt-ud-test.iob2    # of Universal NER's English Web Treebank, or any tagged file
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import finetune
from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.types import PredictedSpan, Prediction
from finetune.metrics.score import score

STARTS = 3


def clocks():
    """Wall seconds, and the processor seconds of this process and its children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def timed(function, *arguments):
    before, result = clocks(), function(*arguments)
    return result, *(end - start for start, end in zip(before, clocks(), strict=True))


def command(*words):
    subprocess.run([sys.executable, "-m", "finetune", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def spans_of(answer):
    if isinstance(answer, Prediction):
        return answer.spans
    return [PredictedSpan(span["start"], span["end"], span["entity_group"], span["word"]) for span in answer]


def f1(examples, answers):
    """Types that the gold lacks, such as MISC, are left out."""
    types = {name for example in examples for name in example.label_names}
    kept = (tuple(span for span in spans_of(answer) if span.label in types) for answer in answers)
    predictions = [Prediction(example.text, spans=spans) for example, spans in zip(examples, kept, strict=True)]
    return score("ner", examples, predictions).f1


def measure(predict, examples):
    """F1, texts a second, texts a processor second, and the seconds for one text alone."""
    texts = [example.text for example in examples]
    alone = statistics.median(timed(predict, [text])[1] for text in texts[:25])
    answers, wall, processor = timed(predict, texts)
    return f1(examples, answers), len(texts) / wall, len(texts) / processor, alone


def first_answer(export, text):
    runs = [timed(command, "predict", export, "--text", text)[1:] for _ in range(STARTS)]
    return map(statistics.median, zip(*runs, strict=True))


def report(model, examples, folder):
    from benchmarks.contestants import predictor

    exports = {"fp32": folder / "bert-fp32", "int8": folder / "bert-int8"}
    for weights, path in exports.items():
        if not path.exists():
            flags = ["--int8"] if weights == "int8" else []
            command("export", model, path, *flags)
    contestants = {
        "pipeline, tuned": lambda: predictor("tuned", model),
        "finetune, torch": lambda: predictor("finetune", model),
        "export, fp32": lambda: finetune.load(exports["fp32"]).predict,
        "export, int8": lambda: finetune.load(exports["int8"]).predict,
    }
    print(f"{model}, {len(examples):,} texts\n")
    print("| Contestant | F1 | Texts a second | Against the pipeline | Texts a processor second | One text, ms |")
    print("|---|---|---|---|---|---|")
    peer = None
    for name, load in contestants.items():
        found, speed, cpu_speed, alone = measure(load(), examples)
        peer = peer or speed
        print(
            f"| {name} | {100 * found:.2f} | {speed:.0f} | {speed / peer:.2f}x | {cpu_speed:.0f} | {1000 * alone:.1f} |"
        )
    print()
    for weights, path in exports.items():
        wall, processor = first_answer(path, examples[0].text)
        print(f"First answer of the command, {weights}: {wall:.2f} s ({processor:.2f} processor seconds)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="texts with gold spans")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--exports", type=Path, help="a folder that keeps bert-fp32 and bert-int8, made if absent")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth text")
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    examples = read_corpus(arguments.data, DataConfig(task="ner")).examples[:: arguments.every]
    with tempfile.TemporaryDirectory() as scratch:
        report(arguments.model, examples, arguments.exports or Path(scratch))


if __name__ == "__main__":
    main()
