import json
import math
import shutil
import subprocess
import sys
from collections import Counter
from itertools import product

import numpy as np
import pytest
from helpers import NMT, WORDS, read_lines, run, start, toy_pairs, write_lines
from lxml import html
from margins import CLEAR_ATTENTION, CLEAR_SCORE, clear_pairs, lead, token_margins
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

import tickmt
from tickmt import Translation, Translator
from tickmt.data.voc import EOS, UNK, Voc
from tickmt.task.seq2seq.decoding.glossary import Glossary
from tickmt.task.seq2seq.pictures import summaries

SOURCES, TARGETS = toy_pairs(30, 5)
TERMS = {"Two": "sieben acht", "three four": "Dreivier", "five": "eins"}
WATCHED = """
import json, sys
from tickmt.cli.main import run
print([run(command) for command in json.load(sys.stdin)], "tensorflow" in sys.modules)
"""


@pytest.fixture(scope="module")
def translator(trained):
    return Translator(trained, precision="float32")


@pytest.fixture(scope="module")
def learnt(trained):
    """The sources that the model translates rightly and by a clear margin, and their targets."""
    pairs = [pair for pair in clear_pairs(trained, SOURCES) if pair in zip(SOURCES, TARGETS)]
    assert len(pairs) > 0.7 * len(SOURCES)
    return [source for source, _ in pairs], [target for _, target in pairs]


@pytest.fixture(scope="module")
def untrained(toy, tmp_path_factory):
    """All its choices are close, so its weights must not depend on the machine's cores or precision."""
    folder = tmp_path_factory.mktemp("untrained")
    tickmt.train_model(**toy.settings(folder, num_batches=1, seed=7, precision="float32", lanes=1))
    return folder


def as_output(ids):
    return Translation("", 0, 0, [], ids, [], [])


def test_blank_lines_stay_blank(translator, learnt):
    sources, targets = learnt
    assert translator.translate([sources[0], "", "   ", sources[1]]) == [targets[0], "", "", targets[1]]
    assert translator.translate([]) == []


def test_text_never_translates_to_nothing(untrained, tmp_path):
    weights = dict(np.load(untrained / "checkpoint/model-final.npz"))
    weights["decoder/norm/bias"][:], weights["output/table"][:2] = 1, 9  # BOS and EOS far outweigh every word.
    np.savez(tmp_path / "silent.npz", **weights)
    for engine in ("tensorflow", "ctranslate2"):
        silent = Translator(untrained, checkpoint=tmp_path / "silent.npz", beam_size=1, engine=engine)
        assert all(silent.translate(["one", "one two three", "?"]))


def test_batch_size_changes_nothing(trained, translator):
    lines = [line for line, _ in clear_pairs(trained, [*SOURCES, "one", "unheard of words"], "float32")]
    for size in (1, 7):
        assert Translator(trained, batch_size=size, precision="float32").translate(lines) == translator.translate(lines)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_gpus_form_of_the_search_finds_the_same(trained, precision):
    lines = [*toy_pairs(15, 7)[0], "one"]
    usual, compiled = (
        Translator(trained, compile=x, precision=precision, n_best=2).search(["", *lines]) for x in ("off", "step")
    )
    assert compiled.pop(0) == usual.pop(0)
    margins = token_margins(trained, lines, [expected[0] for expected in usual])
    compared = 0
    for expected, found, margin in zip(usual, compiled, margins, strict=True):
        if lead(expected) > CLEAR_SCORE[precision]:
            assert found[0].ids == expected[0].ids
            is_clear = margin.attention > CLEAR_ATTENTION[precision]
            links = [(source, target) for source, target in expected[0].alignment if is_clear[target]]
            assert [(source, target) for source, target in found[0].alignment if is_clear[target]] == links
            compared += len(links)
        if precision == "float32":  # Translations that tie may change places, but their scores stay.
            assert [x.score for x in found] == pytest.approx([x.score for x in expected], abs=1e-3)
    assert compared > 0.6 * len(" ".join(lines).split())


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_16_bits_translate_too(trained, learnt, precision):
    sources, targets = learnt
    assert Translator(trained, precision=precision).translate(sources) == targets


def test_a_very_long_line_is_translated_whole(translator):
    source, target = " ".join(SOURCES * 10), " ".join(TARGETS * 10).split()
    found = translator.search([source])[0][0]
    right = [(i, j) for i, j in found.alignment if found.text.split()[j] == target[i]]
    assert abs(len(found.text.split()) - len(target)) < 0.03 * len(target)
    assert (Counter(found.text.split()) & Counter(target)).total() > 0.95 * len(target)
    assert len(right) > 0.8 * len(target)


@pytest.mark.slow
def test_an_answer_comes_at_once_and_a_closed_pipe_ends_quietly(trained, learnt):
    sources, targets = learnt
    process = start([*NMT, "translate", "--folder", trained], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    print(sources[0], file=process.stdin, flush=True)
    assert process.stdout.readline() == f"{targets[0]}\n"
    process.stdout.close()
    print(sources[1], file=process.stdin, flush=True)
    assert (process.wait(60), process.stderr.read()) == (0, "")


def test_dev_bleu_and_evaluate_equal_the_sacrebleu_command(toy, nmt, tmp_path):
    references = [f"{line.replace('zwei', 'Zwei,')} unbekannt." for line in read_lines(toy.dev_dst)]
    reference, folder = write_lines(tmp_path / "reference", references), tmp_path / "run"
    settings = {"num_batches": 40, "learning_rate": 0.02, "translate_dev": True}
    assert tickmt.train_model(**toy.settings(folder, dev_src=toy.dev_src, dev_dst=reference, **settings)).is_finished
    command = [sys.executable, "-m", "sacrebleu", reference, "-i", folder / "translations/Dev-40.txt"]
    expected = json.loads(run([*command, "-m", "bleu", "chrf", "ter", "-w", 6]).stdout)
    assert expected[0]["score"] > 0
    logged = json.loads(read_lines(folder / "metrics.jsonl")[-1])
    assert logged["Dev/BLEU"] == pytest.approx(expected[0]["score"], abs=1e-5)
    results = json.loads(nmt("evaluate", "--folder", folder, "--src", toy.dev_src, "--dst", reference)[1])
    for name, metric in zip(("bleu", "chrf", "ter"), expected):
        assert results[name] == pytest.approx(metric["score"], abs=1e-5)
        assert results["signatures"][name] == metric["signature"]
    assert results["loss"] == pytest.approx(logged["Dev/loss"], abs=1e-4)
    assert results["speed"]["tokens_per_second"] > results["speed"]["sentences_per_second"] > 0


def test_n_best_of_a_wide_beam_is_the_top_of_all_translations(untrained):
    options = {"beam_size": 400, "beam_spread": 1e6, "max_len": 3, "len_alpha": 0, "precision": "float32"}
    wide = Translator(untrained, n_best=10, **options)
    words = [index for index in range(len(WORDS) * 2 + 3) if index != EOS]
    outputs = [[*ids, EOS] for length in (1, 2) for ids in product(words, repeat=length) if any(ids)]
    scores = wide.score(["one two"] * len(outputs), list(map(as_output, outputs)))
    places = [outputs.index(found.ids) for found in wide.search(["one two"])[0]]
    assert len(set(places)) == 10
    assert [scores[place] for place in places] == pytest.approx(sorted(scores, reverse=True)[:10], abs=1e-4)


def test_json_lines_hold_scores_that_forced_scoring_repeats(trained, translator, nmt, tmp_path):
    lines = [*SOURCES[:5], 'one\u2028"two" \\ three\tfour\x85', ""]
    source = write_lines(tmp_path / "source", lines)
    flags = ["--n-best", 4, "--attn-beta", 0.1, "--precision", "float32"]
    records = list(map(json.loads, nmt("translate", "--folder", trained, "--input", source, *flags)[1].splitlines()))
    assert [record["source"] for record in records] == lines
    assert [found["text"] for found in records.pop()["translations"]] == [""]
    for record in records:
        found = [Translation(**fields) for fields in record["translations"]]
        assert len({tuple(x.ids) for x in found}) == 4
        assert [x.score for x in found] == sorted((x.score for x in found), reverse=True)
        assert translator.score([record["source"]] * 4, found) == pytest.approx([x.log_prob for x in found], abs=1e-4)
        starts = [as_output(found[3].ids[:end]) for end in range(1, len(found[3].ids) + 1)]
        sums = translator.score([record["source"]] * len(starts), starts)
        assert np.cumsum(found[3].token_log_probs) == pytest.approx(sums, abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"temperature": 0.5, "top_k": 6, "top_p": 0.8}])
def test_samples_follow_the_models_distribution(untrained, options):
    sampler = Translator(untrained, sample=True, n_best=50, max_len=2, precision="float32", **options)
    drawn = Counter(x.ids[0] for found in sampler.search(["one two"] * 80) for x in found)
    ids = [index for index in range(len(WORDS) * 2 + 3) if index != EOS]
    log_probs = np.array(sampler.score(["one two"] * len(ids), [as_output([index]) for index in ids]))
    order = np.argsort(-log_probs)[: options.get("top_k")]
    shares = np.exp(log_probs[order] / options.get("temperature", 1))
    shares = shares[np.cumsum(shares) - shares < options.get("top_p", 1) * shares.sum()]
    expected = dict(zip(np.array(ids)[order].tolist(), 4000 * shares / shares.sum()))
    assert drawn.total() == 4000 and drawn.keys() <= expected.keys()
    assert all(abs(drawn[index] - count) < 4.5 * math.sqrt(count) + 1 for index, count in expected.items())


def test_samples_depend_on_the_seed_and_the_line_number_only(untrained):
    whole, parts = (Translator(untrained, sample=True, batch_size=size, precision="float32") for size in (64, 2))
    first = whole.translate(SOURCES[:8])
    assert parts.translate(SOURCES[:3]) + parts.translate(SOURCES[3:8]) == first
    assert whole.translate(SOURCES[:8]) != first
    assert Translator(untrained, sample=True, seed=1, precision="float32").translate(SOURCES[:8]) != first


def test_an_ensemble_takes_the_mean_of_its_members_probabilities(trained, untrained, translator):
    both = Translator(trained, ensemble=[untrained], precision="float32")
    found = both.search(SOURCES[:1])[0][0]
    starts = [as_output(found.ids[:end]) for end in range(1, len(found.ids) + 1)]
    members = (translator, Translator(untrained, precision="float32"))
    shares = [np.exp(np.diff([0, *member.score(SOURCES[:1] * len(starts), starts)])) for member in members]
    assert found.token_log_probs == pytest.approx(np.log(np.mean(shares, 0)), abs=1e-4)
    assert both.score(SOURCES[:1], [found]) == pytest.approx([found.log_prob], abs=1e-4)


def test_translations_start_with_their_prefixes(trained, translator, learnt, nmt, tmp_path):
    sources, targets = (side[:4] for side in learnt)
    prefixes = ["acht acht", "Unbekannt eins", " ".join(["drei"] * 30), ""]
    source, prefix = write_lines(tmp_path / "source", sources), write_lines(tmp_path / "prefix", prefixes)
    output = nmt("translate", "--folder", trained, "--input", source, "--prefix", prefix, "--engine", "ctranslate2")[1]
    found = [best for (best,) in translator.search(sources, prefixes)]
    for texts in (output.splitlines(), [x.text for x in found]):
        assert all(map(str.startswith, texts, prefixes)) and texts[3] == targets[3]
    assert translator.score(sources, found) == pytest.approx([x.log_prob for x in found], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("run_folder", ["trained", "untrained"])
def test_glossary_terms_always_appear(run_folder, request, tmp_path):
    glossary = write_lines(tmp_path / "terms.tsv", map("\t".join, TERMS.items()))
    lines = [*SOURCES, "two three four five", " ".join(SOURCES)]
    guided = Translator(request.getfixturevalue(run_folder), glossary=glossary, beam_size=1, precision="float32")
    found = [best for (best,) in guided.search(lines)]
    for line, best in zip(lines, found):
        assert all(f" {term} " in f" {best.text} " for source, term in TERMS.items() if source.lower() in line)
    assert guided.score(lines[:-1], found[:-1]) == pytest.approx([x.log_prob for x in found[:-1]], abs=1e-3)


def test_a_glossary_that_agrees_with_the_model_changes_nothing(trained, learnt):
    sources, targets = learnt
    agreeing = Translator(trained, glossary={"one": "eins", "two": "zwei", "six": "sechs"}, precision="float32")
    assert agreeing.translate(sources) == targets


def test_glossary_matches_whole_words_and_prefers_longer_terms():
    glossary = Glossary.of({"dog": "Hund", "hot dog": "Hotdog", "C++": "C++", "犬": "Inu"}, Voc("word", [], "@@"))
    assert glossary.find("A Hot do@@ g, dogs, a DOG's c++.") == [(2, "Hotdog"), (19, "Hund"), (25, "C++")]
    assert glossary.find("その犬は dogma") == [(2, "Inu")]


def test_alignments_link_each_word_to_its_source(translator, learnt):
    sources, targets = learnt
    links = [
        (source.split()[i], found[0].text.split()[j])
        for source, found in zip(sources, translator.search(sources))
        for i, j in found[0].alignment
    ]
    assert len(links) == sum(len(target.split()) for target in targets)
    assert np.mean([WORDS[source] == target for source, target in links]) > 0.9


def test_unknown_words_are_replaced_by_the_attended_source_word(trained, translator, learnt, tmp_path):
    sources = [source for source in learnt[0] if "three" in source]
    found = [best for (best,) in translator.search(sources)]
    expected = {}
    for source, best, margin in zip(sources, found, token_margins(trained, sources, found)):
        words = best.text.split()
        copies = {j: source.split()[i] for i, j in best.alignment if words[j] == "drei"}
        if margin.attention[list(copies)].min() > CLEAR_ATTENTION["float32"]:
            expected[source] = " ".join(copies.get(j, word) for j, word in enumerate(words))
    assert sum("three" in text for text in expected.values()) > 0.7 * len(sources)

    weights = dict(np.load(trained / "checkpoint/model-best.npz"))
    index = json.loads((trained / "vocabulary/target.json").read_text())["words"].index("drei") + UNK + 1
    for name in ("output/table", "decoder/embedding/table"):  # The model now says _UNK_ for "drei".
        weights[name][[UNK, index]] = weights[name][[index, UNK]]
    np.savez(tmp_path / "swapped.npz", **weights)
    for engine in ("tensorflow", "ctranslate2"):
        copier = Translator(
            trained, checkpoint=tmp_path / "swapped.npz", replace=True, engine=engine, precision="float32"
        )
        assert copier.translate(expected) == list(expected.values())


def test_tensorboard_gets_samples_and_alignment_maps(toy, trained):
    events = EventAccumulator(str(trained / "summary")).Reload()
    table = events.Tensors("Dev/samples")[-1].tensor_proto.string_val[0].decode()
    assert all(line in table for path in (toy.dev_src, toy.dev_dst) for line in read_lines(path)[:4])
    pictures = events.Images("Dev/alignment/1")
    assert [picture.step for picture in pictures] == [150, 300]
    assert pictures[0].encoded_image_string.startswith(b"\x89PNG")


def test_text_stays_text_in_tensorboard():
    text = "a | b <b>c</b> *d* `e` [f](g) &amp; \\ _h_ # ü"
    table = next(summaries("Dev", [text], [Translation(text, 0, 0, [], [], [], [])], [text]))
    cells = html.fromstring(markdown_to_safe_html(table.value[0].tensor.string_val[0])).findall(".//td")
    assert [(cell.text, len(cell)) for cell in cells] == [(text, 0)] * 3


def test_python_calls_make_a_vocabulary_and_an_average(toy, trained, tmp_path):
    assert tickmt.mkvoc(tmp_path / "voc", text=[toy.src, toy.dst], n_words=100) == 1
    assert (tmp_path / "voc").read_bytes() == toy.voc.read_bytes()
    assert tickmt.average(trained, tmp_path / "mean.npz", last=2) == [200, 300]
    first, second, mean = (
        np.load(p) for p in (*(trained / f"checkpoint/model-{n}.npz" for n in (200, 300)), tmp_path / "mean.npz")
    )
    assert all(np.allclose(mean[name], (first[name] + second[name]) / 2, atol=1e-6) for name in first)


def test_mistakes_are_refused_before_tensorflow_is_loaded(toy, trained, tmp_path):
    (tmp_path / "latin1").write_bytes(b"one\nf\xfcnf\n")
    other = tmp_path / "other"
    shutil.copytree(trained, other)
    Voc("word", ["one"]).save(other / "vocabulary/source.json")
    for path in (other / "checkpoint").iterdir():
        np.savez(path, **dict(np.load(path)))
    translate = ["translate", "--folder", trained, "--input", toy.dev_src]
    export = ["export", "--folder", trained, "--output", tmp_path / "new"]
    mistakes = {
        "latin1, line 2, is not UTF-8": [*translate, "--input", tmp_path / "latin1"],
        "short has only 1 lines": [*translate, "--prefix", write_lines(tmp_path / "short", ["eins"])],
        "more lines than the input's 20": [*translate, "--prefix", toy.dst],
        "tabs, line 2, must hold": [*translate, "--glossary", write_lines(tmp_path / "tabs", ["a\tb", "c d"])],
        "already has the translation": [*translate, "--glossary", write_lines(tmp_path / "twice", ["a\tb", "A\tc"])],
        "need --sample": [*translate, "--top-k", 3],
        "needs beam search": [*translate, "--sample", "--glossary", tmp_path / "tabs"],
        "needs --engine": [*translate, "--int8"],
        "has no ensembles": [*translate, "--engine", "ctranslate2", "--n-best", 2],
        "gives only text": [*translate, "--engine", "ctranslate2", "--jsonl"],
        "another source vocabulary": [*translate, "--ensemble", other],
        "is also an input": [*translate, "--output", toy.dev_src],
        "missing --format; choose from tickmt, ": export,
        "exists already": [*export, "--format", "savedmodel", "--output", trained],
        "neither a folder nor a name": [
            "import",
            "--format",
            "marian",
            "--weights",
            tmp_path / "no",
            "--folder",
            tmp_path / "new",
        ],
    }
    commands = json.dumps([list(map(str, command)) for command in mistakes.values()])
    result = run([sys.executable, "-c", WATCHED], input=commands)
    assert result.stdout == f"{[2] * len(mistakes)} False\n", result.stderr
    for expected, message in zip(mistakes, result.stderr.splitlines(), strict=True):
        assert expected in message
    assert not (tmp_path / "new").exists()
