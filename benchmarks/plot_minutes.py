"""Draws the table of BLEU against minutes in docs/benchmarks.md as docs/minutes.svg. It needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"
# Each trainer has a colour, a marker, and its label's distance from its last point.
STYLES = {
    "tickmt": ("#0b5cad", "o", (7, 0)),
    "OpenNMT-tf": ("#b4500a", "s", (-20, 13)),
    "Marian": ("#555555", "^", (-16, -13)),
}

section = (DOCS / "benchmarks.md").read_text().split("## Time to a good model")[1].split("\n## ")[0]
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
for name, (colour, marker, offset) in STYLES.items():
    rows = re.findall(rf"^\| {name} \|.*\| ([\d.]+) \| \**([\d.]+)\** \|$", section, re.MULTILINE)
    minutes, scores = zip(*sorted((float(minutes), float(bleu)) for minutes, bleu in rows))
    axes.plot(minutes, scores, color=colour, marker=marker)
    axes.annotate(name, (minutes[-1], scores[-1]), offset, textcoords="offset points", color=colour, va="center")
axes.set(xlabel="Minutes on one CPU core", ylabel="BLEU", xlim=(0, 37), ylim=(0, 30))
axes.set_title("IWSLT'15 English–Vietnamese, test set", loc="left")
axes.spines[["top", "right"]].set_visible(False)
axes.grid(axis="y", color="#e5e5e5")
figure.savefig(DOCS / "minutes.svg", metadata={"Date": None, "Creator": None})
