"""Finds the text that a run's settings name, in whatever files, and presents it as plain aligned lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ..data.cache import TextCorpus
from ..data.languages import Languages, direction, languages_in_name, languages_of_files, parse_language
from ..data.pair_files import plain
from ..data.pair_files.entries import Request
from ..data.pair_files.extract import Extract, extract
from ..data.pair_files.reading import TABLE_READERS
from ..data.text import format_suffix, read_whole
from ..data.text_field import TextField
from ..errors import UsageError
from ..settings.data import CorpusOptions, split_columns
from ..settings.training import Settings
from ..train.folder import RunFolder
from .base import EvalText
from .eval_files import read_eval_pairs
from .registry import task_of_run
from .run_languages import stored_languages


@dataclass(frozen=True)
class TrainingText:
    """One training corpus as plain text, which needs no vocabulary yet."""

    name: str  # Messages call the corpus by this, which names the user's files.
    options: CorpusOptions
    paths: list[str]  # These are aligned plain files, or one pasted file.
    languages: Languages
    extract: Extract | None = None  # This is set for text that was taken out of files with both languages.

    @property
    def left_out(self) -> dict[str, int]:
        """The numbers of the files' entries that were no pairs, by reason."""
        return self.extract.left_out if self.extract else {}

    @property
    def notes(self) -> list[str]:
        """A line for the log about each file with both languages."""
        return self.extract.notes if self.extract else []

    @property
    def tag(self) -> str:
        """The token that goes before each source, if any."""
        return self.options.tag

    def with_fields(self, text_fields: Sequence[TextField], skip_bad_lines: bool) -> TextCorpus:
        """Returns the corpus whose sides these text fields make."""
        return TextCorpus(self.paths, text_fields, skip_bad_lines, self.extract.places if self.extract else None)


def training_texts(settings: Settings) -> list[TrainingText]:
    """Returns the run's corpora, in the order of `settings.corpus_options`. A second call is cheap.

    All files of --train make one corpus. Where a file could be read either way, it runs as the corpus before it does,
    or else as the model that is fine-tuned.
    """
    if not _has_targets(settings):
        return [_monolingual_text(settings, options) for options in settings.corpus_options.values()]
    texts = []
    preferred = _languages_of_parent(settings)
    known_as_plain = _corpora_read_as_plain(settings)
    for name, options in settings.corpus_options.items():
        request = _request(settings, options)
        if name in known_as_plain:
            texts.append(_plain_text(options, request.languages))
        elif files := _pair_files(settings, options, request):
            texts.append(_extracted_text(files, options, request, preferred, settings.cache_dir))
        else:
            _refuse_unless_plain(options, is_entry=bool(settings.corpora))
            if options.dst and len(settings.corpora) < 2:  # Beside others, a corpus of copies is a known technique.
                plain.refuse_same_file(options.src, options.dst)
            texts.append(_plain_text(options, request.languages))
        if all(texts[-1].languages):
            preferred = texts[-1].languages
    _refuse_idle_columns(settings, texts)
    return texts


def common_languages(texts: Sequence[TrainingText]) -> Languages:
    """Returns the source and the target language, each where all corpora have the same."""
    return Languages(*(codes[0] if len(set(codes)) == 1 else "" for codes in zip(*(text.languages for text in texts))))


def eval_texts(settings: Settings, languages: Languages) -> tuple[list[EvalText], list[EvalText]]:
    """Reads the dev sets and the test set of a run in these `languages`. Those of --dev-src come before --dev's."""
    has_targets = _has_targets(settings)

    def read_plain(kind: str, source: str, target: str) -> tuple[list[list[str]], list[str]]:
        files = [source, target] if has_targets else [source]
        for path in files if has_targets else ():
            plain.refuse_as_plain(path, f"give it as --{kind}")
        return read_whole(files), files

    def read_both(path: str) -> tuple[list[list[str]], list[str]]:
        return read_eval_pairs(path, languages, settings.columns), [f"the text of {path}"] * 2

    dev = [read_plain("dev", *files) for files in zip_longest(settings.dev_src, settings.dev_dst, fillvalue="")]
    dev += map(read_both, settings.dev)
    extras = zip_longest(settings.dev_tag or [""] * len(dev), settings.dev_classes, fillvalue="")
    dev_texts = [EvalText(f"Dev{index or ''}", *dev[index], *extra) for index, extra in enumerate(extras)]
    if not (settings.test or settings.test_src):
        return dev_texts, []
    test = read_both(settings.test) if settings.test else read_plain("test", settings.test_src, settings.test_dst)
    return dev_texts, [EvalText("Test", *test, settings.test_tag)]


def _has_targets(settings: Settings) -> bool:
    return len(task_of_run(vars(settings)).spec_type.ROLES) > 1


def _begun_run(settings: Settings) -> RunFolder | None:
    folder = RunFolder(settings.folder)
    return folder if settings.folder and folder.config.exists() and folder.checkpoints.steps() else None


def _corpora_read_as_plain(settings: Settings) -> list[str]:
    """Returns the names of the corpora that the run has begun to train on as plain text, whatever they look like.

    Read as tables, they would be other pairs, and the run could not resume.
    """
    own = _begun_run(settings)
    if not own or settings.train or settings.no_skip:  # Those flags bring other files.
        return []
    stored, about = own.read_config()
    names = list(stored.get("corpora") or [""])
    if not isinstance(about.get("corpora"), list):  # A folder without that list knows no other kind of text.
        return names
    return [name for name, facts in zip(names, about["corpora"]) if isinstance(facts, dict) and facts.get("is_plain")]


def _languages_of_parent(settings: Settings) -> Languages:
    """Returns the languages of the model that is fine-tuned. Once it has begun, the run has its own copy of them."""
    if own := _begun_run(settings):
        return stored_languages(own) if own.read_config()[0].get("init_from") else Languages()
    parent = RunFolder(settings.init_from)
    return stored_languages(parent) if settings.init_from and parent.config.exists() else Languages()


def _request(settings: Settings, options: CorpusOptions) -> Request:
    """Returns what is asked of a corpus's files. Its own options come before the run's."""
    source = parse_language(options.src_lang or settings.src_lang)
    target = parse_language(options.dst_lang or settings.dst_lang)
    return Request(
        Languages(source, target), split_columns(options.columns or settings.columns), settings.skip_bad_lines
    )


def _pair_files(settings: Settings, options: CorpusOptions, request: Request) -> list[str]:
    """Returns the corpus's files if each holds both languages, and none for plain or pasted text."""
    if settings.corpora and not options.dst and plain.holds_pairs(options.src, request):
        return [options.src]
    return settings.train


def _extracted_text(
    files: list[str], options: CorpusOptions, request: Request, preferred: Languages, cache_dir: str
) -> TrainingText:
    found = extract(files, request, preferred, cache_dir)
    languages = request.languages.completed_by(found.languages)
    return TrainingText(found.places.name, options, found.paths, languages, found)


def _refuse_unless_plain(options: CorpusOptions, is_entry: bool) -> None:
    if options.dst:
        for path in (options.src, options.dst):
            plain.refuse_as_plain(path, "give it as a src without a dst" if is_entry else "give it as --train")
    else:
        remedy = "give it its format's suffix, or columns" if is_entry else "give it as --train"
        plain.refuse_as_pasted(options.src, remedy)


def _plain_text(options: CorpusOptions, given: Languages) -> TrainingText:
    """Takes the languages that are not `given` from the files' names."""
    paths = [options.src, options.dst] if options.dst else [options.src]
    named = languages_of_files(*paths) if options.dst else languages_in_name(options.src, given)
    name = " and ".join(paths)
    way = direction(named, given)
    if way < 0 and options.dst:
        raise UsageError(f"by their names, {name} run from {named}, not from {given}; swap the files or the languages")
    return TrainingText(name, options, paths, given.completed_by(named) if way > 0 else given)


def _monolingual_text(settings: Settings, options: CorpusOptions) -> TrainingText:
    languages = Languages(source=parse_language(options.src_lang or settings.src_lang))
    return TrainingText(options.src, options, [options.src], languages)


def _refuse_idle_columns(settings: Settings, texts: Sequence[TrainingText]) -> None:
    def has_table(paths: Sequence[str]) -> bool:
        return any(format_suffix(path) in TABLE_READERS for path in paths)

    extracted = [text.options.src for text in texts if text.extract]
    if settings.columns and not has_table([*extracted, *settings.train, *settings.dev, settings.test]):
        raise UsageError("--columns is for a table that is given as --train, --dev or --test; remove it")
    for text in texts:
        if text.options.columns and not (text.extract and has_table([text.options.src])):
            raise UsageError(f"columns is for a table that is given as a src without a dst, unlike {text.name}")
