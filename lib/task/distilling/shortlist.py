"""Makes a lexical shortlist: for each source token, the target tokens that its translation is likely to need.

CTranslate2 calls it a vocabulary map. It computes the logits of only those tokens that a batch's sources list.
"""

from collections import defaultdict
from itertools import chain

import numpy as np

from ...data.aligner import Aligner, affordable
from ...data.ragged import Ragged
from ...data.voc import SPECIALS, Voc
from ..seq2seq.models.ctranslate2_model import token_names
from ..seq2seq.spec import TranslationSpec

SHORTLIST_FILE = "vmap.txt"
_MIN_VOCABULARY = 1000  # A shortlist saves nothing on fewer target tokens.
_FREQUENT_TOKENS = 300  # These are always possible.
_TRANSLATIONS = 30  # The aligner gives each source token at most so many.
_ALIGNED_CELLS = 12_000_000
_SPACE_MARK = "\u2581"
Candidates = dict[int, set[int]]  # The target ids for each source id.


def is_worthwhile(target: Voc) -> bool:
    """Tells whether a shortlist pays. The file also could not name a space, which is a token among characters."""
    return len(target) >= _MIN_VOCABULARY and target.kind != "char"


def shortlist_text(spec: TranslationSpec, sources: Ragged, targets: Ragged) -> str:
    """Returns the vocabulary map that these training pairs, which have no EOS, call for."""
    counts = np.bincount(targets.ids, minlength=len(spec.target))
    always = set(np.argsort(-counts, kind="stable")[:_FREQUENT_TOKENS].tolist()) | _not_words(spec.target)
    candidates = _translations(sources, targets)
    for source_id, copies in _copies(spec.source, spec.target).items():
        candidates[source_id] |= copies
    _cover(sources, targets, always, candidates)
    source_names, target_names = token_names(spec)
    rows = [("", always)]  # CTranslate2 always allows the tokens of the empty source.
    rows += [(source_names[index], candidates[index] - always) for index in sorted(candidates)]
    lines = []
    for source, ids in rows:
        names = [target_names[index] for index in sorted(ids) if _fits_in_file(target_names[index])]
        if names and _fits_in_file(source):
            lines.append(f"{source}\t{' '.join(names)}\n")
    return "".join(lines)


def _fits_in_file(token: str) -> bool:
    return not set(token) & set(" \t\r\n")


def _not_words(voc: Voc) -> set[int]:
    """Returns the byte pieces and the tokens without a letter: digits, punctuation, symbols and stand-ins."""
    return {
        index for index, token in enumerate(voc.tokens) if token.startswith("<0x") or not any(map(str.isalpha, token))
    }


def _translations(sources: Ragged, targets: Ragged) -> Candidates:
    """Returns each source token's likeliest translations by IBM Model 1, which learns from the first pairs."""
    first = np.arange(affordable(sources.lengths, targets.lengths, _ALIGNED_CELLS))
    sample = targets.take(first)
    aligner = Aligner.train(sources.take(first), sample)
    # p(target | source) is in proportion to the lift times the target's frequency.
    order = np.argsort(-aligner.lifts * np.bincount(sample.ids)[aligner.target_ids], kind="stable")
    candidates: Candidates = defaultdict(set)
    for source_id, target_id in zip(aligner.source_ids[order].tolist(), aligner.target_ids[order].tolist()):
        if len(candidates[source_id]) < _TRANSLATIONS:
            candidates[source_id].add(target_id)
    return candidates


def _copies(source: Voc, target: Voc) -> Candidates:
    """Returns for each source token the target tokens that spell it or a part of it, so that names can be copied."""
    ids_by_spelling = defaultdict(list)
    for index, token in enumerate(target.tokens[len(SPECIALS) :], len(SPECIALS)):
        ids_by_spelling[_spelling(token, target)].append(index)
    # With one vocabulary, or with whole words, a copy is cut as its source is.
    is_cut_alike = source.tokens == target.tokens or (target.kind == "word" and not target.joiner)
    copies = {}
    for index, token in enumerate(source.tokens[len(SPECIALS) :], len(SPECIALS)):
        text = _spelling(token, source)
        parts = [text]
        if not is_cut_alike:
            parts = [text[start:end] for end in range(1, len(text) + 1) for start in range(end)]
        copies[index] = set(chain.from_iterable(ids_by_spelling.get(part, ()) for part in parts))
    return copies


def _spelling(token: str, voc: Voc) -> str:
    """Returns a token's text without the marks that tell where words begin and end."""
    return token.removeprefix(_SPACE_MARK).removeprefix(voc.joiner).removesuffix(voc.joiner)


def _cover(sources: Ragged, targets: Ragged, always: set[int], candidates: Candidates) -> None:
    """Adds each target token that its own pair's list would lack, under the rarest token of that pair's source.

    The aligner links few tokens to each, so it misses most of the pieces of a rare word.
    """
    counts = np.bincount(sources.ids).tolist()
    for source, target in zip(sources.tolist(), targets.tolist()):
        missing = set(target) - always
        for index in source:
            missing = missing - candidates[index]
        candidates[min(source, key=counts.__getitem__)] |= missing
