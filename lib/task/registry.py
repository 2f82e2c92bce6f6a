"""Finds the task for a model's name, a run's settings or a run folder. No other file names the concrete tasks."""

from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, unknown
from ..settings.model import model_options
from ..settings.original import MODEL_ALIASES
from ..train.folder import RunFolder
from .base import Task
from .lm.task import LanguageModelTask
from .model_set import ModelSet
from .seq2seq.task import TranslationTask

TASKS: tuple[Task[Any], ...] = (
    TranslationTask(),
    LanguageModelTask(),
)


def task_of_model(name: str) -> Task[Any]:
    """Returns the task of a value of `--model`."""
    for task in TASKS:
        if task.spec_type.has_model(name):
            return task
    built_in = [model for task in TASKS for model in task.spec_type.MODELS]
    raise unknown("model", name, [*built_in, *MODEL_ALIASES])


def task_of_run(settings: Mapping[str, Any]) -> Task[Any]:
    """Returns the one task that all of a run's models must have."""
    names = [options.class_ for options in model_options(settings).values()]
    tasks = [task_of_model(name) for name in names]
    for name, task in zip(names, tasks):
        if settings.get("models") and not (task.trains_several_models and task is tasks[0]):
            raise UsageError(f"{task.spec_type.DESCRIPTION} trains alone; give --model {name} in place of --models")
    return tasks[0]


def task_of_folder(folder: RunFolder) -> Task[Any]:
    """Returns the task of the run in a folder, without reading its vocabularies."""
    return task_of_run(folder.read_config()[0])


def load_models(folder: RunFolder) -> ModelSet[Any]:
    """Reads the models of a run folder, whatever their task."""
    return ModelSet.load(folder, task_of_folder(folder).spec_type)
