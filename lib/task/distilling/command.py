"""`nmt distill` from start to end: the teacher translates, the student trains, and the two are compared."""

import shlex
import time
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from ...console import log, muted_log, progress_bar
from ...data.cache import cache_folder
from ...data.languages import direction
from ...distributed.ranks import Ranks
from ...errors import UsageError, refuse
from ...files import file_digest, fingerprint, locked
from ...settings import schema
from ...settings.duration import describe_duration, parse_duration
from ...settings.layering import override
from ...settings.training import HardwareSettings
from ...train.folder import RunFolder
from ..configure import configure
from ..corpora import Prepared
from ..planner import prepare_and_choose
from ..seq2seq.decoding.jobs import Engine
from ..seq2seq.models.ctranslate2_model import check_convertible
from ..training import train
from . import student
from .comparison import Results, compare, drop_harmful_shortlist, warn_of_shortfalls
from .exporting import EXPORT, export_seconds, export_student
from .flags import split_flags
from .record import RECORD, Record
from .sources import sources_of
from .teacher import Teacher
from .translations import Translations, chunks

_LOCK = ".distill.lock"
_TRANSLATIONS_VERSION = 1  # This is part of their folder's name, so raising it makes the teacher translate anew.
_TEACHERS_SHARE = 0.45  # Of the budget. The student learns from what is translated by then.
_NARROWEST_BEAM = 2  # It has most of a wide beam's gain over greedy search.
_TIMED_LINES = 256


class Distilled(NamedTuple):
    """How a launch of `nmt distill` ended."""

    is_finished: bool
    reason: str
    results: Results  # Once it is finished, this has the table's rows `teacher` and `student`.


def distill(flags: Mapping[str, Any]) -> Distilled:
    """Begins or resumes the distillation in the flags' folder."""
    return _Launch(flags).run()


class _Launch:
    """One start of the command. Making it checks the flags and the text, and writes only to the cache."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.started = time.monotonic()
        self.own, self.given = split_flags(flags)
        self.folder = RunFolder(self.given["folder"])
        self.folder.check_can_hold_run()
        self._refuse_foreign_folder()
        self.budget = parse_duration(self.given["budget"]) if self.given.get("budget") else 0.0
        self.deadline = self.started + 60 * (self.given.get("time_limit_minutes") or float("inf"))
        self.hardware = schema.subset(HardwareSettings, self.given)
        self.cache = cache_folder(self.given.get("cache_dir", ""))
        self.teacher = Teacher.load(self.own.teacher)
        self.first_flags = student.first_flags(self.teacher, self.given.get("hp", {}), self.cache)
        self.prepared = self._read_pairs()
        self.dev_set = self.prepared.plan.dev_sets[0]
        self.sources = sources_of(self.prepared, self.own.mono)

    def run(self) -> Distilled:
        """Takes the steps that are left."""
        with locked(self.folder.path / _LOCK, f"another run is using {self.folder}; stop it, or choose another folder"):
            self.record = self._open_record()
            self.earlier_seconds = self.record.seconds
            translations = self._translate()
            if not translations:
                log.info("Stopped: the time limit was reached; the same command resumes")
                return Distilled(False, "the time limit was reached", {})
            flags = self._student_flags(translations)
            ending = train(configure(flags | self._time_limits()), Ranks(), suggests_commands=False)
            student.store_habits(self.folder, self.prepared.models.first.spec)
            if ending.is_finished:
                self._export_and_compare(flags)
            return Distilled(ending.is_finished, ending.reason, self.record.results if ending.is_finished else {})

    @property
    def _has_begun_training(self) -> bool:
        return bool(self.folder.checkpoints.steps())

    @property
    def _is_training_planned(self) -> bool:
        """Whether the student's length is fixed. Its first weights are kept as the best before any checkpoint."""
        return self._has_begun_training or self.folder.checkpoints.model("best").exists()

    @property
    def _seconds(self) -> float:
        """The time that this launch and the earlier ones have taken."""
        return self.earlier_seconds + time.monotonic() - self.started

    @property
    def _is_teachers_time_up(self) -> bool:
        return 0 < _TEACHERS_SHARE * self.record.budget < self._seconds

    def _refuse_foreign_folder(self) -> None:
        path = self.folder.path
        has_other_files = self.folder.config.exists() or (path / EXPORT).exists() or self._has_begun_training
        if has_other_files and not (path / RECORD).exists():
            raise UsageError(f"{self.folder} holds a model that nmt distill did not make; choose a new --folder")

    def _read_pairs(self) -> Prepared:
        """Reads the user's pairs as `nmt train` would for this student, which checks all the flags too."""
        languages = self.teacher.languages
        flags = {"src_lang": languages.source, "dst_lang": languages.target} | self.given | self.first_flags
        flags |= {"config": "default", "folder": ""}
        if self._has_begun_training:  # A resumed run may be given more updates beside its budget.
            flags["budget"] = ""
        prepared = prepare_and_choose(configure(flags))
        spec = prepared.models.first.spec
        check_convertible(spec)
        for tag in spec.tags:
            self.teacher.spec.text_fields_for(tag, "corpora with a tag")
        mistakes = {
            f"the teacher translates {languages}, but the pairs run from {prepared.languages}": (
                direction(prepared.languages, languages) != 1
            ),
            "there is no dev set to compare the student with its teacher on; give --dev or --dev-src": (
                not prepared.plan.dev_sets
            ),
        }
        refuse(mistakes)
        if prepared.plan.held_out_checksums and not self._has_begun_training:
            self.teacher.check_is_unseen(prepared.plan.held_out_checksums)
        return prepared

    def _open_record(self) -> Record:
        """Returns the folder's record or a new one, and refuses a command that is not the one that began there."""
        new = Record(teacher=self.teacher.digest(), sources=self.sources.digest(), budget=self.budget)
        stored = Record.read(self.folder.path)
        if not stored or not stored.translated:  # Until the first chunk is done, there is nothing to go on with.
            return new
        changes = {
            "--teacher": stored.teacher != new.teacher,
            "training, --mono, dev or test text": stored.sources != new.sources,
            "--budget": self.budget and stored.budget != self.budget,
            "--teacher-beam-size": self.own.teacher_beam_size not in (0, stored.beam_size),
        }
        advice = "restore that, or use a new --folder"
        refuse({f"{self.folder} began with another {name}; {advice}": changed for name, changed in changes.items()})
        return stored

    def _translate(self) -> Translations | None:
        """Has the teacher translate all sources, or as many as its share of the budget allows.

        Returns None if the launch's time limit came first.
        """
        record = self.record
        if not record.beam_size:
            self._plan_translation()
        key = fingerprint(["translations", _TRANSLATIONS_VERSION, record.teacher, record.sources, record.beam_size])
        translations = Translations(self.sources, self.cache / key)
        total = record.translated if record.is_complete else len(self.sources)

        @cache
        def engine() -> Engine:
            log.info("The teacher translates up to %s sentences, with a beam of %d", f"{total:,}", record.beam_size)
            return self.teacher.translator(self.hardware, beam_size=record.beam_size, tag=self.dev_set.tag).engine

        with progress_bar() as bar:
            bar_task = bar.add_task("", total=total)
            for start, end in chunks(total):
                is_missing = not translations.has(start)
                is_further = end > record.translated
                if is_missing and is_further and start and self._is_teachers_time_up:
                    break
                if is_missing:
                    translations.translate(start, end, engine())
                if is_further:
                    record.translated = end
                    self._save_progress()
                if is_missing and time.monotonic() >= self.deadline:
                    return None
                bar.update(bar_task, completed=end, description=f"teacher: {end:,} of {total:,} sentences")
        if not record.is_complete:
            record.is_complete = True
            self._save_progress()
            done = f"{record.translated:,} of {total:,} sentences"
            log.info("The teacher has translated %s, after %s", done, describe_duration(record.seconds))
        return translations

    def _plan_translation(self) -> None:
        """Chooses the teacher's beam. With a budget, that is the widest that lets it translate everything in time."""
        record = self.record
        own_beam = self.teacher.spec.hp.beam_size
        record.beam_size = self.own.teacher_beam_size or own_beam
        if record.budget:
            record.pace = self._time_teacher()
            seconds_left = _TEACHERS_SHARE * record.budget - self._seconds
            affordable = int(own_beam * seconds_left / (record.pace * len(self.sources)))
            record.beam_size = self.own.teacher_beam_size or min(own_beam, max(affordable, _NARROWEST_BEAM))
        self._save_progress()

    def _time_teacher(self) -> float:
        """Returns the seconds that the teacher takes for a sentence with its own beam."""
        engine = self.teacher.translator(self.hardware, tag=self.dev_set.tag).engine
        jobs = [job for _, job in self.sources.jobs(0, _TIMED_LINES)]
        engine.search(jobs[:1])  # TensorFlow builds its graph in the first search.
        began = time.monotonic()
        engine.search(jobs)
        return (time.monotonic() - began) / max(1, len(jobs))

    def _save_progress(self) -> None:
        self.record.seconds = self._seconds
        self.record.write(self.folder.path)

    def _student_flags(self, translations: Translations) -> dict[str, Any]:
        """Returns the flags of `nmt train` for the student, without its limits of time."""
        if self._has_begun_training:
            flags = override(student.stored_flags(self.folder), self.given)
        else:
            flags = self.first_flags | self.given | {"hp": self.first_flags["hp"], "config": "default"}
        flags.pop("budget", None)
        flags.setdefault("fit_len_alpha", False)  # Greedy search has no length penalty.
        flags.setdefault("score_dev_every", "50%")  # The loss on real references says little of a student.
        flags |= dict(zip(("src_lang", "dst_lang"), self.prepared.languages))
        corpora = translations.as_corpora(self.record.translated, self.teacher.spec)
        plan = self.prepared.plan
        return student.with_text(flags, corpora, plan.dev_sets, plan.test_sets, self.cache)

    def _time_limits(self) -> dict[str, Any]:
        """Returns what is left for training of the launch's time limit, and of the budget less the last steps."""
        limits: dict[str, Any] = {}
        if self.given.get("time_limit_minutes"):
            limits["time_limit_minutes"] = max(1e-6, self.deadline - time.monotonic()) / 60  # 0 would be no limit.
        if self.record.budget and not self._is_training_planned:
            exporting = export_seconds(self.record.translated)
            comparing = 1.5 * self.record.pace * len(self.dev_set.batch)  # The student adds a half at most.
            limits["budget"] = f"{max(1.0, self.record.budget - self._seconds - exporting - comparing):.0f}s"
        return limits

    def _export_and_compare(self, flags: Mapping[str, Any]) -> None:
        """Exports the student's best weights unless that is done, and measures both models one after the other."""
        record = self.record
        output = self.folder.path / EXPORT
        weights = file_digest(self.folder.checkpoints.find())
        if record.exported != weights or not output.exists():
            log.info("Exporting the student to %s", output)
            with muted_log():  # Training has said all this already.
                prepared = prepare_and_choose(configure(flags))
            export_student(prepared, output)
            drop_harmful_shortlist(output, self.dev_set)
            record.exported = weights
            record.write(self.folder.path)
        log.info("Comparing the teacher and the student on %s", self.dev_set.name)
        record.results = compare(self.teacher, output, self.dev_set, self.hardware)
        record.write(self.folder.path)
        warn_of_shortfalls(record.results)
        command = f"nmt translate --folder {shlex.quote(str(output))} --input FILE"
        log.info("Next: %s", command, extra={"is_command": True})
