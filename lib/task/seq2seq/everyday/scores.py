"""Translates each variation of a test set, and sets its score against that of the same lines when clean."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ....errors import UsageError
from ..metrics import Scoring
from ..spec import TranslationSpec
from . import spans, variations

Row = dict[str, Any]
_SENTENCES_A_LINE = range(2, 6)
_RECASINGS = {"capitals": variations.in_capitals, "title case": variations.in_title_case}
_SLIPS = {"invisible characters": variations.with_invisibles, "one typo a line": variations.with_one_typo}
_SPANS = {
    "addresses": spans.with_address,
    "placeholders": spans.with_placeholder,
    "tags": spans.with_tags,
    "emoji": spans.with_emoji,
    "long numbers": spans.with_number,
}


def check_model(spec: TranslationSpec) -> None:
    """Refuses a model whose input has marks of its own, which the variations would damage."""
    if spec.factors or spec.source.joiner:
        raise UsageError("this model reads factors or subwords that were split beforehand; remove --everyday")


@dataclass(frozen=True)
class EverydayTest:
    """A test set without blank sources, with a model's translations of it as it is."""

    translate: Callable[[list[str]], list[str]]
    scoring: Scoring
    references: Sequence[Sequence[str]]  # [files, lines]
    sources: Sequence[str]
    clean_outputs: Sequence[str]

    def results(self) -> dict[str, Row]:
        """Returns a row for each variation that applies to the set. Every model gets the same variations."""
        clean = self._score(self.clean_outputs, self.references)
        rows: dict[str, Row | None] = {"clean": _row(len(self.sources), clean, clean)}
        rows |= {f"{count} sentences a line": self._several_a_line(count) for count in _SENTENCES_A_LINE}
        rows |= {name: self._recased(name) for name in _RECASINGS}
        rows |= {name: self._slipped(name, clean) for name in _SLIPS}
        rows |= {name: self._planted(name, clean) for name in _SPANS}
        return {name: row for name, row in rows.items() if row}

    def _score(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> float:
        return self.scoring.score(outputs, references)[0][self.scoring.main_metric]

    def _varied(self, name: str, vary: Callable[[str, random.Random], Any]) -> list[Any]:
        rng = random.Random(name)
        return [vary(line, rng) for line in self.sources]

    def _several_a_line(self, count: int) -> Row | None:
        """Joins lines that end in a stop. Joining changes a score, so the clean translations are joined too."""
        whole = [index for index, line in enumerate(self.sources) if variations.final_stop_at(line) < len(line)]
        groups = [whole[start : start + count] for start in range(0, len(whole) - count + 1, count)]
        groups = [group for group in groups if any(all(file[index] for index in group) for file in self.references)]
        if not groups:
            return None

        def join(lines: Sequence[str]) -> list[str]:
            return [variations.joined([lines[index] for index in group]) for group in groups]

        references = [
            [line if all(file[index] for index in group) else "" for line, group in zip(join(file), groups)]
            for file in self.references
        ]
        score = self._score(self.translate(join(self.sources)), references)
        return _row(len(groups), score, self._score(join(self.clean_outputs), references))

    def _recased(self, name: str) -> Row | None:
        """Scores without regard to case, since capitals rightly come back as capitals."""
        lines = self._varied(name, _RECASINGS[name])
        if lines == list(self.sources):  # The script has no capitals.
            return None
        references = [_uncased(file) for file in self.references]
        score = self._score(_uncased(self.translate(lines)), references)
        return _row(len(lines), score, self._score(_uncased(self.clean_outputs), references))

    def _slipped(self, name: str, clean: float) -> Row:
        outputs = self.translate(self._varied(name, _SLIPS[name]))
        return _row(len(outputs), self._score(outputs, self.references), clean)

    def _planted(self, name: str, clean: float) -> Row:
        """Counts the lines whose spans were kept, and scores the rest of each translation."""
        planted: list[spans.Planted] = self._varied(name, _SPANS[name])
        outputs = self.translate([item.line for item in planted])
        kept, rests = zip(*(item.check(output) for item, output in zip(planted, outputs)))
        return _row(len(outputs), self._score(rests, self.references), clean) | {"kept": sum(kept) / len(kept)}


def _uncased(lines: Sequence[str]) -> list[str]:
    return [line.upper().casefold() for line in lines]  # Capitals lose some distinctions, such as that of ß from ss.


def _row(lines: int, score: float, clean: float) -> Row:
    return {"lines": lines, "score": score, "clean": clean, "share": score / clean if clean else None}


def table(rows: dict[str, Row], metric: str) -> str:
    """Lays the results out for a person to read. `metric` is bleu or chrf."""

    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.1%}"

    layout = "{:<22}{:>7}{:>7}{:>7}{:>10}{:>8}"
    lines = [layout.format("Variation", "Lines", "BLEU" if metric == "bleu" else "chrF", "Clean", "Of clean", "Kept")]
    for name, row in rows.items():
        label = f"{name}, uncased" if name in _RECASINGS else name
        scores = (f"{row[key]:.1f}" for key in ("score", "clean"))
        lines.append(layout.format(label, row["lines"], *scores, percent(row["share"]), percent(row.get("kept"))))
    return "\n".join(line.rstrip() for line in lines)
