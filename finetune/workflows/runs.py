"""A run's folder: what identifies the run, who may write there, and when it counts as finished."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from finetune.config import PROVENANCE, REVISION, SOURCE_SETTINGS, Recipe, named_sources
from finetune.data.store import fingerprint
from finetune.data.types import Corpus
from finetune.errors import UserError
from finetune.models.loading import Fetched
from finetune.models.metadata import kind_of
from finetune.models.train_records import RunFolders
from finetune.publishing.files import is_saved_by_training
from finetune.registry import BASELINES, CRF_FILE, EXTRA_HEADS_FILE, SENTENCE, SENTENCE_ENCODER, SENTENCE_FILES
from finetune.workflows.self_training import texts_to_learn

# These change nothing in the weights, so they may differ when a run is resumed.
INCIDENTAL_SETTINGS = (
    *("out", "overwrite", "checkpoint_seconds", "trackers", "push_to", "public", "sample"),
    *("device", "fast_paths", "disable_fast_path"),
)
# These change only how the same updates are computed, which a run that moves to another machine must be free to do.
_RESUMABLE_SETTINGS = (*INCIDENTAL_SETTINGS, "precision", "accumulation", "gradient_checkpointing")
LIBRARIES = ("finetune-encoders", "torch", "transformers", "accelerate", "tokenizers")
RECIPE, METRICS, LOCK, PARTIAL = "recipe.yaml", "metrics.json", ".lock", ".partial"
WORK = ".work"  # see work_folder.py
Identity = Mapping[str, Any]  # all that decides a run's weights, by name
# What checkpoints and trackers write. safetensors leaves a .tmp file when it is killed.
_OWN_FILES = {
    "checkpoint": ("state.safetensors", "partial", ".tmp*"),
    "adapter": ("adapter_config.json", "adapter_model.safetensors", CRF_FILE, EXTRA_HEADS_FILE, ".tmp*"),
    "logs": ("finetune/events.out.tfevents.*", f"finetune/{'[0-9]' * 10}.[0-9]*", ".aim"),  # the second is a Unix time
}


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folders = RunFolders(*(path / name for name in RunFolders._fields))
        self.seeds = path / "seeds"  # runs that are kept only until their scores are in this one's metrics
        self.report = path / "report.html"  # quotes the user's text, so it lies outside the model's folder
        self.trials = path / "trials.svg"  # of a run that `tune` chose
        self.contents = [
            path / METRICS,
            *self.folders,
            self.seeds,
            self.report,
            self.trials,
            path / RECIPE,
        ]  # all that it writes
        self.work, self._replaced = path / WORK, path / ".replaced"

    @classmethod
    def at(cls, out: str) -> Run:
        # A folder that is named through one that does not exist yet would look empty.
        return cls(Path(os.path.normpath(out)).expanduser())

    @staticmethod
    def of_model(folder: Path) -> Run | None:
        """The run that a model's folder belongs to. None where it is not named as a run's model is."""
        run = Run(folder.parent)
        return run if run.folders.model == folder else None

    @property
    def is_finished(self) -> bool:
        return (self.path / METRICS).exists()

    @property
    def is_empty(self) -> bool:
        return not self.path.exists() or (
            self.path.is_dir() and all(p.name in (LOCK, PARTIAL, WORK) for p in self.path.iterdir())
        )

    @property
    def has_work(self) -> bool:
        """Whether anything here is worth resuming."""
        return bool(self._own(self.folders.checkpoint, self.folders.model, self.seeds))

    @property
    def identity(self) -> Identity | None:
        """None where the folder is not a run of ours."""
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            return comparable(dict(yaml.safe_load((self.path / RECIPE).read_bytes())[PROVENANCE]["identity"]))
        return None

    @property
    def training_files(self) -> list[str]:
        """A folder is left out, since its test split is what would be scored."""
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            return list(
                filter(os.path.isfile, named_sources(yaml.safe_load((self.path / RECIPE).read_bytes())["train"]))
            )
        return []

    @property
    def metrics(self) -> dict[str, Any]:
        return dict(json.loads((self.path / METRICS).read_bytes()))

    def write_recipe(self, settings: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
        self._write(RECIPE, yaml.safe_dump({**settings, PROVENANCE: provenance}, sort_keys=False))

    def finish(self, metrics: Mapping[str, Any]) -> None:
        self._write(METRICS, json.dumps(metrics, indent=2, allow_nan=False) + "\n")
        self._remove(self.folders.checkpoint, self.seeds)
        shutil.rmtree(self.work, ignore_errors=True)
        self._remove_replaced()

    def set_aside(self) -> None:
        """Make room for a new run. The old one is deleted only when that has finished; the user's own files stay."""
        if self.is_finished:
            self._remove_replaced()
        if (self._replaced / RECIPE).exists():  # by a run that did not finish, and is itself being replaced
            self._remove(*self.contents)
        else:
            _move(self._own(*self.contents), self.path, self._replaced)
            _prune(*self.folders, self.seeds)

    def undo(self) -> None:
        """Leave the folder as it was before this run."""
        self._remove(*self.contents)
        self._put_back()

    def _remove_replaced(self) -> None:
        replaced = Run(self._replaced)
        replaced._remove(*replaced.contents)
        self._put_back()  # earlier versions set the user's files aside too

    def _put_back(self) -> None:
        files = [path for path in self._replaced.rglob("*") if path.is_symlink() or not path.is_dir()]
        # metrics.json marks the run finished, so it comes last.
        _move(sorted(files, key=lambda path: path == self._replaced / METRICS), self._replaced, self.path)
        _prune(*sorted(self._replaced.rglob("*"), reverse=True), self._replaced)

    def _own(self, *contents: Path) -> list[Path]:
        """What a run has written in these of its contents, as opposed to what the user has put there."""
        found = []
        for path in contents:
            if path.is_symlink() or path.is_file():
                found.append(path)
            elif path == self.folders.model:
                found += [file for file in path.rglob("*") if is_saved_by_training(file.relative_to(path).as_posix())]
            elif path == self.seeds:
                found += [run for run in path.glob("*") if run.name.isdecimal() and run.is_dir()]
            else:
                found += [file for pattern in _OWN_FILES.get(path.name, ()) for file in path.glob(pattern)]
        return found

    def _remove(self, *contents: Path) -> None:
        for path in self._own(*contents):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        _prune(*contents)

    def _write(self, name: str, text: str) -> None:
        (self.path / PARTIAL).write_text(text, encoding="utf-8")
        (self.path / PARTIAL).replace(self.path / name)


def _move(paths: Iterable[Path], source: Path, target: Path) -> None:
    """Each goes to the same place under `target` that it has under `source`, unless that is taken."""
    for path in paths:
        if not (moved := target / path.relative_to(source)).exists():
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.rename(moved)


def _prune(*folders: Path) -> None:
    """Remove those that are empty, or that hold only the empty folders of trackers and of sentence-transformers."""
    for folder in folders:
        for path in (folder / "finetune", *(folder / Path(name).parent for name in SENTENCE_FILES[::-1]), folder):
            with suppress(OSError):
                path.rmdir()


def training_history(model_folder: Path) -> dict[str, Any]:
    """Empty unless the model lies in a finished run."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if run := Run.of_model(model_folder):
            return dict(run.metrics["training"])
    return {}


def require_run(run: Run, overwrite: bool) -> None:
    """That the folder is free for a run. A job that has much to do before it can claim one asks this first."""
    if not run.is_empty and run.identity is None:
        raise UserError(f"{run.path} exists and is not a run, so it is left alone. Give an --out that is new or empty.")
    if run.is_finished and not overwrite:
        raise UserError(f"{_conflict_message(run, {})} Give another --out, or --overwrite to replace it.")


@contextmanager
def claim_run(out: str | None, name: str, identity: Identity, overwrite: bool) -> Iterator[Run]:
    """Lock `out`, or else a numbered folder, for a new run or for the unfinished one of the same identity."""
    run = Run.at(out) if out else _unfinished_or_new(name, identity)
    require_run(run, overwrite=True)
    was_there = run.path.exists()
    run.path.mkdir(parents=True, exist_ok=True)
    with _locked(run):
        if run.is_finished or run.identity not in (None, identity):
            if not overwrite:
                raise UserError(f"{_conflict_message(run, identity)} Give another --out, or --overwrite to replace it.")
            run.set_aside()
        try:
            yield run
        except UserError:
            if not run.has_work:
                run.undo()
            raise
        finally:
            if run.is_finished or run.is_empty:
                (run.path / LOCK).unlink(missing_ok=True)
            if run.is_empty and not was_there:
                shutil.rmtree(run.path)


@contextmanager
def _locked(run: Run) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run leaves none behind."""
    try:
        lock = FileLock(run.path / LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is training in {run.path}. Wait for it, or give another --out.") from None
    with lock:
        yield


def next_numbered_folder(name: str) -> Path:
    """runs/NAME-N, after the highest number that is taken."""
    return Path("runs", f"{name}-{max(_numbered_folders(name), default=0) + 1}")


def _numbered_folders(name: str) -> dict[int, Path]:
    suffixes = {path.name.removeprefix(f"{name}-"): path for path in Path("runs").glob("*-*")}
    return {int(suffix): path for suffix, path in suffixes.items() if suffix.isdecimal()}


def _unfinished_or_new(name: str, identity: Identity) -> Run:
    runs = (Run(path) for _, path in sorted(_numbered_folders(name).items()))
    unfinished = (run for run in runs if not run.is_finished and run.identity == identity)
    return next(unfinished, Run(next_numbered_folder(name)))


def _conflict_message(run: Run, identity: Identity) -> str:
    if run.is_finished:
        return f"{run.path} holds a finished run."
    earlier = run.identity or {}
    changes = [
        f"its {key} differs"
        if key.endswith((" data", " revision"))
        else f"its {key} is {earlier.get(key)}, not {identity.get(key)}"
        for key in {**identity, **earlier}
        if earlier.get(key) != identity.get(key)
    ]
    is_split_anew = all(earlier.get(key) != identity.get(key) for key in ("train data", "dev data"))
    hint = " The same file can give another automatic dev split in another version." if is_split_anew else ""
    return f"{run.path} holds an unfinished run of another recipe: {'; '.join(changes)}.{hint}"


def provenance(recipe: Recipe, encoder: Fetched | None, splits: dict[str, Corpus]) -> dict[str, Any]:
    settings = {key: value for key, value in recorded_settings(recipe, encoder).items() if key not in SOURCE_SETTINGS}
    hashes = {f"{name} data": fingerprint(corpus.examples) for name, corpus in splits.items() if corpus.examples}
    unlabelled = splits["train"].unlabelled if kind_of(recipe) == SENTENCE else texts_to_learn(recipe, splits["train"])
    if unlabelled or kind_of(recipe) == SENTENCE:
        hashes["unlabelled data"] = fingerprint(unlabelled)
    revision = {REVISION: encoder.revision or _digest(encoder.folder)} if encoder else {}
    versions = {name: version(name) for name in LIBRARIES}
    return {"identity": comparable(settings | revision | hashes), "versions": versions}


def comparable(identity: dict[str, Any]) -> dict[str, Any]:
    """Without what may differ between a run and its resumption, such as whether the default encoder was named."""
    default = ("sentence_encoder", SENTENCE_ENCODER)
    return {key: value for key, value in identity.items() if key not in _RESUMABLE_SETTINGS and (key, value) != default}


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def recorded_settings(recipe: Recipe, encoder: Fetched | None) -> dict[str, Any]:
    """A recipe that trains the same model again, from any folder, and neither replaces nor pushes anything."""
    settings = {
        key: value for key, value in vars(recipe).items() if key not in ("out", "overwrite", "push_to", "public")
    }
    for key in (*SOURCE_SETTINGS, "sentence_encoder", "teacher"):
        sources = [_absolute(source) for source in named_sources(settings[key])]
        settings[key] = sources[0] if len(sources) == 1 else sources or None  # data from Python has only its hash
    if encoder and recipe.model not in BASELINES:
        settings["model"] = encoder.hub_path or str(encoder.folder.resolve())
    elif encoder and encoder.hub_path and recipe.sentence_encoder:
        settings["sentence_encoder"] = encoder.hub_path  # its revision is in the provenance
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in settings.items() if value is not None
    }


def _absolute(source: str) -> str:
    path = os.path.expanduser(source)  # noqa: PTH111
    return os.path.realpath(path) if Path(path).exists() else source
