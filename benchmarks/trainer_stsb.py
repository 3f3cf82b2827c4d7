"""The peer for STS-B: Trainer at its defaults. Usage: python -m benchmarks.trainer_stsb FOLDER SEED"""

import csv
import sys
import tempfile
from pathlib import Path

import transformers
from scipy.stats import pearsonr

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def main(folder, seed):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def read(part):
        with (Path(folder) / f"stsb-en-{part}.csv").open(encoding="utf-8", newline="") as file:
            return [{**tokenizer(first, second), "label": float(value)} for first, second, value in csv.reader(file)]

    transformers.set_seed(int(seed))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=1)
    with tempfile.TemporaryDirectory() as out:
        arguments = transformers.TrainingArguments(out, seed=int(seed), save_strategy="no", disable_tqdm=True)
        trainer = transformers.Trainer(model, arguments, train_dataset=read("train"), processing_class=tokenizer)
        trainer.train()
        for part in ("dev", "test"):
            found = trainer.predict(read(part))
            print(f"{part} Pearson {pearsonr(found.predictions.ravel(), found.label_ids).statistic:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
