"""Writes one self-contained web page about a run, or about several side by side."""

from ..distributed.ranks import Ranks
from ..settings.sources import parse_flags
from ..task.report.page import ReportFlags, write_report
from .output import report


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt report`."""
    flags = ReportFlags(**parse_flags(ReportFlags, argv, "report", __doc__))
    write_report(flags)
    report(f"Wrote {flags.output_path}; open it in a browser", flags.output_path)
