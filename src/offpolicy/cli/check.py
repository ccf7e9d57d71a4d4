"""`offpolicy check`."""

from offpolicy.cli.options import Json, LogPaths, Reading, Seed, ThreadCount, reads_a_log


@reads_a_log
def check(
    logs: LogPaths, reading: Reading, json: Json = False, seed: Seed = 0, threads: ThreadCount = None
) -> None:
    """Say what a log holds, and what in it will mislead."""
    from offpolicy.api import checking
    from offpolicy.cli import terminal

    log = reading.read(logs, threads)
    with terminal.working("Checking"):
        result = checking.check(log, seed=seed)
    terminal.show(result, json)
