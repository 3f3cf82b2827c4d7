"""One timed job, by finetune or by a peer. Each runs in a process of its own and prints its figures as JSON."""

import json
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import workload

ON_GPU = torch.cuda.is_available()
GROUPED_BATCHES = 50  # what Trainer sorts by length at a time, once it has enough data


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def half_precision():
    """The peers get the arithmetic that finetune would choose."""
    from finetune.config import DeviceConfig
    from finetune.models.device import Hardware

    return Hardware.choose(DeviceConfig())


def train_finetune(model, data, batch_size, epochs):
    import finetune
    from finetune.training.step import TrainStep

    marks, update = [], TrainStep.__call__

    def timed(train_step, step, items):
        if step == train_step.schedule.steps - train_step.schedule.steps_per_epoch:
            marks.append(now())
        loss = update(train_step, step, items)
        if step == train_step.schedule.steps - 1:
            marks.append(now())
        return loss

    TrainStep.__call__ = timed
    # The peers train on every row, so the dev data is given, and is as small as can be.
    dev = [row for row in workload.read(data) if set(row["tags"]) != {"O"}][:1]
    with tempfile.TemporaryDirectory() as out:
        settings = {"batch_size": batch_size, "epochs": epochs, "max_length": 512, "patience": 0}
        finetune.train(model=model, train=data, dev=dev, out=out, **settings)
    return marks


def train_peer(model, data, batch_size, epochs, *, tuned=False, compiled=False):
    """The usual token classification script."""
    import transformers
    from transformers.trainer_pt_utils import get_length_grouped_indices

    tokenizer, rows, marks = transformers.AutoTokenizer.from_pretrained(model), workload.read(data), []
    features = workload.tagged(rows, tokenizer, {tag: number for number, tag in enumerate(workload.TAGS)})

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            marks[:] = [now()]

        def on_epoch_end(self, *_, **__):
            marks.append(now())

    class Grouped(transformers.Trainer):
        """A short run would otherwise be grouped less well than a real one."""

        def _get_train_sampler(self, *_):
            return get_length_grouped_indices([len(row["input_ids"]) for row in features], batch_size, GROUPED_BATCHES)

    options = {"per_device_train_batch_size": batch_size, "num_train_epochs": epochs, "use_cpu": not ON_GPU}
    if tuned:
        precision = half_precision().precision
        options |= {"bf16": precision == "bf16", "fp16": precision == "fp16", "logging_nan_inf_filter": False}
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape
    if compiled:
        options |= {"torch_compile": True, "torch_compile_mode": "reduce-overhead"}
    collator = transformers.DataCollatorForTokenClassification(tokenizer, pad_to_multiple_of=64 if compiled else None)
    with tempfile.TemporaryDirectory() as out:
        arguments = transformers.TrainingArguments(out, save_strategy="no", report_to=[], **options)
        tagger = transformers.AutoModelForTokenClassification.from_pretrained(model)
        trainer = (Grouped if tuned else transformers.Trainer)(
            tagger, arguments, collator, features, callbacks=[Clock()]
        )
        trainer.train()
        trainer.save_model()
    return marks


def predictor(contestant, model):
    """A function from texts to their spans."""
    if contestant == "finetune":
        import finetune

        return finetune.load(model).predict
    import transformers

    options = {"dtype": half_precision().dtype} if contestant == "tuned" else {}
    torch.backends.cuda.enable_cudnn_sdp(contestant != "tuned")
    pipeline = transformers.pipeline("token-classification", model, aggregation_strategy="first", **options)
    if contestant == "default":
        return pipeline

    def sorted_and_batched(texts):
        lengths = pipeline.tokenizer(texts, return_length=True)["length"]
        order = sorted(range(len(texts)), key=lengths.__getitem__)
        found = dict(zip(order, pipeline([texts[n] for n in order], batch_size=256 if ON_GPU else 32), strict=True))
        return [found[n] for n in range(len(texts))]

    return sorted_and_batched


def seconds_of(function, *arguments):
    started = now()
    function(*arguments)
    return now() - started


def measure(job, contestant, model, data, batch_size=0, epochs=0):
    """Seconds for each example, once the work is under way."""
    if job == "stream":
        from finetune.cli.main import main

        return seconds_of(main, ["predict", model, str(data), "--out", os.devnull])
    if contestant == "finetune":
        from finetune.cli.main import keep_freed_memory, limit_kernel_cache

        keep_freed_memory()  # as the command does
        if job != "train":
            limit_kernel_cache()
    count = len(workload.read(data))
    if job == "train":
        options = {"tuned": contestant != "default", "compiled": contestant == "compiled"}
        ours = contestant == "finetune"
        marks = (
            train_finetune(model, data, batch_size, epochs)
            if ours
            else train_peer(model, data, batch_size, epochs, **options)
        )
        return (marks[-1] - marks[0]) / count
    predict, texts = predictor(contestant, model), [" ".join(row["tokens"]) for row in workload.read(data)]
    for text in texts[:5]:
        predict([text])
    if job == "many":
        return seconds_of(predict, texts) / count
    return statistics.median(seconds_of(predict, [text]) for text in texts)


if __name__ == "__main__":
    job, contestant, model, data, *numbers = sys.argv[1:]
    seconds = measure(job, contestant, model, Path(data), *map(int, numbers))
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"seconds": seconds, "host_bytes": host_bytes, "gpu_bytes": torch.cuda.max_memory_reserved()}))
