"""Any model, by its name."""

from pathlib import Path

from finetune.errors import UserError
from finetune.models.catalogue import KINDS, function
from finetune.models.facts import read_facts
from finetune.models.fetch import fetch
from finetune.models.model import Model
from finetune.running import Running


def load_model(name: str | Path, running: Running | None = None) -> Model:
    folder = fetch(name).folder
    facts = read_facts(folder)
    if facts is None:
        raise UserError(
            f"{name} has no head for classes or tags. Train it first: finetune train --model {name} --train FILE"
        )
    model: Model = function(KINDS[facts.kind].load)(folder, facts, running or Running())
    model.columns = facts.columns
    return model
