"""Any model, by its name."""

from pathlib import Path

from finetune.errors import UserError
from finetune.labelling.llm.model import PromptedModel
from finetune.labelling.llm.prompt import read_prompt
from finetune.labelling.yaml_file import read_written
from finetune.models.base import Model
from finetune.models.fetch import fetch
from finetune.models.metadata import read_facts
from finetune.models.rules.file import read_rules
from finetune.models.rules.model import RulesModel
from finetune.registry import KINDS, function
from finetune.running import Running
from finetune.tasks.sequence_classification import Regression


def load_model(name: str | Path, running: Running | None = None) -> Model:
    path = Path(name).expanduser()
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        return _load_written(name, running or Running())
    folder = fetch(name).folder
    facts = read_facts(folder)
    if facts is None:
        raise UserError(
            f"{name} has no head for classes, tags, or one number or probability; a head for several numbers cannot be "
            f"run. Train it first: finetune train --model {name} --train FILE"
        )
    model: Model = function(KINDS[facts.kind].load)(folder, facts, running or Running())
    model.columns = facts.columns
    if isinstance(facts.task, Regression) and facts.task.sigmoid:
        model.probability_of = facts.task.outputs[0]
    return model


def _load_written(name: str | Path, running: Running) -> Model:
    written = read_written(name)
    keys = {value.name for _, value in written.pairs()}
    if not keys.isdisjoint(("train", "epochs")):
        raise UserError(f"{name} is a recipe, not a model. Give a run's folder, a rules file or a prompt file.")
    if "rules" in keys or keys.isdisjoint(("labels", "model", "guidelines", "examples")):
        return RulesModel(read_rules(written))
    return PromptedModel(read_prompt(written, running.llm_model), running)
