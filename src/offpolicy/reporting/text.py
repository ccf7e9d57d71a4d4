"""A summary for a terminal."""

import io
from collections.abc import Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from offpolicy.data.notices import Notice, printable
from offpolicy.reporting.summary import Grid, Sentence, Summary

COLOURS = {"better": "green", "worse": "red", "inconclusive": "yellow", "unsupported": "magenta"}
DECISION_COLOURS = {"ship": "green", "do-not-ship": "red", "keep-testing": "yellow", "untested": "default"}


def table(grid: Grid) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, side in zip(grid.header, grid.align, strict=True):
        made.add_column(Text(title), justify="left" if side == "l" else "right", overflow="fold")
    for number, row in enumerate(grid.rows):
        cells = [Text(printable(cell)) for cell in row]
        cells[-1].stylize(COLOURS.get(row[-1], ""))
        made.add_row(*cells, style="bold" if number == grid.marked else None)
    return made


def renderables(summary: Summary) -> Iterator[RenderableType]:
    for number, part in enumerate(summary.parts):
        if number:
            yield ""
        if isinstance(part, Grid):
            yield table(part)
        else:
            yield Text(printable(part.text), style=_style(part))


def _style(sentence: Sentence) -> str:
    careful = sentence.tone == "caution" and sentence.verdict in (None, "ship")
    colour = "yellow" if careful else DECISION_COLOURS.get(sentence.verdict or "", "")
    return f"bold {colour}" if sentence.verdict else colour


def warning(notice: Notice) -> Text:
    return Text.assemble((f"warning ({notice.code}): ", "yellow"), printable(notice.message))


def as_text(summary: Summary) -> str:
    written = io.StringIO()
    console = Console(file=written, width=100, color_system=None, force_jupyter=False)
    for part in (*renderables(summary), *([""] if summary.warnings else []), *map(warning, summary.warnings)):
        console.print(part)
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())
