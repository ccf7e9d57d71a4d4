"""The command `offpolicy check`."""

from offpolicy.cli.flags import command
from offpolicy.cli.shared import Json, LogPaths, read_log
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions


@command(
    "offpolicy check log.csv",
    "offpolicy check mail.csv --action variant --reward visit --propensity 1/3",
    "offpolicy check logs/ --logger model_version --json",
)
def check(logs: LogPaths, reading: ReadingOptions, run: RunOptions, json: Json = False) -> None:
    """Describe a log, and warn of what in it would mislead an evaluation."""
    from offpolicy.api import checking
    from offpolicy.cli import terminal

    log = read_log(logs, reading, run)
    with terminal.working("Checking"):
        result = checking.check(log, seed=run.seed)
    terminal.show(result, json)
