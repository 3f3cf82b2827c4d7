import json
import string

import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def run(tmp_path):
    """A finished run. Pushing reads no tensor, so the weights are any arrays."""
    files = {
        "recipe.yaml": "train: /data/customers.csv",
        "metrics.json": "{}",
        "model/config.json": json.dumps({"model_type": "bert"}),
        "model/tokenizer_config.json": json.dumps({"do_lower_case": False}),
        "model/tokenizer.json": "{}",
        "model/finetune.json": json.dumps({"format_version": 1}),
        "model/README.md": "# A tagger\n",
    }
    folder = tmp_path / "my run"
    (folder / "model").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(content)
    for name in ("model", "crf"):
        save_file({name: np.ones(3)}, folder / "model" / f"{name}.safetensors")
    return folder


@pytest.fixture(scope="session")
def save_checkpoint():
    """Save a tiny random BERT that spells every word letter by letter."""
    import torch
    import transformers

    pieces = [*string.ascii_letters, "."]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *(f"##{piece}" for piece in pieces)]

    def save(folder, labels, *, tags_words=False, **options):
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        config = transformers.BertConfig(vocab_size=len(vocabulary), id2label=dict(enumerate(labels)), **sizes)
        head = transformers.BertForTokenClassification if tags_words else transformers.BertForSequenceClassification
        model = head(config).eval()
        model.save_pretrained(folder, **options)
        ids = {piece: number for number, piece in enumerate(vocabulary)}
        transformers.BertTokenizer(vocab=ids, do_lower_case=False).save_pretrained(folder)
        return model

    return save
