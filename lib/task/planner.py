"""Rank 0's work before the first update: it reads the text, lets the recipe choose, and claims the run folder."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.augmentation.suitability import obstacles
from ..data.stream import CostBufferIterator
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..settings.problems import problem_kind, short_name
from ..settings.sources import require
from ..settings.training import Settings
from ..train.checkpoints import Snapshot, Start
from ..train.folder import RunFolder
from .corpora import Prepared, prepare
from .model_set import ModelSet, voc_path
from .plan import Launch
from .recipe import fit, names_vocabulary
from .registry import load_models
from .resuming import plan_resumption
from .rules import AUGMENTATIONS, Situation
from .vocabulary import learnt_vocabulary


def prepare_and_choose(settings: Settings, ranks: int = 1) -> Prepared:
    """Prepares the run's text, with the settings that the recipe chooses for it on so many `ranks`.

    A budget is left for later, since it takes TensorFlow to tell what that buys.
    """
    if not (settings.recipe and (draft := settings.draft)):
        return prepare(settings)
    if _learns_vocabulary(settings):
        path = str(learnt_vocabulary(settings))
        draft = draft._replace(given=draft.given | {"ivoc": path, "ovoc": settings.ovoc or path})
    prepared = prepare(fit(settings.recipe, draft, Situation()))
    return prepared.with_settings(fit(settings.recipe, draft, situation_of(prepared, ranks)))


def situation_of(prepared: Prepared, ranks: int) -> Situation:
    """Returns what the rules need to know of the prepared text."""
    specs = [model.spec for model in prepared.models.models]
    return Situation(
        corpus_tokens=sum(selection.target_tokens for selection in prepared.selections),
        longest=max(selection.longest for selection in prepared.selections),
        dev_pairs=len(prepared.plan.dev_sets[0].batch) if prepared.plan.dev_sets else 0,
        dev_tokens=sum(dev_set.batch.tokens([-1]) for dev_set in prepared.plan.dev_sets),
        vocabulary=len(prepared.models.text_fields[-1].voc),
        is_joint=len({spec.vocs[role].fingerprint for spec in specs for role in spec.ROLES}) == 1,
        augmentations=set(AUGMENTATIONS) - set(obstacles(prepared.models.text_fields, prepared.models.writes_source)),
        ranks=ranks,
    )


class Planner:
    """Plans one launch. Every rank has a planner, but only that of rank 0 is used, and only it has the text."""

    prepared: Prepared

    def __init__(self, folder: RunFolder, ranks: Ranks) -> None:
        self.folder = folder
        self.ranks = ranks

    @property
    def stream(self) -> CostBufferIterator | None:
        """The training batches, on rank 0."""
        return self.prepared.stream if self.ranks.is_master else None

    def begin(self, settings: Settings, stack: ExitStack) -> Launch:
        """Checks all input without TensorFlow, and claims the folder until the `stack` is closed."""
        require(settings, "folder")
        _refuse_untrained_start(settings, self.folder)
        with self.ranks.all_cores():
            self.prepared = prepare_and_choose(settings, self.ranks.size)
        self._learns_vocabulary = _learns_vocabulary(settings)
        stack.enter_context(self.folder.claim(self.prepared.models.identity))
        launch = self._launch(self.prepared.settings)
        launch.plan.origin = launch.plan.origin or _read_start(launch.settings, launch.models)
        return launch

    def choose_for(self, work: float) -> Launch:
        """Plans a new run once more, for a budget that buys so much `work`."""
        self._situation = replace(situation_of(self.prepared, self.ranks.size), work=work)
        self.prepared = self.prepared.with_settings(self._fit({}))
        self.folder.checkpoints.label["identity"] = self.prepared.models.identity
        return self._launch(self.prepared.settings)

    def fix_length(self, updates: int) -> Launch:
        """Gives the run that `choose_for` planned its final number of updates."""
        return self._launch(self._fit({"num_batches": updates, "epochs": 0}))

    def with_lasting_paths(self, settings: Settings) -> Settings:
        """Returns the settings with the folder's copy in the place of a learnt vocabulary, which lies in the cache."""
        if not self._learns_vocabulary:
            return settings
        copy = str(voc_path(self.folder, self.prepared.models.first.name, "source"))
        return replace(settings, ivoc=copy, ovoc=copy if settings.ovoc == settings.ivoc else settings.ovoc)

    def _fit(self, measured: Mapping[str, Any]) -> Settings:
        settings = self.prepared.settings
        assert settings.recipe and settings.draft
        return fit(settings.recipe, settings.draft, self._situation, measured)

    def _launch(self, settings: Settings) -> Launch:
        models = self.prepared.models
        plan = self.prepared.plan
        source, target = self.prepared.languages
        settings = models.resolve(replace(settings, src_lang=source, dst_lang=target))
        return Launch(plan_resumption(settings, plan, self.folder, self.ranks.size), models, plan)


def _learns_vocabulary(settings: Settings) -> bool:
    draft = settings.draft
    return bool(draft and draft.rules == "default" and not names_vocabulary(draft.given) and not settings.feat_vocs)


def _refuse_untrained_start(settings: Settings, folder: RunFolder) -> None:
    has_weights = settings.init_from or settings.pre_init_model_checkpoint or folder.checkpoints.steps()
    if problem_kind(vars(settings)).needs_trained_model and not has_weights:
        raise UsageError(f"the problem {short_name(settings.problem)} tunes a trained model; give --init-from")


def _read_start(settings: Settings, models: ModelSet[Any]) -> Start | None:
    """Reads what a new run takes from another, if the settings name one."""
    parent_models = None
    if settings.pre_init_model_checkpoint:
        path = Path(settings.pre_init_model_checkpoint)
    elif settings.init_from:
        parent_run = RunFolder(settings.init_from)
        path = parent_run.checkpoints.find()
        parent_models = load_models(parent_run)
    else:
        return None
    start = Start(path, models.read_weights(path, settings.pre_init_partial, parent_models), optional=models.gate_names)
    if settings.pre_init_state_checkpoint:
        snapshot = Snapshot.read(path, Path(settings.pre_init_state_checkpoint))
        start.state = snapshot.state
        start.step = snapshot.progress["step"]
    return start
