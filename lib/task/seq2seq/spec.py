"""What a translation model is, apart from its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ...data.examples import Examples, Lines
from ...data.reading import Reading, tagged
from ...data.selection import Filters, Selection
from ...data.voc import Voc
from ...distributed.ranks import Ranks
from ...errors import UsageError, refuse, unknown
from ...hardware import Hardware
from ...plugins import user_class
from ...settings.sources import require
from ...settings.training import Settings
from ...train.checkpoints import Arrays
from ...train.evalset import LOSS_SCORES, EvalSet, encode_for_scoring
from ..spec import EvalText, Measures, Spec
from ..weight_names import dense_names, output_names, stack_names
from . import tf1
from .hp import Hp, LengthRatios
from .metrics import Scoring, scorable_lines

if TYPE_CHECKING:
    from .models.transformer import Transformer


@dataclass(frozen=True)
class ModelSpec(Spec):
    HP, ROLES, SCORES, TRANSLATES = Hp, ("source", "target"), LOSS_SCORES, True

    hp: Hp
    length_ratios: Sequence[float] | None = None  # As `LengthRatios`, if they were taken from training pairs.

    def __post_init__(self) -> None:
        unmeasured = LengthRatios.between(self.source.kind, self.target.kind)
        ratios = LengthRatios(*self.length_ratios) if self.length_ratios else unmeasured
        object.__setattr__(self, "hp", replace(self.hp, length_ratios=ratios))
        if self.factors and any(voc.kind != "word" for voc in (self.source, *self.factors)):
            raise UsageError("with --feat-vocs, they and --ivoc must be of --type word; split subwords beforehand")
        has_own_subwords = self.target.kind not in ("word", "char") and self.source.tokens != self.target.tokens
        if self.kind == "pointer_generator" and has_own_subwords:
            raise UsageError("a pointer cannot copy between different subword vocabularies; make a joint one")

    @property
    def source(self) -> Voc:
        return self.vocs["source"]

    @property
    def target(self) -> Voc:
        return self.vocs["target"]

    @property
    def factors(self) -> list[Voc]:
        return [voc for role, voc in self.vocs.items() if role not in self.ROLES]

    @property
    def readings(self) -> list[Reading]:
        fields = [self.source, *self.factors]
        return [*(Reading(0, voc, field, len(fields)) for field, voc in enumerate(fields)), Reading(1, self.target)]

    def readings_for(self, tag: str, flag: str = "tag") -> list[Reading]:
        """For text to translate or score. If all training text had the same tag, that need not be given."""
        tag = tag or (self.tags[0] if len(self.tags) == 1 else "")
        if not tag and tag not in self.tags:
            raise UsageError(f"all training text had a tag, so give --{flag}: one of {', '.join(self.tags)}")
        if tag not in (known := self.tags + self.older_tags):
            raise unknown(f"{flag} (no training corpus had it):", tag, filter(None, known))
        return tagged(self.readings, tag)

    @property
    def tables(self) -> dict[str, Voc]:
        tables = dict.fromkeys(("decoder/embedding/table", "output/table", "output/bias"), self.target)
        tables |= {"encoder/embedding/table": self.source, "embedding/table": max(self.target, self.source, key=len)}
        return tables | {f"encoder/factor-{n}/table": voc for n, voc in enumerate(self.factors, 1)}

    def read_weights(self, path: Path, prefix: str = "", partly: bool = False, parent: Self | None = None) -> Arrays:
        """Ours or the original's."""
        arrays = super().read_weights(path, prefix, partly, parent)
        return tf1.convert(arrays, self.hp) if tf1.is_original(arrays) else arrays

    def with_length_ratios(self, usual: Sequence[Sequence[float]], earlier: Self | None) -> Self:
        ratios = [LengthRatios.around(*bounds) for bounds in usual]
        if earlier:
            ratios.append(earlier.hp.length_ratios)
        return replace(self, length_ratios=[min(x.least for x in ratios), max(x.most for x in ratios)])

    @property
    def facts(self) -> dict[str, Any]:
        return super().facts | {"length_ratios": list(self.hp.length_ratios)}

    def weight_names(self) -> list[str] | None:
        if self.kind not in ("transformer", "pointer_generator"):
            return None
        hp = self.hp
        names = ["embedding/table"] if hp.share_emb else ["encoder/embedding/table", "decoder/embedding/table"]
        names += [f"encoder/factor-{number}/table" for number, _ in enumerate(self.factors, 1)]
        names += stack_names("encoder", hp, hp.num_layers_enc, has_source=False)
        names += stack_names("decoder", hp, hp.num_layers_dec, has_source=True)
        names += output_names(hp)
        if self.kind == "pointer_generator":
            names += dense_names("gate", has_bias=True)
        return names

    def build(self, seed: int = 0, prefix: str = "") -> "Transformer":
        from ...layers.weights import Scope
        from .models.pointer_generator import PointerGenerator
        from .models.transformer import Transformer

        ours = {"transformer": Transformer, "pointer_generator": PointerGenerator}
        return (ours.get(self.kind) or user_class(self.kind, Transformer, "Model"))(self, Scope(seed, prefix))

    def check(self, s: Settings) -> None:
        require(s, *(() if s.corpora else ("train_src",) if s.train_paste else ("train_src", "train_dst")))
        refuse(
            {
                "give one --dev-dst for each --dev-src": len(s.dev_src) != len(s.dev_dst),
                "give both --test-src and --test-dst": bool(s.test_src) != bool(s.test_dst),
                "token classes are for language models; remove --dev-classes": s.dev_classes,
            }
        )
        for tag in s.dev_tag or [""] * len(s.dev_src):
            self.readings_for(tag, "dev-tag")
        if s.test_src:
            self.readings_for(s.test_tag, "test-tag")

    def eval_set(self, text: EvalText) -> EvalSet:
        batch = encode_for_scoring(text.lines, self.readings_for(text.tag), text.files)
        sources, references = text.lines
        scored = scorable_lines(sources, references, text.name)
        scoring = Scoring.suiting([self.target.rejoin(references[index]) for index in scored])
        method: str = "" if scoring.tokenizer == "13a" else scoring.tokenizer
        if len(scored) < len(sources):
            method += " without blank lines"
        return EvalSet(
            text.name,
            text.lines,
            batch.take(scored),
            tag=text.tag,
            scored_lines=scored,
            method=method,
            main_score=scoring.main_metric,
        )

    def measures(self, model: Any, hardware: Hardware, ranks: Ranks, settings: Settings) -> Measures:
        from ...train.scoring import Scorer
        from .engine import TensorFlowEngine
        from .tickers import TranslationMeasure

        scorer = Scorer(model, hardware, ranks, settings.dev_batch_len)
        engine = TensorFlowEngine(model, self, hardware, Ranks() if settings.translate_on_master else ranks)
        return Measures(lambda run, part: scorer.summary(part.batch), TranslationMeasure(engine))

    def filters(self, usual: Filters) -> Filters:
        return usual

    def examples(self, selection: Selection) -> Examples:
        return Lines(selection.corpus.sides, selection.kept)

    def model_sides(self, text_sides: Sequence[int]) -> Sequence[int]:
        return text_sides
