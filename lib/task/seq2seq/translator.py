"""A trained model, ready for use."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import hardware
from ...data.text import tidy
from ...distributed.ranks import Ranks
from ...errors import UsageError
from ...settings import schema
from ...settings.schema import setting
from ...settings.sources import require
from ...settings.training import HardwareSettings
from ...train.checkpoints import Arrays, check_fit
from ...train.evalset import encode_for_scoring
from ...train.folder import RunFolder
from .hp import ProblemOptions, SearchSettings
from .metrics import score_translations
from .spec import ModelSpec


@dataclass(frozen=True)
class ModelChoice(HardwareSettings):
    folder: str = setting("", "The run folder.")
    checkpoint: str = setting("", "best, latest, final, a step or a file; by default best, or else latest.")
    batch_size: int = setting(64, "Sentences at a time.", least=1)


@dataclass(frozen=True)
class UseSettings(SearchSettings, ModelChoice):
    """Search settings that are not given are the run's own."""


class Translator:
    """Translates, scores and evaluates with the model in a run folder.

    `options` are the flags of `nmt translate`, such as `checkpoint="latest"` or `beam_size=1`.
    Under MPI, only rank 0 reads the folder, and all `ranks` must make the same calls.
    """

    def __init__(self, folder: str | Path, *, ranks: Ranks | None = None, **options: Any) -> None:
        ranks, given = ranks or Ranks(), schema.check(UseSettings, options | {"folder": folder})
        self._settings = settings = UseSettings(**given)
        search = {name: value for name, value in given.items() if name in schema.fields(SearchSettings)}

        def read() -> tuple[ModelSpec, Path, Arrays]:
            require(settings, "folder")
            stored = RunFolder(folder)
            spec, path = ModelSpec.load(stored, **search), stored.checkpoints.find(settings.checkpoint)
            return spec, path, spec.read_weights(path)

        self._spec, path, weights = ranks.on_master(read)
        machine = hardware.start(settings, ranks.local_rank, ranks.local_size)
        from ...layers.weights import assign
        from ...train.scoring import Scorer
        from .decoder import Decoder
        from .problems.default import DefaultProblem

        model = self._spec.build()
        check_fit(weights, model.weights, path)
        assign(model.weights, weights)
        self._decoder = Decoder(model, self._spec, machine, ranks)
        self._scorer = Scorer(DefaultProblem(model, ProblemOptions()), machine, ranks, 32 * settings.batch_size)

    def translate(self, lines: Iterable[str]) -> list[str]:
        """One translation for each line, in order."""
        return self._decoder.translate(_tidied(lines)[0], self._settings.batch_size)

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Each target's summed natural-log probability, EOS included."""
        examples = encode_for_scoring(_tidied(sources, targets), self._spec.vocs, "the input")
        return self._scorer.sums(examples)["log_prob"].tolist()

    def evaluate(self, sources: Iterable[str], references: Iterable[str]) -> dict[str, Any]:
        """BLEU and chrF with their signatures, the loss and accuracies."""
        lines = _tidied(sources, references)
        if not lines[0]:
            raise UsageError("there is nothing to evaluate")
        losses = self._scorer.summary(encode_for_scoring(lines, self._spec.vocs, "the input"))
        scores, signatures = score_translations(self.translate(lines[0]), list(map(self._spec.target.rejoin, lines[1])))
        return _lower_keys(scores) | losses | {"signatures": _lower_keys(signatures)}


def _lower_keys(values: dict[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in values.items()}


def _tidied(*sides: Iterable[str]) -> list[list[str]]:
    if any(isinstance(side, str) for side in sides):
        raise TypeError("give a list of lines, not one string")
    lines = [[tidy(line.replace("\n", " ")) for line in side] for side in sides]
    if len(lines[0]) != len(lines[-1]):
        raise UsageError(f"there are {len(lines[0])} sources but {len(lines[-1])} targets")
    return lines
