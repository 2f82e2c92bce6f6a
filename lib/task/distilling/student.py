"""Chooses the student's shape and first weights, and the settings with which `nmt train` teaches it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ...atomic import write_text
from ...data.cache import cached
from ...files import fingerprint
from ...settings import schema
from ...settings.layering import DEPTHS, override_hp
from ...settings.model import Architecture
from ...settings.sources import read_yaml
from ...train.checkpoints import Arrays, write_arrays
from ...train.evalset import EvalSet
from ...train.folder import ABOUT, RunFolder
from ..seq2seq.spec import TranslationSpec
from .teacher import Teacher

_INHERITED_SEARCH = ("max_len", "min_len", "replace")
_DECODER_LAYERS = 2  # A single layer is faster, but does not catch up with its teacher in a short run.
_LAYER = re.compile(r"(encoder|decoder)/(\d+)/(.*)")
# These are Muon's highest rates for weights that are trained already, up to a width of 192.
_RATE_WITH_FEWER_LAYERS = 0.002
_RATE_WITH_ALL_LAYERS = 0.0005  # Such a student has nothing to recover from, and the higher rate made it worse.
_TEXT_FLAGS = ("train", "train_src", "train_dst", "train_paste", "corpora", "columns", "dev", "test", "dev_split")
_FILTERS = ("max_length_ratio", "drop_duplicates")  # They have chosen the sources already.


def student_hp(teacher: Teacher, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the teacher's architecture with a shallow decoder and greedy search, under the user's `given` hp.

    Of a teacher that CTranslate2 cannot run, only the width and the depth are taken.
    """
    teachers = schema.dump(teacher.spec.hp)
    names = schema.fields(Architecture) if teacher.is_convertible else ("hid_size", *DEPTHS)
    hp = {name: teachers[name] for name in (*names, *_INHERITED_SEARCH)}
    hp |= {"num_layers_dec": min(teachers["num_layers_dec"], _DECODER_LAYERS), "beam_size": 1}
    if given.get("hid_size", hp["hid_size"]) != hp["hid_size"]:  # The recipe then chooses what suits that width.
        hp = {name: hp[name] for name in (*DEPTHS, *_INHERITED_SEARCH, "beam_size")}
    return override_hp(hp, given)


def first_flags(teacher: Teacher, given_hp: Mapping[str, Any], cache: Path) -> dict[str, Any]:
    """Returns the settings of a new student that follow from its teacher. The files that they name lie in `cache`."""
    hp = student_hp(teacher, given_hp)
    is_teachers_shape = teacher.is_convertible and hp["hid_size"] == teacher.spec.hp.hid_size
    weights = inherited_weights(teacher, hp) if is_teachers_shape else None
    folder = cache / fingerprint(["student", teacher.digest(), hp])

    def fill(target: Path) -> dict[str, Any]:
        teacher.spec.source.save(target / "source.json")
        teacher.spec.target.save(target / "target.json")
        if weights:
            write_arrays(target / "weights.npz", weights, {})
        return {}

    cached(folder, fill)
    flags = {"hp": hp, "ivoc": str(folder / "source.json"), "ovoc": str(folder / "target.json")}
    if not weights:
        return flags
    has_all_layers = len(weights) == len(teacher.members[0].weights)
    narrow_rate = _RATE_WITH_ALL_LAYERS if has_all_layers else _RATE_WITH_FEWER_LAYERS
    rate = float(f"{narrow_rate * 192 / max(192, hp['hid_size']):.2g}")
    return flags | {
        "pre_init_model_checkpoint": str(folder / "weights.npz"),
        "learning_rate": rate,
        "translate_dev_initial": True,  # These weights stay the best if training only harms them.
    }


def stored_flags(folder: RunFolder) -> dict[str, Any]:
    """Returns what `first_flags` chose for a student that has begun, so that a new release cannot change that."""
    stored = folder.read_config()[0]
    return {name: stored[name] for name in ("hp", "learning_rate", "translate_dev_initial")}


def store_habits(folder: RunFolder, spec: TranslationSpec) -> None:
    """Gives a trained student the text habits of `spec`, which has seen the real pairs.

    In a weak teacher's translations, numbers and addresses are often altered. That would pass for a habit of the
    language, and the student's would not be protected.
    """
    stored = read_yaml(folder.config)
    stored[ABOUT]["text_habits"] = spec.text_habits
    write_text(folder.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))


def inherited_weights(teacher: Teacher, hp: Mapping[str, Any]) -> Arrays | None:
    """Returns the teacher's weights with only some of its layers, or None if the student differs in more than that."""
    teachers = teacher.spec.hp
    own = TranslationSpec.load_hp("transformer", hp)
    others = schema.fields(Architecture).keys() - {"num_layers", *DEPTHS}
    is_deeper = any(getattr(own, name) > getattr(teachers, name) for name in DEPTHS)
    if is_deeper or any(getattr(own, name) != getattr(teachers, name) for name in others):
        return None
    kept = {
        "encoder": _spread(own.num_layers_enc, teachers.num_layers_enc),
        "decoder": _spread(own.num_layers_dec, teachers.num_layers_dec),
    }
    weights = {}
    for name, array in teacher.members[0].weights.items():
        if not (match := _LAYER.fullmatch(name)):
            weights[name] = array
            continue
        stack, layer, rest = match.groups()
        if int(layer) in kept[stack]:
            weights[f"{stack}/{kept[stack].index(int(layer))}/{rest}"] = array
    return weights


def _spread(count: int, total: int) -> list[int]:
    """Returns `count` of `total` layers, as far apart as they can be and from the first on."""
    return [index * (total - 1) // max(1, count - 1) for index in range(count)]


def with_text(
    flags: Mapping[str, Any],
    corpora: Mapping[str, Any],
    dev_sets: Sequence[EvalSet],
    test_sets: Sequence[EvalSet],
    cache: Path,
) -> dict[str, Any]:
    """Returns the `flags` with the teacher's translations in the place of the user's pairs.

    The dev and test sets keep their real references. Those that are not plain files yet are written into `cache`.
    """
    changed = {name: value for name, value in flags.items() if name not in (*_TEXT_FLAGS, *_FILTERS)}
    changed |= {"corpora": corpora, "clean": False, "dev_tag": [dev_set.tag for dev_set in dev_sets]}
    for dev_set in dev_sets[len(flags.get("dev_src", ())) :]:
        for name, path in zip(("dev_src", "dev_dst"), _as_files(dev_set, cache)):
            changed[name] = [*changed.get(name, ()), path]
    if flags.get("test"):
        changed |= dict(zip(("test_src", "test_dst"), _as_files(test_sets[0], cache)))
    return changed


def _as_files(eval_set: EvalSet, cache: Path) -> list[str]:
    folder = cache / fingerprint(["eval set", eval_set.lines])
    names = ("source", "target")

    def fill(target: Path) -> dict[str, Any]:
        for name, lines in zip(names, eval_set.lines):
            write_text(target / name, "".join(f"{line}\n" for line in lines))
        return {}

    cached(folder, fill)
    return [str(folder / name) for name in names]
