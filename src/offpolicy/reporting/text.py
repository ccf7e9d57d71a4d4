"""Show a summary in a terminal, or as plain text."""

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
TONE_STYLES = {"heading": "bold underline", "next": "bold", "note": "dim"}


def table(grid: Grid) -> Table:
    """Turn a grid into a Rich table. A verdict in its last column gets its colour."""
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, side in zip(grid.header, grid.align, strict=True):
        rich_table.add_column(Text(title), justify="left" if side == "l" else "right", overflow="fold")
    for number, row in enumerate(grid.rows):
        cells = [Text(printable(cell)) for cell in row]
        cells[-1].stylize(COLOURS.get(row[-1], ""))
        rich_table.add_row(*cells, style="bold" if number == grid.marked else None)
    return rich_table


def renderables(summary: Summary) -> Iterator[RenderableType]:
    """Yield the summary's parts for Rich to print, with an empty line between them."""
    for number, part in enumerate(summary.parts):
        if number:
            yield ""
        if isinstance(part, Grid):
            yield table(part)
        else:
            yield Text(printable(part.text), style=_style(part))


def _style(sentence: Sentence) -> str:
    """Return the Rich style of a sentence. A decision to ship that has caveats is yellow, not green."""
    if sentence.tone in TONE_STYLES:
        return TONE_STYLES[sentence.tone]
    needs_care = sentence.tone == "caution" and sentence.verdict in (None, "ship")
    colour = "yellow" if needs_care else DECISION_COLOURS.get(sentence.verdict or "", "")
    return f"bold {colour}" if sentence.verdict else colour


def warning(notice: Notice) -> Text:
    """Format a warning with its code."""
    return Text.assemble((f"warning ({notice.code}): ", "yellow"), printable(notice.message))


def as_text(summary: Summary) -> str:
    """Return a summary and its warnings as plain text, 100 letters wide."""
    written = io.StringIO()
    console = Console(file=written, width=100, color_system=None, force_jupyter=False)
    for part in renderables(summary):
        console.print(part)
    if summary.warnings:
        console.print()
    for notice in summary.warnings:
        console.print(warning(notice))
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())
