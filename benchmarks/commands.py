"""Times each command from launch to exit, on a small and a large input, beside the tool that one would else use."""

import argparse
import gzip
import html
import json
import resource
import shutil
import statistics
import sys
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from urllib.request import urlopen

import serving
from common import DATA, MULTI30K, NMT, WORK, corpus_flags, generated_corpus, logged, opennmt, run
from decoding import base_model

import tickmt

HERE = WORK / "commands"
SPM_TRAIN = """import sentencepiece, sys
sentencepiece.SentencePieceTrainer.train(input=sys.argv[1], model_prefix=sys.argv[2], model_type="bpe",
    vocab_size=8000, hard_vocab_limit=False, byte_fallback=True, minloglevel=2)"""
SPM_ENCODE = """import sentencepiece, sys
pieces = sentencepiece.SentencePieceProcessor(sys.argv[1])
for path in sys.argv[2:]: pieces.encode(open(path).read().splitlines())"""
CT2 = """import ctranslate2, sacrebleu, sentencepiece, sys
job, folder, *paths = sys.argv[1:]
pieces = sentencepiece.SentencePieceProcessor(folder + "/source.spm")
model = ctranslate2.Translator(folder, inter_threads=2, intra_threads=1)
texts = [open(path).read().splitlines() for path in paths]
sides = [pieces.encode(text, out_type=str) for text in texts]
if job == "score": model.score_batch(*sides, max_batch_size=64)
else:
    found = model.translate_batch(sides[0], beam_size=5, max_batch_size=64)
    outputs = [pieces.decode(x.hypotheses[0]) for x in found]
if job == "evaluate": [m().corpus_score(outputs, texts[1:]) for m in (sacrebleu.BLEU, sacrebleu.CHRF, sacrebleu.TER)]"""

BARE_CT2 = """import ctranslate2, sentencepiece, sys
folder, path, beam = sys.argv[1:]
source, target = (sentencepiece.SentencePieceProcessor(f"{folder}/{side}.spm") for side in ("source", "target"))
tokens = source.encode(open(path).read().splitlines(), out_type=str)
for result in ctranslate2.Translator(folder).translate_batch(tokens, beam_size=int(beam), patience=3):
    print(target.decode(result.hypotheses[0]))"""
START_UP_ROUNDS = 15
# Each has the start of a file, the form of one of its entries, and its end.
DOCUMENTS = {
    "txt": ("", "{text}\n", ""),
    "html": ("<meta charset=utf-8>", "<p>{text}</p>\n", ""),
    "po": ("", 'msgctxt "{number}"\nmsgid "{text}"\nmsgstr ""\n\n', ""),
    "xliff": (
        '<xliff version="1.2"><file><body>',
        '<trans-unit id="{number}"><source>{text}</source></trans-unit>\n',
        "</body></file></xliff>",
    ),
    "srt": ("", "{number}\n00:00:01,000 --> 00:00:02,000\n{text}\n\n", ""),
}


def report(name: str, ours: list, peer: str = "", theirs: list | None = None) -> None:
    line = f"{name}: {run([*NMT, *ours]).seconds:.1f} s"
    print(line + (f"; {peer}: {run(theirs).seconds:.1f} s" if theirs else ""), flush=True)


def python(program: str, *arguments: object) -> list:
    return [sys.executable, "-c", program, *arguments]


def text_commands(pairs: int) -> None:
    (source, target), voc = generated_corpus(pairs, 5, 45), HERE / "voc"
    mkvoc = ["mkvoc", "--text", source, "--n-words", 8000, "--outvoc", voc]
    build_vocab = [opennmt() / "onmt-build-vocab", "--size", 8000, "--save_vocab", HERE / "onmt", source]
    report(f"mkvoc word, {pairs}", mkvoc, "onmt-build-vocab", build_vocab)
    report(f"mkvoc bpe, {pairs}", [*mkvoc, "--type", "bpe"], "spm", python(SPM_TRAIN, source, HERE / "spm"))
    prepare = [
        "prepare",
        "--train-src",
        source,
        "--train-dst",
        target,
        "--ivoc",
        voc,
        "--ovoc",
        voc,
        "--cache-dir",
        HERE,
    ]
    report(f"prepare, {pairs}", prepare, "spm", python(SPM_ENCODE, HERE / "spm.model", source, target))


def model_commands(folder: Path, translator: tickmt.Translator, count: int) -> None:
    paths, texts = [HERE / "source", HERE / "target"], []
    for path, side in zip(paths, ("en", "de")):
        lines = gzip.decompress((DATA / f"multi30k/raw/train.{side}.gz").read_bytes()).decode().split("\n")
        texts.append(list(islice(cycle(lines), count)))
        path.write_text("\n".join(texts[-1]) + "\n")
    both = ["--src", paths[0], "--dst", paths[1]]
    for job, flags in (("translate", ["--input", paths[0]]), ("score", both), ("evaluate", both)):
        report(
            f"{job}, {count}", [job, "--folder", folder, *flags], "CT2", python(CT2, job, HERE / "small-ct2", *paths)
        )
        call, sides = getattr(translator, job), texts[: 1 if job == "translate" else 2]
        call(*(side[:5] for side in sides))
        started = time.monotonic()
        call(*sides)
        print(f"Translator.{job}, loaded, {count}: {time.monotonic() - started:.2f} s", flush=True)


def folder_commands(size: str, folder: Path) -> None:
    for kind, name in (("ctranslate2", "ct2"), ("savedmodel", "saved")):
        report(
            f"export {kind}, {size}",
            ["export", "--folder", folder, "--format", kind, "--output", HERE / f"{size}-{name}"],
        )
    copy = shutil.copytree(folder, HERE / size)
    for step in range(1, 4):
        shutil.copy(copy / "checkpoint/model-latest.npz", copy / f"checkpoint/model-{step}000000.npz")
    report(f"average of 3, {size}", ["average", "--folder", copy, "--last", 3, "--output", HERE / "mean.npz"])


def start_up(folder: Path) -> None:
    """Times ten lines from an export, beside CTranslate2 alone."""
    lines = gzip.decompress((DATA / "multi30k/raw/valid.en.gz").read_bytes()).decode().splitlines()
    ten = HERE / "ten"
    ten.write_text("\n".join(lines[:10]) + "\n")
    # Python may be told not to keep compiled modules, which an installed package always has.
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(HERE / "compiled")}
    for name, beam, int8 in (("float32, beam 5", 5, False), ("int8, greedy", 1, True)):
        export = HERE / f"start-up-{beam}"
        tickmt.export(folder, export, "ctranslate2", beam_size=beam, int8=int8)
        commands = [*NMT, "translate", "--folder", export, "--input", ten], python(BARE_CT2, export, ten, beam)
        rounds = [[run(command, **compiled).seconds for command in commands] for _ in range(1 + START_UP_ROUNDS)][1:]
        ours, theirs = map(statistics.median, zip(*rounds))
        ratios = sorted(a / b for a, b in rounds)
        spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"ten lines, {name}: {ours:.3f} s; bare CT2: {theirs:.3f} s; ratio {spread}", flush=True)


def report_processor_time(name: str, *arguments: object) -> None:
    print(f"{name}: {run([*NMT, *arguments]).cpu_seconds:.1f} CPU seconds", flush=True)


def escaped_sentences(side: str, count: int) -> list[str]:
    """Returns so many of Multi30k's sentences, without the characters that a document would have to escape."""
    lines = gzip.decompress((DATA / f"multi30k/raw/train.{side}.gz").read_bytes()).decode().splitlines()
    return [html.escape(line.replace('"', ""), quote=False) for line in islice(cycle(lines), count)]


def document_commands(export: Path, count: int) -> None:
    """Times the same sentences as plain text and in each kind of document."""
    for suffix, (start, entry, end) in DOCUMENTS.items():
        entries = (entry.format(number=n, text=text) for n, text in enumerate(escaped_sentences("en", count), 1))
        path = HERE / f"document.{suffix}"
        path.write_text(start + "".join(entries) + end)
        report_processor_time(f"translate {suffix}, {count}", "translate", "--folder", export, "--input", path)


def memory_commands(count: int) -> None:
    """Times the same pairs as a TMX and as two text files. They are numbered, so that none is a duplicate."""
    sides = [[f"{line} {n}" for n, line in enumerate(escaped_sentences(side, count))] for side in ("en", "de")]
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>\n'
    memory, source, target = (HERE / f"pairs.{suffix}" for suffix in ("tmx", "en", "de"))
    memory.write_text(f'<tmx><header srclang="en"/><body>{"".join(map(unit.format, *sides))}</body></tmx>')
    for path, lines in zip((source, target), sides):
        path.write_text("\n".join(lines) + "\n")
    for name, flags in (("TMX", ["--train", memory]), ("text", ["--train-src", source, "--train-dst", target])):
        report_processor_time(f"prepare {name}, {count}", "prepare", *flags, "--cache-dir", HERE / f"{name}-{count}")


def serving_start(name: str, folder: Path) -> None:
    """Times a server that starts, answers one request for its health, and stops."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with serving.started([*NMT, "serve", "--folder", str(folder)]) as (_, port):
        urlopen(f"http://127.0.0.1:{port}/health").close()
    print(f"serve {name}: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} CPU seconds", flush=True)


def own_file_commands(folder: Path) -> None:
    """Times the commands that lead from a translation memory to a served model, in the processor's time."""
    long_run = shutil.copytree(folder, HERE / "long-run")
    records = (json.dumps(record | {"step": step}) for step, record in zip(range(1, 300_001), cycle(logged(folder))))
    (long_run / "metrics.jsonl").write_text("\n".join(records) + "\n")
    for name, path in (("to fill the cache", folder), ("the run", folder), ("300,000 updates", long_run)):
        report_processor_time(f"report, {name}", "report", "--folder", path, "--output", HERE / "report.html")
    for size, path in (("small", folder), ("base", base_model()[0])):
        package, export = HERE / f"{size}-package", HERE / f"{size}-greedy"
        report_processor_time(f"package, {size}", "export", "--folder", path, "--format", "tickmt", "--output", package)
        tickmt.export(path, export, "ctranslate2", beam_size=1, int8=True)
        serving_start(f"package, {size}", package)
        serving_start(f"CTranslate2 export, {size}", export)
    for count in (100, 10_000):
        document_commands(HERE / "small-greedy", count)
    for count in (2000, 200_000):
        memory_commands(count)


@dataclass
class Overhead(tickmt.Ticker):
    """Adds up the time that each update spends in the tickers that save and log, and waits for their writing."""

    def on_started(self, run: tickmt.Run) -> None:
        self.spent, self.marks = {}, []
        for ticker in (ticker for ticker in run.tickers if ticker.key in ("Summary", "SaveLoad", "Progress")):
            for hook in ("after_train_batch", "after_decisions", "on_record"):
                setattr(ticker, hook, self.timed(getattr(ticker, hook)))

    def timed(self, hook):
        def call(run: tickmt.Run, *arguments: object) -> None:
            started = time.monotonic()
            hook(run, *arguments)
            run.folder.checkpoints.wait()
            self.spent[run.clock.step] = self.spent.get(run.clock.step, 0) + time.monotonic() - started

        return call

    def before_train_batch(self, run: tickmt.Run) -> None:
        self.marks.append(time.monotonic())

    def on_finished(self, run: tickmt.Run) -> None:
        update = statistics.median(b - a for a, b in zip(self.marks, self.marks[1:]))
        usual, saving = statistics.median(self.spent.values()), self.spent[run.clock.step]
        share = usual / update + saving / min(2048 * update, 30 * 60)
        print(f"update {update:.2f} s, logging {1000 * usual:.1f} ms, saving {saving:.2f} s: {share:.2%} of the time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="a run trained on Multi30k's raw text")
    parser.add_argument("--start-up", action="store_true", help="time only the translating from a CTranslate2 export")
    parser.add_argument("--own-files", action="store_true", help="time only a TMX, documents, reports and serving")
    args = parser.parse_args()
    shutil.rmtree(HERE, ignore_errors=True)
    HERE.mkdir(parents=True)
    if args.own_files:
        own_file_commands(args.folder)
        sys.exit()
    start_up(args.folder)
    if args.start_up:
        sys.exit()
    translator = tickmt.Translator(args.folder)  # Before any other use of TensorFlow, so that it sets the threads.
    report("--help", ["train", "--help"], "onmt-main", [opennmt() / "onmt-main", "--help"])
    report("doctor", ["doctor"])
    for pairs in (1000, 200_000):
        text_commands(pairs)
    folder_commands("small", args.folder)
    folder_commands("base", base_model()[0])
    old = DATA / "original/tied"
    files = ["--weights", old / "model.npz", "--ivoc", old / "src.voc", "--ovoc", old / "dst.voc"]
    report("import", ["import", *files, "--hp", (old / "hp.txt").read_text(), "--folder", HERE / "imported"])
    for count in (10, 5000):
        model_commands(args.folder, translator, count)
    corpus = MULTI30K / "train.en", MULTI30K / "train.de"
    for config, updates in (("multi30k", 12), ("base", 4)):
        flags = ["--config", config, "--folder", HERE / f"run-{config}", *corpus_flags(*corpus)]
        flags += [
            "--num-batches",
            updates,
            "--params-summary-every-steps",
            updates,
            "--batch-len",
            3600,
            "--dev-split",
            0,
        ]
        flags += ["--checkpoint-every-steps", updates, "--tickers", {"commands.Overhead": {}}]
        output = run([*NMT, "train", *flags], PYTHONPATH=str(Path(__file__).parent)).output
        print(config, next(line for line in output.splitlines() if "logging" in line))
