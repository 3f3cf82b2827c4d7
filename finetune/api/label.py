"""label select, rules, llm and review. Each gives its records, and writes them if there is an `out`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from finetune.api.command import as_names, as_path, as_source, command, partition_settings, source_list
from finetune.api.predict import folder_of
from finetune.config import DataConfig, InferenceConfig, LLMConfig
from finetune.console import has_listener, log, log_step
from finetune.display import Table
from finetune.errors import UserError
from finetune.keywords import DataKeywords, PathLike, PromptKeywords, RunKeywords

if TYPE_CHECKING:
    from finetune.data.types import Example, Prediction
    from finetune.models.base import Model

Record = dict[str, Any]


class Labelled(Table[Record]):
    """A record for each text, in order. `report` has the counts that `--json` prints."""

    def __init__(self, records: Iterable[Record], report: Mapping[str, Any]) -> None:
        super().__init__(records)
        self.report = dict(report)


@command
def label_select(
    pool: Any,
    *,
    count: int,
    model: PathLike | Model | None = None,
    labelled: Any = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    **settings: Unpack[RunKeywords],
) -> Table[Record]:
    """Choose the `count` items of a pool that are most worth labelling, leaving out those in `labelled`."""
    from finetune.workflows.label import select

    if count < 1 or seed < 0:
        raise UserError("--count must be at least 1, and --seed at least 0.")
    pool, labelled, path = as_source(pool), source_list(labelled), as_path(out)
    _require_free(path, overwrite, settings, model, pool, *labelled)
    loaded, config = _model_and_config(model, path, settings)
    return _written(Table(select(pool, count, labelled, loaded, config, seed)), path)


@command
def label_rules(
    rules: PathLike,
    data: Any,
    *,
    gold: Any = None,
    weighted: PathLike | None = None,
    relabel: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    **settings: Unpack[DataKeywords],
) -> Labelled:
    """Label texts by a file of rules. Labelled `gold` weighs each rule, and `weighted` gets a copy with the weights."""
    from finetune.data.columns import NO_LABELS
    from finetune.labelling.rules.model import RuleLabeller, RulesModel
    from finetune.labelling.rules.parse import read_rules
    from finetune.labelling.yaml_file import read_yaml
    from finetune.workflows.label import read_pool
    from finetune.workflows.outputs import output_file

    [config] = partition_settings(settings, DataConfig)
    data, gold, path, copy = as_source(data), as_source(gold), as_path(out), as_path(weighted)
    file = read_rules(read_yaml(os.fspath(rules)))
    inputs = [*map(str, file.paths), data, gold]
    _require_free(path, overwrite, settings, None, *inputs)
    _require_free(copy, overwrite, settings, None, *inputs, flag="--weighted", is_json_lines=False)
    if copy and gold is None:
        raise UserError("--weighted writes the weights that gold gives. Give --gold FILE.")
    if copy and (copy.suffix.lower() not in (".yaml", ".yml") or copy == path):
        raise UserError("--weighted writes a rules file. Give it a name of its own that ends in .yaml.")
    model = RulesModel(file)
    labeller = RuleLabeller(model)
    if gold is not None:
        # --label-column is then the gold's: texts that are still to be labelled have no such column.
        bare = config | {"label_column": None}
        ignores_labels = config.get("label_column") == NO_LABELS
        labeller.weigh(model.labelled(gold, **(bare if ignores_labels else config)))
        is_same = gold is data or (isinstance(gold, str) and isinstance(data, str) and gold == data)
        config = config if ignores_labels or relabel or is_same else bare
    records = list(read_pool(data, model, config, relabel).labelled(labeller.label))
    labelled = _written(Labelled(records, labeller.report()).indexed_like(data), path)
    if copy:
        with output_file(copy) as output:
            output.write(file.with_weights(model.weights, copy.expanduser().parent).encode())
    return labelled


@command
def label_llm(
    prompt: PathLike,
    data: Any,
    *,
    relabel: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    **settings: Unpack[PromptKeywords],
) -> Labelled:
    """Label texts by prompting a language model. Answers are cached, so a repeat asks only for what is missing."""
    from tqdm import tqdm

    from finetune.labelling.llm.model import PromptedModel
    from finetune.labelling.llm.prompt import read_prompt
    from finetune.labelling.yaml_file import read_yaml
    from finetune.workflows.label import read_pool
    from finetune.workflows.outputs import require_kept, require_replaceable

    reading, asking = partition_settings(settings, DataConfig, LLMConfig)
    config, data, path = LLMConfig.parse(asking), as_source(data), as_path(out)
    _require_free(path, True, settings, None, os.fspath(prompt), data)
    model = PromptedModel(read_prompt(read_yaml(os.fspath(prompt)), config.llm_model), config)
    if path:  # where there are answers already, it may be the file of a run that is being resumed
        require_replaceable(path, overwrite or bool(model.cache.answers))

    def label(examples: Sequence[Example]) -> Iterator[Prediction]:
        with closing(model.stream_until_cap(examples)) as answers:
            shown = tqdm(answers, total=len(examples), unit="text", leave=False, disable=has_listener() or None)
            for number, answer in enumerate(shown, 1):
                log_step(number, len(examples))
                yield answer

    records = list(read_pool(data, model, reading, relabel).labelled(label))
    if path and not overwrite and path.expanduser().is_file():
        require_kept(path.expanduser(), records)
    labelled = _written(Labelled(records, model.usage.to_json(model.endpoint.requests)).indexed_like(data), path)
    log(model.usage.summary(model.endpoint.requests))
    if model.usage.outcomes["not_asked"] or model.usage.outcomes["failed"]:
        log("The same command again asks only for what is missing.")
    return labelled


@command
def label_review(
    data: Any,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    model: PathLike | Model | None = None,
    count: int | None = None,
    below: float | None = None,
    all: bool = False,
    merge: PathLike | None = None,
    all_checked: bool = False,
    new_labels: bool = False,
    reviewed_only: bool = False,
    merge_encoding: str | None = None,
    **settings: Unpack[RunKeywords],
) -> Table[Record]:
    """Write uncertain items to a sheet or for Label Studio, and give them; or `merge` the corrections into `data`."""
    from finetune.workflows import review
    from finetune.workflows.out_of_fold import OutOfFoldModel

    sending = {"count": count, "below": below, "all": all}
    merging = {"all-checked": all_checked, "new-labels": new_labels, "reviewed-only": reviewed_only}
    for flag, value in (sending if merge else merging | {"merge-encoding": merge_encoding}).items():
        if value:
            raise UserError(
                f"--{flag} {'does not go with --merge. Leave it out' if merge else 'needs --merge REVIEWED'}."
            )
    if count is not None and count < 1:
        raise UserError("--count must be at least 1.")
    if below is not None and not 0 < below <= 1:
        raise UserError("--below is a probability. Give one above 0 and at most 1, such as 0.8.")
    data, path = as_source(data), as_path(out)
    if merge:
        _require_free(path, overwrite, settings, model, data, os.fspath(merge))
        loaded, config = _model_and_config(model, path, settings)
        corrections = review.Corrections(os.fspath(merge), merge_encoding or "utf-8", all_checked, new_labels)
        return _written(Table(review.merge_corrections(data, corrections, config, loaded, reviewed_only)), path)
    if path is None or path.suffix.lower() not in review.WRITERS:
        raise UserError("Give --out NAME.xlsx or NAME.csv for a spreadsheet, or NAME.json for Label Studio.")
    for written in (path, review.config_beside(path)):
        _require_free(written, overwrite, settings, model, data, is_json_lines=False)
    loaded, config = _model_and_config(model, path, settings)
    return Table(
        review.export_items(
            data, path, config, loaded and OutOfFoldModel(loaded), review.ReviewFilter(count, below, all)
        )
    )


def _model_and_config(
    model: PathLike | Model | None, out: Path | None, settings: Mapping[str, Any]
) -> tuple[Model | None, DataConfig]:
    """For a step that can do without a model."""
    from finetune.workflows.predict import load_named

    reading, running = partition_settings(settings, DataConfig, InferenceConfig)
    if not model:
        return None, DataConfig.parse(reading)
    loaded = load_named(as_source(model), InferenceConfig.parse(running), out)
    return loaded, loaded.data_config(**reading)


def _require_free(
    out: Path | None,
    overwrite: bool,
    settings: Mapping[str, Any],
    model: PathLike | Model | None,
    *inputs: object,
    flag: str = "--out",
    is_json_lines: bool = True,
) -> None:
    """It is no input, and replaces an earlier file only with `overwrite`."""
    from finetune.workflows.outputs import require_apart, require_json_lines, require_replaceable

    named = [*inputs, *as_names(settings.get("labels") or ())]
    require_apart(out, flag, named, [folder_of(model) if model else None])
    if is_json_lines:
        require_json_lines(out)
    if out:
        require_replaceable(out, overwrite)


def _written[T: Table[Record]](records: T, out: Path | None) -> T:
    from finetune.workflows.outputs import write_records

    if out:
        write_records(records, out)
    return records
