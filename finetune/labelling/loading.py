"""A YAML file of rules or of a prompt, as a model."""

from pathlib import Path

from finetune.config import InferenceConfig
from finetune.errors import UserError
from finetune.labelling.llm.model import PromptedModel
from finetune.labelling.llm.prompt import read_prompt
from finetune.labelling.rules.model import RulesModel
from finetune.labelling.rules.parse import read_rules
from finetune.labelling.yaml_file import read_yaml
from finetune.models.base import Model


def load_yaml_model(name: str | Path, config: InferenceConfig) -> Model:
    node = read_yaml(name)
    keys = {value.name for _, value in node.pairs()}
    if not keys.isdisjoint(("train", "epochs")):
        raise UserError(f"{name} is a recipe, not a model. Give a run's folder, a rules file or a prompt file.")
    if "rules" in keys or keys.isdisjoint(("labels", "model", "guidelines", "examples")):
        return RulesModel(read_rules(node))
    return PromptedModel(read_prompt(node, config.llm_model), config)
