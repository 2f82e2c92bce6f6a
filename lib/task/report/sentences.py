"""Finds the best and the worst dev translations. Runs that share a dev set show theirs for the same sentences."""

import math
from collections.abc import Sequence
from itertools import chain
from statistics import mean
from typing import NamedTuple

from ...data.text import raw_blocks
from ...errors import UsageError
from ..seq2seq.metrics import Scoring
from ..seq2seq.spec import TranslationSpec
from .dev_text import Unavailable, read_dev_set
from .stored_run import StoredRun

_CHRF_TOLERANCE = 1e-6


class Output(NamedTuple):
    """One run's translation of a sentence."""

    run_index: int
    text: str
    chrf: float


class Sentence(NamedTuple):
    """A dev pair with its translations."""

    line: int  # Its number in the dev set, from 1.
    source: str
    reference: str
    outputs: list[Output]


class Ranking(NamedTuple):
    """Both ends of a dev set, by the mean chrF of its translations."""

    set_name: str
    steps: dict[int, int]  # The update whose translations are shown, by the run's index.
    best: list[Sentence]
    worst: list[Sentence]  # The very worst comes first.


class _Translated(NamedTuple):
    """A whole dev set as one run translated it."""

    set_name: str
    step: int
    sentences: list[Sentence]


def rank_sentences(runs: Sequence[StoredRun], count: int) -> tuple[list[Ranking], dict[int, str]]:
    """Returns `count` sentences from both ends of each dev set, and by a run's index why it has none to show."""
    by_dev_set: dict[str, dict[int, _Translated]] = {}
    reasons = {}
    for index, run in enumerate(runs):
        try:
            translated = _read_translated(run, index)
        except Unavailable as reason:
            reasons[index] = str(reason)
        else:
            by_dev_set.setdefault(run.best.dev_set, {})[index] = translated
    return [_ranking(by_run, count) for by_run in by_dev_set.values()], reasons


def _ranking(by_run: dict[int, _Translated], count: int) -> Ranking:
    sentences = [
        versions[0]._replace(outputs=[version.outputs[0] for version in versions])
        for versions in zip(*(translated.sentences for translated in by_run.values()))
    ]
    # Of equal translations the longest says the most, and many are perfect.
    sentences.sort(key=lambda sentence: (-mean(output.chrf for output in sentence.outputs), -len(sentence.reference)))
    best = sentences[: min(count, math.ceil(len(sentences) / 2))]
    worst = sentences[len(best) :][::-1][:count]
    steps = {index: translated.step for index, translated in by_run.items()}
    return Ranking(next(iter(by_run.values())).set_name, steps, best, worst)


def _read_translated(run: StoredRun, run_index: int) -> _Translated:
    """Returns the best weights' translations, or else the last ones, of the dev set that chose those weights."""
    if not isinstance(run.models.first.spec, TranslationSpec):
        raise Unavailable("This model does not translate.")
    if not run.best.tag and any(tag.endswith("/chrF") for tag in run.series):
        raise Unavailable("The run folder has no best weights, which would tell what text was scored.")
    set_name = run.best.tag.partition("/")[0]
    if not (chrf_series := run.series.get(f"{set_name}/chrF")):
        raise Unavailable("The run has not translated a dev set.")
    step, logged_chrf = chrf_series.at_or_last(run.best.step)
    dev_set = read_dev_set(run)
    file_name = f"translations/{set_name}-{step}.txt"
    outputs = _read_outputs(run, file_name)
    not_as_scored = Unavailable(f"The run's {file_name} is no longer what it scored.")
    if len(outputs) != len(dev_set.lines[0]):
        raise not_as_scored

    spec = (run.models.find(dev_set.model) or run.models.first).spec
    assert dev_set.scored_lines is not None
    lines = dev_set.scored_lines.tolist()
    references = [spec.target.rejoin(dev_set.lines[1][line]) for line in lines]
    chrf = Scoring.suiting(references).metrics()["chrF"]
    if abs(chrf.corpus_score([outputs[line] for line in lines], [references]).score - logged_chrf) > _CHRF_TOLERANCE:
        raise not_as_scored
    sentences = []
    for line, reference in zip(lines, references):
        output = Output(run_index, outputs[line], chrf.sentence_score(outputs[line], [reference]).score)
        sentences.append(Sentence(line + 1, spec.source.rejoin(dev_set.lines[0][line]), reference, [output]))
    return _Translated(set_name, step, sentences)


def _read_outputs(run: StoredRun, file_name: str) -> list[str]:
    """Returns a file's lines as the run wrote them. A link in a downloaded folder must not bring in another file."""
    path = run.folder.path / file_name
    if not (path.is_file() and path.resolve().is_relative_to(run.folder.path.resolve())):
        raise Unavailable(f"The run folder has no {file_name} of its own.")
    try:
        return [line.decode() for line in chain.from_iterable(raw_blocks(str(path)))]
    except UsageError, UnicodeDecodeError:
        raise Unavailable(f"The run's {file_name} cannot be read.") from None
