"""The table of tasks."""

from typing import Any

from finetune.reading import TaskName
from finetune.tasks.tagging import Ner, Pos
from finetune.tasks.task import Task
from finetune.tasks.texts import Classification, Multilabel, Regression

TASKS: dict[TaskName, type[Task[Any]]] = {
    task.name: task for task in (Classification, Multilabel, Regression, Ner, Pos)
}
