"""Turn a labelled file into a text classifier or a tagger."""

from finetune.api.data import data_agreement, data_check, data_convert, data_split
from finetune.api.doctor import doctor
from finetune.api.evaluate import compare, evaluate, explain, score
from finetune.api.label import label_llm, label_review, label_rules, label_select
from finetune.api.predict import predict, redact
from finetune.api.publish import export, push
from finetune.api.serve import serve
from finetune.api.train import baselines, distil, load, train, tune
from finetune.console import Progress
from finetune.errors import UserError

__all__ = [
    "Progress",
    "UserError",
    "baselines",
    "compare",
    "data_agreement",
    "data_check",
    "data_convert",
    "data_split",
    "distil",
    "doctor",
    "evaluate",
    "explain",
    "export",
    "label_llm",
    "label_review",
    "label_rules",
    "label_select",
    "load",
    "predict",
    "push",
    "redact",
    "score",
    "serve",
    "train",
    "tune",
]
