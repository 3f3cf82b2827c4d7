"""`finetune serve` beside FastAPI calling a pipeline once a request, with 32 clients on loopback.

python -m benchmarks.serving en_ewt-ud-test.iob2               # of Universal NER's English Web Treebank, or any texts
python -m benchmarks.serving en_ewt-ud-test.iob2 --soak 300    # only ours, at twice its capacity; on Linux
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import workload
from benchmarks.exported import command
from finetune.config import DataConfig
from finetune.data.load import stream_examples

CLIENTS = 32
TEXTS = 1000
LONE_REQUESTS = 60
WARM_UP_SHARE = 0.2  # of a contestant's seconds
SOAK_MARKS = 10
PATIENCE_SECONDS = 60  # after which a request of the soak counts as lost


def peer_app():
    """The handler is async, so calls run one at a time with every core. On FastAPI's threads they would compete."""
    import transformers
    from fastapi import Body, FastAPI
    from fastapi.responses import JSONResponse

    from benchmarks.contestants import half_precision

    options = {"aggregation_strategy": "first", "dtype": half_precision().dtype}
    pipeline, app = transformers.pipeline("token-classification", os.environ["PEER_MODEL"], **options), FastAPI()

    @app.post("/")
    async def tag(inputs: str = Body(embed=True)):
        return JSONResponse([span | {"score": float(span["score"])} for span in pipeline(inputs)])

    return app


@contextmanager
def running(model, is_peer=False):
    """A server in a process of its own: its port and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    peer = ["uvicorn", "--factory", "benchmarks.serving:peer_app", "--log-level", "warning", "--no-access-log"]
    words = [*peer, "--timeout-keep-alive", "75"] if is_peer else ["finetune", "serve", str(model)]
    environment = os.environ | {"PEER_MODEL": str(model), "FINETUNE_TOKEN": ""}
    with subprocess.Popen([sys.executable, "-m", *words, "--port", str(port)], env=environment) as process:
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"The server of {model} did not start.")
                time.sleep(0.2)
            yield port, process.pid
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class Client:
    """HTTP by hand, on connections that are kept, since a library's client would take the server's cores."""

    def __init__(self, port, texts):
        bodies = (json.dumps({"inputs": text}).encode() for text in texts)
        head = b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.port, self.idle, self.requests = port, [], itertools.cycle([head % len(body) + body for body in bodies])

    async def post(self):
        """The next text's status and seconds."""
        started = time.perf_counter()
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(next(self.requests))
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        self.idle.append((reader, writer))
        return int(head.split()[1]), time.perf_counter() - started

    async def answered(self):
        status, seconds = await self.post()
        assert status == 200, status
        return seconds

    def close(self):
        for _, writer in self.idle:
            writer.close()


async def closed_loop(port, texts, seconds):
    """Requests a second, and the seconds of each, when every client sends again as soon as it is answered."""
    client, latencies, started = Client(port, texts), [], time.perf_counter()

    async def keep_asking():
        while time.perf_counter() < started + seconds:
            latencies.append(await client.answered())

    await asyncio.gather(*(keep_asking() for _ in range(CLIENTS)))
    client.close()
    return len(latencies) / (time.perf_counter() - started), latencies


async def under_load(port, texts, seconds):
    await closed_loop(port, texts[::-1], seconds * WARM_UP_SHARE)
    return await closed_loop(port, texts, seconds)


async def alone(port, texts):
    """The median of a second pass, so that no contestant meets a length for the first time."""
    client = Client(port, texts[:LONE_REQUESTS])
    latencies = [await client.answered() for _ in range(2 * LONE_REQUESTS)]
    client.close()
    return statistics.median(latencies[LONE_REQUESTS:])


def own_rate(model, texts, folder):
    """Texts a second of `predict`, given them all at once."""
    data = workload.write(folder / "texts.jsonl", [{"tokens": text.split(" ")} for text in texts])
    words = [sys.executable, "-m", "benchmarks.contestants", "many", "finetune", model, data]
    return 1 / json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)["seconds"]


def compare(model, export, texts, seconds, folder):
    if not export.exists():
        command("export", model, export, "--int8")
    print(f"{model}, {len(texts):,} texts, {CLIENTS} clients, {seconds:g} s each\n")
    print("| Server | Requests a second | Against the peer | p50, ms | p99, ms | Alone, ms | `predict` | Share of it |")
    print("|---|---|---|---|---|---|---|---|")
    peer = None
    for name, served in {
        "FastAPI and pipeline": model,
        "finetune serve": model,
        "finetune serve, int8": export,
    }.items():
        with running(served, is_peer=peer is None) as (port, _):
            rate, latencies = asyncio.run(under_load(port, texts, seconds))
            lone = asyncio.run(alone(port, texts))
        own = peer and own_rate(served, texts, folder)
        peer = peer or rate
        p50, p99 = 1000 * np.percentile(latencies, [50, 99])
        cells = [name, f"{rate:.1f}", f"{rate / peer:.2f}x", f"{p50:.0f}", f"{p99:.0f}", f"{1000 * lone:.1f}"]
        cells += [f"{own:.1f}", f"{rate / own:.0%}"] if own else ["", ""]
        print(f"| {' | '.join(cells)} |", flush=True)


def resident_megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def open_loop(port, pid, texts, rate, seconds):
    """Requests go out on a schedule, whatever becomes of the earlier ones. Gives how many were sent, and each end."""
    client, outcomes, total = Client(port, texts), Counter(), max(SOAK_MARKS, round(rate * seconds))
    marks = {total * mark // SOAK_MARKS for mark in range(1, SOAK_MARKS + 1)}

    async def ask():
        try:
            status, _ = await asyncio.wait_for(client.post(), PATIENCE_SECONDS)
        except OSError, EOFError:
            status = "lost"
        outcomes[status] += 1

    print("| Seconds | Sent | Answered | Refused | Memory, MB |\n|---|---|---|---|---|")
    started = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for sent in range(1, total + 1):
            await asyncio.sleep(started + sent / rate - time.perf_counter())
            group.create_task(ask())
            if sent in marks:
                cells = time.perf_counter() - started, sent, outcomes[200], outcomes[429], resident_megabytes(pid)
                print(f"| {' | '.join(f'{cell:,.0f}' for cell in cells)} |", flush=True)
    client.close()
    return total, outcomes


def soak(model, texts, seconds, soak_seconds):
    with running(model) as (port, pid):
        capacity, _ = asyncio.run(under_load(port, texts, seconds))
        print(f"{model}: {2 * capacity:.0f} requests a second, twice what {CLIENTS} clients get\n")
        sent, outcomes = asyncio.run(open_loop(port, pid, texts, 2 * capacity, soak_seconds))
    answered, refused = outcomes.pop(200, 0), outcomes.pop(429, 0)
    print(f"\nOf {sent:,} requests, {answered:,} were answered, {refused:,} refused, and {outcomes.total():,} neither.")
    if outcomes:
        sys.exit(f"Those ended as {dict(outcomes)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help=f"texts in any format, of which {TEXTS:,} are drawn")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--export", type=Path, help="a folder that keeps the model's int8 export, made if absent")
    parser.add_argument("--seconds", type=float, default=20, help="of load on each contestant")
    parser.add_argument("--soak", type=float, metavar="SECONDS", help="overload --model, in place of the comparison")
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    texts = [example.text for example in stream_examples(arguments.data, DataConfig(task="ner"))]
    texts = random.Random(0).sample(texts, min(TEXTS, len(texts)))
    if arguments.soak:
        soak(arguments.model, texts, arguments.seconds, arguments.soak)
        return
    with tempfile.TemporaryDirectory() as scratch:
        compare(arguments.model, arguments.export or Path(scratch, "int8"), texts, arguments.seconds, Path(scratch))


if __name__ == "__main__":
    main()
