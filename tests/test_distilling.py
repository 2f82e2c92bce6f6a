"""`nmt distill`, with the toy model as the teacher, and the shortlist on its own."""

import json
import random
import shutil
import signal

import numpy as np
import pytest
from helpers import NMT, as_flags, distance, read_lines, spec_of, start, toy_pairs, wait_until, weights, write_lines

import tickmt
from tickmt.data.mkvoc import VocSettings, make_voc
from tickmt.data.ragged import Ragged
from tickmt.data.stand_ins import STAND_INS
from tickmt.task.distilling import command, comparison, exporting, shortlist, student, translations
from tickmt.task.distilling.teacher import Teacher
from tickmt.train.checkpoints import Checkpoints
from tickmt.train.folder import RunFolder

QUICK = {"num_batches": 12, "compile": "off", "translate_dev": False, "score_dev_every": "100%"}


def flags_of(toy, cache, **changes):
    return {"train_src": toy.src, "train_dst": toy.dst, "cache_dir": cache} | QUICK | changes


def pairs_of(folder):
    """The student's training pairs, for each corpus."""
    corpora = RunFolder(folder).read_config()[0]["corpora"].values()
    return [list(zip(*(read_lines(folder / corpus[side]) for side in ("src", "dst")))) for corpus in corpora]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("distilling")


@pytest.fixture(scope="module")
def flags(toy, work):
    """The monolingual text takes several chunks. It has a blank line, and the sources of the dev set."""
    mono = write_lines(work / "mono.en", [*toy_pairs(2000, 3)[0], "", *read_lines(toy.dev_src)])
    return flags_of(toy, work / "cache", mono=mono, **toy.dev)


@pytest.fixture(scope="module")
def distilled(trained, flags, work):
    return tickmt.distill(trained, work / "student", **flags)


def test_the_student_learns_the_teachers_translations_of_all_but_the_dev_sources(distilled, trained, toy, work):
    parallel, mono = pairs_of(work / "student")
    dev_sources = set(read_lines(toy.dev_src))
    assert sorted(source for source, _ in mono) == sorted(x for x in toy_pairs(2000, 3)[0] if x not in dev_sources)
    assert {source for source, _ in parallel} == set(read_lines(toy.src)) - dev_sources
    sources, targets = zip(*parallel)
    assert tickmt.Translator(trained, engine="ctranslate2", int8=True).translate(sources) == list(targets)


def test_the_folder_holds_no_training_text_and_the_export_no_path(distilled, work):
    lines = [line.encode() for corpus in pairs_of(work / "student") for pair in corpus for line in pair]
    lines = [line for line in lines if line.count(b" ") >= 4]
    assert len(lines) > 1000
    for path in filter(lambda path: path.is_file(), (work / "student").rglob("*")):
        content = path.read_bytes()
        assert not any(line in content for line in lines), path
        if "ctranslate2" in path.parts or path.name == "distillation.json":
            assert str(work.parent).encode() not in content, path


def test_the_table_has_what_evaluate_gives_for_the_export(distilled, trained, flags, toy, work, nmt):
    export = work / "student/ctranslate2"
    assert RunFolder(export).read_config()[0]["hp"]["beam_size"] == 1
    scores = tickmt.evaluate(export, src=toy.dev_src, dst=toy.dev_dst)
    assert distilled.is_finished and distilled.results["student"]["bleu"] == scores["bleu"]
    assert scores["bleu"] > 50  # Twelve updates teach so much only to a model that starts from its teacher.
    assert distilled.results["student"]["megabytes"] == (export / "model.bin").stat().st_size / 1e6
    code, output, _ = nmt("distill", "--teacher", trained, "--folder", work / "student", *as_flags(flags))
    assert code == 0
    assert output.splitlines()[2].split()[:2] == ["Student", f"{scores['bleu']:.1f}"]


def test_a_stopped_command_goes_on_to_the_same_weights(distilled, trained, flags, work, tmp_path, nmt, monkeypatch):
    starts = []
    translate = translations.Translations.translate

    def noting(self, start, *rest):
        starts.append(start)
        translate(self, start, *rest)

    monkeypatch.setattr(translations.Translations, "translate", noting)
    words = ["distill", "--teacher", trained, "--folder", tmp_path / "run"]
    words += as_flags(flags | {"cache_dir": tmp_path / "cache"})
    codes = [nmt(*words, "--time-limit-minutes", 1e-9)[0] for _ in range(4)]
    assert codes == [75] * 4 and starts == [0, 1000, 2000]
    assert json.loads((tmp_path / "run/status.json").read_text())["state"] == "stopped"
    assert nmt(*words)[0] == 0 and len(starts) == 3
    assert distance(weights(tmp_path / "run"), weights(work / "student")) == 0


@pytest.mark.slow
def test_a_death_in_each_phase_of_a_budget_loses_nothing(trained, toy, tmp_path, monkeypatch):
    class Died(BaseException):
        """This stands for a kill at an exact place."""

    def die(*arguments, **options):
        raise Died

    options = {"train_src": toy.src, "train_dst": toy.dst, "budget": "1s", "compile": "off"} | toy.dev
    places = [
        (translations.Translations, "translate"),
        (translations, "_text_of"),
        (Checkpoints, "write"),  # By then, the first weights are scored and stored.
        (student, "store_habits"),
        (exporting, "is_worthwhile"),
        (command, "compare"),
    ]
    for place in places:
        with monkeypatch.context() as patch, pytest.raises(Died):
            patch.setattr(*place, die)
            tickmt.distill(trained, tmp_path / "run", cache_dir=tmp_path / "cache", **options)
    shutil.rmtree(tmp_path / "cache")
    result = tickmt.distill(trained, tmp_path / "run", cache_dir=tmp_path / "cache", **options)
    assert result.is_finished and result.results["student"]["bleu"] > 50
    assert RunFolder(tmp_path / "run").read_config()[0]["pre_init_model_checkpoint"]


@pytest.mark.slow
def test_training_that_only_does_harm_leaves_the_teachers_weights(trained, flags, tmp_path):
    changes = {"translate_dev": True, "translate_dev_every": "100%", "learning_rate": 0.5}
    assert tickmt.distill(trained, tmp_path / "run", **flags | changes).is_finished
    assert distance(weights(tmp_path / "run", "best"), weights(trained, "best")) == 0


@pytest.mark.slow
def test_a_signal_while_the_teacher_translates_exits_with_75(trained, toy, tmp_path):
    mono = write_lines(tmp_path / "mono.en", toy_pairs(100_000, 4)[0])
    words = as_flags(flags_of(toy, tmp_path / "cache", mono=mono, teacher=trained, folder=tmp_path / "run", **toy.dev))
    process = start([*NMT, "distill", *words])
    wait_until(lambda: any(tmp_path.glob("cache/*/1000.npz")), process)
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 75
    assert json.loads((tmp_path / "run/distillation.json").read_text())["translated"] >= 1000


@pytest.mark.slow
def test_a_short_budget_with_an_ensemble_a_package_and_a_split_off_dev_set(trained, flags, toy, tmp_path, nmt):
    tickmt.export(trained, tmp_path / "package", "tickmt")
    pairs = [f"{source}\t{target}" for source, target in zip(read_lines(toy.src), read_lines(toy.dst))]
    table = write_lines(tmp_path / "pairs.tsv", ["en\tde", *pairs])
    options = {"train": table, "mono": flags["mono"], "budget": "1s", "hp": {"hid_size": 16}, "compile": "off"}
    teachers = ["--teacher", tmp_path / "package"] * 2
    code, output, log = nmt("distill", *teachers, "--folder", tmp_path / "run", *as_flags(options))
    assert code == 0 and "beam 3, TensorFlow" in output
    assert "the dev scores will be too good" in " ".join(log.split()) and "far behind its teacher" in log
    assert log.count("nmt translate") == 1 and "run/ctranslate2 --input" in log
    record = json.loads((tmp_path / "run/distillation.json").read_text())
    assert (record["beam_size"], record["translated"]) == (2, 1000)
    stored = RunFolder(tmp_path / "run").read_config()[0]
    assert (stored["hp"]["hid_size"], stored["pre_init_model_checkpoint"], stored["dst_lang"]) == (16, "", "de")
    dev_pairs = list(zip(*(read_lines(tmp_path / stored[name][0]) for name in ("dev_src", "dev_dst"))))
    assert dev_pairs and all("\t".join(pair) in pairs for pair in dev_pairs)
    trained_on = {source for corpus in pairs_of(tmp_path / "run") for source, _ in corpus}
    assert trained_on.isdisjoint(source for source, _ in dev_pairs)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ivoc": "other.voc"}, "remove --ivoc"),
        ({"teacher": []}, "missing --teacher"),
        ({"mono": "missing.en"}, "cannot read missing.en"),
        ({"mono": []}, "began with another training, --mono"),
        ({"teacher_beam_size": 7}, "began with another --teacher-beam-size"),
        ({"src_lang": "de", "dst_lang": "en"}, "swap the files"),
        ({"hp": {"res_steps": "lnda"}}, "CTranslate2 cannot run"),
    ],
)
def test_mistakes_are_refused(distilled, trained, flags, work, nmt, changes, message):
    code, _, log = nmt("distill", *as_flags({"teacher": trained, "folder": work / "student"} | flags | changes))
    assert code == 2 and message in log


def test_a_teacher_that_never_ends_its_translations_is_refused_at_once(trained, flags, tmp_path):
    tickmt.export(trained, tmp_path / "package", "tickmt", max_len=2)
    options = flags | {"cache_dir": tmp_path / "cache", "time_limit_minutes": 1e-9}
    with pytest.raises(tickmt.UsageError, match="the length limit cut"):
        tickmt.distill(tmp_path / "package", tmp_path / "run", **options)
    assert not tickmt.distill(trained, tmp_path / "run", **options).is_finished  # A better one may use that folder.


def test_a_dev_set_is_not_split_off_pairs_that_the_teacher_has_trained_on(trained, toy, tmp_path):
    with pytest.raises(tickmt.UsageError, match="has trained on; give its dev set"):
        tickmt.distill(trained, tmp_path / "run", **flags_of(toy, tmp_path / "cache"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("is_complete", [True, False])
def test_a_shortlist_that_harms_the_dev_score_is_dropped(trained, flags, tmp_path, is_complete):
    tickmt.export(trained, tmp_path / "export", "ctranslate2", beam_size=1)
    launch = command._Launch(flags | {"teacher": trained, "folder": tmp_path / "run"})
    tokens = launch.teacher.spec.target.tokens[3 :: 1 if is_complete else 2]
    path = write_lines(tmp_path / "export/vmap.txt", ["\t" + " ".join(tokens)])
    comparison.drop_harmful_shortlist(tmp_path / "export", launch.dev_set)
    assert path.exists() == is_complete


def test_an_ordinary_run_is_never_written_into(trained, flags):
    with pytest.raises(tickmt.UsageError, match="did not make"):
        command.distill(flags | {"teacher": trained, "folder": trained})


def test_a_deep_teacher_hands_on_its_first_and_last_decoder_layers(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "deep")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("num_layers_dec: 1", "num_layers_dec: 6"))
    arrays = weights(trained, "best")
    for name in [name for name in arrays if name.startswith("decoder/0/")]:
        arrays |= {name.replace("/0/", f"/{layer}/"): arrays[name] + layer for layer in range(1, 6)}
    np.savez(folder / "checkpoint/model-best.npz", **arrays)
    teacher = Teacher.load([str(folder)])
    hp = student.student_hp(teacher, {})
    inherited = student.inherited_weights(teacher, hp)
    assert set(inherited) == set(spec_of(hp, teacher.spec.source).weight_names())
    assert distance(inherited, {name: arrays[name.replace("decoder/1/", "decoder/5/")] for name in inherited}) == 0
    assert student.inherited_weights(teacher, hp | {"ff_size": 8}) is None
    cut, whole = (student.first_flags(teacher, {"num_layers_dec": x}, tmp_path / "cache") for x in (2, 6))
    assert whole["learning_rate"] < cut["learning_rate"]


@pytest.mark.parametrize("is_joint", [True, False])
def test_the_shortlist_allows_translations_copies_digits_bytes_and_stand_ins(tmp_path, is_joint):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(1600)]
    lexicon = dict(zip(words[:800], words[800:]))
    sources = [" ".join(rng.choices(words[:800], k=6)) for _ in range(3000)]
    targets = [" ".join(map(lexicon.get, line.split())) for line in sources]
    files = [
        str(write_lines(tmp_path / name, [*lines, "0123456789"])) for name, lines in (("s", sources), ("t", targets))
    ]
    source, target = (
        make_voc(VocSettings(text=text, type="bpe", n_words=2000, stand_ins=True))[0]
        for text in ([files, files] if is_joint else [files[:1], files[1:]])
    )
    sides = [
        Ragged.of([ids[:-1] for ids in voc.encode(x).tolist()]) for voc, x in ((source, sources), (target, targets))
    ]
    text = shortlist.shortlist_text(spec_of({"hid_size": 8}, source, target), *sides)
    rows = {key: set(values.split(" ")) for key, values in (line.split("\t") for line in text.splitlines())}

    def tokens(voc, line):
        return {voc.tokens[index] for index in voc.encode([line]).ids[:-1]}

    def allowed(line):
        return rows[""].union(*(rows.get(token, ()) for token in tokens(source, line)))

    assert all(tokens(target, wanted) <= allowed(line) for line, wanted in zip(sources, targets))
    assert sum(tokens(target, lexicon[word]) <= allowed(word) for word in lexicon) > 0.9 * len(lexicon)
    assert tokens(target, f"9876543210 中文 {''.join(STAND_INS)}") <= allowed("")
    if is_joint:
        assert all(tokens(target, word) <= allowed(word) for word in words)
    else:  # A name can at least be spelt.
        assert all(set(word) <= allowed(word) for word in words)
    assert len(allowed(sources[0])) < len(target) / 2
