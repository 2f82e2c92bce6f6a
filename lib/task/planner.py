"""Rank 0's work before the first update: it reads the text, lets the recipe choose, and claims the run folder."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.stream import CostBufferIterator
from ..distributed.ranks import Ranks
from ..settings.sources import require
from ..settings.training import Settings
from ..train.checkpoints import Snapshot, Start
from ..train.folder import RunFolder
from .corpora import Prepared, prepare, revise
from .model_set import ModelSet, voc_path
from .plan import Launch
from .recipe import fit, names_vocabulary
from .registry import load_models
from .resuming import plan_resumption
from .rules import Situation
from .vocabulary import learnt_vocabulary


def prepare_and_choose(settings: Settings, ranks: int = 1) -> tuple[Settings, Prepared]:
    """Prepares the run's text, and returns it with the settings that the recipe chooses for it on so many `ranks`.

    A budget is left for later, since it takes TensorFlow to tell what that buys.
    """
    if not (settings.recipe and (draft := settings.draft)):
        return settings, prepare(settings)
    if _learns_vocabulary(settings):
        path = str(learnt_vocabulary(settings))
        draft = draft._replace(given=draft.given | {"ivoc": path, "ovoc": settings.ovoc or path})
    prepared = prepare(fit(settings.recipe, draft, Situation()))
    settings = fit(settings.recipe, draft, situation_of(prepared, ranks))
    return settings, revise(prepared, settings)


def situation_of(prepared: Prepared, ranks: int) -> Situation:
    """Returns what the rules need to know of the prepared text."""
    specs = [model.spec for model in prepared.models.models]
    return Situation(
        corpus_tokens=sum(selection.target_tokens for selection in prepared.selections),
        dev_tokens=sum(dev_set.batch.tokens([-1]) for dev_set in prepared.plan.dev_sets),
        vocabulary=len(prepared.models.text_fields[-1].voc),
        is_joint=len({spec.vocs[role].fingerprint for spec in specs for role in spec.ROLES}) == 1,
        ranks=ranks,
    )


class Planner:
    """Plans one launch. Every rank has a planner, but only that of rank 0 is used, and only it has the text."""

    prepared: Prepared

    def __init__(self, settings: Settings, folder: RunFolder, ranks: Ranks) -> None:
        self.settings = settings
        self.folder = folder
        self.ranks = ranks
        self._learns_vocabulary = _learns_vocabulary(settings)

    @property
    def stream(self) -> CostBufferIterator | None:
        """The training batches, on rank 0."""
        return self.prepared.stream if self.ranks.is_master else None

    def begin(self, stack: ExitStack) -> Launch:
        """Checks all input without TensorFlow, and claims the folder until the `stack` is closed."""
        require(self.settings, "folder")
        with self.ranks.all_cores():
            self.settings, self.prepared = prepare_and_choose(self.settings, self.ranks.size)
        stack.enter_context(self.folder.claim(self.prepared.models.identity))
        launch = self._launch()
        launch.plan.origin = launch.plan.origin or _read_start(launch.settings, launch.models)
        return launch

    def choose_again(self, work: float, measured: Mapping[str, Any] | None = None) -> Launch:
        """Plans a new run once more, for a budget that buys so much `work`, and with any `measured` settings."""
        assert self.settings.recipe and self.settings.draft
        situation = replace(situation_of(self.prepared, self.ranks.size), work=work)
        self.settings = fit(self.settings.recipe, self.settings.draft, situation, measured)
        self.prepared = revise(self.prepared, self.settings)
        self.folder.checkpoints.label["identity"] = self.prepared.models.identity
        return self._launch()

    def with_lasting_paths(self, settings: Settings) -> Settings:
        """Returns the settings with the folder's copy in the place of a learnt vocabulary, which lies in the cache."""
        if not self._learns_vocabulary:
            return settings
        copy = str(voc_path(self.folder, self.prepared.models.first.name, "source"))
        return replace(settings, ivoc=copy, ovoc=copy if settings.ovoc == settings.ivoc else settings.ovoc)

    def _launch(self) -> Launch:
        models = self.prepared.models
        plan = self.prepared.plan
        return Launch(plan_resumption(models.resolve(self.settings), plan, self.folder, self.ranks.size), models, plan)


def _learns_vocabulary(settings: Settings) -> bool:
    draft = settings.draft
    return bool(draft and draft.rules == "default" and not names_vocabulary(draft.given) and not settings.feat_vocs)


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
    start = Start(path, models.read_weights(path, settings.pre_init_partial, parent_models))
    if settings.pre_init_state_checkpoint:
        snapshot = Snapshot.read(path, Path(settings.pre_init_state_checkpoint))
        start.state = snapshot.state
        start.step = snapshot.progress["step"]
    return start
