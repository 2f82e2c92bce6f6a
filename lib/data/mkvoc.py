"""Learns a vocabulary from text."""

import io
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np
import sentencepiece

from ..errors import UsageError
from ..files import refuse_overwriting
from ..settings.schema import setting
from ..settings.sources import require
from .stand_ins import STAND_INS
from .text import read_blocks, tidy
from .text_field import fields_of
from .voc import BOS, EOS, SPECIALS, UNK, SubwordVoc, Voc

_MAX_TRAINING_CHARS = 1000  # SentencePiece passes over longer lines, so they are cut to this.
_COVERAGE_LINES = 20_000
_BYTE_TOKENS = 256


@dataclass(frozen=True)
class VocSettings:
    """The settings of `nmt mkvoc`."""

    text: list[str] = setting([], "Text to learn from. Repeat it for a joint vocabulary.")
    outvoc: str = setting("", "The file to write.")
    n_words: int = setting(0, "The most tokens, special ones not counted.", least=1)
    type: Literal["word", "bpe", "unigram", "char"] = setting("word", "word splits on spaces; others take raw text.")
    joiner: str = setting("", "For words that are subwords already: the mark, such as @@, that rejoins them.")
    index: int | None = setting(None, "Count this field, from 0, of tokens such as word|||tag.")
    tag: list[str] = setting([], "A corpus tag, such as <bt>, to hold as one token although the text lacks it.")
    stand_ins: bool = setting(False, "Subwords: reserve the tokens that --augment-stand-ins needs.")
    sample_lines: int = setting(2_000_000, "Subwords are learnt from a sample of this size.", least=1)
    seed: int = setting(42, "Seed of that sample.")
    skip_bad_lines: bool = setting(False, "Skip lines that are not UTF-8.")


def write_voc(settings: VocSettings) -> tuple[Voc, float]:
    """Learns a vocabulary and saves it. Returns it with its coverage, as `make_voc` does."""
    require(settings, "text", "outvoc", "n_words")
    refuse_overwriting(settings.outvoc, *settings.text)
    voc, coverage = make_voc(settings)
    voc.save(settings.outvoc)
    return voc, coverage


def make_voc(settings: VocSettings) -> tuple[Voc, float]:
    """Returns the vocabulary, and the fraction of the text's tokens that it holds (for subwords: not as bytes)."""
    if settings.type != "word" and (settings.joiner or settings.index is not None):
        raise UsageError("--joiner and --index need --type word")
    if any(len(tag.split()) != 1 or tag != tidy(tag) for tag in settings.tag):
        raise UsageError("a --tag must be one word, with composed accents")
    return _count_tokens(settings) if settings.type in ("word", "char") else learn_subwords(_sample(settings), settings)


def _lines(settings: VocSettings) -> Iterator[str]:
    """Yields the lines of all files that are not blank, and refuses a file that has none."""
    for path in settings.text:
        lines = filter(None, chain.from_iterable(read_blocks(path, settings.skip_bad_lines)))
        if (first := next(lines, None)) is None:
            raise UsageError(f"{path} holds no text")
        yield first
        yield from lines


def _count_tokens(settings: VocSettings) -> tuple[Voc, float]:
    """Makes a vocabulary of the tags and the most frequent words or characters."""
    split = Voc(settings.type, []).split
    counts = Counter(chain.from_iterable(map(split, _lines(settings))))
    if settings.index is not None:
        counts = _count_field(counts, settings.index)
    tags = chain.from_iterable(map(split, settings.tag))
    frequent = (token for token, _ in counts.most_common(settings.n_words))
    words = list(dict.fromkeys([*tags, *frequent]))[: settings.n_words]
    coverage = sum(counts[word] for word in words) / counts.total()
    return Voc(settings.type, words, settings.joiner), coverage


def _count_field(token_counts: Counter[str], index: int) -> Counter[str]:
    """Turns the counts of tokens such as word|||tag into those of one of their fields."""
    counts: Counter[str] = Counter()
    for token, count in token_counts.items():
        fields = fields_of(token)
        if index >= len(fields):
            raise UsageError(f"the token {token!r} has no field {index}")
        counts[fields[index]] += count
    return counts


def _sample(settings: VocSettings) -> list[str]:
    """Returns at most `sample_lines` lines in random order, drawn in one pass by reservoir sampling."""
    rng = random.Random(settings.seed)
    sample: list[str] = []
    for seen, line in enumerate(_lines(settings)):
        if seen < settings.sample_lines:
            sample.append(line)
        elif (slot := int(rng.random() * (seen + 1))) < settings.sample_lines:
            sample[slot] = line
    rng.shuffle(sample)
    return sample


def learn_subwords(sample: list[str], settings: VocSettings, character_coverage: float = 0.99999) -> tuple[Voc, float]:
    """Trains a SentencePiece model on a shuffled `sample` of lines, and returns it as `make_voc` does."""
    reserved = list(dict.fromkeys([*settings.tag, *(STAND_INS if settings.stand_ins else ())]))
    model = io.BytesIO()
    size = _MAX_TRAINING_CHARS
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line[at : at + size] for line in sample for at in range(0, len(line), size)),
            model_writer=model,
            model_type=settings.type,
            vocab_size=settings.n_words + len(SPECIALS),
            hard_vocab_limit=False,
            byte_fallback=True,
            user_defined_symbols=reserved,
            character_coverage=character_coverage,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            bos_id=BOS,
            eos_id=EOS,
            unk_id=UNK,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            needed = int(least[1]) - len(SPECIALS)
            raise UsageError(f"--n-words must be at least {needed}: 256 bytes and the text's characters") from None
        raise UsageError(f"SentencePiece could not learn from this text: {error}") from None
    voc = SubwordVoc(settings.type, model.getvalue())
    ids = voc.encode(sample[:_COVERAGE_LINES]).ids
    first_learnt_id = len(SPECIALS) + len(reserved) + _BYTE_TOKENS
    return voc, float(np.mean(ids[ids != EOS] >= first_learnt_id))
