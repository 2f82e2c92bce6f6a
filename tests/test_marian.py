"""Against small random models that transformers itself writes and runs."""

import io
import json
import os
import pickle
import shutil

import ctranslate2
import numpy as np
import pytest
import sentencepiece
import torch
from helpers import metrics, toy_pairs
from transformers import MarianConfig, MarianMTModel, MarianTokenizer

import tickmt
from tickmt import Translator, UsageError
from tickmt.data.voc import load_voc
from tickmt.task.seq2seq.tensor_files import read_tensors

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


def test_greedy_output_equals_that_of_transformers(opus, tmp_path):
    _, folder, tokenizer, model = opus
    generated = model.generate(
        **tokenizer(SOURCES, padding=True, return_tensors="pt"), min_new_tokens=6, max_new_tokens=6
    )
    expected = [" ".join(text.split()) for text in tokenizer.batch_decode(generated, skip_special_tokens=True)]
    for engine in ("tensorflow", "ctranslate2"):
        ours = Translator(folder, beam_size=1, min_len=7, max_len=6, precision="float32", engine=engine)
        assert ours.translate(SOURCES) == expected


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


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_both_layouts_of_torch_files_are_read(opus, is_zip, dtype, tmp_path):
    state = opus[3].state_dict()
    state.update({name: x.to(dtype) for name, x in state.items()} | {"view": torch.rand(5, 7).to(dtype).T[2:]})
    torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    arrays = read_tensors(tmp_path / "pytorch_model.bin")
    assert arrays.keys() == state.keys()
    assert all(np.array_equal(arrays[name], x.float().numpy()) for name, x in state.items())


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
