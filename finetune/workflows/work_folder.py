"""Where a job keeps what it prepares before its run is claimed: prepared data, or a search's trials.

It lies inside the run's folder, since it holds the user's text, and it goes when the run is finished.
"""

import json
import shutil
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from filelock import FileLock

from finetune.config import Recipe
from finetune.console import is_first_on_machine
from finetune.data.attributes import text_hash
from finetune.data.labels import label_names
from finetune.data.load import Reader, stream_rows
from finetune.data.sources import source_digest
from finetune.data.types import ReadContext
from finetune.errors import DISTRIBUTION, UserError
from finetune.workflows.runs import WORK, Run, comparable, next_numbered_folder, recorded_settings, require_run

_HEAD_ROWS = 1_000


@contextmanager
def work_folder(recipe: Recipe, name: str | None, job: str) -> Iterator[tuple[Recipe, Path]]:
    """The recipe with its `out`, and a folder that only the same job on the same training data finds again."""
    digest = source_digest(recipe.train, recipe, "train")
    settings = comparable(recorded_settings(recipe, None))
    described = json.dumps([settings, label_names(recipe), digest, version(DISTRIBUTION)], sort_keys=True)
    key = f"{job}-{text_hash(described):016x}"
    run = Run.at(recipe.out) if recipe.out else _unfinished_or_new(recipe, name, key)
    require_run(run, recipe.overwrite)
    folder = run.work / key
    was_finished, is_new = run.is_finished, not folder.is_dir() or not any(folder.iterdir())
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield replace(recipe, out=str(run.path)), folder
    except UserError as error:
        can_resume = (run.has_work and not was_finished) or _is_worth_keeping(folder, error)
        if is_new and not can_resume:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    else:
        if is_first_on_machine():  # on the main machine, finishing the run has done this
            shutil.rmtree(run.work, ignore_errors=True)
    finally:
        for path in (run.work, run.path):
            with suppress(OSError):
                path.rmdir()


def _is_worth_keeping(folder: Path, error: UserError) -> bool:
    """A finished trial is; and so is prepared data, where the same command may well work the next time."""
    is_passing = isinstance(error.__cause__, OSError | BrokenExecutor)
    return any(folder.glob("search-*/*/model")) or (is_passing and (folder / "train").is_dir())


def _unfinished_or_new(recipe: Recipe, name: str | None, key: str) -> Run:
    """Under a lock, so that the processes of a launcher all come to the same folder."""
    name = name or recipe.task or _task_of_first_rows(recipe)
    Path("runs").mkdir(exist_ok=True)
    with FileLock(Path("runs", ".lock")):
        folder = next(Path("runs").glob(f"*/{WORK}/{key}"), None) or Run(next_numbered_folder(name)).work / key
        folder.mkdir(parents=True, exist_ok=True)
    return Run(folder.parents[1])


def _task_of_first_rows(recipe: Recipe) -> str:
    """Only to name a folder."""
    context = ReadContext(recipe, is_large=True)
    with suppress(UserError):
        return (
            Reader(list(islice(stream_rows(recipe.train, "train", context), _HEAD_ROWS)), context).task(context)
            or "run"
        )
    return "run"
