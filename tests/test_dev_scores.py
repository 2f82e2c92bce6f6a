"""The scores that pick the best weights mean something, whatever the script, the line length and the dev set."""

import json
import sys

import pytest
from helpers import WORDS, metrics, read_lines, run, status, toy_pairs, write_lines
from kinds import BOTH_WAYS, LEARNS

import tickmt
from tickmt.data.voc import Voc
from tickmt.task.configure import configure
from tickmt.task.corpora import prepare

JAPANESE = dict(zip(WORDS, "一の三は五を七が"))


def sacrebleu(references, outputs, *flags):
    return json.loads(run([sys.executable, "-m", "sacrebleu", *references, "-i", outputs, "-w", 6, *flags]).stdout)


def best_step(folder):
    from tickmt.train.checkpoints import read_label

    return read_label(folder / "checkpoint/model-best.npz")["step"]


@pytest.mark.slow
def test_a_script_without_spaces_is_scored_by_its_characters(nmt, toy, tmp_path):
    train, dev = (
        write_lines(tmp_path / name, ["".join(map(JAPANESE.get, line.split())) for line in read_lines(source)])
        for name, source in (("train.ja", toy.src), ("dev.ja", toy.dev_src))
    )
    tickmt.mkvoc(tmp_path / "voc", text=train, type="char", n_words=20)
    folder, files = tmp_path / "run", {"train_dst": train, "ovoc": tmp_path / "voc", "dev_src": toy.dev_src}
    toy.train(folder, **LEARNS | {"num_batches": 60}, **files, dev_dst=dev, translate_dev=True, translate_dev_every=20)
    step = best_step(folder)
    expected = sacrebleu([dev], folder / f"translations/Dev-{step}.txt", "--tokenize", "char")
    assert step > 20
    assert metrics(folder, "Dev/BLEU")[step] == pytest.approx(expected["score"], abs=1e-5)
    results = json.loads(nmt("evaluate", "--folder", folder, "--src", toy.dev_src, "--dst", dev)[1])
    assert results["bleu"] == pytest.approx(expected["score"], abs=1e-5)
    assert results["signatures"]["bleu"] == expected["signature"]


@pytest.mark.parametrize(
    ("reference", "tokenizer", "metric"),
    [
        ("Ein Hund läuft über die Wiese.", "13a", "BLEU"),
        ("Der Tempel heißt 東大寺金堂 und steht in Nara.", "13a", "BLEU"),
        ("犬 が 公園 を 走っ て いる 。", "13a", "BLEU"),
        ("개가 공원에서 빠르게 달리고 있다.", "13a", "BLEU"),
        ("犬が公園を走っている。", "char", "BLEU"),
        ("一只狗在公园里跑，它叫 Rex。", "zh", "BLEU"),
        ("สุนัขกำลังวิ่งอยู่ในสวน", "char", "BLEU"),
        ("Datei speichern", "13a", "chrF"),
        ("保存", "13a", "chrF"),
    ],
)
def test_the_references_choose_the_tokenizer_and_the_metric(reference, tokenizer, metric):
    from tickmt.task.seq2seq.metrics import Scoring

    assert Scoring.suiting([reference] * 3) == Scoring(tokenizer, metric)


@pytest.mark.slow
@pytest.mark.parametrize(("best_metric", "tag"), [("", "Dev/chrF"), ("BLEU", "Dev/BLEU")])
def test_lines_too_short_for_bleu_do_not_keep_the_first_weights(toy, tmp_path, best_metric, tag):
    """BLEU is 0 throughout. Where the user insists on it, the loss breaks the ties."""
    dev = {name: [" ".join(line.split()[:3]) for line in read_lines(path)] for name, path in toy.dev.items()}
    dev = {name: write_lines(tmp_path / name, lines) for name, lines in dev.items()}
    settings = LEARNS | dev | {"num_batches": 60, "translate_dev": True, "translate_dev_every": 10, "patience": 3}
    settings["hp"] = LEARNS["hp"] | {"max_len": 3}  # sacreBLEU's smoothing would reward a fourth word.
    toy.train(tmp_path / "run", **settings, best_metric=best_metric)
    assert set(metrics(tmp_path / "run", "Dev/BLEU").values()) == {0}
    assert (status(tmp_path / "run")["step"], best_step(tmp_path / "run") > 10) == (60, True)
    assert prepare(configure(toy.settings("", **settings, best_metric=best_metric))).plan.best_metric.tag == tag


@pytest.mark.slow
def test_blank_references_are_left_out_and_counted(nmt, toy, trained, tmp_path):
    sources, references = read_lines(toy.dev_src), read_lines(toy.dev_dst)
    gappy = write_lines(tmp_path / "gappy", [line if number % 2 else "" for number, line in enumerate(references)])
    half = [write_lines(tmp_path / name, lines[1::2]) for name, lines in (("en", sources), ("de", references))]
    dev = {"dev_src": [toy.dev_src, half[0]], "dev_dst": [gappy, half[1]], "translate_dev": True}
    flags = {"train_src": toy.src, "train_dst": toy.dst, "num_batches": 1, "learning_rate": 1e-6, "compile": "off"}
    tickmt.train_model(tmp_path / "run", init_from=trained, **flags, **dev)
    scores = metrics(tmp_path / "run")[-1]
    assert [scores[f"Dev/{name}"] for name in ("BLEU", "loss")] == [scores[f"Dev1/{name}"] for name in ("BLEU", "loss")]
    assert len(read_lines(tmp_path / "run/translations/Dev-1.txt")) == len(sources)
    _, output, log = nmt("evaluate", "--folder", trained, "--src", toy.dev_src, "--dst", gappy)
    assert (json.loads(output)["bleu"], json.loads(output)["blank_pairs"]) == (scores["Dev1/BLEU"], 10)
    assert "10 of the 20 pairs" in log


@pytest.mark.slow
def test_several_references_are_scored_as_sacrebleu_scores_them(nmt, toy, trained, tmp_path):
    sources, references = read_lines(toy.dev_src), read_lines(toy.dev_dst)
    others = [[line.replace(word, "null") for line in references] for word in ("eins", "zwei")]
    files = [write_lines(tmp_path / f"reference{number}", lines) for number, lines in enumerate(others)]
    translator = tickmt.Translator(trained)
    expected = sacrebleu(files, write_lines(tmp_path / "output", translator.translate(sources)))
    flags = ["--folder", trained, "--src", toy.dev_src, "--dst", files[0], "--dst", files[1]]
    for results in (json.loads(nmt("evaluate", *flags)[1]), translator.evaluate(sources, others)):
        assert results["bleu"] == pytest.approx(expected["score"], abs=1e-5)
        assert results["signatures"]["bleu"] == expected["signature"]


@pytest.mark.parametrize("models", [{}, BOTH_WAYS])
def test_a_split_off_dev_source_is_in_no_corpus(toy, tmp_path, models):
    """Each line occurs with several partners, within the first corpus and in the second."""
    numbers = [f"w{number}" for number in range(200)]
    Voc("word", numbers).save(tmp_path / "voc")
    corpora = {}
    for name, shifts in (("first", (0, 1)), ("second", (0, 2))):
        targets = [numbers[index - shift] for shift in shifts for index in range(200)]
        corpora[name] = {
            "src": write_lines(tmp_path / "src", numbers * 2),
            "dst": write_lines(tmp_path / name, targets),
        }
    files = {"corpora": corpora, "train_src": "", "train_dst": "", "ivoc": tmp_path / "voc", "ovoc": tmp_path / "voc"}
    prepared = prepare(configure(toy.settings("", **files, dev_split=10, models=models)))
    parts = prepared.stream.examples.corpora
    for side, dev_set in enumerate(prepared.plan.dev_sets):
        trained_on = {numbers[ids[0] - 3] for part in parts for ids in part.take(part.kept, 0).sides[side].tolist()}
        assert len(dev_set.lines[0]) == 10
        assert trained_on.isdisjoint(dev_set.lines[0])
        assert len(trained_on) > 170


@pytest.fixture(scope="module")
def spelling(toy, tmp_path_factory):
    """A run whose first model spells each word out in characters, and whose second reads such text."""
    folder = tmp_path_factory.mktemp("spelling")
    tickmt.mkvoc(folder / "voc", text=toy.dst, type="char", n_words=30)
    toy.train(folder / "run", **LEARNS | {"num_batches": 400}, ovoc=folder / "voc", models=BOTH_WAYS)
    return folder / "run"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["tensorflow", "ctranslate2"])
def test_targets_far_longer_or_shorter_than_their_sources_come_out_whole(spelling, engine):
    english, german = toy_pairs(30, 3)
    for name, sources, targets in (("forth", english, german), ("back", german, english)):
        outputs = tickmt.Translator(spelling, model_name=name, engine=engine).translate(sources)
        assert len(" ".join(outputs).split()) == pytest.approx(len(" ".join(targets).split()), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--beam-size", 1], ["--beam-size", 12], ["--engine", "ctranslate2"]], ids=str)
def test_a_translation_that_the_limit_cuts_is_reported(nmt, trained, tmp_path, flags):
    source = write_lines(tmp_path / "source", ["one two three", "", "one two three four five six seven eight"])
    code, _, log = nmt("translate", "--folder", trained, "--input", source, "--max-len", 5, *flags)
    assert (code, "cut the translation of line 3;" in log) == (0, True)
    assert nmt("translate", "--folder", trained, "--input", source, *flags)[2] == ""
