"""What differs by task, one object for each."""

from typing import Any

from finetune.registry import TaskName
from finetune.tasks.base import Task
from finetune.tasks.joint import Joint
from finetune.tasks.ner import Ner
from finetune.tasks.sequence_classification import Classification, Multilabel, Regression
from finetune.tasks.token_classification import Pos

TASKS: dict[TaskName, type[Task[Any]]] = {
    task.name: task for task in (Classification, Multilabel, Regression, Ner, Pos, Joint)
}
