"""Accelerate's trackers, kept open for a whole run, so that one record has its settings, losses and scores."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finetune.console import log
from finetune.errors import DISTRIBUTION, UserError, first_line
from finetune.models.train_records import TrainInputs

# Takes figures and their update; or, with None for the update, the settings that the run has chosen.
Track = Callable[[dict[str, Any], int | None], None]
_ALONE = {"LOCAL_RANK": -1, "WORLD_SIZE": 1, "PMI_SIZE": 1, "OMPI_COMM_WORLD_SIZE": 1, "MV2_COMM_WORLD_SIZE": 1}


@dataclass(frozen=True, kw_only=True)
class TrackedInputs(TrainInputs):
    track: Track


class Trackers:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings, self._has_sent_settings = dict(settings), False
        self._running: dict[str, Any] = {}

    def start(self, name: str, logs: Path) -> None:
        from accelerate.tracking import LOGGER_TYPE_TO_CLASS

        kind = LOGGER_TYPE_TO_CLASS[name]
        try:
            with _accelerate_state():
                tracker = kind("finetune", logs) if kind.requires_logging_directory else kind("finetune")
                tracker.start()
        except Exception as error:  # each service raises its own
            raise UserError(
                f"The tracker {name} cannot start ({first_line(error) or type(error).__name__}). "
                f"Mend that, or leave out --trackers {name}."
            ) from error
        self._running[name] = tracker

    def track(self, values: dict[str, Any], step: int | None) -> None:
        if step is not None:
            self._tell(lambda tracker: tracker.log(values, step=step))
        elif not self._has_sent_settings:  # some services refuse a setting twice
            self._has_sent_settings = True
            settings = {name: value for name, value in (self._settings | values).items() if value is not None}
            self._tell(lambda tracker: tracker.store_init_configuration(settings))

    def finish(self) -> None:
        self._tell(lambda tracker: tracker.finish())

    def _tell(self, call: Callable[[Any], None]) -> None:
        """A service that fails on the way does not cost the run."""
        for name, tracker in list(self._running.items()):
            with _accelerate_state():
                try:
                    call(tracker)
                except Exception as error:
                    log(f"The tracker {name} failed ({first_line(error)}), and gets nothing more. The run goes on.")
                    with suppress(Exception):
                        self._running.pop(name).finish()


@contextmanager
def started(names: Sequence[str], logs: Path, settings: Mapping[str, Any]) -> Iterator[Trackers]:
    """For the main process alone."""
    from accelerate.tracking import get_available_trackers

    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in installed:
            source = f"the extra {DISTRIBUTION}[tensorboard]" if name == "tensorboard" else "its package"
            raise UserError(
                f"No tracker {name} is installed (here: {', '.join(installed) or 'none'}). Install {source}."
            )
    trackers = Trackers(settings)
    try:
        for name in dict.fromkeys(names):
            trackers.start(name, logs)
        yield trackers
    finally:
        trackers.finish()


@contextmanager
def _accelerate_state() -> Iterator[None]:
    """Trackers need one. Outside the loop they get one that joins no process group, and is gone before the loop's."""
    from accelerate.state import PartialState
    from accelerate.utils import patch_environment

    with ExitStack() as stack:
        if not PartialState._shared_state:
            with patch_environment(**_ALONE):
                PartialState(cpu=True)
            stack.callback(PartialState._reset_state)
        yield


@dataclass
class Relay:
    """Carries what a worker process tracks to the process that holds the trackers."""

    path: Path
    position: int = 0

    def track(self, values: dict[str, Any], step: int | None) -> None:
        with self.path.open("a", encoding="ascii") as file:
            file.write(json.dumps([values, step]) + "\n")

    def forward(self, track: Track) -> None:
        with self.path.open("a+b") as file:
            file.seek(self.position)
            while (line := file.readline()).endswith(b"\n"):
                self.position += len(line)
                track(*json.loads(line))
