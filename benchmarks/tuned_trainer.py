"""The peer for time to score: the usual Trainer script, with the settings that make it fast.

Usage: python -m benchmarks.tuned_trainer FOLDER MODEL LEARNING_RATE EPOCHS SEED [SPLIT...]
FOLDER holds train.jsonl and each split that is to be scored, with `tokens` and `tags` or with `text` and `label`.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from seqeval.metrics import f1_score

from benchmarks.workload import read, tagged

BATCH_SIZE = 32


def classified(rows, tokenizer, numbers):
    encoded = tokenizer([row["text"] for row in rows], truncation=True)["input_ids"]
    return [{"input_ids": ids, "label": numbers[row["label"]]} for ids, row in zip(encoded, rows, strict=True)]


def scores(folder, model, learning_rate, epochs, seed, splits):
    """Span F1 or accuracy, in percent, for each split."""
    transformers.set_seed(seed)
    rows = {split: read(folder / f"{split}.jsonl") for split in ("train", *splits)}
    is_tagger = "tags" in rows["train"][0]
    names = sorted({name for part in rows.values() for row in part for name in row.get("tags") or [row["label"]]})
    tokenizer, numbers = transformers.AutoTokenizer.from_pretrained(model), {name: n for n, name in enumerate(names)}
    features = {split: (tagged if is_tagger else classified)(part, tokenizer, numbers) for split, part in rows.items()}
    if is_tagger:
        auto, collator = transformers.AutoModelForTokenClassification, transformers.DataCollatorForTokenClassification
    else:
        auto, collator = transformers.AutoModelForSequenceClassification, transformers.DataCollatorWithPadding
    on_gpu = torch.cuda.is_available()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape
    with tempfile.TemporaryDirectory() as out:
        arguments = transformers.TrainingArguments(
            out,
            learning_rate=learning_rate,
            num_train_epochs=epochs,
            per_device_train_batch_size=BATCH_SIZE,
            per_device_eval_batch_size=BATCH_SIZE,
            train_sampling_strategy="group_by_length",
            warmup_steps=0.1,
            bf16=on_gpu or torch.cpu._is_avx512_bf16_supported(),
            use_cpu=not on_gpu,
            seed=seed,
            save_strategy="no",
            logging_strategy="no",
            logging_nan_inf_filter=False,
            disable_tqdm=True,
            report_to=[],
        )
        network = auto.from_pretrained(model, id2label=dict(enumerate(names)), dtype=torch.float32)
        trainer = transformers.Trainer(network, arguments, collator(tokenizer), features["train"])
        trainer.train()
        trainer.save_model()
        return {split: 100 * score(trainer.predict(features[split]), names) for split in splits}


def score(output, names):
    answers, gold = output.predictions.argmax(-1), output.label_ids
    if gold.ndim == 1:
        return float(np.mean(answers == gold))
    words = gold != -100
    tags = ([[names[n] for n in row[own]] for row, own in zip(ids, words, strict=True)] for ids in (gold, answers))
    return float(f1_score(*tags))


if __name__ == "__main__":
    folder, model, learning_rate, epochs, seed, *splits = sys.argv[1:]
    print(json.dumps(scores(Path(folder), model, float(learning_rate), int(epochs), int(seed), splits)))
