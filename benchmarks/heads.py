"""Prunes a model of raw Multi30k at several strengths of the penalty, and prints BLEU against the open heads."""

import argparse
import sys
from pathlib import Path

from common import DATA, NMT, WORK, logged, run

RAW = DATA / "multi30k/raw"


def files(flag: str, name: str) -> list[object]:
    return [f"--{flag}-src", RAW / f"{name}.en.gz", f"--{flag}-dst", RAW / f"{name}.de.gz"]


def bleu(folder: Path, name: str) -> float:
    """Translates a set with `nmt translate`, and scores it with the sacrebleu command."""
    output = WORK / "heads" / f"{folder.name}-{name}.txt"
    if not output.exists():
        run([*NMT, "translate", "--folder", folder, "--input", RAW / f"{name}.en.gz", "--output", output])
    return float(run([sys.executable, "-m", "sacrebleu", RAW / f"{name}.de.gz", "-i", output, "-b", "-w", 2]).output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags, such as --budget, go to nmt train.")
    parser.add_argument("parent", type=Path, help="the run that `recipe.py multi30k` trained")
    parser.add_argument("--coefs", type=float, nargs="+", default=[0.03, 0.1, 0.3], help="values of concrete_coef")
    arguments, flags = parser.parse_known_args()
    (WORK / "heads").mkdir(parents=True, exist_ok=True)
    start = ["--config", "prune", "--init-from", arguments.parent, "--cache-dir", WORK / "cache"]
    text = [*files("train", "train"), *files("dev", "valid")]
    for coef in arguments.coefs:
        folder = WORK / "heads" / f"coef-{coef:g}"
        if not folder.exists():
            run([*NMT, "train", "--folder", folder, *start, *text, "--problem-opts", {"concrete_coef": coef}, *flags])
        last = logged(folder)[-1]
        scores = f"valid BLEU {last['Dev/BLEU']:.2f}, test2016 BLEU {bleu(folder, 'test2016'):.2f}"
        print(f"concrete_coef {coef:g}: {last['Heads/enc-self']} open encoder heads, {scores}", flush=True)
    scores = f"valid BLEU {bleu(arguments.parent, 'valid'):.2f}, test2016 BLEU {bleu(arguments.parent, 'test2016'):.2f}"
    print(f"before pruning: {scores}")


if __name__ == "__main__":
    main()
