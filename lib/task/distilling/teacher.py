"""The model, or the ensemble, that the student learns from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...console import log
from ...data.languages import Languages
from ...errors import UsageError
from ...files import file_digest, fingerprint
from ...settings import schema
from ...train.checkpoints import Checkpoints
from ...train.folder import RunFolder
from ..loading import LoadedWeights, WeightsChoice, load_ensemble
from ..run_languages import languages_of_model
from ..seq2seq.hp import SearchSettings
from ..seq2seq.models.ctranslate2_model import check_convertible
from ..seq2seq.spec import TranslationSpec
from ..seq2seq.translator import Translator

_HARDWARE_OF_BOTH_ENGINES = ("device", "lanes")


@dataclass(frozen=True)
class Teacher:
    """One or more trained models with the same vocabularies. The first gives the search and the student's shape."""

    folders: Sequence[str]
    members: Sequence[LoadedWeights[TranslationSpec]]

    @staticmethod
    def load(folders: Sequence[str]) -> Teacher:
        """Reads the best weights of each folder, and refuses a model whose student could not be exported."""
        members = load_ensemble(WeightsChoice(folder=folders[0]), folders[1:], TranslationSpec, {})
        if members[0].spec.factors:
            raise UsageError(f"{folders[0]} reads factors, which a CTranslate2 export cannot; it cannot be distilled")
        return Teacher(folders, [member.without_gates() for member in members])  # A student inherits no gates.

    @property
    def spec(self) -> TranslationSpec:
        """The first member's spec."""
        return self.members[0].spec

    @property
    def languages(self) -> Languages:
        """The languages that it reads and writes, where its folder tells them."""
        return languages_of_model(RunFolder(self.folders[0]), "")

    @property
    def size(self) -> int:
        """The bytes of all members' weights, in float32."""
        return sum(array.nbytes for member in self.members for array in member.weights.values())

    @property
    def is_convertible(self) -> bool:
        """Whether CTranslate2 can run the first member."""
        try:
            check_convertible(self.spec)
        except UsageError:
            return False
        return True

    @property
    def runs_in_ctranslate2(self) -> bool:
        """Whether it translates through CTranslate2 in 8 bits. That is the faster engine, but has no ensembles."""
        return len(self.members) == 1 and self.is_convertible

    def digest(self) -> str:
        """Returns a hash of all that decides its translations."""
        search = schema.subset(SearchSettings, schema.dump(self.spec.hp))
        return fingerprint([[file_digest(member.path) for member in self.members], search])

    def check_is_unseen(self, checksums: Sequence[int]) -> None:
        """Refuses a split-off dev set, whose pairs have these `checksums`, if a member has trained on some of it.

        The student starts from the teacher's weights, so the scores of both would be too good.
        """
        for folder, member in zip(self.folders, self.members):
            trained_sample = _trained_sample(member.path.parent)
            if not trained_sample:
                log.warning("If %s has trained on these pairs, the dev scores will be too good; give --dev", folder)
            elif not set(checksums).isdisjoint(trained_sample):
                raise UsageError(
                    f"a dev set split off these pairs would hold some that {folder} has trained on; "
                    "give its dev set with --dev or --dev-src, or else the --dev-split and --clean that it had"
                )

    def translator(self, hardware: Mapping[str, Any], **options: Any) -> Translator:
        """Starts the fastest engine that can run it. `hardware` has the hardware flags that the user gave."""
        if not self.runs_in_ctranslate2:
            return Translator(self.folders[0], ensemble=self.folders[1:], **hardware, **options)
        usable = {name: hardware[name] for name in _HARDWARE_OF_BOTH_ENGINES if name in hardware}
        return Translator(self.folders[0], engine="ctranslate2", int8=True, **usable, **options)


def _trained_sample(checkpoint_folder: Path) -> list[int]:
    """Returns the lowest checksums of a run's training pairs. A package or an imported model has none."""
    checkpoints = Checkpoints(lambda: checkpoint_folder)
    if not (steps := checkpoints.steps()):
        return []
    return list(checkpoints.load(steps[-1]).progress.get("history", {}).get("trained_sample", []))
