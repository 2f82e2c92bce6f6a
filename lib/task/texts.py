"""Finds the text that a run's settings name, in whatever files, and presents it as plain aligned lines."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..data.cache import TextCorpus
from ..data.languages import Languages
from ..data.text_field import TextField
from ..settings.data import CorpusOptions
from ..settings.training import Settings


@dataclass(frozen=True)
class TrainingText:
    """One training corpus as plain text, which needs no vocabulary yet."""

    name: str  # Messages call the corpus by this, which names the user's files.
    options: CorpusOptions
    paths: list[str]  # These are aligned plain files, or one pasted file.
    languages: Languages

    @property
    def tag(self) -> str:
        """The token that goes before each source, if any."""
        return self.options.tag

    def with_fields(self, text_fields: Sequence[TextField], skip_bad_lines: bool) -> TextCorpus:
        """Returns the corpus whose sides these text fields make."""
        return TextCorpus(self.paths, text_fields, skip_bad_lines)


def training_texts(settings: Settings) -> list[TrainingText]:
    """Returns the run's corpora, in the order of `settings.corpus_options`. A second call is cheap."""
    texts = []
    for options in settings.corpus_options.values():
        paths = [options.src, options.dst] if options.dst else [options.src]
        texts.append(TrainingText(" and ".join(paths), options, paths, Languages()))
    return texts


def common_languages(texts: Sequence[TrainingText]) -> Languages:
    """Returns the source and the target language, each where all corpora have the same."""
    return Languages(*(codes[0] if len(set(codes)) == 1 else "" for codes in zip(*(text.languages for text in texts))))
