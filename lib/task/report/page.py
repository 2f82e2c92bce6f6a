"""Fills the report's parts into `page.html`, and writes the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from ... import __version__
from ...atomic import write_text
from ...errors import UsageError
from ...files import refuse_overwriting
from ...settings.schema import setting
from ...settings.sources import require
from . import charts, tables
from .dev_text import text_files, training_files
from .heads import head_maps
from .sentences import rank_sentences
from .stored_run import StoredRun, distinct_names

MAX_RUNS = 24  # The page has eight colours, and three kinds of line.


@dataclass(frozen=True)
class ReportFlags:
    """`nmt report` takes these flags."""

    folder: list[str] = setting([], "A run folder. Repeat it to compare runs.")
    output: str = setting("", "The HTML file to write; - is standard output.")
    sentences: int = setting(10, "How many of the best and of the worst dev translations to show; 0 for no text.")

    @property
    def output_path(self) -> str:
        """The path that stands for `output`."""
        return "/dev/stdout" if self.output == "-" else self.output


def write_report(flags: ReportFlags) -> None:
    """Reads the run folders, and writes one page that needs no other file."""
    import jinja2

    require(flags, "folder", "output")
    if len(flags.folder) > MAX_RUNS:
        raise UsageError(f"a report compares {MAX_RUNS} runs at most, not {len(flags.folder)}")
    runs = list(map(StoredRun.read, flags.folder, distinct_names(flags.folder)))
    for run in runs:
        refuse_overwriting(flags.output_path, *run.own_files(), *text_files(run))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    write_text(flags.output_path, template.render(_parts(runs, flags.sentences)))


def _parts(runs: Sequence[StoredRun], sentence_count: int) -> dict[str, Any]:
    """Returns the template's variables."""
    rankings, reasons = rank_sentences(runs, sentence_count) if sentence_count else ([], {})
    settings = tables.side_by_side(runs, tables.setting_cells)
    return {
        "version": __version__,
        "runs": runs,
        "progress": tables.side_by_side(runs, tables.progress_cells),
        "scores": tables.side_by_side(runs, tables.score_cells),
        "have_different_dev_sets": len({run.best.dev_set for run in runs} - {""}) > 1,
        "signatures": tables.side_by_side(runs, tables.signature_cells),
        "charts": charts.charts(runs),
        "plot": {"left": charts.LEFT, "right": charts.RIGHT, "bottom": charts.BOTTOM},
        "heads": [head_maps(run) for run in runs],
        "plan": tables.side_by_side(runs, tables.plan_cells),
        "corpora": [tables.corpus_counts(run) for run in runs],
        "training_files": [training_files(run) for run in runs],
        "rankings": rankings,
        "reasons_without_sentences": reasons,
        "settings": settings,
        "differing_settings": {name: cells for name, cells in settings.items() if len(set(cells)) > 1},
    }
