"""Flags and configs, and the mistakes that are refused before TensorFlow is loaded."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers import ROOT, build, numbered_voc, run, write_lines

import tickmt
from tickmt.errors import UsageError
from tickmt.settings import schema
from tickmt.settings.model import model_options
from tickmt.settings.sources import parse_flags, shipped_configs
from tickmt.settings.span import Span
from tickmt.settings.training import Settings
from tickmt.task.configure import configure
from tickmt.task.registry import task_of_model

CONFIG = """# für später
learning-rate: 3e-4
hp:
  hid_size: 32
  num_heads: 2
dev_src: [a, b]
dev-dst: [c, d]
compile: off
folder: ~/run
"""
BOMB = "hp:\n  a0: &a0 [x, x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
WATCHED = """
import sys
from tickmt.cli.main import run
status = run(sys.argv[1:])
print('tensorflow' in sys.modules)
sys.exit(status)
"""


def settings_of(*flags):
    return configure(parse_flags(Settings, list(map(str, flags)), "train", ""))


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_flags_override_the_config(tmp_path, encode):
    (tmp_path / "c.yaml").write_bytes(encode(CONFIG))
    flags = ["--hp", "{'num_heads': 4,}", "--dev-src", "x", "--dev_dst=y_z", "--seed", 1, "--seed", 2, "--no-skip"]
    settings = settings_of("--config", tmp_path / "c.yaml", *flags, "--avg_checkpoint_every", 3)
    assert (settings.hp, settings.folder) == ({"hid_size": 32, "num_heads": 4}, str(Path.home() / "run"))
    assert (settings.dev_src, settings.dev_dst, settings.seed, settings.no_skip) == (["x"], ["y_z"], 2, True)
    assert (settings.learning_rate, settings.compile, settings.avg_checkpoint_every) == (3e-4, "off", 3)


def test_dict_flags_take_json_too():
    assert settings_of("--ivoc", "v", "--hp", '{"hid_size": 8, "dwwt": true}').hp == {"hid_size": 8, "dwwt": True}


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_load_and_hold_no_paths(name):
    settings = settings_of("--config", name)
    assert schema.load(Settings, schema.dump(settings)) == settings
    assert not (settings.folder or settings.train_src or settings.ivoc or settings.dev_src)


def test_the_preset_applies_only_without_hp():
    assert settings_of("--ivoc", "v").optimizer == "muon"
    assert (settings_of("--ivoc", "v", "--hp", "{'hid_size': 8}").optimizer, Settings().score_dev_every) == (
        "adam",
        Span(256),
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("learning-rat: 1", "c.yaml: unknown setting 'learning-rat'; did you mean 'learning-rate'"),
        ("seed: 1\nseed: 2", "c.yaml, line 2: 'seed' is given twice"),
        ("batch-len: 1\nbatch_len: 2", "batch.len"),
        ("hp:\n\thid_size: 8", "c.yaml, line 2"),
        ("learning-rate: 0,001", "'learning-rate' must be a number, not '0,001'"),
        ("folder:", "'folder' must be text"),
        ("seed:1", "must hold lines of the form"),
        ("folder: für".encode("latin-1"), "not UTF-8"),
        ("hp: " + "[" * 100_000, "nested 16 deep at most"),
        (BOMB, "100000 values at most"),
        ("hp: &loop {a: *loop}", "100000 values at most"),
        ("hp: !!python/object/apply:os.getcwd []", "c.yaml, line 1"),
    ],
    ids=range(12),
)
def test_bad_configs_are_refused(tmp_path, config, message):
    (tmp_path / "c.yaml").write_bytes(config if isinstance(config, bytes) else config.encode())
    with pytest.raises(UsageError, match=message):
        settings_of("--config", tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hp", "{'hid_sise': 8}"], "unknown hp 'hid_sise'; did you mean 'hid_size'"),
        (["--hp", "{'hid_size': 8, 'concrete_heads': {'enc_self'}}"], "enc-self"),
        (["--hp", "{'hid_size': 10}"], "num_heads"),
        (["--hp", "{'hid_size': 8, 'res_dropout': 1}"], "'res_dropout' must be below 1"),
        (["--hp", "__import__('os').getcwd()"], "'hp' must be a dict"),
        (["--hp", "{'a':" * 50_000], "'hp' must be a dict"),
        (["--optimizer", "adamm"], "did you mean 'adam'"),
        (["--optimizer-opts", "{'beta': 1}"], "unknown optimizer option 'beta'"),
        (["--update-batches", "2", "--optimizer-opts", "{'sync_every_steps': 2}"], "not both"),
        (["--problem-opts", "{'x': 1}"], "unknown problem option"),
        (["--model", "transformr"], "unknown model"),
        (["--t2t-batches"], "had no effect"),
        (["--unk-num", "3"], "had no effect"),
        (["--decay-policy", "t2t_noam"], "needs --decay-steps"),
        (
            ["--decay-policy", "warmup_linear", "--decay-steps", "5", "--num-batches", "1e7"],
            "--num-batches or --epochs",
        ),
        (["--score-dev-every", "0.5"], "such as '2 epochs'"),
        (["--best-metric", "Dev/BLEU"], "--translate-dev"),
        (["--device", "gpu"], "--device must be"),
        (["--tickers", "{'no.such.Ticker': {}}"], "cannot load no.such.Ticker"),
        (["--end-of-params", "false"], "--end-of-params"),
        (["--seed"], "expected one argument"),
    ],
    ids=range(21),
)
def test_bad_flags_get_one_line(nmt, toy, tmp_path, flags, message):
    status, _, log = nmt("train", *toy.flags(tmp_path, **toy.dev), *flags)
    assert status == 2
    assert message in log.splitlines()[-1]
    assert not (tmp_path / "config.yaml").exists()


def test_a_flag_of_another_batch_maker_gets_a_notice(nmt, toy, tmp_path):
    status, _, log = nmt("prepare", *toy.flags(tmp_path, batch_shuffle_len=9))
    assert (status, "--batch-shuffle-len has no effect" in log) == (0, True)


def test_mistakes_are_refused_before_tensorflow_is_imported(toy, tmp_path):
    short = write_lines(tmp_path / "short.de", ["eins"] * 9)
    for changes, message in (
        ({"train_src": "nowhere.en"}, "nmt: cannot read nowhere.en: No such file or directory"),
        ({"train_dst": short}, f"nmt: {short} has 9 lines but {toy.src} has 400; the files must align line by line"),
        ({"batch_length": 9}, "nmt: unknown setting 'batch-length'; did you mean 'batch-len'?"),
        (
            {"optimizer_opts": {"frozen": ["enc/*"]}},
            "nmt: frozen: 'enc/*' matches no weight; they have names like decoder/0/self/value/kernel",
        ),
    ):
        result = run([sys.executable, "-c", WATCHED, "train", *toy.flags(tmp_path / "run", **changes)])
        assert (result.returncode, result.stdout, result.stderr) == (2, "False\n", message + "\n")
    assert not (tmp_path / "run").exists()


def test_help_and_mkvoc_need_no_tensorflow(toy, tmp_path):
    result = run(
        [sys.executable, "-c", WATCHED, "mkvoc", "--text", toy.src, "--outvoc", tmp_path / "v", "--n-words", 5]
    )
    assert (result.returncode, result.stdout.split()[-1]) == (0, "False")
    result = run([sys.executable, "-X", "importtime", ROOT / "nmt.py", "train", "--help"])
    assert (result.returncode, "--batch-len" in result.stdout, "tensorflow" in result.stderr) == (0, True, False)


def test_the_reference_page_is_current():
    assert run([sys.executable, ROOT / "scripts/settings_page.py"]).stdout == (ROOT / "docs/settings.md").read_text()


def sizes_of(*flags):
    settings = settings_of(*flags)
    hp = task_of_model(settings.model).spec_type.load_hp(
        settings.model, list(model_options(vars(settings)).values())[-1].hp
    )
    return hp.num_layers_enc, hp.num_layers_dec, hp.emb_size, hp.key_size, hp.ff_size


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        (["--hp", "{'num_layers': 12}"], (12, 12, 128, 128, 256)),
        (["--hp", "{'num_layers': 12, 'num_layers_dec': 1}"], (12, 1, 128, 128, 256)),
        (["--hp", "{'hid_size': 64}"], (4, 2, 64, 64, 256)),
        (["--models", "{'a': {}, 'b': {'hp': {'num_layers': 3}}}"], (3, 3, 128, 128, 256)),
    ],
    ids=range(4),
)
def test_a_size_overrides_the_configs_more_special_ones(flags, sizes):
    assert sizes_of("--config", "multi30k", *flags) == sizes


def test_sizes_follow_a_change_to_a_runs_config(trained, tmp_path):
    new, stored = ["--folder", tmp_path / "new"], (trained / "config.yaml").read_text()
    assert sizes_of("--config", trained / "config.yaml", *new, "--hp", "{'hid_size': 8}") == (1, 1, 8, 8, 64)
    head, settings = stored.split("\nhp:\n")
    edited = settings.replace("hid_size: 32", "hid_size: 8").replace("num_layers: 1", "num_layers: 3")
    (tmp_path / "edited.yaml").write_text(f"{head}\nhp:\n{edited}")
    assert sizes_of("--config", tmp_path / "edited.yaml", *new) == (3, 3, 8, 8, 64)


@pytest.mark.parametrize("text", ["1000000 epochs", "0.00001 epochs", "0.123456789%", "1e+06 epochs", "2e20"])
def test_a_span_is_saved_as_it_can_be_read_back(text):
    assert Span.parse(Span.parse(text).plain()) == Span.parse(text)


@pytest.mark.parametrize("name", shipped_configs())
def test_a_run_folder_can_keep_all_of_a_shipped_config(name):
    from tickmt.task.recipe import RECIPE_SETTINGS, read_shipped

    assert read_shipped(name).keys() <= RECIPE_SETTINGS


def test_an_absurd_max_len_is_refused_but_a_stored_one_opens(nmt, trained, tmp_path):
    code, _, log = nmt("translate", "--folder", trained, "--max-len", 10**6)
    assert (code, "'max-len' must be below 10001" in log) == (2, True)
    path = shutil.copytree(trained, tmp_path / "run") / "config.yaml"
    path.write_text(path.read_text().replace("max_len: null", "max_len: 1000000"))
    assert tickmt.Translator(path.parent).translate(["one two three four"])[0]


@pytest.mark.parametrize("kind", ["transformer", "pointer_generator", "lm"])
@pytest.mark.parametrize(
    "hp",
    [
        {"res_steps": "lda", "dense_bias": False, "share_emb": True, "dwwt": True, "emb_size": 4},
        {"normalize_out": True, "inp_emb_bias": True, "loss_bias": True, "ffn_type": "swiglu", "num_layers_dec": 1},
    ],
    ids=range(2),
)
def test_globs_are_checked_against_the_names_that_the_model_has(kind, hp):
    roles = {"lm": ["source"]}.get(kind, ["source", "target", "factor-1"])
    spec = task_of_model(kind).spec_type.create(
        kind, hp | {"hid_size": 8, "num_layers": 2}, dict.fromkeys(roles, numbered_voc(9))
    )
    assert sorted(spec.weight_names()) == sorted(build(spec).weights)
