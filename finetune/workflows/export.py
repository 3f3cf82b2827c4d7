"""Exporting a model: write it, check it against its source, and only then put it in place."""

import dataclasses
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from finetune.config import DataConfig, InferenceConfig, Recipe, named_sources
from finetune.console import log
from finetune.data.io import lies_in
from finetune.data.load import read_corpus, source_name
from finetune.data.store import fingerprint
from finetune.data.types import Example
from finetune.errors import UserError, needing_extra
from finetune.models.loading import fetch, load_model
from finetune.models.metadata import read_metadata
from finetune.models.pipeline import WindowedPipeline
from finetune.onnx.verify import FP32, INT8, compare, probes
from finetune.registry import ENCODER, EXPORTED, SENTENCE
from finetune.workflows.runs import RECIPE, Run
from finetune.workflows.splits import needs_disk, read_splits

MAX_DEV_CHARACTERS = 100_000  # of a run's dev data, which nobody asked to wait for

_README = """\
# An ONNX model for the task {task}

Its weights are in {weights}. It runs on ONNX Runtime, without torch or transformers:

```python
import finetune

finetune.load("THIS_FOLDER").predict(["A text"])
```

It was made by `finetune export`, which checked it against its source. The source's licence applies.
"""


class Exported(NamedTuple):
    folder: Path
    checks: list[str]  # what was compared with the source, and how it came out

    def __repr__(self) -> str:
        return "\n".join([*self.checks, f"The export is in {self.folder}."])


def export(
    name: str,
    out: Path,
    inference_config: InferenceConfig,
    *,
    int8: bool,
    data: object,
    data_config: Mapping[str, Any],
) -> Exported:
    out = Path(os.path.normpath(out.expanduser()))  # named through a missing folder, a full one would look absent
    _require_free(out, data)
    folder = fetch(name).folder
    if lies_in(out, folder):
        raise UserError(f"{out} is in the model's folder. Give a folder outside it.")
    metadata = read_metadata(folder)
    if metadata and metadata.kind not in (ENCODER, SENTENCE):
        what = "an export already" if metadata.kind == EXPORTED else f"a {metadata.kind} model"
        raise UserError(f"{name} is {what}, and only encoders are exported. It runs as it is, with finetune predict.")
    with needing_extra("onnx", "finetune export"):
        from finetune.onnx.export import write_export

    source = _windowed(name, dataclasses.replace(inference_config, precision="fp32"))
    assert metadata is not None
    if data is None:
        examples, origin = _run_texts(source, folder)
    else:
        examples, origin = _given_texts(source, data, data_config), source_name(data)
    built_in = _built_in_texts(source, examples)
    with _staged(out) as staging:
        log("Writing the graph.")
        samples = source.task_spec.windows(built_in[0], source.subwords, source.window_config).input_ids
        write_export(folder, metadata._replace(window_config=source.window_config), staging, samples, int8=int8)
        log("Checking it against the source.")
        groups = [examples, *built_in] if examples else built_in
        findings = compare(source, _windowed(staging, InferenceConfig()), groups, INT8 if int8 else FP32)
        texts = f"{sum(map(len, built_in))} built-in texts"
        if examples:
            texts = f"{len(examples):,} texts of {origin} and {texts}"
        if faults := [finding.text for finding in findings if not finding.is_good]:
            remedy = "Export without --int8." if int8 else "Use the model as it is."
            raise UserError(
                f"The export does not agree with {name} on {texts}, so it is not kept. {' '.join(faults)} {remedy}"
            )
        readme = _README.format(task=source.task, weights="int8" if int8 else "fp32")
        (staging / "README.md").write_text(readme, encoding="utf-8")
    return Exported(out, [f"Checked against {name} in fp32, on {texts}.", *(f"  {one.text}" for one in findings)])


def _given_texts(source: WindowedPipeline, data: object, config: Mapping[str, Any]) -> list[Example]:
    examples = list(source.inputs(data, **config))
    if not examples:
        raise UserError(f"There are no texts in {source_name(data)}. Give --data some, or leave it out.")
    # Pairs for a model of single texts fail here, before the slow export.
    source.task_spec.windows(examples[:1], source.subwords, source.window_config)
    return examples


def _run_texts(source: WindowedPipeline, folder: Path) -> tuple[list[Example], str]:
    """An even sample of a run's data, if that is still on this machine, and its name. Only dev data keeps its gold."""
    run = Run.of_model(folder.resolve())
    if not run or not (run.path / RECIPE).is_file():
        return [], ""
    try:
        # Only what finds the data, so that a setting that has since been dropped does not matter.
        recorded = yaml.safe_load((run.path / RECIPE).read_bytes())
        keys = "train", "dev", "seed", *(field.name for field in dataclasses.fields(DataConfig))
        recipe = Recipe.parse({key: recorded[key] for key in keys if key in recorded})
        if recipe.labels and "train data" not in (run.identity or {}):  # it learned from the names alone
            return [], ""
        if not all(map(os.path.exists, named_sources(recipe.dev or recipe.train) or [""])):
            raise UserError("It is not on this machine.")
        if recipe.dev:
            corpus = read_corpus(recipe.dev, recipe, "dev", known_labels=source.labels, like=source.columns)
        elif needs_disk(recipe):
            raise UserError("It would take long to split again.")
        else:
            splits = read_splits(recipe)
            corpus = splits.get("dev", splits["train"])
    except UserError, OSError, yaml.YAMLError, TypeError:
        log("The run's dev data cannot be read here. To check the export on texts of your own, give --data.")
        return [], ""
    characters = sum(example.characters for example in corpus.examples)
    sample = corpus.examples[:: 1 + characters // MAX_DEV_CHARACTERS]
    # Once the file or the splitter has changed, what is split off now may have been trained on.
    if recipe.dev or fingerprint(corpus.examples) == (run.identity or {}).get("dev data"):
        return list(sample), "the run's dev data"
    return [Example(example.text, example.pair, example.tokens) for example in sample], "the run's training data"


def _built_in_texts(source: WindowedPipeline, examples: list[Example]) -> list[list[Example]]:
    """Single texts or pairs, or both where nothing tells which the model takes."""
    paired = examples[0].pair is not None if examples else getattr(source.task_spec, "pairs", False)
    return [probes(paired=shape) for shape in (False, True) if paired in (shape, None)]


def _require_free(out: Path, data: object) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder, so it is left alone. Give a new or empty folder.")
    if isinstance(data, str) and lies_in(out, data):
        raise UserError(f"{out} lies in the data. Give a folder outside it.")


def _windowed(name: str | Path, config: InferenceConfig) -> WindowedPipeline:
    model = load_model(name, config)
    assert isinstance(model, WindowedPipeline)
    return model


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A folder whose files move into `out` on success. It lies inside, since `out` may be a mount point."""
    was_there, staging = out.exists(), out / ".partial"
    staging.mkdir(parents=True)
    try:
        if any(path != staging for path in out.iterdir()):
            raise UserError(f"Another command has written to {out} meanwhile. Give a new or empty folder.")
        yield staging
        for path in sorted(staging.iterdir(), key=lambda path: path.name == "config.json"):  # which marks a model
            path.rename(out / path.name)
    finally:
        shutil.rmtree(staging)
        if not was_there and not any(out.iterdir()):
            out.rmdir()
