"""Generates the demo's English-German corpus of dates, times and quantities from Babel's CLDR data."""

import random
import sys
from datetime import date, time, timedelta
from pathlib import Path

from babel import dates, lists, units

UNITS = [
    "length-kilometer",
    "length-meter",
    "mass-kilogram",
    "mass-gram",
    "volume-liter",
    "duration-hour",
    "area-hectare",
]
SIZES = {"test": 300, "train": 40_000}


def random_pair(rng: random.Random) -> tuple[str, ...]:
    day = date(1950, 1, 1) + timedelta(days=rng.randrange(36_500))
    moment = time(rng.randrange(24), rng.randrange(60))
    amounts = [(rng.randrange(1, 3000) / rng.choice([1, 10]), unit) for unit in rng.sample(UNITS, 2)]
    wait = timedelta(days=rng.randrange(-900, 900))
    write = rng.choice(
        [
            lambda locale: dates.format_date(day, "full", locale),
            lambda locale: (
                f"{dates.format_date(day, 'long', locale)}, {dates.format_time(moment, 'short', locale=locale)}"
            ),
            lambda locale: lists.format_list([units.format_unit(*a, locale=locale) for a in amounts], locale=locale),
            lambda locale: (
                f"{dates.format_timedelta(wait, add_direction=True, locale=locale)}: "
                + units.format_unit(*amounts[0], locale=locale)
            ),
        ]
    )
    return tuple(" ".join(write(locale).split()) for locale in ("en", "de"))


def main(folder: Path) -> None:
    rng = random.Random(0)
    pairs: dict[str, str] = {}  # By source, so that no test input is also trained on.
    while len(pairs) < sum(SIZES.values()):
        source, target = random_pair(rng)
        pairs[source] = target
    folder.mkdir(parents=True, exist_ok=True)
    for language, lines in (("en", list(pairs)), ("de", list(pairs.values()))):
        for name, size in SIZES.items():
            (folder / f"{name}.{language}").write_text("".join(f"{line}\n" for line in lines[:size]), "utf-8")
            del lines[:size]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
