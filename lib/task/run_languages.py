"""Tells which languages a trained model reads and writes, from what its folder keeps."""

from ..data.languages import Languages, parse_language
from ..settings import schema
from ..settings.data import CorpusOptions
from ..settings.model import model_options
from ..train.folder import RunFolder


def stored_languages(folder: RunFolder) -> Languages:
    """Returns the languages that a run folder keeps."""
    stored = folder.read_config()[0]
    return Languages(stored.get("src_lang", ""), stored.get("dst_lang", ""))


def languages_of_model(folder: RunFolder, name: str, tag: str = "") -> Languages:
    """Returns the languages of one of a run's models, or of its first.

    A model may translate the other way round, and a corpus `tag` may choose its target language.
    """
    models = model_options(folder.read_config()[0])
    options = models.get(name) or next(iter(models.values()))
    languages = stored_languages(folder)
    source, target = languages.swapped if options.translation_mode == "dst2src" else languages
    return Languages(source, languages_of_tags(folder).get(tag, target))


def languages_of_tags(folder: RunFolder) -> dict[str, str]:
    """Returns the target language of each corpus tag that has one of its own."""
    stored, about = folder.read_config()
    if package := about.get("package"):
        return package.tag_languages
    languages: dict[str, str] = {}
    for name, entry in stored.get("corpora", {}).items():
        corpus = schema.load(CorpusOptions, schema.entry(entry, "corpora", name), "corpus option")
        if corpus.tag and corpus.dst_lang:
            languages.setdefault(corpus.tag, parse_language(corpus.dst_lang))
    return languages
