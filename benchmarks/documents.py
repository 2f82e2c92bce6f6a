"""Translates real documents, and checks them with programs that share no code with ours.

    python benchmarks/documents.py --budget 10m       # trains on OmegaT's memory and the system's German catalogs
    python benchmarks/documents.py --folder runs/ende

It needs gettext's msgfmt, html5lib and srt. It exits with status 1 if a check fails.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import html5lib
import sacrebleu
import srt
from babel.messages.pofile import read_po, write_po
from common import DATA, NMT, WORK, run

SAMPLES = DATA / "localisation"
CATALOGS = Path("/usr/share/locale/de/LC_MESSAGES")
PAGE = Path("/usr/share/doc/python3/python-policy.html")
XLIFF = "{urn:oasis:names:tc:xliff:document:1.2}"
INLINE = set("a abbr b br cite code em font i img kbd q samp small span strong sub sup tt u var".split())
KEPT = {"code", "pre", "script", "style"}
PLACEHOLDER = re.compile(r"%\d|</?a\b[^>]*>")


def train(budget: str) -> Path:
    folder = WORK / "documents" / f"model-{budget}"
    catalogs = [path for path in sorted(CATALOGS.glob("*.mo")) if "django" not in path.name.lower()]
    corpora = [word for path in (SAMPLES / "omegat.de.tmx.xz", *catalogs) for word in ("--train", path)]
    languages = ["--src-lang", "en", "--dst-lang", "de"]
    finished = run([*NMT, "train", "--folder", folder, *corpora, *languages, "--budget", budget])
    print(f"Trained on OmegaT and {len(catalogs)} catalogs in {finished.seconds:.0f} s")
    return folder


def translate(source: Path, flags: list[object]) -> Path:
    target = WORK / "documents" / f"translated-{source.name}"
    finished = run([*NMT, "translate", "--input", source, "--output", target, *flags])
    print(f"{source.name}: {finished.cpu_seconds:.1f} CPU seconds\n{finished.output}", end="")
    return target


def chrf(outputs: list[str], references: list[str]) -> str:
    return f"chrF {sacrebleu.corpus_chrf(outputs, [references]).score:.1f}"


def check_po(flags: list[object]) -> dict[str, bool]:
    def load(path: Path):
        with path.open("rb") as file:
            return read_po(file)

    def forms(message) -> list[str]:
        return list(message.string) if message.pluralizable else [message.string]

    original = load(SAMPLES / "django.de.po")
    emptied = load(SAMPLES / "django.de.po")
    for message in list(emptied)[1:]:
        message.string = ("", "") if message.pluralizable else ""
    source = WORK / "documents" / "django.de.po"
    with source.open("wb") as file:
        write_po(file, emptied)
    target = translate(source, flags)
    run(["msgfmt", "--check", "--use-fuzzy", "--output-file", target.with_suffix(".mo"), target])
    before = list(original)[1:]
    after = list(load(target))[1:]
    pairs = [pair for old, new in zip(before, after) for pair in zip(forms(new), forms(old)) if pair[1]]
    print(f"  {len(after)} messages, {chrf(*map(list, zip(*pairs)))} against Django's own translations")
    return {
        "msgfmt --check --use-fuzzy accepts the catalog": True,  # Or `run` would have ended the program.
        "it has the same messages": [(old.id, old.context) for old in before] == [(m.id, m.context) for m in after],
        "each is translated and fuzzy": all(message.fuzzy and all(forms(message)) for message in after),
    }


def check_xliff(flags: list[object]) -> dict[str, bool]:
    def outline(path: Path) -> list[tuple]:
        elements = ElementTree.parse(path).iter()
        return [(e.tag,) if e.tag == f"{XLIFF}target" else (e.tag, e.attrib, e.text) for e in elements]

    def texts(path: Path, name: str) -> list[str]:
        return [element.text or "" for element in ElementTree.parse(path).iter(XLIFF + name)]

    def markup(text: str) -> tuple:
        return Counter(PLACEHOLDER.findall(text)), text.count("\n")

    original = SAMPLES / "mozillavpn.de.xliff"
    source = WORK / "documents" / original.name
    source.write_bytes(re.sub(rb"\s*<target>.*?</target>", b"", original.read_bytes(), flags=re.DOTALL))
    target = translate(source, flags)
    outputs = texts(target, "target")
    states = {element.get("state") for element in ElementTree.parse(target).iter(f"{XLIFF}target")}
    print(f"  {len(outputs)} units, {chrf(outputs, texts(original, 'target'))} against Mozilla's own translations")
    return {
        "the XLIFF has the same elements, attributes, sources and notes": outline(original) == outline(target),
        "each target is filled and marked for review": all(outputs) and states == {"needs-review-translation"},
        "placeholders, tags and line breaks are all there": (
            list(map(markup, texts(original, "source"))) == list(map(markup, outputs))
        ),
    }


def check_srt(flags: list[object]) -> dict[str, bool]:
    def outline(cue: srt.Subtitle) -> tuple:
        return cue.index, cue.start, cue.end, [line.startswith("- ") for line in cue.content.split("\n")]

    source = SAMPLES / "bleu-metric.en.srt"
    before, after = (list(srt.parse(path.read_text("utf-8-sig"))) for path in (source, translate(source, flags)))
    changed = sum(old.content != new.content for old, new in zip(before, after))
    print(f"  {changed} of {len(before)} cues changed")
    is_same = list(map(outline, before)) == list(map(outline, after))
    return {"the subtitles have the same numbers, timings, lines and dashes": is_same and changed > 0}


def check_html(source: Path, flags: list[object]) -> dict[str, bool]:
    def outline(element: ElementTree.Element) -> tuple:
        """Inline elements follow their words, so their order among their siblings does not count."""
        blocks = [outline(child) for child in element if child.tag not in INLINE]
        inline = sorted(repr(outline(child)) for child in element if child.tag in INLINE)
        kept = "".join(element.itertext()) if element.tag in KEPT else ""
        return str(element.tag), element.attrib, kept, blocks, inline

    paths = (source, translate(source, flags))
    before, after = (html5lib.parse(path.read_bytes(), namespaceHTMLElements=False) for path in paths)
    print(f"  {len(list(after.iter())):,} elements")
    return {
        "the page has the same tree, attributes, code and scripts": outline(before) == outline(after),
        "its text has changed": list(before.itertext()) != list(after.itertext()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="an English-German model, in place of training one")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--page", type=Path, default=PAGE, help="an English HTML page")
    arguments, translate_flags = parser.parse_known_args()
    (WORK / "documents").mkdir(parents=True, exist_ok=True)
    flags = ["--folder", arguments.folder or train(arguments.budget), *translate_flags]
    checks = check_po(flags) | check_xliff(flags) | check_srt(flags) | check_html(arguments.page, flags)
    for name, holds in checks.items():
        print("ok    " if holds else "FAILED", name)
    sys.exit(0 if all(checks.values()) else 1)


if __name__ == "__main__":
    main()
