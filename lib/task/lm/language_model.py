"""`LanguageModel` opens a trained language model for `nmt score`, `nmt evaluate` and Python."""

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
        settings = LanguageModelSettings(**given)
        ranks = ranks or Ranks()
        loaded = ranks.on_master(lambda: load_weights(settings, LanguageModelSpec, {}))
        hp = loaded.spec.hp
        if "window" in given or "stride" in given:
            hp = replace(hp, window=given.get("window", hp.window), stride=settings.stride)
        machine = hardware.start(settings, ranks.local_rank, ranks.local_size)
        from .model import CausalTransformer

        network = loaded.put_into(CausalTransformer.build(loaded.spec))
        self._voc = loaded.spec.voc
        self._scorer = WindowScorer(network, machine, ranks, settings.batch_len, hp.window_and_stride)

    def score(self, lines: Iterable[str]) -> list[tuple[float, float]]:
        """Returns each line's natural-log probability with EOS: the sum, and the mean over its tokens."""
        text = self._voc.encode(tidy_lines(lines))
        (log_probs,) = self._scorer.tokens(text, with_ranks=False)
        sums = np.add.reduceat(log_probs, text.bounds[:-1])
        return list(zip(sums.tolist(), (sums / text.lengths).tolist()))

    def evaluate(
        self, lines: Iterable[str], classes: Iterable[str] | None = None, name: str = "the classes"
    ) -> dict[str, float]:
        """Returns the perplexity, the accuracies and the mean reciprocal rank.

        `classes` has a line for each of the `lines`, with a label for each word. Each label then gets scores of its
        own too. Errors call the classes `name`.
        """
        text = self._voc.encode(tidy_lines(lines))
        labels = None if classes is None else tidy_lines(classes)
        if not len(text):
            raise UsageError("there is nothing to evaluate")
        if labels is not None and len(labels) != len(text):
            raise UsageError(f"there are {len(text)} lines but {len(labels)} lines of classes")
        return self._scorer.summary(text, token_classes(self._voc, text, labels, name) if labels else {})
