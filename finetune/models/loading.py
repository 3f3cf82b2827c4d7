"""Any model, by its name."""

from pathlib import Path

from finetune.errors import UserError
from finetune.models.facts import read_facts
from finetune.models.fetch import fetch
from finetune.models.model import Model
from finetune.recipe import Precision


def load_model(name: str | Path, precision: Precision = "auto") -> Model:
    folder = fetch(name).folder
    facts = read_facts(folder)
    if facts is None:
        raise UserError(
            f"{name} has no head for classes or tags. Train it first: finetune train --model {name} --train FILE"
        )
    from finetune.models.neural.storage import load_encoder_model

    return load_encoder_model(folder, facts, precision)
