"""Distils a teacher on iwslt15, and compares the teacher, the student, and the same model trained without a teacher.

Both small models get the same budget. The student starts from the teacher's weights, and the other from random ones.
BLEU is on the test set with `--tokenize none`. All three translate through CTranslate2 in 8 bits, in alternating
rounds in one process, from text to text.
"""

import argparse
import json
import lzma
import shutil
import statistics
import time
from itertools import islice
from pathlib import Path

import sacrebleu
from common import DATA, NMT, WORK, run

import tickmt
from tickmt.settings import schema
from tickmt.settings.model import Architecture
from tickmt.train.checkpoints import read_label
from tickmt.train.folder import RunFolder

CORPUS = DATA / "iwslt15"


def first_lines(path: Path, count: int | None, folder: Path) -> Path:
    """Returns the file itself, or with a `count` a copy of so many of its lines."""
    if not count:
        return path
    copy = folder / path.name.removesuffix(".xz")
    with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
        copy.write_bytes(b"".join(islice(file, count)))
    return copy


def make_models(teacher: str, folder: Path, flags: list[object]) -> None:
    """Trains those of the two small models that the folder lacks. Each has a new cache, and pays for filling it."""
    student, alone = folder / "student", folder / "alone"
    if not (student / "ctranslate2").exists():
        cache = ["--cache-dir", folder / "student.cache"]
        finished = run([*NMT, "distill", "--teacher", teacher, "--folder", student, *flags, *cache])
        record = json.loads((student / "distillation.json").read_text())
        print(f"The teacher translated {record['translated']:,} sentences with a beam of {record['beam_size']}")
        print(f"nmt distill took {finished.seconds:.0f} s, of which {record['seconds']:.0f} s before training")
        best_step = read_label(RunFolder(student).checkpoints.find())["step"]
        print(f"The student's best weights are those of step {best_step}", flush=True)
    if not (alone / "ctranslate2").exists():
        hp = schema.subset(Architecture, RunFolder(student).read_config()[0]["hp"]) | {"beam_size": 1}
        model = ["--config", "default", "--hp", json.dumps(hp), "--fit-len-alpha", "false"]
        model += ["--first-weights", "random"]
        model += ["--ivoc", student / "vocabulary/source.json", "--ovoc", student / "vocabulary/target.json"]
        finished = run([*NMT, "train", "--folder", alone, *model, *flags, "--cache-dir", folder / "alone.cache"])
        print(f"nmt train took {finished.seconds:.0f} s", flush=True)
        tickmt.export(alone, alone / "ctranslate2", "ctranslate2", int8=True)


def compare(teacher: str, folder: Path, sources: list[str], references: list[str], rounds: int) -> None:
    """Prints each model's BLEU, size and median speed. Its speed over the teacher's is taken within each round."""
    shutil.rmtree(folder / "teacher", ignore_errors=True)
    tickmt.export(teacher, folder / "teacher", "ctranslate2", int8=True)
    models = {
        "Teacher, its own beam": (folder / "teacher", {}),
        "Student": (folder / "student/ctranslate2", {}),
        "From random weights, without a teacher, greedy": (folder / "alone/ctranslate2", {}),
        "Teacher, greedy": (folder / "teacher", {"beam_size": 1}),
        "Student, no shortlist": (folder / "student/ctranslate2", {"shortlist": False}),
        "Student, a sentence at a time": (folder / "student/ctranslate2", {"batch_size": 1}),
    }
    translators = {name: tickmt.Translator(path, **options) for name, (path, options) in models.items()}
    speeds: dict[str, list[float]] = {name: [] for name in models}
    outputs = {}
    for _ in range(rounds):
        for name, translator in translators.items():
            translator.translate(sources[:8])
            started = time.perf_counter()
            outputs[name] = translator.translate(sources)
            speeds[name].append(len(sources) / (time.perf_counter() - started))
    print("| | BLEU | MB | Sentences/s | ÷ teacher |\n|---|---|---|---|---|")
    for name, (path, _) in models.items():
        bleu = sacrebleu.corpus_bleu(outputs[name], [references], tokenize="none", force=True).score
        ratios = [own / teachers for own, teachers in zip(speeds[name], speeds["Teacher, its own beam"])]
        ratio = f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        megabytes = (path / "model.bin").stat().st_size / 1e6
        print(f"| {name} | {bleu:.2f} | {megabytes:.1f} | {statistics.median(speeds[name]):,.0f} | {ratio} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teacher", required=True, help="a model that was trained on iwslt15")
    parser.add_argument("--budget", required=True, help="for each of the two small models, such as 16m")
    parser.add_argument("--name", default="iwslt15", help="of the work folder; models that it holds are used again")
    parser.add_argument("--set", default="test", choices=("test", "valid"), help="the set to score and time")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lines", type=int, help="take only so many lines of each file, to check this script")
    arguments = parser.parse_args()
    folder = WORK / "distilling" / arguments.name
    folder.mkdir(parents=True, exist_ok=True)

    def files(*names: str) -> list[Path]:
        return [first_lines(CORPUS / name, arguments.lines, folder) for name in names]

    flags: list[object] = ["--budget", arguments.budget]
    paths = files("train.en.xz", "train.vi.xz", "valid.en", "valid.vi")
    for flag, path in zip(("--train-src", "--train-dst", "--dev-src", "--dev-dst"), paths):
        flags += [flag, path]
    make_models(arguments.teacher, folder, flags)
    scored = files(f"{arguments.set}.en", f"{arguments.set}.vi")
    sources, references = (path.read_text(encoding="utf-8").split("\n")[:-1] for path in scored)
    compare(arguments.teacher, folder, sources, references, arguments.rounds)


if __name__ == "__main__":
    main()
