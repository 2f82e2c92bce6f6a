"""Reads a dev or test set from a file that holds both languages, for `nmt train` and `nmt evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..console import log
from ..data.languages import Languages, parse_language
from ..data.pair_files.entries import Request
from ..data.pair_files.plain import refuse_as_plain
from ..data.pair_files.reading import read_pairs
from ..errors import UsageError
from ..settings.data import split_columns
from ..settings.schema import setting
from ..settings.sources import require
from ..train.folder import RunFolder
from .loading import WeightsChoice
from .run_languages import languages_of_model


@dataclass(frozen=True)
class PairFileFlags:
    """`nmt evaluate` takes these flags for a test set in a file that holds both languages."""

    test: str = setting("", "A file with both languages, in place of --src and --dst.")
    src_lang: str = setting("", "The source language in --test, if not the run's.")
    dst_lang: str = setting("", "The target language in --test, if not the run's.")
    columns: str = setting("", "The source and target columns of --test, by name or by number from 1: A,B.")

    def read(self, choice: WeightsChoice) -> list[list[str]]:
        """Returns the sources and the references, in the chosen model's direction unless the flags give another."""
        require(choice, "folder")
        known = languages_of_model(RunFolder(choice.folder), choice.model_name)
        given = Languages(parse_language(self.src_lang), parse_language(self.dst_lang))
        return read_eval_pairs(self.test, given.completed_by(known), self.columns)

    def check_plain(self, paths: Sequence[str]) -> None:
        """Refuses files that are given as plain text but are not, and the flags that only --test has a use for."""
        if self.src_lang or self.dst_lang or self.columns:
            raise UsageError("--src-lang, --dst-lang and --columns choose the sides of --test; give it, or remove them")
        for path in paths:
            refuse_as_plain(path, "give it as --test")


def read_eval_pairs(path: str, languages: Languages, columns: str = "") -> list[list[str]]:
    """Returns the sources and the references in a file that holds both, and logs what was left out."""
    lines, note = read_pairs(path, Request(languages, split_columns(columns)))
    log.info("%s", note)
    return lines
