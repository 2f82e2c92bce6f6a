"""Measures the text handling of a trained model, beyond the table of `nmt evaluate --everyday`.

    python benchmarks/everyday.py spans --folder runs/ende --src test.en --dst test.de
    python benchmarks/everyday.py time --folder runs/ende --src test.en --lines 100000
    python benchmarks/everyday.py sentences

`spans` needs English sources. Its nouns are the words between an article and a function word, and a noun's translation
is the word that goes with it most often in the references.
"""

import argparse
import random
import time
from collections import Counter
from itertools import accumulate, cycle, islice, product
from typing import NamedTuple

import regex
import sacrebleu
from common import DATA

from tickmt import Translator
from tickmt.data.text import read_whole
from tickmt.task.seq2seq.text.sentences import split_sentences

SPANS = {
    "addresses": ["ana.li+x@mail.example.net", "https://example.org/a_b?c=1&d=2", "www.example.de/x", "192.168.0.17"],
    "placeholders": ["%s", "%2$d", "{user_name}", "{{count}}", "%(total).2f", "${HOME}", "{0, number}"],
    "long numbers": ["90417", "734", "5550123", "2087", "60,318"],
    "emoji and lone tags": ["🎉", "👩🏽‍🚀", "🇻🇳", "<br/>", "❤️"],
}
TAGS = [("<b>", "</b>"), ('<a href="/x?y=1">', "</a>"), ('<g id="3">', "</g>")]
NOUN = regex.compile(r"(?<=\b(?:[Aa]n?|[Tt]he) )[a-z]{3,}(?= ?[.,]| (?:is|are|was|in|on|at|of|with|and|that|to)\b)")
PERSON = regex.compile(r"^(?:An? (?:man|woman|boy|girl|person)|He|She|They|We|I)\b(?! ?[&'])")
FINAL_STOP = regex.compile(r"(?:\p{Sentence_Terminal}|។|፡፡)[\p{Pe}\p{Quotation_Mark}]*$")
MIN_DICE = 0.4
BLOCK_LINES = 2048  # This is as `nmt translate` takes them.


class Noun(NamedTuple):
    line: int
    start: int
    end: int
    translation: str


def words_of(text):
    return set(regex.findall(r"\p{L}+", text.lower()))


def find_nouns(sources, references):
    """One noun for each line that has one whose translation is known and stands in the reference."""
    pairs = [(words_of(source), words_of(reference)) for source, reference in zip(sources, references)]
    source_counts, target_counts = (Counter(word for pair in pairs for word in pair[side]) for side in (0, 1))
    together = Counter(both for pair in pairs for both in product(*pair))
    nouns = {}
    for line, source in enumerate(sources):
        for match in NOUN.finditer(source):
            word = match[0]
            dice = {x: 2 * together[word, x] / (source_counts[word] + target_counts[x]) for x in sorted(pairs[line][1])}
            best = max(dice, key=dice.get, default="")
            if source_counts[word] >= 3 and dice.get(best, 0) >= MIN_DICE:
                nouns[line] = Noun(line, *match.span(), best)
    return list(nouns.values())


def bleu(outputs, references):
    return sacrebleu.corpus_bleu(outputs, [references], force=True).score


def loosely(span):
    """A pattern for the span, in which a number may have other separators."""
    return "[., ]?".join(span.replace(",", "")) if span.replace(",", "").isdigit() else regex.escape(span)


def report(name, outputs, spans, fillers, clean, references):
    """Prints the share of the spans that are there once, and BLEU with the `fillers` in their place."""
    kept = sum(len(regex.findall(loosely(span), output)) == 1 for span, output in zip(spans, outputs))
    rests = [regex.sub(loosely(span), filler, output) for span, filler, output in zip(spans, fillers, outputs)]
    scores = f"BLEU of the rest {bleu(rests, references):.1f}, clean {bleu(clean, references):.1f}"
    print(f"{name}: {kept} of {len(spans)} kept; {scores}", flush=True)


def added_spans(translate, sources, references, clean):
    """Each span goes between two words or at the end, and is taken out of the translation again."""
    rng = random.Random(1)
    for kind, forms in SPANS.items():
        spans = [rng.choice(forms) for _ in sources]
        lines = []
        for words, span in zip(map(str.split, sources), spans):
            words.insert(rng.randint(1, len(words)), span)
            lines.append(" ".join(words))
        report(f"Added {kind}", translate(lines), spans, [""] * len(spans), clean, references)


def spans_for_nouns(translate, sources, references, clean, nouns):
    """Each span takes a noun's place, and gives it back to the noun's translation."""
    rng = random.Random(2)
    own = [[column[noun.line] for noun in nouns] for column in (clean, references)]
    fillers = [regex.search(f"(?i){noun.translation}", references[noun.line])[0] for noun in nouns]
    for kind in ("addresses", "placeholders", "long numbers"):
        spans = [rng.choice(SPANS[kind]) for _ in nouns]
        lines = [sources[x.line][: x.start] + span + sources[x.line][x.end :] for x, span in zip(nouns, spans)]
        report(f"Nouns replaced by {kind}", translate(lines), spans, fillers, *own)


def tags_around_nouns(translate, sources, references, clean, nouns):
    """Tags count as right if they hold the noun's translation and at most two more words."""
    lines = []
    for noun, (opening, closing) in zip(nouns, cycle(TAGS)):
        source = sources[noun.line]
        lines.append(f"{source[: noun.start]}{opening}{source[noun.start : noun.end]}{closing}{source[noun.end :]}")
    outputs = translate(lines)
    rests = [regex.sub("<.*?>", "", output) for output in outputs]
    judged = [
        regex.search(">(.*)</", output)[1].lower()
        for noun, output, rest in zip(nouns, outputs, rests)
        if noun.translation in rest.lower()
    ]
    wanted = [noun.translation for noun, rest in zip(nouns, rests) if noun.translation in rest.lower()]
    right = sum(word in inside and len(inside.split()) <= 3 for word, inside in zip(wanted, judged))
    own_clean, own_references = ([column[noun.line] for noun in nouns] for column in (clean, references))
    print(f"Tags around a noun: {right} of {len(judged)} enclose its translation ({right / len(judged):.0%}); ", end="")
    print(f"BLEU of the rest {bleu(rests, own_references):.1f}, clean {bleu(own_clean, own_references):.1f}")


def unseen_names(translate, sources):
    """Made-up names take the place of the person that a sentence starts with."""
    rng = random.Random(3)

    def name():
        syllables = (rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") + rng.choice(["", "", "n", "k"]) for _ in "...")
        return "".join(islice(syllables, rng.randint(2, 3))).title()

    chosen = [source for source in sources if PERSON.match(source)]
    names = [" ".join(name() for _ in range(rng.randint(1, 2))) for _ in chosen]
    outputs = translate([PERSON.sub(name, source) for name, source in zip(names, chosen)])
    copied = sum(name in output for name, output in zip(names, outputs))
    print(f"Unseen names: {copied} of {len(names)} copied ({copied / max(1, len(names)):.0%})")


def measure_spans(options, flags):
    sources, references = read_whole([options.src, options.dst])
    nouns = [noun for noun in find_nouns(sources, references) if noun.line < options.lines]
    sources, references = sources[: options.lines], references[: options.lines]
    translate = Translator(options.folder, **flags).translate
    clean = translate(sources)
    as_is = Translator(options.folder, as_is=True, **flags).translate(sources)
    print(f"{len(sources)} clean lines: BLEU {bleu(clean, references):.2f}, as is {bleu(as_is, references):.2f}")
    added_spans(translate, sources, references, clean)
    spans_for_nouns(translate, sources, references, clean, nouns)
    tags_around_nouns(translate, sources, references, clean, nouns)
    unseen_names(translate, sources)


def measure_time(options, flags):
    """The two ways take turns block by block, so that a change in the machine's load meets both."""
    lines = list(islice(cycle(read_whole([options.src])[0]), options.lines))
    translators = {as_is: Translator(options.folder, as_is=as_is, **flags) for as_is in (True, False)}
    seconds = Counter()
    for translator in translators.values():
        translator.translate(lines[:200])
    for start, (as_is, translator) in product(range(0, len(lines), BLOCK_LINES), translators.items()):
        started = time.process_time()
        translator.translate(lines[start : start + BLOCK_LINES])
        seconds[as_is] += time.process_time() - started
    share = 1 - seconds[True] / seconds[False]
    print(f"{len(lines):,} lines: {seconds[False]:.2f} CPU-seconds, as is {seconds[True]:.2f}; a share of {share:.1%}")


def measure_sentences():
    """Joins NTREX ten lines at a time, and counts the line ends with a final stop at which it is split again."""

    def ends(texts):
        return list(accumulate(len(regex.sub(r"[\s\p{Cf}]", "", text)) for text in texts))

    for path in sorted((DATA / "ntrex").glob("*.txt")):
        (lines,) = read_whole([str(path)])
        is_split = []
        for start in range(0, len(lines), 10):
            group = lines[start : start + 10]
            found = ends(split_sentences(" ".join(group)))
            is_split += [end in found for line, end in zip(group[:-1], ends(group)) if FINAL_STOP.search(line)]
        print(f"{path.stem}: {sum(is_split)} of {len(is_split)} ({sum(is_split) / len(is_split):.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["spans", "time", "sentences"])
    for name in ("folder", "src", "dst"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--lines", type=int, default=1000)
    parser.add_argument("--engine", default="tensorflow")
    parser.add_argument("--beam-size", type=int)
    options = parser.parse_args()
    flags = {"engine": options.engine} | ({"beam_size": options.beam_size} if options.beam_size else {})
    if options.what == "sentences":
        measure_sentences()
    else:
        {"spans": measure_spans, "time": measure_time}[options.what](options, flags)


if __name__ == "__main__":
    main()
