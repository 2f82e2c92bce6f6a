"""The task of translation: predict a target sentence from a source sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ...data.examples import Examples, Lines
from ...data.selection import Selection
from ...data.text import check_readable, is_regular_file, read_aligned, read_blocks, read_whole
from ...distributed.ranks import Ranks
from ...errors import UsageError, refuse
from ...hardware import Hardware
from ...settings import schema
from ...settings.schema import setting
from ...settings.sources import require, require_training_pairs
from ...settings.training import Settings
from ...train.evalset import LOSS_SCORES, EvalSet, encode_for_scoring
from ...train.tickers.base import Ticker
from ..base import EvalText, Evaluators, LineScorer, SourceFlag, Task
from ..eval_files import PairFileFlags
from ..loading import WeightsChoice, load_weights, read_spec
from ..model_set import ModelSet
from .baseline import baseline_options, check_size
from .everyday.scores import check_model
from .metrics import TRANSLATION_SCORES, Scoring, scorable_lines
from .spec import TranslationSpec
from .translator import ScoreSettings, Translator, TranslatorSettings

if TYPE_CHECKING:
    from ..problem import DefaultProblem
    from .models.transformer import Transformer


@dataclass(frozen=True)
class _ScoreFlags(SourceFlag, ScoreSettings):
    """`nmt score` takes these flags for a translation model."""

    dst: str = setting("", "Target text, line by line.")


@dataclass(frozen=True)
class _EvaluateFlags(PairFileFlags, SourceFlag, TranslatorSettings):
    """`nmt evaluate` takes these flags for a translation model."""

    dst: list[str] = setting([], "A reference translation. Repeat it for several.")
    baseline: str = setting("", "Another run folder, to test whether the two models' scores really differ.")
    everyday: bool = setting(False, "Also score the set as people type: capitals, typos, addresses and more.")


class TranslationTask(Task[TranslationSpec]):
    """An example is a line of the corpus, with a side for the source, each of its factors, and the target."""

    spec_type = TranslationSpec
    preset = "small"
    self_choosing_config = "default"
    next_command = "nmt translate --folder {folder} --input FILE"
    problems = (*Task.problems, "mrt")
    trains_several_models = True
    metric_hint = " (BLEU and chrF need --translate-dev)"
    score_flags = _ScoreFlags
    evaluate_flags = _EvaluateFlags

    def check(self, settings: Settings, models: ModelSet[TranslationSpec]) -> None:
        """Refuses a source without its target, a tag that no corpus has, and factors or tags on a reversed model."""
        for model in models.models:
            if model.is_reversed and (model.spec.factors or any(model.spec.tags)):
                raise UsageError(f"the model {model.name} would have to write the source's factors or tags")
        require_training_pairs(settings)
        mistakes = {
            "give one --dev-dst for each --dev-src": len(settings.dev_src) != len(settings.dev_dst),
            "give both --test-src and --test-dst": bool(settings.test_src) != bool(settings.test_dst),
            "token classes are for language models; remove --dev-classes": settings.dev_classes,
        }
        refuse(mistakes)
        for tag in settings.dev_tag or [""] * settings.dev_set_count:
            models.first.spec.text_fields_for(tag, "dev-tag")
        if settings.test_src or settings.test:
            models.first.spec.text_fields_for(settings.test_tag, "test-tag")

    def examples(self, spec: TranslationSpec, selection: Selection) -> Examples:
        """Takes the chosen lines as they are."""
        return Lines(selection.corpus.sides, selection.kept)

    def eval_set(self, spec: TranslationSpec, text: EvalText, translates: bool) -> EvalSet:
        """Encodes the pairs without a blank side, and lets their references choose how they are scored."""
        batch = encode_for_scoring(text.lines, spec.text_fields_for(text.tag), text.files)
        sources, references = text.lines
        scored = scorable_lines(sources, references, text.name)
        scoring = Scoring.suiting([spec.target.rejoin(references[index]) for index in scored])
        method: str = "" if scoring.tokenizer == "13a" else scoring.tokenizer
        if len(scored) < len(sources):
            method += " without blank lines"
        eval_set = EvalSet(
            text.name, text.lines, batch.take(scored), LOSS_SCORES, tag=text.tag, scored_lines=scored, method=method
        )
        if not translates:
            return eval_set
        caveats = {}
        if scoring.main_metric != "BLEU":
            caveats["BLEU"] = "Most references have under four words, so BLEU says little"
        scores = (*LOSS_SCORES, *TRANSLATION_SCORES)
        return replace(eval_set, scores=scores, main_score=scoring.main_metric, caveats=caveats)

    def build(self, spec: TranslationSpec, seed: int = 0, prefix: str = "") -> Transformer:
        """Builds a Transformer, a pointer-generator or a user's subclass of either."""
        from .models.building import build_network

        return build_network(spec, seed, prefix)

    def problem_class(self, name: str) -> type[DefaultProblem]:
        """Translation also has minimum risk training."""
        from .risk.problem import MinimumRiskProblem

        return MinimumRiskProblem if name == "mrt" else super().problem_class(name)

    def evaluators(
        self,
        models: ModelSet[TranslationSpec],
        networks: Mapping[str, Any],
        dev_sets: Sequence[EvalSet],
        settings: Settings,
        hardware: Hardware,
        ranks: Ranks,
    ) -> Evaluators:
        """Returns the dev loss, and BLEU and chrF with the ticker that translates the dev sets."""
        from .evaluation import LossMeasure, TranslateTicker, TranslationMeasure
        from .length_penalty import LengthPenaltyTicker

        loss = LossMeasure(networks, hardware, ranks, settings.dev_batch_len)
        translation = TranslationMeasure(models, networks, hardware, Ranks() if settings.translate_on_master else ranks)
        if not translation.engines:
            return Evaluators(loss)
        tickers: list[Ticker] = []
        final_tickers: list[Ticker] = []
        if settings.translate_dev and dev_sets:
            interval = settings.translate_dev_every
            tickers.append(TranslateTicker(translation, dev_sets, interval, settings.translate_dev_initial, loss))
        if settings.fit_len_alpha and dev_sets:
            final_tickers.append(LengthPenaltyTicker(translation.engines, dev_sets[0]))
        return Evaluators(loss, [translation], tickers, final_tickers)

    def line_scorer(self, flags: Mapping[str, Any], ranks: Ranks) -> LineScorer:
        """Scores each pair with its target's summed log-probability."""
        files = _ScoreFlags(**flags)
        require(files, "src", "dst")
        ranks.on_master(lambda: _check_pairs(files, files.src, [files.dst]))
        translator = Translator(ranks=ranks, **schema.subset(ScoreSettings, flags))

        def score(columns: list[list[str]], first_line: int) -> list[str]:
            sources, targets = columns
            return [f"{log_prob:.6f}" for log_prob in translator.score(sources, targets, first_line)]

        return LineScorer(read_aligned([files.src, files.dst], keep_blank_end=True), score)

    def evaluate(self, flags: Mapping[str, Any], ranks: Ranks) -> dict[str, Any]:
        """Translates the source, and scores that against all references."""
        files = _EvaluateFlags(**flags)
        sources, *references = ranks.on_master(lambda: _read_test_set(files))
        if files.everyday:
            ranks.on_master(lambda: check_model(read_spec(files, TranslationSpec)))
        options = schema.subset(TranslatorSettings, flags)
        if files.baseline:
            ranks.on_master(lambda: _check_baseline(files.baseline, options, sources))
        return Translator(ranks=ranks, **options).evaluate(sources, references, files.baseline, files.everyday)

    def check_translation_input(self, choice: WeightsChoice, path: str) -> None:
        """Refuses a file whose tokens lack the model's factors. A pipe is left unread."""
        if not is_regular_file(path):
            return
        words = read_spec(choice, TranslationSpec).text_fields[0]
        first_line = 1
        for lines in read_blocks(path) if words.fields > 1 else ():
            words.text(lines, path, first_line)
            first_line += len(lines)


def _check_baseline(folder: str, options: Mapping[str, Any], sources: Sequence[str]) -> None:
    """Refuses a baseline that could not be tested, before TensorFlow is loaded for the first model."""
    check_size(len(sources))
    settings = TranslatorSettings(**baseline_options(folder, options))
    *source_fields, _ = load_weights(settings, TranslationSpec, {}).spec.text_fields_for(settings.tag)
    encode_for_scoring([sources], source_fields, ["the source"])


def _check_pairs(settings: ScoreSettings, source: str, targets: Sequence[str]) -> None:
    """Refuses files that cannot be scored, for their length, bytes, factors or long lines. Pipes are left unread."""
    check_readable(source, *targets)
    *source_fields, target_field = read_spec(settings, TranslationSpec).text_fields_for(settings.tag)
    target_fields = [replace(target_field, column=0)]  # Each file is checked alone.
    for path, text_fields in [(source, source_fields), *((target, target_fields) for target in targets)]:
        first_line = 1
        for lines in read_blocks(path) if is_regular_file(path) else ():
            encode_for_scoring([lines], text_fields, [path], first_line)
            first_line += len(lines)


def _read_test_set(files: _EvaluateFlags) -> list[list[str]]:
    """Returns the sources and each reference as [columns][lines], from --test or from --src and --dst."""
    if files.test:
        refuse({"give --test, or --src and --dst, not both": files.src or files.dst})
        lines = files.read(files)
        text_fields = read_spec(files, TranslationSpec).text_fields_for(files.tag)
        encode_for_scoring(lines, text_fields, [f"the text of {files.test}"] * 2)
        return lines
    require(files, "src", "dst")
    files.check_plain([files.src, *files.dst])
    _check_pairs(files, files.src, files.dst)
    return read_whole([files.src, *files.dst])
