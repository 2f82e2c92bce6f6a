"""Tunes a model of raw Multi30k with the config `mrt`, and scores it before and after."""

import argparse
from pathlib import Path

from common import DATA, NMT, WORK, logged, run

RAW = DATA / "multi30k/raw"


def files(flag: str, name: str) -> list[object]:
    return [f"{flag}src", RAW / f"{name}.en.gz", f"{flag}dst", RAW / f"{name}.de.gz"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --budget, go to nmt train.")
    parser.add_argument("parent", type=Path, help="the run that `recipe.py multi30k` trained")
    parser.add_argument("--name", default="mrt", help="the new run folder's name")
    parser.add_argument("--dev-only", action="store_true", help="leave test2016 alone, as when choosing settings")
    arguments, flags = parser.parse_known_args()
    folder = WORK / "risk" / arguments.name
    if not folder.exists():
        start = ["--config", "mrt", "--init-from", arguments.parent, "--cache-dir", WORK / "cache"]
        text = [*files("--train-", "train"), *files("--dev-", "valid")]
        trained = run([*NMT, "train", "--folder", folder, *start, *text, *flags])
        print(f"{trained.cpu_seconds:.0f} CPU seconds, {trained.seconds:.0f} by the clock, {trained.peak_mb:,.0f} MB")
    for record in logged(folder):
        if "Dev/BLEU" in record:
            print(f"update {record['step']}: dev BLEU {record['Dev/BLEU']:.2f}, chrF {record['Dev/chrF']:.2f}")
    if not arguments.dev_only:
        output = run([*NMT, "evaluate", "--folder", folder, "--baseline", arguments.parent, *files("--", "test2016")])
        print(output.output)


if __name__ == "__main__":
    main()
