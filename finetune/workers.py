"""A function over a stream of items, in worker processes that end with their parent."""

import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from functools import cache
from itertools import cycle
from typing import Any

from finetune.errors import UserError

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
WORKER_VARIABLE = "FINETUNE_WORKER"  # a worker's number, by which it takes a GPU


def cpu_count() -> int:
    """The cores that this process may use, within a container's limit."""
    import loky

    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else int(loky.cpu_count())


def imap[T, R](function: Callable[[T], R], items: Iterable[T], processes: int) -> Iterator[R]:
    """The results in order, with few items read ahead. Each worker unpickles the function once.

    Unlike multiprocessing, loky does not run the caller's script again in each worker.
    """
    import loky

    payload, threads = pickle.dumps(function), dict.fromkeys(_THREAD_VARIABLES, str(max(1, cpu_count() // processes)))
    workers = [
        loky.ProcessPoolExecutor(
            1, initializer=_follow, initargs=(os.getpid(),), env=threads | {WORKER_VARIABLE: str(n)}
        )
        for n in range(processes)
    ]
    pending: deque[Future[R]] = deque()
    try:
        for item, worker in zip(items, cycle(workers)):
            pending.append(worker.submit(_call, payload, item))
            if len(pending) > 2 * processes:
                yield _result(pending.popleft(), workers)
        while pending:
            yield _result(pending.popleft(), workers)
    except BrokenExecutor as error:
        raise UserError("A worker process died, as when memory runs out. Give the same command again.") from error
    finally:
        for worker in workers:
            _release_if_dead(worker)
            worker.shutdown(kill_workers=True)


def _result[R](future: Future[R], workers: Iterable[Any]) -> R:
    while not wait([future], timeout=1).done:
        for worker in workers:
            _release_if_dead(worker)
    return future.result()


def _release_if_dead(worker: Any) -> None:
    """loky waits for ever for the rest of a result whose sender was killed, since it holds the pipe open itself."""
    if any(process.exitcode for process in list(worker._processes.values())):
        worker._result_queue._writer.close()


def _call(payload: bytes, item: object) -> Any:
    return _unpickled(payload)(item)


@cache
def _unpickled(payload: bytes) -> Any:
    return pickle.loads(payload)


def _follow(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=watch, daemon=True).start()
