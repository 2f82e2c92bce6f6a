import json
import sys
from difflib import SequenceMatcher

import ctranslate2
import numpy as np
import pytest
import sentencepiece
from helpers import TINY_HP, build, run, spec_of, toy_pairs
from margins import CLEAR_SCORE, clear_pairs, token_margins

import tickmt
from tickmt import Translator, UsageError
from tickmt.data.voc import Voc, load_voc
from tickmt.settings.sources import read_yaml, shipped_configs
from tickmt.settings.training import Settings
from tickmt.task.model_set import ModelSet
from tickmt.train.folder import RunFolder

SOURCES, TARGETS = toy_pairs(30, 5)
SMALL = {"hid_size": 16, "ff_size": 24, "num_heads": 2, "num_layers_enc": 2, "num_layers_dec": 2}
CONFIGS = {name: read_yaml(path) for name, path in shipped_configs().items()}
SHIPPED = {name: x["hp"] | SMALL for name, x in CONFIGS.items() if "res_steps" in x.get("hp", {}) and "model" not in x}
MODELS = {name: hp for name, hp in SHIPPED.items() if list(SHIPPED.values()).index(hp) == list(SHIPPED).index(name)} | {
    "biases": SMALL | {"inp_emb_bias": True, "loss_bias": True, "normalize_out": True, "ffn_type": "gelu"},
    "narrow": SMALL | {"emb_size": 8, "dwwt": True, "rescale_emb": True, "inp_emb_bias": True, "res_steps": "nla"},
    "marian": SMALL | {"sinusoids": "marian", "norm_epsilon": 0.01, "start_from_bos": True, "ffn_type": "swish"},
}
ENGINES = ("tensorflow", "ctranslate2")
SERVER = """
import json, sys
sys.modules["tickmt"] = None  # Importing it now fails.
import tensorflow as tf
folder, lines = sys.argv[1], sys.argv[2:]
source, target = (json.load(open(f"{folder}/{side}.json"))["tokens"] for side in ("source", "target"))
ids = tf.ragged.constant([[source.index(word) for word in line.split()] for line in lines]).to_tensor(1)
model = tf.saved_model.load(folder)
found = model.signatures["serving_default"](ids=ids)
texts = [" ".join(target[index] for index in row[:length]) for row, length in zip(found["ids"], found["length"])]
print(json.dumps([texts, found["log_prob"].numpy().tolist()]))
"""


@pytest.fixture(scope="module")
def subwords(toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("subwords") / "voc"
    tickmt.mkvoc(path, text=[toy.src, toy.dst], type="bpe", n_words=300)
    return load_voc(path)


@pytest.fixture(scope="module")
def clear(trained):
    """The sources whose best translation stands clear, and those translations."""
    return [list(side) for side in zip(*clear_pairs(trained, SOURCES))]


def random_run(path, hp, voc):
    """No weight has a value, such as a bias of zero, that would hide its being left out."""
    spec, folder, rng = (spec_of(hp, voc), RunFolder(path), np.random.default_rng(0))
    weights = {name: x.numpy() + rng.normal(0, 0.2, x.shape).astype("f4") for name, x in build(spec).weights.items()}
    folder.checkpoints.write_weights("latest", weights)
    ModelSet.of_one(spec).save(folder, Settings())
    return path


@pytest.mark.parametrize("name", MODELS)
def test_ctranslate2_gives_our_log_probabilities(name, subwords, tmp_path):
    folder, output = random_run(tmp_path / "run", MODELS[name], subwords), tmp_path / "export"
    tickmt.export(folder, output, "ctranslate2")
    source, target = (
        sentencepiece.SentencePieceProcessor(str(output / f"{side}.spm")) for side in ("source", "target")
    )
    tokens = source.encode(SOURCES, out_type=str), target.encode(TARGETS, out_type=str)
    theirs = [sum(result.log_probs) for result in ctranslate2.Translator(str(output)).score_batch(*tokens)]
    assert theirs == pytest.approx(Translator(folder, precision="float32").score(SOURCES, TARGETS), abs=1e-3)


def test_ctranslate2_engine_gives_our_greedy_output(trained):
    ours, theirs = (Translator(trained, beam_size=1, precision="float32", engine=x) for x in ENGINES)
    lines = [*SOURCES, "unheard of words"]
    found = [best for (best,) in ours.search(lines)]
    margins = token_margins(trained, lines, found)
    expected = {line: x.text for line, x, m in zip(lines, found, margins) if m.log_prob.min() > CLEAR_SCORE["float32"]}
    assert len(expected) > 0.9 * len(lines)
    assert theirs.translate(["", *expected]) == ["", *expected.values()]
    # This line is translated in pieces, and a near tie may change one of them.
    words = [translator.translate([" ".join(SOURCES)])[0].split() for translator in (ours, theirs)]
    assert SequenceMatcher(None, *words, autojunk=False).ratio() > 0.9


def test_ctranslate2_engine_gives_our_clear_translations_in_int8(trained, clear):
    sources, targets = clear
    assert np.mean(np.array(Translator(trained, engine="ctranslate2", int8=True).translate(sources)) == targets) > 0.9


def test_a_strong_length_penalty_does_not_make_ctranslate2_ramble(trained, clear):
    sources, targets = clear
    # A narrow beam holds few hypotheses that ramble, on some machines too few for the second check.
    options = {"engine": "ctranslate2", "beam_size": 16, "len_alpha": 20.0}
    assert np.mean(np.array(Translator(trained, **options).translate(sources)) == targets) > 0.8
    assert np.mean(np.array(Translator(trained, beam_spread=1e3, **options).translate(sources)) == targets) < 0.5


def test_int8_export_is_smaller_and_translates(trained, clear, nmt, tmp_path):
    sources, targets = clear
    for name, flags in {"float32": [], "int8": ["--int8"]}.items():
        assert (
            nmt("export", "--folder", trained, "--format", "ctranslate2", "--output", tmp_path / name, *flags)[0] == 0
        )
    assert (tmp_path / "int8/model.bin").stat().st_size < (tmp_path / "float32/model.bin").stat().st_size
    found = ctranslate2.Translator(str(tmp_path / "int8")).translate_batch([x.split() for x in sources], patience=3)
    assert np.mean([" ".join(x.hypotheses[0]) == target for x, target in zip(found, targets)]) > 0.9


def test_words_that_spell_special_tokens_stay_words_in_ctranslate2(tmp_path):
    words = ["<unk>", "</s>", "<s>", "_EOS_"]
    folder = random_run(tmp_path / "run", TINY_HP, Voc("word", words))
    tickmt.export(folder, tmp_path / "export", "ctranslate2")
    theirs = ctranslate2.Translator(str(tmp_path / "export")).score_batch([[*words, "new"]], [words])[0].log_probs
    ours = Translator(folder, precision="float32").score([" ".join([*words, "new"])], [" ".join(words)])
    assert [sum(theirs)] == pytest.approx(ours, abs=1e-3)


@pytest.mark.parametrize(
    ("hp", "reason"),
    [({"res_steps": "lnda"}, "res_steps"), ({"key_size": 8}, "key_size"), ({"rotary_base": 9}, "post-norm")],
)
def test_a_model_that_ctranslate2_cannot_run_is_refused_with_the_reason(hp, reason, tmp_path):
    folder = random_run(tmp_path / "run", SMALL | hp, Voc("word", ["one"]))
    with pytest.raises(UsageError, match=reason):
        tickmt.export(folder, tmp_path / "export", "ctranslate2")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.slow
def test_saved_model_translates_without_our_package(trained, clear, tmp_path):
    sources, _ = clear
    tickmt.export(trained, tmp_path / "1", "savedmodel")
    result = run([sys.executable, "-c", SERVER, tmp_path / "1", *sources])
    assert result.returncode == 0, result.stderr
    texts, log_probs = json.loads(result.stdout)
    ours = [best for (best,) in Translator(trained, precision="float32").search(sources)]
    assert texts == [found.text for found in ours]
    assert log_probs == pytest.approx([found.log_prob for found in ours], abs=1e-4)
