"""Every command and Python call, on tiny, usual and tenfold input. Rewrites its table in docs/how-it-works/speed.md."""

import argparse
import csv
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

from benchmarks import workload
from benchmarks.page import processor, write_section
from tests.chat_server import ChatServer

SIZES = (30, 2000, 20_000)
CLASSES = 12
ROOT = Path(__file__).parents[1]

# In order, since each may read what an earlier one wrote. ../encoder is small, so that it hides no other cost.
COMMANDS = {
    "`--help`": "--help",
    "A mistyped setting": "train --epoch 3",
    "`data check`": "data check classes.csv",
    "`data convert`": "data convert spans.jsonl spans.conll",
    "`data split`": "data split classes.csv --out parts",
    "`data agreement`": "data agreement classes.csv second.csv",
    "`train`, logistic": "train --train classes.csv --model logistic --out logistic",
    "`train`, feature-crf": "train --train spans.jsonl --model feature-crf --out crf",
    "`train`, fasttext": "train --train classes.csv --model fasttext --out fasttext",
    "`train`, encoder, an epoch": "train --train spans.jsonl --model ../encoder --epochs 1 --out tagger",
    "`train --lora 8`, an epoch": "train --train spans.jsonl --model ../encoder --epochs 1 --lora 8 --out lora",
    "`train --positive`, naive-bayes": "train --train classes.csv --model naive-bayes --positive CUE --out chosen",
    "`tune`, naive-bayes, 4 trials": "tune --train parts --model naive-bayes --trials 4 --out tuned",
    "`distil`, encoder, an epoch": "distil logistic --data texts.txt --model ../encoder --epochs 1 --out student",
    "`baselines`, the four without torch": "baselines --train parts --out ladder --skip fasttext --skip cnn "
    "--skip bilstm --skip embeddings",
    "`export --int8`": "export tagger exported --int8",
    "`push --dry-run`": "push tagger name/model --dry-run",
    "`predict`, logistic": "predict logistic texts.txt --out answers.jsonl",
    "`predict`, feature-crf": "predict crf texts.txt",
    "`predict`, fasttext": "predict fasttext texts.txt",
    "`predict`, encoder": "predict tagger texts.txt",
    "`predict`, export": "predict exported texts.txt",
    "`predict --fallback`": "predict logistic texts.txt --fallback ladder/naive-bayes --below 0.9",
    "`predict --below`, to Parquet": "predict logistic classes.csv --below 0.9 --out answers.parquet",
    "`predict`, logistic, to Excel": "predict logistic classes.csv --out answers.xlsx",
    "`predict --processes 2`, feature-crf": "predict crf texts.txt --processes 2",
    "`evaluate --by`, logistic": "evaluate logistic classes.csv --by label",
    "`evaluate --report`, feature-crf": "evaluate crf spans.jsonl --report report.html",
    "`score`": "score classes.csv answers.jsonl",
    "`compare`": "compare logistic ladder/naive-bayes --data classes.csv",
    "`explain`": "explain logistic",
    "`redact`, feature-crf": "redact crf texts.txt",
    "`label select`": "label select texts.txt --model logistic --count 25",
    "`label rules`": "label rules rules.yaml texts.txt --out ruled.jsonl",
    "`label llm`, on a tenth": "label llm prompt.yaml tenth.txt --endpoint ENDPOINT --cache cache",
    "`label review`": "label review ruled.jsonl --out todo.xlsx",
    "`label review --merge`": "label review ruled.jsonl --merge todo.xlsx --all-checked --new-labels",
}
CALLS = {
    "Python `train`, logistic": "finetune.train(train='classes.csv', model='logistic', out='again')",
    "Python `load`, `predict`, logistic": "finetune.load('logistic').predict(open('texts.txt').read().splitlines())",
    "Python `load`, `evaluate`, encoder": "finetune.load('tagger').evaluate('spans.jsonl')",
    "Python `predict`, logistic, `to_frame`": "finetune.predict('logistic', 'classes.csv').to_frame()",
    "Python `serve`, export, and one request": "import urllib.request as web; "
    "server = finetune.serve('exported', port=0); web.urlopen(server.url, b'{\"inputs\": \"a\"}')); server.close()",
}


def write_inputs(folder, size):
    """Made-up words, in which a cue decides the class and a word's spelling its tag, each with some noise."""
    rng, cues = random.Random(size), workload.stems()[-CLASSES:]
    sentences = [row["tokens"] for row in workload.texts("sentences", size, seed=size)]

    def tag(word):
        code = zlib.crc32(word.encode()) if rng.random() < 0.97 else rng.randrange(32)
        return f"B-{workload.TYPES[code % 32]}" if code % 32 < len(workload.TYPES) else "O"

    workload.write(folder / "spans.jsonl", [{"tokens": words, "tags": list(map(tag, words))} for words in sentences])
    chosen = [rng.choice(cues[: max(2, size // 10)]) for _ in sentences]
    texts = [" ".join([*words, cue, f"no{n}"]) for n, (words, cue) in enumerate(zip(sentences, chosen, strict=True))]
    for name in ("classes.csv", "second.csv"):
        labels = [cue if rng.random() < 0.9 else rng.choice(chosen) for cue in chosen]
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    (folder / "texts.txt").write_text("\n".join(texts) + "\n")
    (folder / "tenth.txt").write_text("\n".join(texts[::10]) + "\n")
    rules = "".join(f"  - {{label: {cue}, keywords: [{cue}]}}\n" for cue in cues)
    (folder / "rules.yaml").write_text(f"task: classification\nrules:\n{rules}")
    (folder / "prompt.yaml").write_text("task: classification\nmodel: any\nlabels: [one, other]\n")


def measure(words, folder, status=0):
    """Wall seconds, and peak memory in GB."""
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, code, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(code) != status:
            errors.seek(0)
            sys.exit(f"{shlex.join(map(str, words))}\n{errors.read().decode()}")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def jobs(endpoint):
    program = Path(sys.executable).with_name("finetune")
    for title, line in COMMANDS.items():
        yield title, [program, *line.replace("ENDPOINT", endpoint).replace("CUE", workload.stems()[-CLASSES]).split()]
    make = ["make", "-C", str(ROOT), "evaluate"]
    yield "`make evaluate`, logistic", ["sh", "-c", '"$@" MODEL="$PWD/logistic" TEST="$PWD/classes.csv"', "sh", *make]
    for title, call in CALLS.items():
        yield title, [sys.executable, "-c", f"import finetune; {call}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="work in this new folder, to profile there later, and write no table")
    keep = parser.parse_args().keep
    rows = []
    with tempfile.TemporaryDirectory() as scratch, ChatServer(lambda text: {"label": "one"}) as server:
        root = (keep or Path(scratch)).resolve()
        for size in SIZES:
            (root / str(size)).mkdir(parents=True)
            write_inputs(root / str(size), size)
        # In a process of its own, since a child inherits its parent's peak memory.
        sizes = "hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256"
        saving = f"from benchmarks import workload; workload.save_tagger({str(root / 'encoder')!r}, {sizes})"
        measure([sys.executable, "-c", saving], ROOT)
        for title, words in jobs(server.url):
            found = [measure(words, root / str(size), 2 * ("mistyped" in title)) for size in SIZES]
            cells = [title, *(f"{seconds:.2f}" for seconds, _ in found), *(f"{peak:.2f}" for _, peak in found[1:])]
            rows.append(f"| {' | '.join(cells)} |")
            print(rows[-1], file=sys.stderr)
    header = ["Command", *(f"{size:,} texts, s" for size in SIZES), *(f"{size:,} texts, GB" for size in SIZES[1:])]
    section = "\n".join([f"{processor()}.\n", f"| {' | '.join(header)} |", "|---|--:|--:|--:|--:|--:|", *rows])
    print(section)
    if not keep:
        write_section("commands", section)


if __name__ == "__main__":
    main()
