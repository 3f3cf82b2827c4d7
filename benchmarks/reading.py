"""Time and peak memory of reading and splitting, on files made here. Each case runs in a process of its own.

python benchmarks/reading.py [ROWS]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

STREAM = (
    "import sys; from finetune.data.load import stream_examples; from finetune.config import DataConfig;"
    "sum(1 for _ in stream_examples(sys.argv[1], DataConfig(task='classification')))"
)
TAGS = ["O"] * 16 + ["B-PER", "B-LOC", "B-ORG", "I-ORG"]  # a span for about every six words


def sentences(count: int, length: int) -> Iterator[list[str]]:
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(2, 9))) for _ in range(20_000)]
    return (draw.choices(words, k=length) for _ in range(count))


def lines(kind: str, rows: int) -> Iterator[str]:
    if kind == "conll":
        draw = random.Random(1)
        for words in sentences(rows // 10, 20):
            yield "".join(f"{word}\t{draw.choice(TAGS)}\n" for word in words) + "\n"
        return
    if kind == "dated.csv":
        yield from dated_lines(rows)
        return
    if kind == "csv":
        yield "text,label\n"
    for number, words in enumerate(sentences(rows, 10)):
        text, label = " ".join(words), f"class{number % 20}"
        quoted = f'"{text}, too"' if number % 4 == 0 else text
        yield {"csv": f"{quoted},{label}", "jsonl": json.dumps({"text": text, "label": label}), "txt": text}[
            kind
        ] + "\n"


def dated_lines(rows: int) -> Iterator[str]:
    """Every tenth text is a near duplicate of the one before."""
    yield "text,label,author,written\n"
    draw, text = random.Random(2), ""
    for number, words in enumerate(sentences(rows, 10)):
        text = f"{text} too" if number % 10 == 9 else " ".join(words)
        written = time.strftime("%d/%m/%Y %H:%M:%S", time.gmtime(1.6e9 + draw.randrange(10**8)))
        yield f"{text},class{number % 20},author{number // 10 % 50_000},{written}\n"


def measure(title: str, count: int, unit: str, *arguments: str) -> None:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{title} failed.")
    busy, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"| {title} | {count:,} {unit} | {seconds:.1f} s | {busy:.1f} s | {count / busy:,.0f} | {megabytes:,.0f} MB |"
    )


def main(rows: int) -> None:
    print("| Case | Size | Time | Processor time | Each second | Peak memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:

        def made(kind: str, size: int) -> str:
            path = Path(folder, f"{size}.{kind}")
            with path.open("w", encoding="utf-8") as file:
                file.writelines(lines(kind, size))
            return str(path)

        for kind, count, unit in (("csv", rows, "rows"), ("jsonl", rows, "rows"), ("conll", 2 * rows, "words")):
            measure(f"`data check`, {kind}", count, unit, "-m", "finetune", "data", "check", made(kind, rows))
        for size in (rows // 100, rows):
            measure("streaming for `predict`, txt", size, "lines", "-c", STREAM, made("txt", size))
        dated = made("dated.csv", rows)
        for number, flags in enumerate(([], ["--group", "author"], ["--time", "written"])):
            command = "-m", "finetune", "data", "split", dated, "--out", str(Path(folder, str(number))), *flags
            measure(f"`{' '.join(['data split', *flags[:1]])}`, csv", rows, "rows", *command)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
