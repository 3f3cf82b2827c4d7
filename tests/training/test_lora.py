import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

import finetune
from finetune.training.lora import adapted_linear
from tests import toys

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "family", "precision"),
    [
        ("classification", "bert", "bf16"),
        ("regression", "distilbert", "fp32"),
        ("ner", "roberta", "fp32"),
        ("classification", "modernbert", "fp32"),
        ("pos", "albert", "fp32"),
    ],
)
def test_peft_with_the_adapter_gives_what_the_merged_model_gives(kind, family, precision, encoder, tmp_path):
    from peft import PeftModel

    data = {"train": toys.rows(kind, 64), "dev": toys.rows(kind, 32, seed=1)}
    finetune.train(**data, task=kind, model=encoder(family), lora=4, epochs=3, precision=precision, out=tmp_path)
    is_tagger = kind in ("ner", "pos")
    auto = (
        transformers.AutoModelForTokenClassification if is_tagger else transformers.AutoModelForSequenceClassification
    )
    merged = auto.from_pretrained(tmp_path / "model")
    base_name = json.loads((tmp_path / "adapter" / "adapter_config.json").read_bytes())["base_model_name_or_path"]
    base = auto.from_pretrained(base_name, id2label=merged.config.id2label)
    untouched, tuned = ({n: p.clone() for n, p in one.base_model.named_parameters()} for one in (base, merged))
    changed = {name for name in tuned if "pooler" not in name and not torch.equal(tuned[name], untouched[name])}
    assert changed and all(tuned[name].ndim == 2 and "embeddings" not in name for name in changed)

    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")("Anna won in Oslo", return_tensors="pt")
    adapted = PeftModel.from_pretrained(base, tmp_path / "adapter")
    torch.testing.assert_close(adapted(**inputs).logits, merged(**inputs).logits, atol=1e-4, rtol=1e-4)
    assert (tmp_path / "adapter" / "crf.safetensors").exists() == (kind == "ner")
    assert json.loads((tmp_path / "metrics.json").read_bytes())["training"]["packed"] == (family != "albert")


def test_a_checkpoint_holds_only_what_trains_and_resumes_exactly(encoder, tmp_path):
    settings = {"train": toys.rows("ner", 64), "dev": toys.rows("ner", 16, seed=1), "model": encoder(), "lora": 2}
    settings |= {"epochs": 3, "checkpoint_seconds": 0}

    def stop(progress):
        if progress.step == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finetune.train(**settings, out=tmp_path / "broken", progress=stop)
    names = [name for name in load_file(tmp_path / "broken/checkpoint/state.safetensors") if "/" in name]
    assert all(any(part in name for part in ("lora_", "classifier", "crf")) for name in names)
    assert any("lora_B" in name for name in names) and any("crf" in name for name in names)
    for name in ("broken", "whole"):
        finetune.train(**settings, out=tmp_path / name)
    assert len({(tmp_path / name / "model/model.safetensors").read_bytes() for name in ("broken", "whole")}) == 1


def test_an_adapted_layer_gives_the_output_and_the_gradients_of_pefts():
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=3, lora_alpha=32, target_modules=["0"], init_lora_weights=False)
    [layer] = inject_adapter_in_model(config, torch.nn.Sequential(torch.nn.Linear(5, 7)))
    inputs = torch.randn(2, 4, 5, requires_grad=True)
    trained = [inputs, *(weight for weight in layer.parameters() if weight.requires_grad)]
    ours, theirs = (
        (one, torch.autograd.grad(one.square().sum(), trained))
        for one in (adapted_linear(layer, inputs), layer(inputs))
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
