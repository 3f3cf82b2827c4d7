import json

import pytest

import finetune
from finetune.models.metadata import FORMAT_VERSION
from finetune.registry import MODELS
from tests.saved.save import HERE, answers


def leaves(value):
    if isinstance(value, dict):
        return [leaf for key, item in value.items() if item is not None for leaf in (key, *leaves(item))]
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


@pytest.mark.parametrize("folder", sorted(HERE.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_model_that_an_earlier_version_saved_answers_as_it_did(folder):
    then = json.loads((folder / "answers.json").read_bytes())
    near = [pytest.approx(leaf, rel=1e-3, abs=1e-4) if isinstance(leaf, float) else leaf for leaf in leaves(then)]
    assert leaves(answers(folder, finetune.load(folder).task)) == near


def test_every_kind_is_kept_in_todays_format():
    assert {path.name for path in (HERE / f"format-{FORMAT_VERSION}").iterdir()} == MODELS.keys()
