"""Imports OPUS-MT and other models of the `MarianMTModel` class in Hugging Face's transformers."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ....console import log
from ....data.voc import BOS, EOS, MarianVoc
from ....errors import UsageError
from ....files import read_small
from ....settings.sources import require
from ....train import hub
from ....train.checkpoints import Arrays
from ..spec import TranslationSpec
from .settings import Importer, ImportSettings
from .tensor_files import read_tensors

# `nmt train --init-from` inherits these settings. A trained model needs a far lower rate than a new one.
_FINE_TUNING = {"learning_rate": 5e-5, "batch_maker": "packed", "batch_len": 2000, "patience": 5}
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_MAX_FILE_BYTES = 64 << 20
_ACTIVATIONS = {"swish": "swish", "silu": "swish", "relu": "conv_relu", "gelu": "gelu"}
# Applied in this order, these substitutions turn a weight's name in transformers into ours.
_RENAMES = (
    (r"^model\.(\w+)\.layers\.(\d+)\.", r"\1/\2/"),
    (r"final_layer_norm\.", "ffn/norm/"),
    (r"_layer_norm\.", ".norm/"),
    (r"self_attn\.", "self/"),
    (r"encoder_attn\.", "cross/"),
    (r"q_proj\.", "query/"),
    (r"k_proj\.", "key/"),
    (r"v_proj\.", "value/"),
    (r"out_proj\.", "output/"),
    (r"fc1\.", "ffn/expand/"),
    (r"fc2\.", "ffn/output/"),
    (r"norm/weight$", "norm/scale"),
    (r"weight$", "kernel"),
)
# Tied tables are stored under any one of their names.
_TABLES = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight")
_SHARED_TABLE = "model.shared.weight"
_UNSUPPORTED_BANS = ("begin_suppress_tokens", "sequence_bias")


def _check(settings: ImportSettings) -> None:
    require(settings, "folder", "weights")
    if settings.ivoc or settings.ovoc:
        raise UsageError("a Marian model brings its own vocabularies; remove --ivoc and --ovoc")


def _read(settings: ImportSettings) -> tuple[TranslationSpec, Arrays]:
    """Reads the model that --weights names, which is a folder or else a model on the Hugging Face Hub."""
    name = settings.weights
    folder = Path(name) if Path(name).is_dir() else _download(name)
    config = _read_json(folder / "config.json")
    if config.get("model_type") != "marian":
        raise UsageError(f"{name} is a model of type {config.get('model_type')!r}; only marian can be imported")
    path = next((folder / file for file in _WEIGHT_FILES if (folder / file).is_file()), None)
    if not path:
        raise UsageError(f"{name} has no {' or '.join(_WEIGHT_FILES)}")
    try:
        source, target = _read_vocs(folder, config)
        weights = _convert(read_tensors(path), config, source, target)
        generation = _read_json(folder / "generation_config.json", is_needed=False)
        hp = _hp(config, generation, weights)
        hp["ban_bos"] = _bans_start(config, folder / "config.json", target)
        hp["ban_bos"] |= _bans_start(generation, folder / "generation_config.json", target)
    except (KeyError, TypeError, RuntimeError) as error:
        raise UsageError(f"{name} is not a whole Marian model ({type(error).__name__}: {error})") from None
    vocs = {"source": source, "target": target}
    spec = TranslationSpec.create("transformer", hp | settings.hp, vocs, typical_length=settings.typical_length)
    return spec, weights


def _download(name: str) -> Path:
    """Fetches a model's files from the Hugging Face Hub, and returns their folder in its cache."""
    if not re.fullmatch(hub.REPOSITORY, name):
        raise UsageError(f"{name} is neither a folder nor a name such as Helsinki-NLP/opus-mt-en-de")
    for file in _WEIGHT_FILES:  # A model may have both, and one is enough.
        folder = hub.download(name, ["*.json", "*.spm", file])
        if (folder / file).exists():
            break
    return folder


def _read_json(path: Path, is_needed: bool = True) -> dict[str, Any]:
    """Returns the JSON object in `path`, or an empty one for a missing file that is not needed."""
    try:
        values = json.loads(read_small(path, _MAX_FILE_BYTES)) if is_needed or path.exists() else {}
    except ValueError, RecursionError:
        values = None
    if not isinstance(values, dict):
        raise UsageError(f"{path} must hold a JSON object")
    return values


def _read_vocs(folder: Path, config: dict[str, Any]) -> list[MarianVoc]:
    """Returns the source and the target vocabulary. Marian has no BOS, so its start token takes that place."""
    tokenizer = _read_json(folder / "tokenizer_config.json", is_needed=False)
    vocs = []
    files = ("vocab.json", "target_vocab.json" if tokenizer.get("separate_vocabs") else "vocab.json")
    for side, file in zip(("source", "target"), files):
        ids = _read_json(folder / file)
        start = config["decoder_start_token_id"] if side == "target" else ids["<pad>"]
        specials = [start, ids["</s>"], ids["<unk>"]]
        is_numbered_from_zero = sorted(ids.values()) == list(range(len(ids)))
        has_distinct_specials = len(set(specials) & set(ids.values())) == len(specials)
        if not (is_numbered_from_zero and has_distinct_specials):
            raise UsageError(f"{folder / file} must number its tokens from 0, with a start token of its own")
        words = [token for token in sorted(ids, key=ids.__getitem__) if ids[token] not in specials]
        vocs.append(MarianVoc(read_small(folder / f"{side}.spm", _MAX_FILE_BYTES), words, specials))
    return vocs


def _bans_start(settings: dict[str, Any], path: Path, target: MarianVoc) -> bool:
    """Returns whether the settings in `path` ban the decoder's start token, <pad>. Any other ban is refused."""
    start = target.special_ids[BOS]
    # transformers drops a ban of EOS from `bad_words_ids` too.
    bad_words = [ids for ids in settings.get("bad_words_ids") or [] if ids != [target.special_ids[EOS]]]
    suppressed = [[index] for index in settings.get("suppress_tokens") or []]
    refused = {key: settings.get(key) for key in _UNSUPPORTED_BANS}
    refused["bad_words_ids"] = [ids for ids in bad_words if ids != [start]]
    refused["suppress_tokens"] = [index for (index,) in suppressed if index != start]
    for key, entries in refused.items():
        if entries:
            raise UsageError(
                f"{path} has {str(entries)[:80]} in {key}, but only the decoder's start token ({start}) can be banned; "
                "to do without that, remove it from a copy of the model's folder"
            )
    return bool(bad_words or suppressed)


def _pop_tables(arrays: Arrays, config: dict[str, Any]) -> list[Any]:
    """Takes the encoder's, the decoder's and the output layer's tables out of `arrays`.

    The config says which are tied. A file may still hold a stale copy of a tied table, which is left unused.
    """
    stored = {name: arrays.pop(name) for name in (_SHARED_TABLE, *_TABLES) if name in arrays}
    encoder, decoder, head = _TABLES
    is_shared = config.get("share_encoder_decoder_embeddings", True)
    # Each table gets a list of the names under which it may be stored, the preferred one first.
    if is_shared:
        choices = [[_SHARED_TABLE, *_TABLES]] * 3
    else:
        target_names = [decoder, _SHARED_TABLE, head]
        choices = [[encoder, _SHARED_TABLE], target_names, target_names]
    if not config.get("tie_word_embeddings", True):
        choices = [[name, *names] for name, names in zip(_TABLES, choices)]
    tables = []
    for name, names in zip(_TABLES, choices):
        used = next((other for other in names if other in stored), name)
        tables.append(stored[used])
        if name in stored and not np.array_equal(stored[name], stored[used]):
            log.warning("%s differs from %s, to which config.json ties it, and is left unused", name, used)
    return tables


def _convert(arrays: Arrays, config: dict[str, Any], source: MarianVoc, target: MarianVoc) -> Arrays:
    """Returns the weights under our names, with our order of tokens and with kernels as [inputs, outputs].

    A name that has no counterpart passes through, to be reported as a misfit.
    """
    encoder_table, decoder_table, output_table = _pop_tables(arrays, config)

    def renumbered(array: Any, voc: MarianVoc) -> Any:
        if len(array) != len(voc):
            raise UsageError(f"the weights are for {len(array)} tokens, but the vocabulary has {len(voc)}")
        return array[voc.original_ids]

    encoder_table = renumbered(encoder_table, source)
    decoder_table = renumbered(decoder_table, target)
    output_table = renumbered(output_table, target)
    if np.array_equal(encoder_table, decoder_table):
        weights = {"embedding/table": encoder_table}
    else:
        weights = {"encoder/embedding/table": encoder_table, "decoder/embedding/table": decoder_table}
    if not np.array_equal(output_table, decoder_table):
        weights["output/table"] = output_table
    weights["output/bias"] = renumbered(arrays.pop("final_logits_bias", np.zeros(len(target))).ravel(), target)
    for name, array in arrays.items():
        if "embed_positions" not in name:  # They are the fixed sinusoids.
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            weights[name] = array.T
    return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}


def _hp(config: dict[str, Any], generation: dict[str, Any], weights: Arrays) -> dict[str, Any]:
    """Returns the hyperparameters with which our Transformer computes what the Marian model does."""
    for size in ("attention_heads", "ffn_dim"):
        if config[f"encoder_{size}"] != config[f"decoder_{size}"]:
            raise UsageError(f"the model's encoder_{size} and decoder_{size} differ, which is not supported")
    if (activation := config.get("activation_function", "gelu")) not in _ACTIVATIONS:
        raise UsageError(f"the model's activation {activation!r} is not one of {', '.join(_ACTIVATIONS)}")
    return {
        "hid_size": config["d_model"],
        "ff_size": config["encoder_ffn_dim"],
        "ffn_type": _ACTIVATIONS[activation],
        "num_heads": config["encoder_attention_heads"],
        "num_layers_enc": config["encoder_layers"],
        "num_layers_dec": config["decoder_layers"],
        "res_steps": "ldan",
        "rescale_emb": config.get("scale_embedding", False),
        "share_emb": "embedding/table" in weights,
        "dwwt": "output/table" not in weights,
        "loss_bias": True,
        "sinusoids": "marian",
        "norm_epsilon": 1e-5,
        "start_from_bos": True,
        "res_dropout": config.get("dropout", 0.1),
        "attn_dropout": config.get("attention_dropout", 0.0),
        "relu_dropout": config.get("activation_dropout", 0.0),
        "label_smoothing": 0.1,
        "beam_size": generation.get("num_beams") or config.get("num_beams") or 4,
        "len_norm": "length",
    }


IMPORTER = Importer(_check, _read, _FINE_TUNING)
