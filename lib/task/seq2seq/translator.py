"""`Translator` opens a trained translation model for `nmt translate`, `nmt score`, `nmt evaluate` and Python."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ... import hardware
from ...data.ragged import Batch, Ragged
from ...data.text import tidy_lines
from ...distributed.ranks import Ranks
from ...errors import UsageError, refuse
from ...settings import schema
from ...settings.schema import setting
from ...settings.sources import require
from ...train.evalset import MAX_SCORED_TOKENS, encode_for_scoring
from ...train.folder import RunFolder
from ..loading import ExportedModel, InferenceSettings, LoadedWeights, load_ensemble, open_export
from ..run_languages import languages_of_model
from .baseline import baseline_options, check_size, paired_test
from .decoding.engine_settings import EngineSettings
from .decoding.glossary import Glossary
from .decoding.jobs import Engine
from .decoding.pipeline import Translation, TranslationPipeline
from .hp import SamplingSettings, SearchSettings
from .metrics import Scoring, scorable_lines
from .spec import TranslationSpec

if TYPE_CHECKING:
    from ...train.scoring import Scorer
    from .models.ensemble import Ensemble
    from .models.transformer import Transformer

MAX_PREFIX_CHARS = 2000
USE_TENSORFLOW = "use the default engine, on a run folder or a package"
_COLUMN_NAMES = ("the input", "the input")  # Errors call the sources and the targets by these names.


@dataclass(frozen=True)
class ScoreSettings(InferenceSettings):
    """These flags choose the models and the corpus tag, for scoring as well as for translating."""

    ensemble: list[str] = setting([], "Another run folder, or file of weights, whose probabilities are averaged in.")
    tag: str = setting("", "The corpus tag to put before each source.")


@dataclass(frozen=True)
class TranslatorSettings(SamplingSettings, SearchSettings, EngineSettings, ScoreSettings):
    """Search settings that are not given are the run's own."""

    as_is: bool | None = setting(
        None, "Give the model each line unchanged, with no text handling; the default for word and char vocabularies."
    )
    glossary: str = setting("", "A file of source term<TAB>target term; the target terms will be in the output.")

    def __post_init__(self) -> None:
        uses_ctranslate2 = self.engine == "ctranslate2"
        mistakes = {
            "temperature, top-k and top-p need --sample": (
                not self.sample and (self.temperature, self.top_k, self.top_p) != (1, 0, 1)
            ),
            "a glossary needs beam search; remove --sample": self.glossary and self.sample,
            "--int8 needs --engine ctranslate2": self.int8 and self.engine == "tensorflow",
            f"ctranslate2 has no ensembles, glossaries, sampling or n-best lists; {USE_TENSORFLOW}": (
                uses_ctranslate2 and (self.ensemble or self.glossary or self.sample or self.n_best > 1)
            ),
        }
        refuse(mistakes)

    def with_engine(self) -> Self:
        """Returns the settings with the engine that their folder calls for, unless they name one."""
        require(self, "folder")
        if not RunFolder(self.folder).is_ctranslate2:
            return replace(self, engine=self.engine or "tensorflow")
        if self.engine == "tensorflow":
            raise UsageError(f"{self.folder} is a CTranslate2 export; remove --engine")
        return replace(self, engine="ctranslate2")


class Translator:
    """Translates, scores and evaluates with the model in a run folder, a package or a CTranslate2 export.

    `options` are the flags of `nmt translate`, such as `checkpoint="latest"` or `beam_size=1`; `glossary`
    may also be a dict. Errors count lines from `first_line`. Under MPI, only rank 0 reads files, and all
    `ranks` must make the same calls.

    `src_lang` and `dst_lang` are the codes of its languages. One that is not known is empty.
    """

    def __init__(self, folder: str | Path, *, ranks: Ranks | None = None, **options: Any) -> None:
        self._options = dict(options)
        terms = options.get("glossary")
        options["folder"] = folder
        if isinstance(terms, Mapping):  # The setting holds a path, so any text stands in for the dict in the checks.
            options["glossary"] = "a dict"
        given = schema.check(TranslatorSettings, options)
        self._ranks = ranks = ranks or Ranks()
        self._settings = settings = ranks.on_master(TranslatorSettings(**given).with_engine)
        self._export, self._loaded = ranks.on_master(lambda: _open_models(settings, given))
        self._spec = spec = (self._export or self._loaded[0]).spec
        languages = ranks.on_master(
            lambda: languages_of_model(RunFolder(settings.folder), settings.model_name, settings.tag)
        )
        self.src_lang, self.dst_lang = languages
        if spec.factors and settings.as_is is False:
            raise UsageError("text with factors can only be translated as it is; remove --as-is false")
        glossary = None
        if isinstance(terms, Mapping):
            glossary = Glossary.of(terms, spec.source)
        elif settings.glossary:
            glossary = ranks.on_master(lambda: Glossary.read(settings.glossary, spec.source, languages))
        self._text_fields = spec.text_fields_for(settings.tag)
        self._pipeline = TranslationPipeline(self._start_engine(), spec, glossary, settings.tag, as_is=settings.as_is)
        self._n_best_pipelines: dict[int, TranslationPipeline] = {}

    @property
    def lanes(self) -> int:
        """The number of threads that can call `translate` side by side without waiting for each other."""
        return self._pipeline.engine.lanes

    @property
    def engine(self) -> Engine:
        """What runs the search, for a caller that has ids and wants ids."""
        return self._pipeline.engine

    def translate(self, lines: Iterable[str], prefixes: Iterable[str] | None = None, first_line: int = 1) -> list[str]:
        """Returns the best translation of each line, in order. Each starts with its line's prefix, if there is one."""
        return self._pipeline.translate(*_with_prefixes(lines, prefixes), first_line)

    def alternatives(self, lines: Iterable[str], count: int) -> list[list[str]]:
        """Returns the texts of up to `count` translations of each line, the best first, with either engine.

        The beam is widened to at least `count`, so the first may differ from what `translate` gives.
        """
        if count not in self._n_best_pipelines:
            n_best = schema.load(SamplingSettings, {"n_best": count}).n_best
            self._n_best_pipelines[count] = self._pipeline.with_n_best(n_best)
        n_best_lists = self._n_best_pipelines[count].search(tidy_lines(lines))
        return [[translation.text for translation in translations] for translations in n_best_lists]

    def search(
        self, lines: Iterable[str], prefixes: Iterable[str] | None = None, first_line: int = 1
    ) -> list[list[Translation]]:
        """Returns the `n_best` translations of each line, the best first, with their scores and alignments."""
        if self._settings.engine != "tensorflow":
            raise UsageError(f"the ctranslate2 engine gives only text; {USE_TENSORFLOW}")
        return self._pipeline.search(*_with_prefixes(lines, prefixes), first_line)

    def score(
        self, sources: Iterable[str], targets: Iterable[str] | Iterable[Translation], first_line: int = 1
    ) -> list[float]:
        """Returns each target's summed natural-log probability, EOS included.

        A `Translation` is scored by its own ids, as its text might be encoded to others.
        """
        given: Any = targets if isinstance(targets, str) else list(targets)  # A lone string is refused further on.
        if given and isinstance(given[0], Translation):
            return self._score_translations(sources, given)
        columns = _tidy_pairs(sources, given, "targets")
        return self._log_probs(encode_for_scoring(columns, self._text_fields, _COLUMN_NAMES, first_line))

    def _score_translations(self, sources: Iterable[str], translations: Sequence[Translation]) -> list[float]:
        lines, _ = _tidy_pairs(sources, [translation.text for translation in translations], "targets")
        ids = [translation.ids for translation in translations]
        if not all(0 < len(row) <= MAX_SCORED_TOKENS and max(row) < len(self._spec.target) for row in ids):
            raise UsageError(f"a translation to score needs 1 to {MAX_SCORED_TOKENS} ids of this model's vocabulary")
        source_sides = encode_for_scoring([lines], self._text_fields[:-1], _COLUMN_NAMES).sides
        return self._log_probs(Batch.of(*source_sides, Ragged.of(ids)))

    def evaluate(
        self,
        sources: Iterable[str],
        references: Iterable[str] | Iterable[Iterable[str]],
        baseline: str | Path | Translator = "",
        everyday: bool = False,
    ) -> dict[str, Any]:
        """Returns BLEU, chrF and TER with their signatures, the loss, accuracies, and the speed of translating.

        Several `references` are a list of lines for each translator. The loss is that of a pair's first reference.
        A CTranslate2 export gives no loss and no accuracies.
        A `baseline`, which is a run folder or another translator, adds its scores and a paired bootstrap test.
        `everyday` adds the scores of the set's variations as people type.
        """
        from .everyday.scores import EverydayTest, check_model  # It would slow the start of translating.

        if everyday:
            check_model(self._spec)
        lines, all_references = _with_references(sources, references)
        rival = self._open_baseline(baseline, len(lines)) if baseline else None
        first_references = [next(filter(str.strip, row), "") for row in zip(*all_references)]
        scored = scorable_lines(lines, first_references, "the test set")
        examples = encode_for_scoring([lines, first_references], self._text_fields, _COLUMN_NAMES)
        losses = {} if self._export else self._scorer.summary(examples.take(scored))
        outputs, speed = self._timed_translation(lines)
        texts = [[self._spec.target.rejoin(column[index]) for index in scored] for column in all_references]
        scoring = Scoring.suiting([line for column in texts for line in column if line.strip()])
        scores, signatures = scoring.score([outputs[index] for index in scored], texts, with_ter=True)
        counts = {"pairs": len(scored), "blank_pairs": len(lines) - len(scored)}
        about = {"main_metric": scoring.main_metric.lower(), "speed": speed, "signatures": _lower_keys(signatures)}
        if rival:
            systems = [[column[index] for index in scored] for column in (outputs, rival.translate(lines))]
            about["baseline"] = paired_test(scoring, systems[0], systems[1], texts)
        if everyday:
            clean = ([column[index] for index in scored] for column in (lines, outputs))
            about["everyday"] = EverydayTest(self.translate, scoring, texts, *clean).results()
        return _lower_keys(scores) | losses | counts | about

    def _open_baseline(self, baseline: str | Path | Translator, pairs: int) -> Translator:
        check_size(pairs)
        if isinstance(baseline, Translator):
            return baseline
        options = self._ranks.on_master(lambda: baseline_options(baseline, self._options))
        return Translator(ranks=self._ranks, **options)

    def _timed_translation(self, lines: Sequence[str]) -> tuple[list[str], dict[str, float]]:
        """Returns the translations and their speed, which leaves out the time to build the search."""
        self._pipeline.warm_up(lines)
        tokens_before = self._pipeline.tokens_made
        started = time.perf_counter()
        outputs = self._pipeline.translate(lines)
        seconds = time.perf_counter() - started
        tokens = self._pipeline.tokens_made - tokens_before
        return outputs, {"sentences_per_second": len(outputs) / seconds, "tokens_per_second": tokens / seconds}

    def _log_probs(self, examples: Batch) -> list[float]:
        if self._export:
            raise UsageError(
                f"{self._settings.folder} is a CTranslate2 export, which gives only text; {USE_TENSORFLOW}"
            )
        return self._scorer.log_probs(examples).tolist()

    def _start_engine(self) -> Engine:
        """Returns the chosen engine. It is imported only now, so that CTranslate2 translates without TensorFlow."""
        settings = self._settings
        if settings.engine == "ctranslate2":
            from .decoding.ctranslate2_engine import CTranslate2Engine

            return CTranslate2Engine(self._export or self._loaded[0], settings, self._ranks)
        machine, network = self._hardware_and_network
        from .decoding.tensorflow_engine import TensorFlowEngine, freeze

        frozen = freeze(network, machine)
        return TensorFlowEngine(network, self._spec, machine, self._ranks, settings, settings.batch_size, frozen)

    @cached_property
    def _hardware_and_network(self) -> tuple[hardware.Hardware, Transformer | Ensemble]:
        """The first use starts TensorFlow and builds the network, which must happen in that order."""
        machine = hardware.start(self._settings, self._ranks.local_rank, self._ranks.local_size)
        from .models.building import load_network
        from .models.ensemble import Ensemble

        networks = [load_network(loaded) for loaded in self._loaded]
        self._loaded = []  # This frees the arrays.
        return machine, Ensemble(networks) if len(networks) > 1 else networks[0]

    @cached_property
    def _scorer(self) -> Scorer:
        machine, network = self._hardware_and_network
        from ...train.scoring import Scorer

        return Scorer(network, machine, self._ranks, self._settings.batch_len)


def _open_models(
    settings: TranslatorSettings, given: Mapping[str, Any]
) -> tuple[ExportedModel[TranslationSpec] | None, list[LoadedWeights[TranslationSpec]]]:
    """Returns a CTranslate2 export, or else the weights of one model or of each model of an ensemble."""
    if RunFolder(settings.folder).is_ctranslate2:
        return open_export(settings, TranslationSpec, given), []
    return None, load_ensemble(settings, settings.ensemble, TranslationSpec, given)


def check_prefixes(prefixes: Sequence[str], name: str, first_line: int = 1) -> None:
    """Refuses a prefix that is too long. The error calls the prefixes `name`, and numbers them from `first_line`."""
    for number, prefix in enumerate(prefixes, first_line):
        if len(prefix) > MAX_PREFIX_CHARS:
            raise UsageError(f"{name}, line {number}, has over {MAX_PREFIX_CHARS} characters; shorten that prefix")


def _with_prefixes(lines: Iterable[str], prefixes: Iterable[str] | None) -> tuple[list[str], list[str]]:
    """Returns the tidy lines, and their tidy prefixes or else an empty list."""
    if prefixes is None:
        return tidy_lines(lines), []
    lines, prefixes = _tidy_pairs(lines, prefixes, "prefixes")
    check_prefixes(prefixes, "the list of prefixes")
    return lines, prefixes


def _with_references(sources: Iterable[str], references: Iterable[Any]) -> tuple[list[str], list[list[str]]]:
    """Returns the tidy sources, and the references as [files, lines]."""
    lines = tidy_lines(sources)
    given: Any = references if isinstance(references, str) else list(references)
    columns = given if given and not isinstance(given[0], str) else [given]
    tidy_columns = [_tidy_pairs(lines, column, "references")[1] for column in columns]
    if not lines:
        raise UsageError("there is nothing to evaluate")
    return lines, tidy_columns


def _lower_keys(values: dict[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in values.items()}


def _tidy_pairs(sources: Iterable[str], others: Iterable[str], others_name: str) -> list[list[str]]:
    """Returns both lists of lines, tidied, and refuses them if their lengths differ."""
    source_lines = tidy_lines(sources)
    other_lines = tidy_lines(others)
    if len(source_lines) != len(other_lines):
        raise UsageError(f"there are {len(source_lines)} sources but {len(other_lines)} {others_name}")
    return [source_lines, other_lines]
