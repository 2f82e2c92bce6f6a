"""Scores and times the teacher and the student on the dev set, and lays the results out as a table."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...console import log, muted_log
from ...data.voc import Voc
from ...files import writing
from ...train.evalset import EvalSet
from ..loading import WeightsChoice, read_spec
from ..seq2seq.metrics import Scoring
from ..seq2seq.spec import TranslationSpec
from ..seq2seq.translator import Translator
from .shortlist import SHORTLIST_FILE
from .teacher import Teacher

Results = dict[str, dict[str, Any]]
_WARM_UP_LINES = 8
_LEAST_CHRF_SHARE = 0.95  # Of the teacher's. Unlike BLEU, chrF suits every script, and weak models too.
_SHORTLIST_TRIAL_LINES = 500
_MOST_SHORTLIST_LOSS = 0.01  # Of the chrF without it.
_COLUMNS = {  # Each result has a title and a format.
    "bleu": ("BLEU", ".1f"),
    "chrf": ("chrF", ".1f"),
    "megabytes": ("MB", ",.1f"),
    "sentences_per_second": ("Sentences/s", ",.1f"),
    "search": ("Search", ""),
}


def compare(teacher: Teacher, export: Path, dev_set: EvalSet, hardware: Mapping[str, Any]) -> Results:
    """Measures the teacher and then the student in the folder `export`, and returns the results of each."""
    on_cpu = {"device": "/cpu:0", "lanes": hardware.get("lanes", 0)}  # TensorFlow holds the memory of any GPU.
    translator = teacher.translator(on_cpu if teacher.runs_in_ctranslate2 else hardware, tag=dev_set.tag)
    teachers = _measure(translator, dev_set, teacher.spec.target)
    teachers["megabytes"] = teacher.size / 1e6
    teachers["search"] = _search_of(teacher.spec, "CTranslate2 int8" if teacher.runs_in_ctranslate2 else "TensorFlow")

    spec = read_spec(WeightsChoice(folder=str(export)), TranslationSpec)
    students = _measure(Translator(export, tag=dev_set.tag, **on_cpu), dev_set, spec.target)
    students["megabytes"] = (export / "model.bin").stat().st_size / 1e6
    students["search"] = _search_of(spec, "CTranslate2 int8")
    if (export / SHORTLIST_FILE).exists():
        students["search"] += ", shortlist"
    return {"teacher": teachers, "student": students}


def drop_harmful_shortlist(export: Path, dev_set: EvalSet) -> None:
    """Removes the export's shortlist if it harms the translations, as one that is learnt from few pairs does.

    It is tried on one sentence at a time, since the lists of a batch make up for each other's gaps.
    """
    path = export / SHORTLIST_FILE
    if not path.exists():
        return
    assert dev_set.scored_lines is not None
    trial_set = replace(dev_set, scored_lines=dev_set.scored_lines[:_SHORTLIST_TRIAL_LINES])
    target = read_spec(WeightsChoice(folder=str(export)), TranslationSpec).target

    def chrf(**options: Any) -> float:
        translator = Translator(export, tag=dev_set.tag, device="/cpu:0", **options)
        with muted_log():  # The comparison tells of translations that were cut.
            return float(_measure(translator, trial_set, target)["chrf"])

    with_list = chrf(batch_size=1)
    without_list = chrf(shortlist=False)
    if with_list < (1 - _MOST_SHORTLIST_LOSS) * without_list:
        log.info("The export gets no shortlist, which would lower chrF from %.1f to %.1f", without_list, with_list)
        with writing(path):
            path.unlink()


def _measure(translator: Translator, dev_set: EvalSet, target: Voc) -> dict[str, Any]:
    """Returns BLEU, chrF and the speed of translating, from text to text."""
    sources, references = dev_set.scored_columns()
    translator.translate(sources[:_WARM_UP_LINES])
    started = time.perf_counter()
    outputs = translator.translate(sources)
    seconds = time.perf_counter() - started
    references = [target.rejoin(line) for line in references]
    scores, _ = Scoring.suiting(references).score(outputs, [references])
    return {name.lower(): score for name, score in scores.items()} | {"sentences_per_second": len(sources) / seconds}


def _search_of(spec: TranslationSpec, engine: str) -> str:
    return f"greedy, {engine}" if spec.hp.beam_size == 1 else f"beam {spec.hp.beam_size}, {engine}"


def warn_of_shortfalls(results: Results) -> None:
    """Warns of a student that is much worse than its teacher, or no faster."""
    teacher = results["teacher"]
    student = results["student"]
    if student["chrf"] < _LEAST_CHRF_SHARE * teacher["chrf"]:
        scores = f"chrF {student['chrf']:.1f} against {teacher['chrf']:.1f}"
        log.warning("The student is far behind its teacher, at %s; distil for longer, or with more --mono", scores)
    if student["sentences_per_second"] <= teacher["sentences_per_second"]:
        log.warning("The student is no faster than its teacher; give it fewer layers with --hp")


def table(results: Results) -> str:
    """Returns a row for each model, with the numbers aligned on the right."""
    rows = [["", *(title for title, _ in _COLUMNS.values())]]
    for name, result in results.items():
        rows.append([name.capitalize(), *(format(result[key], style) for key, (_, style) in _COLUMNS.items())])
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    for name, *numbers, search in rows:
        lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), search]))
    return "\n".join(lines)
