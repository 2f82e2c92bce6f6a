"""What a language model is, apart from its weights."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ...data.examples import Examples
from ...data.ragged import Batch
from ...data.reading import Reading
from ...data.selection import Filters, Selection
from ...data.text import read_whole
from ...data.voc import Voc
from ...distributed.ranks import Ranks
from ...errors import UsageError, refuse
from ...hardware import Hardware
from ...settings.model import ModelHp
from ...settings.schema import dashed, setting
from ...settings.sources import require
from ...settings.training import Settings
from ...train.evalset import MAX_SCORED_TOKENS, EvalSet
from ..spec import EvalText, Measures, Spec
from ..weight_names import output_names, stack_names
from .scores import LM_SCORES, WindowScorer, token_classes
from .windows import Windows

if TYPE_CHECKING:
    from .model import CausalTransformer


@dataclass(frozen=True)
class WindowSettings:
    """Windows: for --model lm, in place of the search's settings"""

    window: int = setting(256, "The most tokens that are read at a time.", least=1, below=MAX_SCORED_TOKENS + 1)
    stride: int = setting(0, "A long sequence's windows start this far apart, if not three quarters of window.")


@dataclass(frozen=True)
class LmHp(WindowSettings, ModelHp):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stride > self.window:
            raise UsageError(f"stride ({self.stride}) must not exceed window ({self.window}), or tokens are missed")

    @property
    def spacing(self) -> tuple[int, int]:
        return self.window, self.stride or self.window - self.window // 4


@dataclass(frozen=True)
class LmSpec(Spec):
    HP, ROLES, SCORES, TRANSLATES = LmHp, ("source",), LM_SCORES, False

    hp: LmHp

    def __post_init__(self) -> None:
        if len(self.vocs) > 1 or any(self.tags):
            raise UsageError("a language model takes neither --feat-vocs nor corpus tags")

    @property
    def voc(self) -> Voc:
        return self.vocs["source"]

    @property
    def readings(self) -> list[Reading]:
        return [Reading(0, self.voc)]

    @property
    def tables(self) -> dict[str, Voc]:
        return dict.fromkeys(("embedding/table", "output/table", "output/bias"), self.voc)

    def weight_names(self) -> list[str]:
        decoder = stack_names("decoder", self.hp, self.hp.num_layers_dec, has_source=False)
        return ["embedding/table", *decoder, *output_names(self.hp)]

    def build(self, seed: int = 0, prefix: str = "") -> "CausalTransformer":
        from ...layers.weights import Scope
        from .model import CausalTransformer

        return CausalTransformer(self.hp, len(self.voc), Scope(seed, prefix))

    def check(self, s: Settings) -> None:
        require(s, *(() if s.corpora else ("train_src",)))
        names = ("ovoc", "train_dst", "train_paste", "dev_dst", "dev_tag", "test_dst", "test_tag", "translate_dev")
        idle = {f"--{dashed(name)}": getattr(s, name) for name in names}
        idle["dst"] = any(corpus.dst for corpus in s.corpus_options.values())
        idle["out_word_dropout"] = s.problem_options.out_word_dropout
        refuse({f"a language model reads one text, as its source; remove {name}": x for name, x in idle.items()})

    def eval_set(self, text: EvalText) -> EvalSet:
        ids, file = self.voc.encode(text.lines[0]), text.classes
        classes = token_classes(self.voc, ids, read_whole([text.files[0], file])[1], file) if file else {}
        return EvalSet(text.name, text.lines, Batch.of(ids), classes=classes)

    def measures(self, model: Any, hardware: Hardware, ranks: Ranks, settings: Settings) -> Measures:
        scorer = WindowScorer(model, hardware, ranks, settings.dev_batch_len, self.hp.spacing)
        return Measures(lambda run, part: scorer.summary(part.batch.sides[0], part.classes))

    def filters(self, usual: Filters) -> Filters:
        """No line is too long."""
        if usual.batch_len and usual.batch_len < self.hp.window:
            raise UsageError(f"batch-len ({usual.batch_len}) must be at least hp window ({self.hp.window})")
        return replace(usual, max_lengths=[sys.maxsize], batch_len=None)

    def examples(self, selection: Selection) -> Examples:
        return Windows.over(selection, *self.hp.spacing)

    def model_sides(self, text_sides: Sequence[int]) -> Sequence[int]:
        return 0, 1
