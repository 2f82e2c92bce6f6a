"""`nmt evaluate --baseline` agrees with the sacrebleu command's paired bootstrap."""

import json
import re
import sys

import pytest
from helpers import ROOT, read_lines, run, toy_pairs, write_lines

import tickmt
from tickmt.task.seq2seq.baseline import MAX_PAIRS, baseline_options, paired_test
from tickmt.task.seq2seq.metrics import Scoring

OLD = ROOT / "tests/fixtures/format-1/run"
SCORING = Scoring("13a", "BLEU")


def sacrebleu_test(folder, references, baseline_outputs, outputs):
    """Returns the baseline's BLEU and chrF, and their p-values, as the command prints them."""
    files = [write_lines(folder / name, lines) for name, lines in zip("rbo", (references, baseline_outputs, outputs))]
    command = [sys.executable, "-m", "sacrebleu", files[0], "-i", *files[1:], "-m", "bleu", "chrf", "--paired-bs"]
    table = run([*command, "--format", "text", "--width", 4]).stdout
    baseline_scores = re.findall(r"([\d.]+) \([\d.]+ ±", table)[:2]
    return [list(map(float, found)) for found in (baseline_scores, re.findall(r"p = ([\d.]+)\)", table))]


@pytest.mark.slow
def test_two_models_are_compared_as_sacrebleu_would(nmt, trained, toy, tmp_path):
    files = ["--src", toy.dev_src, "--dst", toy.dev_dst]
    status, output, log = nmt("evaluate", "--folder", trained, "--baseline", OLD, *files, "--beam-size", 1)
    results = json.loads(output)
    outputs = [tickmt.Translator(folder, beam_size=1).translate(read_lines(toy.dev_src)) for folder in (OLD, trained)]
    for name, score, p_value in zip(("bleu", "chrf"), *sacrebleu_test(tmp_path, read_lines(toy.dev_dst), *outputs)):
        found = results["baseline"][name]
        assert (found["score"], found["p_value"]) == pytest.approx((score, p_value), abs=1e-4)
        assert found["difference"] == pytest.approx(results[name] - score, abs=1e-4)
        assert found["significant"] and found["difference"] > 0
    assert (status, log.count("significantly better")) == (0, 2)
    from_python = tickmt.evaluate(OLD, src=toy.dev_src, dst=toy.dev_dst, baseline=trained, beam_size=1)
    assert from_python["baseline"]["bleu"]["difference"] == -results["baseline"]["bleu"]["difference"]


def test_a_close_result_has_the_p_value_of_sacrebleu(tmp_path):
    references = toy_pairs(60, 5)[1]
    first, second = ([line[5:] if n % 5 == kept else line for n, line in enumerate(references)] for kept in (0, 1))
    found = paired_test(SCORING, second, first, [references])["bleu"]
    assert found["p_value"] == pytest.approx(sacrebleu_test(tmp_path, references, first, second)[1][0], abs=1e-4)
    assert found["p_value"] > 0.05 and not found["significant"]


def test_equal_outputs_and_a_single_line_show_no_significant_difference():
    references = toy_pairs(20, 5)[1]
    outputs = [line[5:] for line in references]
    equal = paired_test(SCORING, outputs, outputs, [references])
    assert (equal["differing_lines"], equal["bleu"]["p_value"], equal["bleu"]["significant"]) == (0, 1, False)
    assert not paired_test(SCORING, references[:1], outputs[:1], [references[:1]])["chrf"]["significant"]


def test_the_baseline_searches_alike_with_its_own_weights():
    given = {"folder": "new", "checkpoint": "300", "ensemble": ["other"], "tag": "<de>", "beam_size": 2}
    assert baseline_options(OLD, given) == {"folder": str(OLD), "beam_size": 2}


def test_a_wrong_baseline_is_refused_before_tensorflow_is_imported(toy, tmp_path):
    long = write_lines(tmp_path / "long", ["one"] * (MAX_PAIRS + 1))
    command = [sys.executable, "-X", "importtime", ROOT / "nmt.py", "evaluate", "--folder", OLD]
    for flags, message in (
        (["--src", toy.dev_src, "--dst", toy.dev_dst, "--baseline", tmp_path], "is not a run folder"),
        (["--src", long, "--dst", long, "--baseline", OLD], "50,000 pairs at most"),
    ):
        result = run([*command, *flags])
        assert (result.returncode, message in result.stderr, "tensorflow" in result.stderr) == (2, True, False)
