"""A pointer-generator copies from its source, but never the corpus tag."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY_HP, build, spec_of

import tickmt
from tickmt import Translator
from tickmt.data.packing import TightShapes, lay_out
from tickmt.data.ragged import Batch
from tickmt.data.voc import EOS, Voc
from tickmt.layers.mode import Mode
from tickmt.layers.weights import values_of
from tickmt.settings.training import Settings
from tickmt.task.model_set import ModelSet
from tickmt.train.folder import RunFolder

VOC = Voc("word", ["<de>", "<formal>", "<old>", "a", "b", "c"])
TAGS = ["<de>", "<de> <formal>", "<old>"]
LINES = ["a b", "c", "b b a c"]


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    """A model whose gate only copies and whose attention is even, and its run folder."""
    spec = spec_of(TINY_HP | {"max_len": 2}, VOC, kind="pointer_generator")
    spec = replace(spec, tags=("", *TAGS[:2]), older_tags=(TAGS[2], "<lost>"))
    model = build(spec)
    model.gate.bias.assign([-40.0])
    for weight in (model.gate.kernel, model.decoder.layers[-1].cross_attention.query.kernel):
        weight.assign(tf.zeros_like(weight))
    folder = RunFolder(tmp_path_factory.mktemp("copier"))
    folder.checkpoints.write_weights("latest", values_of(model.weights))
    ModelSet.of_one(spec).save(folder, Settings())
    return model, folder.path


def copy_log_prob(line, ids):
    """Each token of the line and its EOS are equally likely to be copied."""
    source = VOC.encode([line]).ids.tolist()
    return sum(np.log(source.count(index) / len(source)) if index in source else -np.inf for index in ids)


def test_training_and_scoring_share_the_attention_among_the_words_alone(copier):
    """The batch packs sources with every tag, with none, and with words that only look like one."""
    model, _ = copier
    pairs = [(tag, line) for tag in ["", *TAGS] for line in [*LINES, "a <de>", "unknown a"]]
    sources = VOC.encode([f"{tag} {line}".strip() for tag, line in pairs])
    targets = VOC.encode([line for _, line in pairs])
    sides = tf.nest.map_structure(tf.constant, lay_out(Batch.of(sources, targets), TightShapes()))
    mode = Mode(model.weights.values(), "float32")
    expected = sum(copy_log_prob(line, ids) for (_, line), ids in zip(pairs, targets.tolist()))
    log_probs = model.logits(sides, mode).numpy()[np.arange(len(targets.ids)), targets.ids]
    assert log_probs.sum() == pytest.approx(expected, abs=1e-2)
    assert -model.loss(sides, mode).numpy() == pytest.approx(expected, abs=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(("tag", "compiled"), [*((tag, "off") for tag in TAGS), (TAGS[1], "step")])
def test_the_search_never_copies_a_tag(copier, tag, compiled):
    translator = Translator(copier[1], tag=tag, n_best=2, precision="float32", compile=compiled)
    for line, found in zip(LINES, translator.search(LINES)):
        assert [x.log_prob for x in found] == pytest.approx([copy_log_prob(line, x.ids) for x in found], abs=1e-3)


def test_a_saved_model_finds_the_tag_among_its_ids(copier, tmp_path):
    tickmt.export(copier[1], tmp_path / "saved", "savedmodel")
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    tags = ["", *TAGS]
    ids = tf.ragged.constant(VOC.encode([f"{tag} c".strip() for tag in tags]).tolist()).to_tensor(EOS)
    found = saved.signatures["serving_default"](ids=ids)
    assert {word for row in found["ids"].numpy().tolist() for word in VOC.decode(row).split()} == {"c"}
    assert found["log_prob"].numpy() == pytest.approx((found["length"].numpy() + 1) * np.log(0.5), abs=1e-3)
    assert found["focus"][:, 0].numpy().tolist() == [len(tag.split()) for tag in tags]
