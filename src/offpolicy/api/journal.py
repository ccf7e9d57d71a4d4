"""A journal with every logger's probability for every row, which its stored policies allow."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from offpolicy.data import cells
from offpolicy.data.contexts import contexts_of
from offpolicy.data.inspector import Inspector
from offpolicy.data.journal import Journal
from offpolicy.data.sources.base import Batch
from offpolicy.data.sources.files import File
from offpolicy.policies import file as policy_file
from offpolicy.policies.rule import Rule


class ReplayedJournal(Journal):
    def __init__(self, file: File) -> None:
        super().__init__(file.path, file.name)
        self.replays = {
            f"propensity_{served.name}": served for served in self.loggers if len(self.loggers) > 1
        }
        if any(rule.label_sets != self.label_sets for rule in self.rules.values()):
            self.replays = {}
        self.columns += self.replays

    @cached_property
    def rules(self) -> dict[str, Rule]:
        with self.connect() as connection:
            stored = {
                column: connection.execute(
                    "SELECT policy FROM loggers WHERE number = ?", [served.number]
                ).fetchone()[0]
                for column, served in self.replays.items()
            }
        return {
            column: policy_file.read(io.BytesIO(data), f"{self.name}: {column}").rule
            for column, data in stored.items()
        }

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        asked = [column for column in columns if column in self.replays]
        for batch in super().batches(self.columns if asked else columns):
            chances = {}
            for column in asked:
                # A feature that a row lacks, because it is older than this policy, counts as an empty cell.
                rule, taken = self.rules[column], batch.columns["action"]
                contexts = contexts_of(Inspector(self, batch), rule.schema, self.find("eligible"), 0)
                action = cells.sets(taken) if rule.label_sets else cells.ids(taken)
                chances[column] = pa.array(
                    rule.explored(contexts, action, self.replays[column].explore).clip(max=1)
                )
            yield replace(batch, columns={**batch.columns, **chances})
