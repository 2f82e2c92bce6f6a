"""What every kind of run must do, and what is particular to pointers, several models, factors and users' classes."""

import json
import random
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
from helpers import as_flags, distance, metrics, mpirun, read_lines, run, weights, write_lines
from kinds import BOTH_WAYS, KINDS, LEARNS, factored_pairs, factors
from margins import clear_pairs

import tickmt
from tickmt import Translator, UsageError
from tickmt.data.voc import load_voc
from tickmt.settings import schema

PROGRAM = """
import json, sys, tickmt
for settings in json.load(open(sys.argv[1])):
    tickmt.train_model(**settings)
"""


@pytest.mark.slow
def test_every_kind_trains_on_two_ranks_and_resumes_exactly(toy, tmp_path):
    """One launch trains them all, unbroken and in two parts. One rank with the same batches is the reference."""
    common = {"optimizer": "sgd", "learning_rate": 0.1, "update_batches": 2, "dev_split": 10, "precision": "float32"}
    common["hp"] = {"dense_bias": False}  # A smaller graph, as tracing takes most of the time.
    kinds = {name: schema.merge(common, make(toy, tmp_path)) for name, make in KINDS.items()}
    legs = (("whole", 12), ("parts", 5), ("parts", 12))
    runs = [toy.settings(tmp_path / kind / leg, **kinds[kind], num_batches=n) for kind in kinds for leg, n in legs]
    (tmp_path / "runs.json").write_text(json.dumps(runs, default=str))
    result = run([*mpirun(2), sys.executable, "-c", PROGRAM, tmp_path / "runs.json"], timeout=400)
    assert result.returncode == 0, result.stderr
    for kind, settings in kinds.items():
        whole, parts, alone = (tmp_path / kind / leg for leg in ("whole", "parts", "alone"))
        toy.train(alone, **settings, num_batches=12)
        assert distance(weights(whole), weights(parts)) == 0, kind
        assert metrics(whole, "Train/loss") == metrics(parts, "Train/loss"), kind
        assert distance(weights(whole), weights(alone)) < 1e-5, kind
        assert metrics(whole, "Dev/loss") == pytest.approx(metrics(alone, "Dev/loss"), abs=1e-5), kind


@pytest.mark.slow
def test_the_pointer_copies_symbols_that_no_vocabulary_has(toy, tmp_path):
    rng = random.Random(0)
    lines = [" ".join(rng.sample("abcdefghijklmnop", rng.randint(3, 6))) for _ in range(400)]
    text = write_lines(tmp_path / "text", lines)
    copy = write_lines(tmp_path / "copy", lines)
    tickmt.mkvoc(tmp_path / "voc", text=text, n_words=20)
    files = {"train_src": text, "train_dst": copy, "ivoc": tmp_path / "voc", "ovoc": tmp_path / "voc"}
    blanks = {"inp_word_dropout": 0.15, "out_word_dropout": 0.15}
    toy.train(tmp_path / "run", **LEARNS, **files, model="pointer_generator", problem_opts=blanks)
    unseen = [line.replace(rng.choice(line.split()), rng.choice("ЖΩñø")) for line in lines[:50]]
    assert np.mean(np.array(Translator(tmp_path / "run").translate(unseen)) == unseen) > 0.7
    with pytest.raises(UsageError, match="CTranslate2 cannot run this model: it has no pointer_generator"):
        tickmt.export(tmp_path / "run", tmp_path / "exported", "ctranslate2")


@pytest.mark.slow
def test_both_directions_are_learnt_scored_and_translated(nmt, toy, tmp_path):
    vocs = {"ivoc": tmp_path / "en.voc", "ovoc": tmp_path / "de.voc"}
    for voc, text in zip(vocs.values(), (toy.src, toy.dst)):
        tickmt.mkvoc(voc, text=text, n_words=20)
    folder, (english, german) = tmp_path / "run", map(read_lines, (toy.dev_src, toy.dev_dst))
    toy.train(folder, **LEARNS, **vocs, **toy.dev, models=BOTH_WAYS, translate_dev=True)
    assert min(metrics(folder, "Dev/BLEU")[250], metrics(folder, "Dev_back/BLEU")[250]) > 90
    assert Translator(folder).translate(english) == read_lines(folder / "translations/Dev-250.txt")
    back = nmt("translate", "--folder", folder, "--model-name", "back", "--input", toy.dev_dst)[1].splitlines()
    assert back == read_lines(folder / "translations/Dev_back-250.txt")
    assert weights(folder)["back/encoder/0/ffn/expand/kernel"].shape == (32, 24)
    assert "did you mean 'back'" in nmt("translate", "--folder", folder, "--model-name", "bak")[2]

    files = {"train_src": toy.src, "train_dst": toy.dst, "translate_dev": False, "compile": "off", "batch_len": 9999}
    tickmt.train_model(tmp_path / "tuned", init_from=folder, **files, num_batches=1, learning_rate=1e-6, dev_split=0)
    clear = dict(clear_pairs(folder, german, model_name="back"))
    assert Translator(tmp_path / "tuned", model_name="back").translate(clear) == list(clear.values())
    assert metrics(tmp_path / "tuned", "Train/tokens")[1] == 2 * (len(toy.src.read_text().split()) + 400)
    with pytest.raises(UsageError, match="another set of models"):
        toy.train(folder, **LEARNS, **vocs)


@pytest.mark.slow
def test_a_factor_that_decides_the_output_is_learnt(nmt, toy, tmp_path):
    folder, (sources, targets) = tmp_path / "run", factored_pairs(30, 2)
    dev = {"dev_src": write_lines(tmp_path / "dev.en", sources), "dev_dst": write_lines(tmp_path / "dev.de", targets)}
    toy.train(folder, **LEARNS, **factors(toy, tmp_path), **dev, translate_dev=True)
    translator = Translator(folder, precision="float32")
    assert metrics(folder, "Dev/BLEU")[250] > 90
    *outputs, blank = translator.translate([*sources, ""])
    assert (np.mean(np.array(outputs) == targets) > 0.7, blank) == (True, "")  # Guessing gets 4%.
    found = translator.search(sources[:1])[0][0]
    assert translator.score(sources[:1], [found]) == pytest.approx([found.log_prob], abs=1e-4)

    tickmt.export(folder, tmp_path / "saved", "savedmodel")
    words, tags = load_voc(toy.voc), load_voc(tmp_path / "factor.voc")
    source, expected = clear_pairs(folder, sources, "float32")[0]
    fields = [" ".join(field) for field in zip(*(token.split("|||") for token in source.split()))]
    ids = {"ids": words.encode(fields[:1]).ids, "factor_1": tags.encode(fields[1:]).ids}
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    output = saved.signatures["serving_default"](**{name: tf.constant(row[None]) for name, row in ids.items()})
    assert words.decode(output["ids"][0].numpy().tolist()) == expected

    bad = write_lines(tmp_path / "bad.en", ["one|||keep", "one|||keep two"])
    assert "line 2, has the token 'two'" in nmt("translate", "--folder", folder, "--input", bad)[2]
    files = {"train_src": bad, "train_dst": write_lines(tmp_path / "bad.de", ["eins", "eins zwei"])}
    flags = toy.flags(tmp_path / "bad", **factors(toy, tmp_path) | files)
    assert f"{bad}, line 2, has the token 'two'" in nmt("train", *flags)[2]


@pytest.mark.slow
def test_a_users_classes_are_imported_only_when_named(nmt, toy, tmp_path, example):
    (tmp_path / "mine.py").write_text(example("models.md", "class Model("))
    mine, folder = str(tmp_path / "mine.py"), tmp_path / "run"
    own = {"model": mine, "problem": mine, "hp": {"custom": {"inner": 5}}, "problem_opts": {"custom": {"pull": 0.5}}}
    toy.train(folder, **own)
    assert weights(folder)["adapter/down/kernel"].shape == (16, 5)
    assert np.all(np.array(list(metrics(folder, "Train/penalty").values())) > 0)
    assert len(Translator(folder, model=mine).translate(["one two"])) == 1

    shutil.move(mine, tmp_path / "moved.py")
    (tmp_path / "mine.py").write_text("raise SystemExit('imported unasked')")
    tuning = as_flags({"folder": tmp_path / "tuned", "init_from": folder, "train_src": toy.src, "train_dst": toy.dst})
    for command in (["translate", "--folder", folder], ["train", *tuning, "--end-of-params"]):
        status, _, log = nmt(*command)
        assert (status, "if you trust that code" in log) == (2, True)
    assert len(Translator(folder, model=tmp_path / "moved.py").translate(["one two"])) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "pointer"}, "unknown model 'pointer'"),
        ({"model": "absent.py"}, "cannot load absent.py"),
        ({"model": "./absent:Model"}, "cannot load ./absent:Model"),
        ({"model": "lib.task.seq2seq.models.transformr.Model"}, "did you mean"),
        ({"model": "lm", "train_dst": ""}, "remove --ovoc"),
        ({"model": "json.JSONDecoder"}, "is not a subclass of Transformer"),
        ({"models": {"../up": {}}}, "may hold only letters"),
        ({"models": {"a": {"translation_mod": None}}}, "did you mean 'translation_mode'"),
        ({"models": {"a": {}, "b": {"dev_suffix": ""}}, "dev_split": 5}, "give each its own dev_suffix"),
        ({"model": "lm", "models": {"a": {}}}, "a language model trains alone"),
        ({"corpora": {"a": {"src": "x"}}}, "give corpora or --train-src, not both"),
        ({"optimizer_opts": {"frozen": "*"}}, "every weight is frozen"),
        ({"optimizer_opts": {"rate_factors": {"enc/*": 2}}}, "'enc/*' matches no weight"),
    ],
)
def test_mistakes_are_named(nmt, toy, tmp_path, changes, message):
    status, _, log = nmt("train", *toy.flags(tmp_path, **changes))
    assert (status, message in log) == (2, True), log
