"""Against small random models that transformers itself writes and runs."""

import io
import json
import os
import pickle
import shutil
import sys

import ctranslate2
import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import tensorflow as tf
import torch
import yaml
from helpers import metrics, toy_pairs, write_lines
from transformers import MarianConfig, MarianMTModel, MarianTokenizer

import tickmt
from tickmt import Translator, UsageError
from tickmt.data.voc import BOS, load_voc
from tickmt.task.configure import configure
from tickmt.task.planner import prepare_and_choose
from tickmt.task.seq2seq.convert.tensor_files import read_tensors

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")
SOURCES, TARGETS = toy_pairs(8, 5)
SOURCES += [">>de<< one two", "ﬁve ☃ Ｔwo, three"]
TARGETS += ["eins zwei", "fünf ☃ zwei"]
SIZES = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
KINDS = {
    "opus": {"activation_function": "swish", "scale_embedding": True},
    "separate": {"activation_function": "gelu", "share_encoder_decoder_embeddings": False},
    "untied": {"activation_function": "relu", "tie_word_embeddings": False, "share_encoder_decoder_embeddings": False},
}


def write_marian(folder, kind):
    """Laid out as OPUS-MT is: </s> and <unk> first, <pad> last, and ids that are not SentencePiece's."""
    pieces = []
    for side, lines in zip(("source", "target"), toy_pairs(200, 1)):
        model = io.BytesIO()
        options = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces.append({*map(processor.id_to_piece, range(3, len(processor))), ">>de<<"})
    is_separate, sizes = kind == "separate", []
    for name, own in zip(("vocab.json", "target_vocab.json"), pieces):
        tokens = ["</s>", "<unk>", *sorted(own if is_separate else pieces[0] | pieces[1]), "<pad>"]
        (folder / name).write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
        sizes.append(len(tokens))
    files = [str(folder / name) for name in ("source.spm", "target.spm", "vocab.json", "target_vocab.json")]
    tokenizer = MarianTokenizer(*files[: 3 + is_separate], separate_vocabs=is_separate)
    tokenizer.save_pretrained(folder)
    shape = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in SIZES.items()}
    ids = {"pad_token_id": min(sizes) - 1, "decoder_start_token_id": sizes[1] - 1, "forced_eos_token_id": None}
    torch.manual_seed(0)
    config = MarianConfig(vocab_size=sizes[0], decoder_vocab_size=sizes[1], d_model=16, **shape, **ids, **KINDS[kind])
    model = MarianMTModel(config).eval()
    for name, tensor in model.state_dict().items():
        if "embed_positions" not in name:
            tensor += 0.2 * torch.randn(tensor.shape)
    model.save_pretrained(folder)
    return tokenizer, model


def their_log_probs(tokenizer, model):
    sums = []
    for source, target in zip(SOURCES, TARGETS):
        batch = tokenizer(source, text_target=target, return_tensors="pt")
        sums.append(-model(**batch).loss.item() * batch["labels"].numel())
    return sums


@pytest.fixture(scope="module")
def opus(tmp_path_factory):
    source, folder = tmp_path_factory.mktemp("opus"), tmp_path_factory.mktemp("imported")
    theirs = write_marian(source, "opus")
    tickmt.import_model(folder, "marian", weights=source)
    return source, folder, *theirs


@pytest.mark.parametrize("kind", KINDS)
def test_import_gives_the_ids_and_log_probabilities_of_transformers(kind, nmt, tmp_path):
    (tokenizer, model), folder = write_marian(tmp_path, kind), tmp_path / "run"
    assert nmt("import", "--format", "marian", "--weights", tmp_path, "--folder", folder)[0] == 0
    expected = tokenizer(SOURCES, text_target=TARGETS)
    for side, lines, key in (("source", SOURCES, "input_ids"), ("target", TARGETS, "labels")):
        voc = pickle.loads(pickle.dumps(load_voc(folder / f"vocabulary/{side}.json")))  # As ranks get it.
        assert [[voc.original_ids[index] for index in ids] for ids in voc.encode(lines).tolist()] == expected[key]
    ours = Translator(folder, precision="float32").score(SOURCES, TARGETS)
    assert ours == pytest.approx(their_log_probs(tokenizer, model), abs=1e-3)


@pytest.mark.parametrize("fixture", ["opus", "banning"])
def test_greedy_output_equals_that_of_transformers(fixture, request):
    """A line is compared if each of its tokens clearly beat the runner-up, as rounding may settle a near tie."""
    _, folder, tokenizer, model = request.getfixturevalue(fixture)
    options = {"min_new_tokens": 6, "max_new_tokens": 6, "output_scores": True, "return_dict_in_generate": True}
    generated = model.generate(**tokenizer(SOURCES, padding=True, return_tensors="pt"), **options)
    texts = tokenizer.batch_decode(generated.sequences, skip_special_tokens=True)
    expected = np.array([" ".join(text.split()) for text in texts])
    top_two = torch.stack(generated.scores).topk(2).values.numpy()
    is_clear = (top_two[..., 0] - top_two[..., 1]).min(0) > 1e-3
    assert is_clear.mean() > 0.7
    for engine in ("tensorflow", "ctranslate2"):
        ours = Translator(folder, beam_size=1, min_len=7, max_len=6, precision="float32", engine=engine, as_is=True)
        assert np.array(ours.translate(SOURCES))[is_clear].tolist() == expected[is_clear].tolist()


def test_an_imported_model_exports_with_its_tokenizer(opus, tmp_path):
    _, folder, tokenizer, model = opus
    tickmt.export(folder, tmp_path, "ctranslate2")
    sides = zip(("source", "target"), (SOURCES[:8], TARGETS[:8]))
    tokens = [sentencepiece.SentencePieceProcessor(f"{tmp_path}/{x}.spm").encode(y, out_type=str) for x, y in sides]
    scores = [sum(result.log_probs) for result in ctranslate2.Translator(str(tmp_path)).score_batch(*tokens)]
    assert scores == pytest.approx(their_log_probs(tokenizer, model)[:8], abs=1e-3)


def test_loss_falls_under_fine_tuning(opus, toy, tmp_path):
    data = {"train_src": toy.src, "train_dst": toy.dst, **toy.dev}
    tickmt.train_model(tmp_path, init_from=opus[1], **data, num_batches=8, score_dev_initial=True, compile="off")
    losses = metrics(tmp_path, "Dev/loss")
    assert losses[8] < losses[0] - 0.01


def test_fine_tuning_with_only_the_data_files_has_an_end_and_a_low_rate(opus, toy, tmp_path):
    flags = {"folder": tmp_path, "init_from": opus[1], "train_src": toy.src, "train_dst": toy.dst}
    settings = prepare_and_choose(configure(flags)).settings
    assert settings.epochs and settings.translate_dev
    assert settings.learning_rate == 5e-5


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def banning(tmp_path_factory):
    """A model that likes <pad> best, as published ones can, and whose generation config bans it."""
    source, folder = tmp_path_factory.mktemp("banning"), tmp_path_factory.mktemp("imported")
    tokenizer, model = write_marian(source, "opus")
    model.final_logits_bias[0, tokenizer.pad_token_id] = 9
    model.generation_config.bad_words_ids = [[tokenizer.pad_token_id]]
    model.save_pretrained(source)
    tickmt.import_model(folder, "marian", weights=source)
    return source, folder, tokenizer, model


def their_losses_without_pad(tokenizer, model, smoothing=0.0):
    """Each pair's cross-entropy over a vocabulary that lacks <pad>, which is the last token."""
    losses = []
    for source, target in zip(SOURCES, TARGETS):
        batch = tokenizer(source, text_target=target, return_tensors="pt")
        logits = model(**batch).logits[0, :, :-1]
        # PyTorch gives the right label a share of the smoothing too.
        share = smoothing * logits.shape[1] / (logits.shape[1] - 1)
        loss = torch.nn.functional.cross_entropy(logits, batch["labels"][0], reduction="sum", label_smoothing=share)
        losses.append(loss.item())
    return np.array(losses)


def test_each_sentence_gets_the_language_code_and_keeps_its_spans(banning):
    ours = Translator(banning[1], max_len=5, engine="ctranslate2")
    whole, *parts = ours.translate([">>de<< one two. three <b>%s</b>", ">>de<< one two.", ">>de<< three <b>%s</b>"])
    assert whole == " ".join(parts)
    assert [whole.count(span) for span in ("<b>", "%s", "</b>")] == [1, 1, 1]


@pytest.mark.parametrize("as_ensemble", [False, True])
def test_a_banned_pad_is_removed_before_normalising(banning, as_ensemble):
    _, folder, tokenizer, model = banning
    ours = Translator(folder, ensemble=[folder] * as_ensemble, precision="float32", max_len=5, n_best=3, as_is=True)
    assert ours.score(SOURCES, TARGETS) == pytest.approx(-their_losses_without_pad(tokenizer, model), abs=1e-3)
    for source, found in zip(SOURCES, ours.search(SOURCES)):
        assert not any(BOS in x.ids for x in found)
        assert ours.score([source] * 3, found) == pytest.approx([x.log_prob for x in found], abs=1e-3)


@pytest.mark.parametrize("options", [{"beam_size": 99}, {"sample": True, "temperature": 50}, {"precision": "bfloat16"}])
def test_no_search_takes_a_banned_pad(banning, options):
    found = Translator(banning[1], max_len=2, n_best=99, **options).search(SOURCES[:1])[0]
    assert not any(BOS in x.ids for x in found)


def test_both_exports_keep_the_ban(banning, tmp_path):
    _, folder, tokenizer, model = banning
    tickmt.export(folder, tmp_path / "ct2", "ctranslate2")
    tokens = [
        sentencepiece.SentencePieceProcessor(f"{tmp_path}/ct2/{side}.spm").encode(lines[:8], out_type=str)
        for side, lines in (("source", SOURCES), ("target", TARGETS))
    ]
    scores = [sum(result.log_probs) for result in ctranslate2.Translator(f"{tmp_path}/ct2").score_batch(*tokens)]
    assert scores == pytest.approx(-their_losses_without_pad(tokenizer, model)[:8], abs=1e-3)

    tickmt.export(folder, tmp_path / "saved", "savedmodel", max_len=4)
    voc = load_voc(folder / "vocabulary/source.json")
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    found = saved.signatures["serving_default"](ids=tf.constant(voc.encode(SOURCES[:1]).ids[None]))
    assert BOS not in found["ids"].numpy()
    (expected,) = Translator(folder, precision="float32", max_len=4).search(SOURCES[:1])[0]
    assert found["score"].numpy() == pytest.approx([expected.score], abs=1e-3)


@pytest.mark.parametrize("compiled", ["off", "kernels"])
def test_label_smoothing_gives_a_banned_pad_nothing(banning, compiled, tmp_path):
    _, folder, tokenizer, model = banning
    data = {"train_src": write_lines(tmp_path / "en", SOURCES), "train_dst": write_lines(tmp_path / "de", TARGETS)}
    settings = {"hp": {"res_dropout": 0}, "num_batches": 1, "dev_split": 0, "precision": "float32"}
    tickmt.train_model(tmp_path / "run", init_from=folder, **data, **settings, compile=compiled)
    tokens = sum(map(len, tokenizer(text_target=TARGETS)["input_ids"]))
    expected = their_losses_without_pad(tokenizer, model, smoothing=0.1).sum() / tokens
    assert metrics(tmp_path / "run", "Train/loss")[1] == pytest.approx(expected, abs=1e-3)


def test_a_folder_whose_hp_do_not_mention_the_ban_gets_it(banning, tmp_path):
    _, folder, tokenizer, model = banning
    path = shutil.copytree(folder, tmp_path / "run") / "config.yaml"
    config = yaml.safe_load(path.read_text())
    config["hp"].pop("ban_bos", None)
    path.write_text(yaml.safe_dump(config))
    weights = tmp_path / "run/checkpoint/model-latest.npz"
    np.savez(weights, **dict(np.load(weights)))  # Without its label, which records the hp too.
    ours = Translator(tmp_path / "run", precision="float32").score(SOURCES, TARGETS)
    assert ours == pytest.approx(-their_losses_without_pad(tokenizer, model), abs=1e-3)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_bans_are_read_from_both_files_and_others_are_refused(opus, file, tmp_path):
    source, _, tokenizer, model = opus
    pad = tokenizer.pad_token_id
    refused = [
        {"bad_words_ids": [[pad], [5]]},
        {"bad_words_ids": [[pad, pad]]},
        {"suppress_tokens": [5]},
        {"begin_suppress_tokens": [pad]},
        {"sequence_bias": [[[5], -9.0]]},
    ]
    for number, ban in enumerate(refused):
        copy = shutil.copytree(source, tmp_path / f"refused-{number}")
        edit_json(copy / file, **ban)
        with pytest.raises(UsageError, match=f"/{file} has .* in {next(iter(ban))}"):
            tickmt.import_model(tmp_path / "run", "marian", weights=copy)
    for number, ban in enumerate([{"bad_words_ids": [[pad], [tokenizer.eos_token_id]]}, {"suppress_tokens": [pad]}]):
        copy = shutil.copytree(source, tmp_path / f"taken-{number}")
        edit_json(copy / file, **ban)
        tickmt.import_model(copy / "run", "marian", weights=copy)
        ours = Translator(copy / "run", precision="float32").score(SOURCES, TARGETS)
        assert ours == pytest.approx(-their_losses_without_pad(tokenizer, model), abs=1e-3)


@pytest.mark.parametrize("kind", ["opus", "separate"])
def test_a_stale_copy_of_a_tied_table_is_left_unused(kind, tmp_path):
    tokenizer, model = write_marian(tmp_path, kind)
    (tmp_path / "model.safetensors").unlink()
    stale = {"lm_head.weight": torch.randn(model.lm_head.weight.shape)}
    torch.save(model.state_dict() | stale, tmp_path / "pytorch_model.bin")
    tickmt.import_model(tmp_path / "run", "marian", weights=tmp_path)
    assert "output/table" not in np.load(tmp_path / "run/checkpoint/model-latest.npz")
    ours = Translator(tmp_path / "run", precision="float32").score(SOURCES, TARGETS)
    assert ours == pytest.approx(their_log_probs(tokenizer, model), abs=1e-3)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_both_layouts_of_torch_files_are_read(opus, is_zip, dtype, tmp_path):
    state = opus[3].state_dict()
    state.update({name: x.to(dtype) for name, x in state.items()} | {"view": torch.rand(5, 7).to(dtype).T[2:]})
    torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    arrays = read_tensors(tmp_path / "pytorch_model.bin")
    assert arrays.keys() == state.keys()
    assert all(np.array_equal(arrays[name], x.float().numpy()) for name, x in state.items())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_safetensors_files_are_read_without_torch(dtype, tmp_path, monkeypatch):
    state = {name: torch.randn(3, size).to(dtype) for size, name in enumerate("dbeac")}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        arrays = read_tensors(tmp_path / "model.safetensors")
    assert list(arrays) == sorted(state)
    for name, x in state.items():
        np.testing.assert_array_equal(arrays[name], x.float().numpy(), strict=True)


def test_a_torch_file_imports_as_the_safetensors_file_does(opus, tmp_path):
    source = shutil.copytree(opus[0], tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(opus[3].state_dict(), source / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    tickmt.import_model(tmp_path / "run", "marian", weights=source)
    first, second = (np.load(folder / "checkpoint/model-latest.npz") for folder in (opus[1], tmp_path / "run"))
    assert first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def test_faulty_models_are_refused(opus, tmp_path):
    class Crafted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    source = shutil.copytree(opus[0], tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    faults = {
        "has no model.safetensors": lambda: None,
        "mkdir, which is not allowed": lambda: torch.save({"x": Crafted()}, source / "pytorch_model.bin"),
        "is damaged": lambda: (source / "model.safetensors").write_bytes(
            (opus[0] / "model.safetensors").read_bytes()[:-9]
        ),
        "not a whole Marian model": lambda: (source / "source.spm").write_text("text"),
        "only marian": lambda: (source / "config.json").write_text('{"model_type": "t5"}'),
    }
    for message, spoil in faults.items():
        spoil()
        with pytest.raises(UsageError, match=message):
            tickmt.import_model(tmp_path / "run", "marian", weights=source)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
