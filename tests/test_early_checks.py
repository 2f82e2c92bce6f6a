"""Text that a model cannot take is refused before TensorFlow is loaded."""

import json
import sys

import pytest
from helpers import ROOT, read_lines, run, write_lines

from tickmt.data.voc import Voc

STORED = ROOT / "tests/fixtures/format-1/run"
WATCHED = """
import json, sys
from tickmt.cli.main import run
print([run(command) for command in json.load(sys.stdin)], "tensorflow" in sys.modules)
"""


@pytest.mark.slow
def test_faulty_text_is_refused_before_tensorflow_is_loaded(toy, tmp_path):
    tagged = [" ".join(f"{word}|||N" for word in line.split()) for line in read_lines(toy.src)]
    Voc("word", ["N"]).save(tmp_path / "tags.voc")
    factored = {"train_src": write_lines(tmp_path / "tagged", tagged), "feat_vocs": [tmp_path / "tags.voc"]}
    toy.train(tmp_path / "factored", num_batches=1, **factored)
    toy.train(tmp_path / "lm", num_batches=1, model="lm", train_dst="", ovoc="")
    good = write_lines(tmp_path / "good", ["one", "two"])
    untagged = write_lines(tmp_path / "untagged", ["one|||N", "two|||N three"])
    long = write_lines(tmp_path / "long", ["one", "two " * 5000])
    latin = tmp_path / "latin"
    latin.write_bytes("eins\nfünf\n".encode("latin-1"))
    mistakes = [
        ("latin, line 2, is not UTF-8", "score", STORED, "--src", good, "--dst", latin),
        ("latin, line 2, is not UTF-8", "score", tmp_path / "lm", "--src", latin),
        ("long, line 2, has over 4096 tokens", "score", STORED, "--src", long, "--dst", good),
        ("long, line 2, has over 4096 tokens", "score", STORED, "--src", good, "--dst", long),
        ("untagged, line 2, has the token 'three'", "score", tmp_path / "factored", "--src", untagged, "--dst", good),
        ("untagged, line 2, has the token 'three'", "translate", tmp_path / "factored", "--input", untagged),
    ]
    commands = [[command, "--folder", *map(str, flags)] for _, command, *flags in mistakes]
    result = run([sys.executable, "-c", WATCHED], input=json.dumps(commands))
    assert result.stdout == f"{[2] * len(mistakes)} False\n", result.stderr
    for (expected, *_), message in zip(mistakes, result.stderr.splitlines(), strict=True):
        assert expected in message


def test_score_gives_a_line_for_each_pair_even_at_a_blank_end(nmt, tmp_path):
    source = write_lines(tmp_path / "source", ["one", "two", "", "", ""])
    target = write_lines(tmp_path / "target", ["eins", "", "drei", "vier", "", ""])
    status, output, _ = nmt("score", "--folder", STORED, "--src", source, "--dst", target)
    assert (status, len(output.splitlines())) == (0, 5)
