"""The process that updates a served loop, so that learning takes no time from requests and cannot stop them.

It takes the journal, the seed and the file of action features as a JSON list in its argument. For each line
of its input it makes one update, and prints why that failed or else an empty line. It ends with its input, so
it does not outlive the server.
"""

import json
import signal
import sys
from contextlib import closing
from pathlib import Path

from threadpoolctl import threadpool_limits

from offpolicy.api.loop_setup import table_of_action_features
from offpolicy.errors import InputError, command_line
from offpolicy.online.state import LoopState
from offpolicy.online.store import Store
from offpolicy.online.updating import LOCK_TIMEOUT, Update


def update(journal: str, seed: int | None, action_features: str | None) -> str:
    """Make one update, and return what went wrong or else "". A bad file of features does not stop it."""
    fault = ""
    features = None
    try:
        features = table_of_action_features(action_features)
    except InputError as error:
        fault = str(error)
    try:
        with closing(Store(Path(journal), LOCK_TIMEOUT)) as store, store.explained():
            state = LoopState(store)
            Update(state, None, seed).run(features)
            fault = fault or state.progress.fault or ""
    except InputError as error:
        fault = str(error)
    return " ".join(fault.split())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then ends this process
    with command_line(), threadpool_limits(1):
        for _ in sys.stdin:
            print(update(*json.loads(sys.argv[1])), flush=True)
