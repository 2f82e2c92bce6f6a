"""The configs that choose their own settings, and --budget."""

import shutil

import pytest
import yaml
from helpers import NMT, as_flags, distance, has_logged, mpirun, read_lines, run, start, status, wait_until, weights
from hypothesis import given
from hypothesis import strategies as st

import tickmt
from tickmt.errors import UsageError
from tickmt.settings.duration import parse_duration
from tickmt.task.configure import configure
from tickmt.task.planner import prepare_and_choose
from tickmt.task.recipe import fit
from tickmt.task.rules import Situation, usual_speed
from tickmt.task.seq2seq.length_penalty import Trial, best_trial

SMALL = {"hp": {"hid_size": 16, "num_layers": 1}, "compile": "off"}


def chosen(situation, **flags):
    settings = configure(flags)
    return fit(settings.recipe, settings.draft, situation)


def stored(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def powers(least, most):
    return st.floats(least, most).map(lambda exponent: 10**exponent)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("30m", 1800), ("8h", 28800), ("1h30m", 5400), ("1.5 Hours", 5400), ("2d", 172800)],
)
def test_a_budget_is_a_time_with_its_unit(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "0m", "-5m", "1:30", "1,5h", "500ms", "m"])
def test_other_budgets_are_refused(text):
    with pytest.raises(UsageError, match="such as 90s"):
        configure({"budget": text})


@given(powers(1, 10), powers(10, 21), st.integers(1, 64))
def test_every_situation_gives_a_run_that_uses_all_ranks_and_grows_with_its_budget(tokens, work, ranks):
    short, long = (
        chosen(Situation(tokens, longest=700, ranks=ranks, work=amount), budget="1h") for amount in (work, 10 * work)
    )
    assert short.hp["hid_size"] <= long.hp["hid_size"]
    assert short.batches_per_update(ranks) % ranks == 0
    assert short.batch_len >= 700
    assert 0 < short.learning_rate < 0.02


def test_millions_of_pairs_on_gpus_get_transformer_base_and_a_laptop_gets_less():
    corpus = {"corpus_tokens": 1.2e8, "vocabulary": 32000}
    cluster = chosen(Situation(**corpus, ranks=8, work=8 * usual_speed(4, 1, "bfloat16") * 86400), budget="24h")
    laptop = chosen(Situation(**corpus, work=usual_speed(4, 0, "float32") * 1800), budget="30m")
    assert (cluster.hp["hid_size"], cluster.hp["num_layers_dec"], cluster.hp["res_dropout"]) == (512, 6, 0.1)
    assert laptop.hp["hid_size"] < 256 and laptop.hp["res_dropout"] == 0


def test_only_a_run_that_is_short_of_time_samples_its_softmax():
    def words(seconds, **flags):
        situation = Situation(3e6, work=seconds * usual_speed(2, 0, "bfloat16"))
        return chosen(situation, budget=f"{seconds}s", **flags).problem_options.softmax_words

    assert 1000 < words(600) < 4000
    assert words(86400) == words(600, problem_opts={"softmax_words": 0}) == 0
    assert chosen(Situation(3e6)).problem_options.softmax_words == 0


def test_a_flag_overrides_one_choice_and_the_others_suit_it():
    plain = chosen(Situation(dev_pairs=100))
    own = chosen(Situation(dev_pairs=100), hp={"hid_size": 640, "len_alpha": 0.6}, epochs=50, clean=False)
    assert (own.hp["hid_size"], own.hp["num_heads"], own.epochs, own.clean) == (640, 10, 50, False)
    assert own.learning_rate < plain.learning_rate and own.hp["res_dropout"] > plain.hp["res_dropout"]
    assert plain.fit_len_alpha and not own.fit_len_alpha


@pytest.mark.parametrize("width", [100, 300, "128"])
def test_any_even_width_gets_heads_that_fit(width):
    hp = configure({"hp": {"hid_size": width}}).hp
    assert int(width) % (2 * hp["num_heads"]) == 0


def test_a_budget_that_cannot_be_used_up_does_not_change_the_recipe():
    long, longer = (chosen(Situation(3e4, longest=50, work=work), budget="8h") for work in (1e16, 1e18))
    assert long == longer


def test_shares_that_overflow_only_with_the_chosen_ones_are_refused_at_once(toy):
    with pytest.raises(UsageError, match="add up to"):
        prepare_and_choose(configure({"train_src": toy.src, "train_dst": toy.dst, "augment_typos": 0.95}))


def test_a_command_with_ivoc_and_no_config_chooses_nothing(toy):
    settings = configure({"ivoc": toy.voc, "ovoc": toy.voc})
    assert (settings.draft, settings.clean, settings.hp["hid_size"], settings.patience) == (None, False, 256, 5)


def test_a_budget_beside_a_limit_is_refused():
    with pytest.raises(UsageError, match="give --budget, or else"):
        configure({"budget": "5m", "epochs": 3})


def test_given_word_vocabularies_get_no_augmentation(toy):
    flags = {"config": "default", "train_src": toy.src, "train_dst": toy.dst, "ivoc": toy.voc, "ovoc": toy.voc}
    settings = prepare_and_choose(configure(flags)).settings
    assert settings.hp["share_emb"] and not (settings.augment_typos or settings.subword_dropout)


def test_fine_tuning_makes_more_updates_and_fewer_passes_on_a_larger_corpus(trained):
    small, large = (
        chosen(Situation(tokens, longest=50), config="finetune", init_from=trained) for tokens in (5e3, 5e6)
    )
    assert small.epochs > large.epochs
    assert small.epochs * 5e3 / small.batch_len < large.epochs * 5e6 / large.batch_len
    assert small.hp["hid_size"] == large.hp["hid_size"] == 32


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ({1.0: (30, 0.99)}, 1.0),
        ({1.0: (30, 0.85), 1.3: (31, 0.92), 1.6: (32, 1.0)}, 1.6),
        ({1.0: (30, 0.85), 1.3: (29, 0.92)}, 1.0),
    ],
)
def test_the_length_penalty_rises_only_while_short_translations_get_better(results, expected):
    def try_out(len_alpha):
        score, ratio = results[len_alpha]
        return Trial(len_alpha, {"BLEU": score}, ratio)

    assert best_trial(try_out).len_alpha == expected


@pytest.mark.slow
def test_a_budget_becomes_updates_that_a_killed_run_and_its_config_repeat(nmt, toy, tmp_path):
    folder = tmp_path / "run"
    files = {"train_src": toy.src, "train_dst": toy.dst, "cache_dir": tmp_path / "cache"}
    flags = as_flags({"folder": folder, "budget": "20s", **files, **SMALL})
    process = start([*NMT, "train", *flags])
    wait_until((folder / "checkpoint/state-1.npz").exists, process)
    wait_until(has_logged(folder, 3), process)
    process.kill()
    first_log = process.stderr.read()
    assert first_log.index("The run will finish at about") < first_log.index("step 1 ")
    sample = first_log.split("Source sample")[1].splitlines()[0].strip()
    assert sample in read_lines(toy.src) and sample not in (folder / "train.log").read_text()
    planned = stored(folder)

    shutil.rmtree(tmp_path / "cache")
    code, _, log = nmt("train", *flags, "--budget", "5m")
    assert code == 2 and "was planned for --budget 20s" in log
    code, _, log = nmt("train", *flags)
    assert code == 0 and "Resuming" in log and "Next: nmt translate --folder" in log
    assert status(folder)["step"] == planned["num-batches"]
    assert stored(folder)["run"]["plan"] == planned["run"]["plan"]

    tickmt.train_model(tmp_path / "again", config=folder / "config.yaml")
    assert distance(weights(folder), weights(tmp_path / "again")) == 0


@pytest.mark.slow
def test_two_ranks_agree_on_a_plan_and_store_the_length_penalty(toy, tmp_path):
    files = {"train_src": toy.src, "train_dst": toy.dst, "dev_src": toy.src, "dev_dst": toy.dst}
    result = run([*mpirun(2), *NMT, "train", *as_flags({"folder": tmp_path, "budget": "15s", **files, **SMALL})])
    assert result.returncode == 0, result.stderr
    config = stored(tmp_path)
    assert status(tmp_path)["step"] == config["num-batches"]
    assert f"len_alpha {config['hp']['len_alpha']:g}, which gives" in result.stderr
    again = configure({"folder": tmp_path, "budget": "15s", **files, **SMALL})
    assert (again.hp["len_alpha"], again.fit_len_alpha) == (config["hp"]["len_alpha"], False)


@pytest.mark.parametrize(("config", "inherits"), [("prune", True), ("mrt", True), ("finetune", False)])
def test_a_second_stage_on_the_same_pairs_cleans_and_splits_them_as_the_first_did(trained, tmp_path, config, inherits):
    parent = shutil.copytree(trained, tmp_path / "parent")
    (parent / "config.yaml").write_text(yaml.safe_dump(stored(parent) | {"clean": True, "dev-split": 7}))
    settings = configure({"config": config, "init_from": parent})
    assert (settings.clean, settings.dev_split) == ((True, 7) if inherits else (False, 1000))


@pytest.mark.parametrize("config", ["prune", "mrt"])
def test_epochs_take_the_place_of_a_second_stages_usual_length(trained, config):
    settings = configure({"config": config, "init_from": trained, "epochs": 500})
    assert settings.epochs == 500 and settings.num_batches > 10**6
