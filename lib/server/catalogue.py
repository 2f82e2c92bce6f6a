"""Opens the server's models, and chooses one by the languages that a client asks for."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ..console import log, muted_log
from ..data.languages import Languages, closeness, english_name, normalized, parse_language
from ..errors import UsageError
from ..task.loading import BATCH_SIZE
from ..task.seq2seq.translator import Translator
from .model import ServedModel
from .settings import ServerSettings

AUTO = "auto"
UNDETERMINED = "und"  # This is BCP 47's code for a language that is not known.
_CODE = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{2,8}){0,2}", re.ASCII | re.IGNORECASE)


class Catalogue:
    """The models in `settings.folder`, each opened with the `options` of a `Translator`."""

    def __init__(self, settings: ServerSettings, options: Mapping[str, Any]) -> None:
        self._parsers = ThreadPoolExecutor(settings.max_queue)
        self.models: list[ServedModel] = []
        sources = list(map(parse_language, settings.src_lang or [""] * len(settings.folder)))
        targets = list(map(parse_language, settings.dst_lang or [""] * len(settings.folder)))
        for folder, given in zip(settings.folder, map(Languages, sources, targets)):
            translator = Translator(folder, **options)
            languages = given.completed_by(Languages(translator.src_lang, translator.dst_lang))
            self._check_languages(folder, languages, is_alone=len(settings.folder) == 1)
            with muted_log(), suppress(UsageError):  # A model with factors refuses this line.
                translator.translate(["a"])  # The first translation builds the search, which can take seconds.
            self.models.append(ServedModel(translator, languages, options.get("batch_size", BATCH_SIZE), self._parsers))

    @property
    def pairs(self) -> list[Languages]:
        """Each model's languages as clients are told them."""
        return [model.languages.completed_by(Languages(UNDETERMINED, UNDETERMINED)) for model in self.models]

    @property
    def names(self) -> dict[str, str]:
        """The English name of each language of any model, by its code."""
        return {code: english_name(code) for pair in self.pairs for code in pair}

    def choose(self, source: str, target: str) -> ServedModel:
        """Returns the model that fits best. With the source `auto`, the target alone must tell which that is."""
        wanted = Languages("" if source.lower() == AUTO else _code(source), _code(target))
        fits = {model: _fit(model.languages, wanted) for model in self.models}
        candidates = [model for model, fit in fits.items() if fit]
        if not candidates:
            raise UsageError(f"no model translates {wanted}; this server has {', '.join(map(str, self.pairs))}")
        sources = sorted({model.languages.source for model in candidates})
        if not wanted.source and len(sources) > 1:
            raise UsageError(f"this server detects no languages; give the source as one of {', '.join(sources)}")
        return max(candidates, key=fits.__getitem__)

    def close(self) -> None:
        """Ends all threads."""
        self._parsers.shutdown()
        for model in self.models:
            model.close()

    def _check_languages(self, folder: str, languages: Languages, is_alone: bool) -> None:
        if languages in [model.languages for model in self.models]:
            raise UsageError(f"{folder} translates {languages}, as an earlier --folder does; serve them on two ports")
        if all(languages):
            log.info("%s translates %s", folder, languages)
        elif is_alone:
            log.warning("%s does not know its languages, so it answers for any; see --src-lang and --dst-lang", folder)
        else:
            raise UsageError(f"{folder} does not know its languages; give --src-lang and --dst-lang for each --folder")


def _code(value: str) -> str:
    if not _CODE.fullmatch(value):
        raise UsageError("give languages as codes, such as en, pt-BR or zh-Hant")
    return normalized(value)


def _fit(offered: Languages, wanted: Languages) -> int:
    """Returns 0 if a model does not serve, and more the better it does. A language that is not known fits any."""
    scores = [closeness(own, other) if own and other else 1 for own, other in zip(offered, wanted)]
    return sum(scores) if all(scores) else 0
