"""Writing an export's files."""

import json
import shutil
from pathlib import Path

from finetune.encoding.ragged import Ragged
from finetune.errors import UserError
from finetune.models.metadata import Facts, write_facts
from finetune.models.neural.export.fusion import fuse_attention
from finetune.models.neural.export.smoothing import smooth
from finetune.models.pretrained import load_tokenizer, load_transformer, subwords_of
from finetune.onnx.export import save_graph, trace
from finetune.onnx.quantize import quantize
from finetune.onnx.runtime import GRAPH_FILE, subwords_config
from finetune.registry import CRF_FILE, EXPORTED, TOKENIZER_FILE


def write_export(source: Path, facts: Facts, folder: Path, samples: Ragged, *, int8: bool) -> None:
    """`samples` are the ids of some windows. They shape the weights in int8, so they are never the user's."""
    tokenizer = load_tokenizer(source)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(
            f"{type(tokenizer).__name__} runs only in transformers, so its model cannot be exported. "
            "Train an encoder that has a tokenizer.json."
        )
    subwords = subwords_of(tokenizer)
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.save(str(folder / TOKENIZER_FILE))

    transformer, _ = load_transformer(source, facts.task.by_token)
    if int8:
        smooth(transformer, samples)
    graph = trace(transformer, has_types=bool(subwords.pair.second_type))
    if int8:  # fp32 stays plain, for any runtime
        fuse_attention(graph)
        quantize(graph)
    save_graph(graph, folder / GRAPH_FILE)

    if facts.crf:
        shutil.copyfile(source / CRF_FILE, folder / CRF_FILE)
    write_facts(folder, facts._replace(kind=EXPORTED))
    specials = dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True))
    config = {
        "id2label": dict(enumerate(facts.task.outputs)),
        "weights": "int8" if int8 else "fp32",
        "subwords": subwords_config(subwords, specials),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
