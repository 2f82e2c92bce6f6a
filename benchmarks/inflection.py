"""Whole-word accuracy of the plain Transformer and the pointer-generator on six SIGMORPHON 2020 languages."""

import argparse
import json
import random
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from common import DATA

import tickmt

LANGUAGES = ("ceb", "hil", "izh", "mlg", "vro", "zul")
MODELS = ("transformer", "pointer_generator")


def spaced(language: str, part: str, size: int = 0) -> list[list[str]]:
    """Sources such as `l u u N PL`, and their targets. A space within a word becomes `_`."""
    rows = [line.split("\t") for line in (DATA / f"inflection/{language}.{part}.tsv").read_text("utf-8").splitlines()]
    rows = random.Random(0).sample(rows, size) if size else rows
    sources = [" ".join([*lemma.replace(" ", "_"), *tags.split(";")]) for lemma, _, tags in rows]
    return [sources, [" ".join(form.replace(" ", "_")) for _, form, _ in rows]]


def accuracy(size: int, language: str, model: str, part: str, changes: dict) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder, files = Path(name), {}
        for kind, sides in (("train", spaced(language, "train", size)), ("dev", spaced(language, "dev"))):
            for side, lines in zip(("src", "dst"), sides):
                files[f"{kind}_{side}"] = folder / f"{kind}.{side}"
                files[f"{kind}_{side}"].write_text("\n".join(lines) + "\n", "utf-8")
        voc = folder / "voc"
        tickmt.mkvoc(voc, text=[files["train_src"], files["train_dst"]], n_words=1000)
        settings = {"config": "inflection", "model": model, "ivoc": voc, "ovoc": voc, "cache_dir": folder, "lanes": 1}
        tickmt.train_model(folder / "run", **settings | files | changes)
        sources, targets = spaced(language, part)
        outputs = tickmt.Translator(folder / "run").translate(sources)
    return 100 * statistics.mean(output == target for output, target in zip(outputs, targets))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", default="test", choices=("dev", "test"), help="choose settings on dev")
    parser.add_argument("--sizes", nargs="+", type=int, default=[0, 100], help="training examples; 0 for all")
    parser.add_argument("--languages", nargs="+", default=LANGUAGES)
    parser.add_argument("--changes", type=json.loads, default={}, help="settings, as JSON")
    args = parser.parse_args()
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        cases = product(args.sizes, args.languages, MODELS)
        results = {case: pool.submit(accuracy, *case, args.part, args.changes) for case in cases}
        print(f"| Examples | Model | {' | '.join(args.languages)} | Mean |")
        for size, model in product(args.sizes, MODELS):
            row = [results[size, language, model].result() for language in args.languages]
            cells = " | ".join(f"{value:.1f}" for value in (*row, statistics.mean(row)))
            print(f"| {size or 'All'} | `{model}` | {cells} |", flush=True)
