"""What a model's training pairs show about the text that it knows. The run folder keeps this as `text_habits`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from ....data.voc import SPECIALS, Voc
from ....settings import schema
from ....settings.schema import setting
from .casing import Truecaser, concealed_word, title_words
from .characters import has_letters
from .concealing import concealed
from .sentences import split_sentences
from .spans import ProtectedSpan, find_spans

Case = Literal["mixed", "lower", "upper"]
Pairs = Sequence[tuple[str, str]]

MAX_SHORT_TITLE_WORDS = 5
_MOST = 0.5
_OFTEN = 0.02  # A model has learnt what this share of its training lines show.
_SOMETIMES = 0.005
_MIN_EXAMPLES = 10  # Fewer than this show no habit.
_ENTITY_KEPT_SHARE = 0.95  # An escape for punctuation is kept less often than this, as the punctuation itself is.
_TOKENISER_ESCAPES = ("apos", "quot")
_BYTE_TOKEN = re.compile("<0x..>")


@dataclass(frozen=True)
class TextHabits:
    """The habits of a model's training text. The defaults suit cased sentences without markup."""

    language: str = setting("", "The source's language code, if it is known.")
    case: Case = setting("mixed", "Whether the sources have both small letters and capitals.")
    truecased: str = setting("I", "The frequent words whose usual case the vocabulary does not show.")
    paragraphs: bool = setting(False, "Most sources have several sentences.")
    short_titles: bool = setting(False, "Short sources are often in title case.")
    letterless: bool = setting(False, "Sources without letters are often rewritten.")
    rewrites_numbers: bool = setting(False, "Most long numbers have other digits in the target, or none.")
    stand_ins: bool = setting(False, "The model has learnt to copy stand-ins.")
    copied: list[str] = setting([], "The kinds of span that are frequent enough for the model to copy them itself.")
    ordinary: list[str] = setting([], "What looks like a span but is ordinary text here, such as &apos;.")

    @staticmethod
    def of(stored: Mapping[str, Any] | None, source: Voc) -> TextHabits:
        """Returns the `stored` habits, or else what the source vocabulary tells of them."""
        if stored:
            return schema.load(TextHabits, stored, "text habit")
        tokens = [token for token in source.tokens[len(SPECIALS) :] if not _BYTE_TOKEN.match(token)]
        escapes = [f"&{name};" for name in _TOKENISER_ESCAPES if name in tokens]
        is_escaped = _TOKENISER_ESCAPES[0] in tokens  # The other name is also a part of words.
        return TextHabits(case=_case_of(tokens), ordinary=escapes if is_escaped else [])

    @staticmethod
    def learn(pairs: Pairs, source: Voc, language: str, stand_ins: bool) -> TextHabits:
        """Returns the habits that a sample of the training pairs shows."""
        sources = [line for line, _ in pairs]
        spans = [(find_spans(line), find_spans(translation)) for line, translation in pairs]
        ordinary = _ordinary_spans(spans)
        kinds = Counter(kind for own, _ in spans for kind in {x.kind for x in own if x.text.lower() not in ordinary})
        titles = sum(0 < title_words(line) <= MAX_SHORT_TITLE_WORDS for line in sources)
        letterless = sum(line != translation and not has_letters(line) for line, translation in pairs)
        return TextHabits(
            language=language,
            case=_case_of(sources),
            truecased=" ".join(Truecaser(source).misjudged(sources)),
            paragraphs=sum(len(split_sentences(line, language)) > 1 for line in sources) > _MOST * len(pairs),
            short_titles=_is_habit(titles, len(pairs)),
            letterless=_is_habit(letterless, len(pairs)),
            rewrites_numbers=_rewrites_numbers(spans),
            stand_ins=stand_ins,
            copied=sorted(kind for kind, count in kinds.items() if _is_habit(count, len(pairs))),
            ordinary=ordinary,
        )

    def after(self, earlier: TextHabits) -> TextHabits:
        """Returns the habits of a model that was trained on text with the `earlier` ones first, and knows both."""
        merged: dict[str, Any] = {}
        for field in fields(self):
            own = getattr(self, field.name)
            inherited = getattr(earlier, field.name)
            merged[field.name] = sorted({*own, *inherited}) if isinstance(own, list) else own or inherited
        words = dict.fromkeys(f"{earlier.truecased} {self.truecased}".split())
        case = self.case if self.case == earlier.case else "mixed"
        return replace(TextHabits(**merged), case=case, truecased=" ".join(words))

    def concealed(self) -> TextHabits:
        """Returns habits that act alike, with hashes for the words and the spans, such as addresses, that they list."""
        words = " ".join(map(concealed_word, self.truecased.split()))
        ordinary = [text if text.startswith("&") else concealed(text) for text in self.ordinary]
        return replace(self, truecased=words, ordinary=ordinary)

    def protected_spans(self, text: str) -> list[ProtectedSpan]:
        """Returns those of the text's spans that are not the model's to translate."""
        return [
            span
            for span in find_spans(text)
            if not (self.rewrites_numbers if span.kind == "number" else self._is_ordinary(span.text.lower()))
        ]

    def _is_ordinary(self, text: str) -> bool:
        return text in self.ordinary or concealed(text) in self.ordinary


def _is_habit(count: int, total: int, share: float = _OFTEN) -> bool:
    return count >= max(_MIN_EXAMPLES, share * total)


def _case_of(texts: Iterable[str]) -> Case:
    """Returns the one case that nearly all the texts with cased letters are in, or else mixed."""
    cased = [text for text in texts if text.lower() != text.upper()]
    nearly_all = (1 - _SOMETIMES) * len(cased)
    if sum(map(str.islower, cased)) > nearly_all:
        return "lower"
    return "upper" if sum(map(str.isupper, cased)) > nearly_all else "mixed"


def _ordinary_spans(spans: Sequence[tuple[list[ProtectedSpan], list[ProtectedSpan]]]) -> list[str]:
    """Returns, in small letters, the frequent spans that the two sides of a pair do not have equally often."""
    seen = Counter[tuple[str, str]]()
    kept = Counter[tuple[str, str]]()
    for pair in spans:
        source, target = (Counter((x.kind, x.text.lower()) for x in side if x.kind != "number") for side in pair)
        for span in source | target:
            seen[span] += 1
            kept[span] += source[span] == target[span]
    return sorted(
        text
        for (kind, text), count in seen.items()
        if _is_habit(count, len(spans), _SOMETIMES)
        and kept[kind, text] < count * (_ENTITY_KEPT_SHARE if kind == "entity" else _MOST)
    )


def _rewrites_numbers(spans: Sequence[tuple[list[ProtectedSpan], list[ProtectedSpan]]]) -> bool:
    is_kept = []
    for source, target in spans:
        target_keys = {span.key for span in target}
        is_kept += [span.key in target_keys for span in source if span.kind == "number"]
    return len(is_kept) >= _MIN_EXAMPLES and sum(is_kept) < _MOST * len(is_kept)
