"""The task of language modelling: predict each token of a line from those before it."""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ...data.examples import Examples
from ...data.ragged import Batch
from ...data.selection import Filters, Selection
from ...data.text import check_readable, is_regular_file, read_blocks, read_whole
from ...distributed.ranks import Ranks
from ...errors import UsageError, refuse
from ...hardware import Hardware
from ...settings import schema
from ...settings.schema import dashed, setting
from ...settings.sources import require
from ...settings.training import Settings
from ...train.evalset import EvalSet
from ..base import EvalText, Evaluators, LineScorer, SourceFlag, Task
from ..model_set import ModelSet
from .language_model import LanguageModel, LanguageModelSettings
from .scores import LM_SCORES, WindowScorer, token_classes
from .spec import LanguageModelSpec
from .windows import Windows

if TYPE_CHECKING:
    from .model import CausalTransformer

_TARGET_FLAGS = (
    *("ovoc", "train_dst", "train_paste", "dev_dst", "dev_tag", "test_dst", "test_tag", "translate_dev"),
    *("train", "dev", "test", "dst_lang", "columns"),
)


@dataclass(frozen=True)
class _ScoreFlags(SourceFlag, LanguageModelSettings):
    """`nmt score` takes these flags for a language model."""


@dataclass(frozen=True)
class _EvaluateFlags(_ScoreFlags):
    """`nmt evaluate` takes these flags for a language model."""

    classes: str = setting("", "Language models: a class for each token of --src, for scores by class.")


class LanguageModelTask(Task[LanguageModelSpec]):
    """An example is a window of a line, with two sides: the tokens that are read, and those that follow them."""

    spec_type = LanguageModelSpec
    preset = "lm"
    score_flags = _ScoreFlags
    evaluate_flags = _EvaluateFlags

    def check(self, settings: Settings, models: ModelSet[LanguageModelSpec]) -> None:
        """Refuses a run without text, and every setting that is about a target."""
        if not (settings.corpora or settings.train):
            require(settings, "train_src")
        idle = {f"--{dashed(name)}": getattr(settings, name) for name in _TARGET_FLAGS}
        idle["dst"] = any(
            corpus.dst or corpus.dst_lang or corpus.columns for corpus in settings.corpus_options.values()
        )
        idle["out_word_dropout"] = settings.problem_options.out_word_dropout
        refuse(
            {f"a language model reads one text, as its source; remove {name}": value for name, value in idle.items()}
        )

    def filters(self, spec: LanguageModelSpec, requested: Filters) -> Filters:
        """Lifts the limits on length, because a long line is cut into windows."""
        if requested.batch_len and requested.batch_len < spec.hp.window:
            raise UsageError(f"batch-len ({requested.batch_len}) must be at least hp window ({spec.hp.window})")
        return replace(requested, max_lengths=[sys.maxsize], batch_len=None)

    def examples(self, spec: LanguageModelSpec, selection: Selection) -> Examples:
        """Cuts the lines into windows."""
        return Windows.over(selection, *spec.hp.window_and_stride)

    def model_sides(self, text_sides: Sequence[int]) -> Sequence[int]:
        """Returns both sides of a window."""
        return 0, 1

    def eval_set(self, spec: LanguageModelSpec, text: EvalText, translates: bool) -> EvalSet:
        """Encodes the lines, and reads the classes of their tokens if the set has any."""
        ids = spec.voc.encode(text.lines[0])
        classes = {}
        if text.classes:
            _, class_lines = read_whole([text.files[0], text.classes])
            classes = token_classes(spec.voc, ids, class_lines, text.classes)
        return EvalSet(text.name, text.lines, Batch.of(ids), LM_SCORES, classes=classes)

    def build(self, spec: LanguageModelSpec, seed: int = 0, prefix: str = "") -> CausalTransformer:
        """Builds a decoder-only Transformer."""
        from .model import CausalTransformer

        return CausalTransformer.build(spec, seed, prefix)

    def evaluators(
        self,
        models: ModelSet[LanguageModelSpec],
        networks: Mapping[str, Any],
        dev_sets: Sequence[EvalSet],
        settings: Settings,
        hardware: Hardware,
        ranks: Ranks,
    ) -> Evaluators:
        """Returns the dev loss, which comes with the accuracies and is all that is measured."""
        model = models.first
        window_and_stride = model.spec.hp.window_and_stride
        scorer = WindowScorer(networks[model.name], hardware, ranks, settings.dev_batch_len, window_and_stride)
        return Evaluators(lambda run, eval_set: scorer.summary(eval_set.batch.sides[0], eval_set.classes))

    def line_scorer(self, flags: Mapping[str, Any], ranks: Ranks) -> LineScorer:
        """Scores each line with its summed log-probability, a tab, and the mean for a token."""
        files = _ScoreFlags(**flags)
        require(files, "src")
        ranks.on_master(lambda: _check_text(files.src))
        model = LanguageModel(ranks=ranks, **schema.subset(LanguageModelSettings, flags))

        def score(lines: list[str], first_line: int) -> list[str]:
            return [f"{total:.6f}\t{mean:.6f}" for total, mean in model.score(lines)]

        return LineScorer(read_blocks(files.src), score)

    def evaluate(self, flags: Mapping[str, Any], ranks: Ranks) -> dict[str, Any]:
        """Returns the perplexity and the accuracies, also for each class of tokens if there are any."""
        files = _EvaluateFlags(**flags)
        require(files, "src")
        paths = [files.src, files.classes] if files.classes else [files.src]
        columns = ranks.on_master(lambda: read_whole(paths))
        model = LanguageModel(ranks=ranks, **schema.subset(LanguageModelSettings, flags))
        return model.evaluate(columns[0], columns[1] if files.classes else None, files.classes)


def _check_text(path: str) -> None:
    """Refuses a file that is missing or is not UTF-8. A pipe is left unread."""
    check_readable(path)
    if is_regular_file(path):
        deque(read_blocks(path), maxlen=0)
