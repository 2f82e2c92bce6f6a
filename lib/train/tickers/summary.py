"""Tickers that write the run's scalars down: metrics.jsonl, TensorBoard and Weights & Biases."""

import json
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from ...console import log
from ...files import sync, writing
from ...layers.weights import values_of
from ...process import default_environment
from ...settings.span import Span
from ..run import Run
from .base import Ticker, saved

_WANDB_UPLOAD_SECONDS = 60  # At the end of a launch, W&B would otherwise wait for ever for a server that is down.


def _worth_logging(run: Run, values: dict[str, float]) -> bool:
    """Tells whether a record is written: at each interval, at the end, and whenever it holds more than training's."""
    is_routine = all(tag.startswith("Train/") for tag in values)
    return run.is_due(run.settings.summary_every_steps) or not is_routine or run.ending is not None


@dataclass
class Summary(Ticker):
    """Writes metrics.jsonl and the TensorBoard events. A resumed run drops what was logged after its checkpoint."""

    histogram_interval: Span
    size: int = saved(0)  # The bytes in metrics.jsonl.

    def __post_init__(self) -> None:
        self._open_files = ExitStack()

    def on_started(self, run: Run) -> None:
        """Opens both files, and cuts the metrics back to the checkpoint's step."""
        folder = run.folder.path
        with writing(folder):
            (folder / "summary").mkdir(exist_ok=True)
            events = folder / "summary" / f"events.out.tfevents.{time.time():.6f}.tickmt"
            self._metrics = self._open_files.enter_context((folder / "metrics.jsonl").open("ab"))
            self._events = self._open_files.enter_context(events.open("ab"))
            self.size = self._metrics.truncate(min(self.size, self._metrics.tell()))
            self._event(0, file_version="brain.Event:2")
            self._event(run.clock.step, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def on_record(self, run: Run, values: dict[str, float]) -> None:
        """Writes a step's scalars."""
        if _worth_logging(run, values):
            finite = {tag: value if math.isfinite(value) else None for tag, value in values.items()}
            line = json.dumps({"step": run.clock.step} | finite).encode() + b"\n"
            scalars = [summary_pb2.Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
            with writing(run.folder.path):
                self.size += self._metrics.write(line)
                self._event(run.clock.step, summary=summary_pb2.Summary(value=scalars))

    def after_train_batch(self, run: Run) -> None:
        """Writes histograms of the weights at each interval."""
        if run.is_due(self.histogram_interval):
            weights = values_of(run.step.weights).items()
            values = [summary_pb2.Summary.Value(tag=name, histo=_histogram(array)) for name, array in weights]
            with writing(run.folder.path):
                self._event(run.clock.step, summary=summary_pb2.Summary(value=values))

    def on_summary(self, run: Run, summary: Any) -> None:
        """Writes text or a picture for TensorBoard."""
        with writing(run.folder.path):
            self._event(run.clock.step, summary=summary)

    def before_checkpoint(self, run: Run) -> None:
        """Syncs the metrics, whose size the checkpoint is about to record."""
        with writing(run.folder.path):
            sync(self._metrics)

    def close(self, run: Run) -> None:
        """Closes both files."""
        with writing(run.folder.path):
            self._open_files.close()

    def _event(self, step: int, **contents: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), step=step, **contents)
        RecordWriter(self._events).write(event.SerializeToString())
        self._metrics.flush()
        self._events.flush()


def _histogram(array: np.ndarray) -> Any:
    counts, edges = np.histogram(array[np.isfinite(array)].astype(np.float64), 30)
    return summary_pb2.HistogramProto(
        min=edges[0], max=edges[-1], num=array.size, bucket_limit=edges[1:], bucket=counts
    )


@dataclass
class WandbTicker(Ticker):
    """Sends the scalars and the settings to one W&B run for the run folder."""

    project: str
    config: dict[str, Any]
    _run: Any = None

    def on_started(self, run: Run) -> None:
        """Connects to W&B. If that fails, a new run fails too, but a resumed one goes on, as nobody may be watching."""
        if run.clock.step:
            self._send(lambda: self._connect(run))
        else:
            self._connect(run)

    def _connect(self, run: Run) -> None:
        """Starts or resumes the W&B run, whose id is the run folder's."""
        import wandb

        name = run.folder.path.resolve().name
        identifier = run.folder.checkpoints.label["run"]
        quiet = wandb.Settings(quiet=True, console="off")
        with default_environment(WANDB_FINISH_TIMEOUT=str(_WANDB_UPLOAD_SECONDS)):
            self._run = wandb.init(
                project=self.project, dir=run.folder.path, name=name, id=identifier, resume="allow", settings=quiet
            )
        self._run.config.update(self.config, allow_val_change=True)

    def on_record(self, run: Run, values: dict[str, float]) -> None:
        """Sends a step's scalars."""
        if self._run and _worth_logging(run, values):
            self._send(lambda: self._run.log(values, step=run.clock.step))

    def close(self, run: Run) -> None:
        """Ends the W&B run, as failed if the launch did not end in order."""
        if self._run:
            self._send(lambda: self._run.finish(exit_code=0 if run.ending else 1))

    def _send(self, call: Callable[[], None]) -> None:
        """A scheduler's signal also ends W&B's helper process, just when the run has to save."""
        try:
            call()
        except Exception as error:
            self._run = None
            log.warning("Training goes on without Weights & Biases, which failed: %r", error)
