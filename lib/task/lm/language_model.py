"""A trained language model, ready for use."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ... import hardware
from ...data.text import tidy_lines
from ...distributed.ranks import Ranks
from ...errors import UsageError
from ...settings import schema
from ..loading import InferenceSettings, load_weights
from .scores import WindowScorer, token_classes
from .spec import LanguageModelSpec, WindowSettings


@dataclass(frozen=True)
class LanguageModelSettings(WindowSettings, InferenceSettings):
    """Where neither a window nor a stride is given, they are the run's own."""


class LanguageModel:
    """Scores text with the language model in a run folder.

    `options` are flags of `nmt score`, such as `checkpoint="latest"` or `stride=64`. Under MPI, all `ranks`
    must make the same calls.
    """

    def __init__(self, folder: str | Path, *, ranks: Ranks | None = None, **options: Any) -> None:
        given = schema.check(LanguageModelSettings, options | {"folder": folder})
        settings, ranks = LanguageModelSettings(**given), ranks or Ranks()
        trained = ranks.on_master(lambda: load_weights(settings, LanguageModelSpec, {}))
        hp = trained.spec.hp
        if given.keys() & {"window", "stride"}:
            hp = replace(hp, window=given.get("window", hp.window), stride=settings.stride)
        machine = hardware.start(settings, ranks.local_rank, ranks.local_size)
        from .model import CausalTransformer

        network = trained.put_into(CausalTransformer.build(trained.spec))
        self._voc = trained.spec.voc
        self._scorer = WindowScorer(network, machine, ranks, settings.batch_len, hp.window_and_stride)

    def score(self, lines: Iterable[str]) -> list[tuple[float, float]]:
        """Each line's natural-log probability with EOS: the sum, and the mean over its tokens."""
        text = self._voc.encode(tidy_lines(lines))
        sums = np.add.reduceat(self._scorer.tokens(text, with_places=False)[0], text.bounds[:-1])
        return list(zip(sums.tolist(), (sums / text.lengths).tolist()))

    def evaluate(
        self, lines: Iterable[str], classes: Iterable[str] | None = None, name: str = "the classes"
    ) -> dict[str, float]:
        """Perplexity, accuracies and mean reciprocal rank; also for each class, given a line of them for each line."""
        text, labels = self._voc.encode(tidy_lines(lines)), None if classes is None else tidy_lines(classes)
        if not len(text):
            raise UsageError("there is nothing to evaluate")
        if labels is not None and len(labels) != len(text):
            raise UsageError(f"there are {len(text)} lines but {len(labels)} lines of classes")
        return self._scorer.summary(text, token_classes(self._voc, text, labels, name) if labels else {})
