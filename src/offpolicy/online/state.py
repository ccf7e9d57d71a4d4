"""What a loop keeps in its journal: its settings, its progress, and which version serves what share."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from typing import Any

from offpolicy.actions import CHOICE
from offpolicy.data.sources.journal_format import WINDOW, JournalLogger
from offpolicy.errors import require
from offpolicy.online.ledger import Ledger
from offpolicy.online.model.ensemble import Ensemble
from offpolicy.online.store import Store
from offpolicy.online.traffic import Traffic
from offpolicy.policies.archive import read_json, resolve_references, write_record

BASELINE = "baseline"
"""The name under which the baseline is pinned, and under which its file is kept in the table `state`."""
SERVING = "serving"
"""The name of `Serving` in the table `state`."""
LEARNER = "learner"
"""The name of the learner in the table `state`."""
KEPT_MODELS = 100
"""The number of latest versions whose models are kept, so that they can be pinned."""


def packed(record: dict[str, Any]) -> bytes:
    """Return a record of plain values and arrays as bytes."""
    content = io.BytesIO()
    write_record(record, content)
    return content.getvalue()


def unpacked(content: bytes) -> dict[str, Any]:
    """Read what `packed` wrote. Nothing is unpickled, and a number that is not finite is refused."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return dict(resolve_references(read_json(archive, "The loop's model"), archive))


@dataclass(frozen=True)
class Settings:
    """How a loop was set up. It goes on so until it is told otherwise.

    Attributes:
        risk: The share of the baseline's earnings that it may fall behind.
        actions: The actions of a request that lists no eligible ones.
        per_action: The names of the per-action features.
        baseline: The baseline's name, if there is one.
        baseline_digest: What tells that baseline from another of the same name.
        baseline_key: The context's key in which the caller sends the baseline's action, if it does.
    """

    risk: float
    actions: list[str] | None = None
    per_action: list[str] = field(default_factory=list)
    baseline: str | None = None
    baseline_digest: str | None = None
    baseline_key: str | None = None


@dataclass(frozen=True)
class Progress:
    """How far a loop's updates have come.

    Attributes:
        revision: Rises with each change, so that an update can tell that another came between.
        last_decision: The number of the last decision that is in a period.
        last_arrivals: The numbers of the last reward and the last addition that were checked for lateness.
        late: The number of rewards and additions that came after their window had closed.
        ledger: The account against the present baseline.
        ledger_start: The number of the last decision before that baseline was set.
        awaited: The number of decisions since then that are in a period, and not settled.
        awaited_share: The sum of the learner's shares of those.
        has_start: Whether the learner began with a log, which the journal could not give it again.
        fault: Why the latest update could not learn, if it could not.
    """

    revision: int = 0
    last_decision: int = 0
    last_arrivals: tuple[int, int] = (0, 0)
    late: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    ledger_start: int = 0
    awaited: int = 0
    awaited_share: float = 0.0
    has_start: bool = False
    fault: str | None = None


@dataclass(frozen=True)
class Serving:
    """What decides now.

    Attributes:
        latest: The logger of the latest version.
        traffic: The learner's share.
        pinned: The name that is pinned, if any.
        pinned_logger: Its logger.
    """

    latest: int
    traffic: Traffic
    pinned: str | None = None
    pinned_logger: int | None = None

    @staticmethod
    def of(text: str) -> "Serving":
        """Read it from the table `state`."""
        record = json.loads(text)
        return Serving(**record | {"traffic": Traffic(**record["traffic"])})

    @property
    def logger(self) -> int:
        """The logger that decides."""
        return self.pinned_logger or self.latest

    @property
    def traffic_in_force(self) -> Traffic:
        """The learner's share, which is none while the baseline is pinned."""
        return Traffic.steady(0.0) if self.pinned == BASELINE else self.traffic


class LoopState:
    """Reads and writes a loop's part of a journal. Write within a transaction of the store."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @property
    def exists(self) -> bool:
        """Whether a loop has used this journal."""
        return self.store.state(SERVING) is not None

    @property
    def window(self) -> float:
        """The seconds within which a reward counts."""
        return float(self.store.state(WINDOW))

    @property
    def settings(self) -> Settings:
        """The settings."""
        return Settings(**json.loads(self.store.state("settings")))

    @property
    def progress(self) -> Progress:
        """The progress."""
        record = json.loads(self.store.state("progress"))
        return Progress(**record | {"ledger": Ledger.restore(record["ledger"])})

    @property
    def serving(self) -> Serving:
        """What decides now."""
        return Serving.of(self.store.state(SERVING))

    def save(self, *parts: Settings | Progress | Serving) -> None:
        """Write these parts, each under the name of its class."""
        for part in parts:
            self.store.set_state(type(part).__name__.lower(), json.dumps(asdict(part)))

    def logger(self, number: int) -> JournalLogger:
        """Return the logger with this number."""
        query = "SELECT number, name, explore, columns FROM loggers WHERE number = ?"
        return JournalLogger.of(*self.store.connection.execute(query, [number]).fetchone())

    def _add_logger(self, name: str, digest: str = "") -> int:
        number = int(self.store.first_value("SELECT coalesce(max(number), 0) + 1 FROM loggers"))
        actions = self.settings.actions
        logger = JournalLogger(number, name, 0.0, None, CHOICE.name, is_of_loop=True, actions=actions)
        self.store.add_logger(logger, digest)
        return number

    def _is_taken(self, name: str) -> bool:
        return bool(self.store.first_value("SELECT 1 FROM loggers WHERE name IN (?, ?)", name, name.upper()))

    def add_version(self, model: bytes) -> int:
        """Write a new version, drop the oldest model that need not be kept, and return the new logger."""
        serving = self.serving if self.exists else None
        first = int(self.logger(serving.latest).name.removeprefix("v")) + 1 if serving else 1
        name = next(name for name in map("v{}".format, count(first)) if not self._is_taken(name))
        number = self._add_logger(name)
        self.store.connection.execute("INSERT INTO models VALUES (?, ?)", (number, model))
        self.store.connection.execute(
            """DELETE FROM models WHERE logger IS NOT ? AND logger > (SELECT min(logger) FROM models)
                AND logger NOT IN (SELECT logger FROM models ORDER BY logger DESC LIMIT ?)""",
            (serving and serving.pinned_logger, KEPT_MODELS),
        )
        return number

    def kept_versions(self) -> dict[str, int]:
        """Return the logger of each version whose model is kept, by name, the latest first."""
        query = "SELECT name, logger FROM models JOIN loggers ON number = logger ORDER BY logger DESC"
        return dict(self.store.connection.execute(query))

    def ensemble(self, logger: int) -> Ensemble:
        """Read a version's model."""
        model = self.store.first_value("SELECT model FROM models WHERE logger = ?", logger)
        return Ensemble.restore(unpacked(model))

    def pin(self, name: str | None) -> None:
        """Make the baseline or one version decide until further notice, or with None the latest version."""
        with self.store.transaction():
            logger = None if name is None else self._logger_to_pin(name)
            self.save(replace(self.serving, pinned=name, pinned_logger=logger))

    def _logger_to_pin(self, name: str) -> int:
        if name == BASELINE:
            digest = self.settings.baseline_digest
            require(digest, "This loop has no baseline to pin. Pin one of its versions instead.")
            known = self.store.first_value("SELECT number FROM loggers WHERE digest = ?", f"pinned {digest}")
            names = (f"{BASELINE}-{number}" if number > 1 else BASELINE for number in count(1))
            free_name = next(name for name in names if not self._is_taken(name))
            return int(known or self._add_logger(free_name, f"pinned {digest}"))
        kept = self.kept_versions()
        require(
            name in kept,
            f'"{name}" cannot be pinned. Name "{BASELINE}", or one of the latest {KEPT_MODELS} versions, '
            f'such as "{next(iter(kept))}".',
        )
        return kept[name]
