"""Defines the settings of `nmt train` that name its text and filter it."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..errors import UsageError, refuse
from . import schema
from .schema import setting

MAX_CORPORA = 1024


def split_columns(columns: str) -> tuple[str, ...]:
    """Returns the two names or numbers in a value such as "2,German", or none for an empty value."""
    names = tuple(name.strip() for name in columns.split(",")) if columns else ()
    if names and (len(names) != 2 or not all(names)):
        raise UsageError(f"columns must be a source and a target, as in 2,3 or English,German, not {columns!r}")
    return names


@dataclass(frozen=True)
class CorpusOptions:
    """The keys of each entry in `corpora`."""

    src: str = setting("", "Source text; without dst, a file with both languages, or source<TAB>target.")
    dst: str = setting("", "Target text, line by line.")
    weight: float | None = setting(
        None, "Its share of the pairs is in proportion to this, if not to its size.", least=1e-9, below=1e15
    )
    tag: str = setting("", "A token, such as <bt>, to put before each of its sources.")
    src_lang: str = setting("", "Its source language, if not the run's.")
    dst_lang: str = setting("", "Its target language, if not the run's.")
    columns: str = setting("", "Its table's source and target columns, if not the run's.")


@dataclass(frozen=True)
class DataSettings:
    """The settings that name the training, dev and test text, and filter the training pairs."""

    TITLE: ClassVar[str] = "Data"
    # A second value of these flags would drop the first one's text, so it is refused with this advice.
    GIVEN_ONCE: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("train_src", "train_dst"), "give several corpora as --corpora, or repeat --train"),
        **dict.fromkeys(("test", "test_src", "test_dst"), "a run has one test set, and nmt evaluate scores others"),
        "corpora": "put all corpora into one dict",
    }

    train: list[str] = setting(
        [], "A file with both languages: TMX, XLIFF, PO, MO, CSV, TSV, xlsx, JSON Lines, Parquet."
    )
    dev: list[str] = setting([], "A dev set in such a file. Like --train, it can be repeated.")
    test: str = setting("", "A test set in such a file, scored at the end with the best weights.")
    src_lang: str = setting("", "The source language's code, where the files or their names do not tell it.")
    dst_lang: str = setting("", "The target language's code; de matches de-DE and DE.")
    columns: str = setting("", "A table's source and target columns, by name or by number from 1: A,B.")
    train_src: str = setting("", "Source text, a sentence a line; may be .gz, .bz2 or .xz.")
    train_dst: str = setting("", "Target text, line by line.")
    train_paste: bool = setting(False, "train-src holds source<TAB>target, and is read in random blocks.")
    corpora: dict[str, Any] = setting({}, "Several corpora in place of train-src and train-dst: {name: options}.")
    part_size: int = setting(1 << 20, "With train-paste: bytes of text in a block.", least=1)
    part_parallel: int = setting(16, "With train-paste: blocks mixed at a time.", least=1)
    reader_seed: int = setting(42, "With train-paste: seed of the blocks' order.")
    dev_src: list[str] = setting([], "Source of a dev set. Repeat it for Dev, Dev1, ...")
    dev_dst: list[str] = setting([], "Target of a dev set.")
    dev_tag: list[str] = setting([], "The corpus tag that a dev set gets.")
    dev_classes: list[str] = setting([], "lm: a class for each token of a dev set, for scores by class.")
    dev_split: int = setting(1000, "With no dev set: pairs held out as one, a twentieth at most; 0 for none.")
    test_src: str = setting("", "Source of a test set, scored at the end with the best weights.")
    test_dst: str = setting("", "Target of the test set.")
    test_tag: str = setting("", "The corpus tag that the test set gets.")
    max_srclen: int = setting(250, "Pairs with more source tokens are dropped.", least=1)
    max_dstlen: int = setting(250, "Pairs with more target tokens are dropped.", least=1)
    max_length_ratio: float = setting(0.0, "Drop pairs with one side more than this many times longer.")
    clean: bool = setting(False, "Drop pairs that would harm the model. The config default turns it on.")
    drop_duplicates: bool = setting(False, "Keep only the first of identical pairs.")
    skip_bad_lines: bool = setting(False, "Skip training pairs that are not UTF-8, and count them.")
    cache_dir: str = setting("", "Where encoded corpora are kept, if not in ~/.cache/tickmt.")

    def __post_init__(self) -> None:
        corpora = self.corpus_options.values()
        mistakes = {
            "give one --dev-tag, or one --dev-classes, for each --dev-src or --dev": any(
                len(given) not in (0, self.dev_set_count) for given in (self.dev_tag, self.dev_classes)
            ),
            "give --train, or --train-src, or corpora, but only one of them": (
                self.train and (self.corpora or self.train_src or self.train_dst or self.train_paste)
            ),
            "give --test, or --test-src and --test-dst, not both": self.test and (self.test_src or self.test_dst),
            "give corpora or --train-src, not both": (
                self.corpora and (self.train_src or self.train_dst or self.train_paste)
            ),
            f"a run takes {MAX_CORPORA} corpora at most": len(self.corpora) > MAX_CORPORA,
            "each of the corpora needs its src": self.corpora and not all(corpus.src for corpus in corpora),
            "give a weight to all of the corpora, or to none": len({corpus.weight is None for corpus in corpora}) > 1,
            "max-length-ratio must be at least 1, or 0 for no limit": 0 < self.max_length_ratio < 1,
        }
        refuse(mistakes)
        split_columns(self.columns)

    @property
    def dev_set_count(self) -> int:
        """The number of dev sets that are given as files."""
        return len(self.dev_src) + len(self.dev)

    @property
    def corpus_options(self) -> dict[str, CorpusOptions]:
        """The options of each training corpus by name. Without `corpora` there is one, whose name is empty."""
        source = self.train[0] if self.train else self.train_src
        entries = self.corpora or {"": {"src": source, "dst": "" if self.train_paste else self.train_dst}}
        return {
            name: schema.load(CorpusOptions, schema.entry(entry, "corpora", name), "corpus option")
            for name, entry in entries.items()
        }
