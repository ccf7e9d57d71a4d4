"""What an item's description says of its vectors, so that an item that was never played can be scored.

It gets the vectors that a ridge regression over the other items predicts (Gantner, Drumond, Freudenthaler,
Rendle and Schmidt-Thieme, 2010).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints, Matrix, Table, dense
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.loading.contexts import features_for, kinds_of
from offpolicy.models.encoding.features import Encoder

MOST_COLUMNS, MOST_TRAITS = 1_000, 48
"""Only the commonest columns are regressed on, and only their leading directions are traits."""
PENALTIES = 4.0 ** np.arange(-4, 12)
CAUTION = 1.2
"""On the degrees of freedom: without it, generalised cross-validation overfits a few items."""


def _described(table: Table) -> Vocabulary:
    return Vocabulary(table.column(0).combine_chunks())


@dataclass(frozen=True)
class Catalogue:
    encoder: Encoder
    rows: Matrix
    """Sparse, one for each item and a last for an unknown one. That of an item with no description is zero.
    """

    @staticmethod
    def of(items: Vocabulary, table: Table) -> "Catalogue":
        from scipy import sparse

        encoder = Encoder.fit(features_for(_described(table), table), kinds_of(table), len(table), least=2)
        return Catalogue(encoder, sparse.csr_array((1, encoder.width), dtype=np.float32)).with_rows(
            items, table
        )

    def with_rows(self, items: Vocabulary, table: Table) -> "Catalogue":
        """For these items, of which ours come first. Those that the table lacks keep their descriptions."""
        from scipy import sparse

        given, known = _described(table), self.rows.shape[0] - 1
        encoded = sparse.csr_array(self.encoder.encode(features_for(given, table), len(given)))
        found = np.append(given.find(items.names), -1)
        order = np.where(found >= 0, known + 1 + found, np.arange(len(found)).clip(max=known))
        return Catalogue(self.encoder, sparse.vstack([self.rows, encoded], format="csr")[order])

    @property
    def is_described(self) -> Bools:
        return np.asarray(np.diff(self.rows.indptr) > 0)

    def spectrum(self, among: Bools) -> "Spectrum":
        rows = self.rows[among & self.is_described]
        counts = np.bincount(rows.indices, minlength=rows.shape[1])
        columns = np.sort(np.argsort(-counts, kind="stable")[:MOST_COLUMNS])
        return Spectrum(columns, rows[:, columns].astype(float))

    def traits(self) -> Floats:
        """Each description in a few centred directions, with a mean square length of 1."""
        found = self.spectrum(self.is_described)
        strengths, directions = (part[..., ::-1][..., :MOST_TRAITS] for part in found.eigen)
        kept = strengths > 1e-6 * max(strengths[0], 1)
        directions = directions[:, kept] / np.sqrt(strengths[kept].sum() / found.x.shape[0])
        centred = self.rows[:, found.columns] @ directions - found.mean @ directions
        return np.asarray(centred * self.is_described[:, None], np.float32)


@dataclass(frozen=True)
class Spectrum:
    """Of the commonest columns of some descriptions. The first is the constant."""

    columns: Ints
    x: Matrix

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.x.sum(axis=0) / max(self.x.shape[0], 1))

    @cached_property
    def eigen(self) -> tuple[Floats, Floats]:
        scatter = dense(self.x.T @ self.x) - self.x.shape[0] * np.outer(self.mean, self.mean)
        strengths, directions = np.linalg.eigh(scatter)
        return strengths.clip(min=0), directions

    def regress(self, y: Floats) -> Floats:
        """Ridge weights, with each column's penalty chosen by generalised cross-validation."""
        (strengths, directions), size = self.eigen, len(y)
        centre = y.sum(axis=0, dtype=float) / max(size, 1)
        y = y - centre
        along, inverse = directions.T @ (self.x.T @ y), 1 / (strengths + PENALTIES[:, None])
        errors = np.einsum("nk,nk->k", y, y) - (inverse * (2 - strengths * inverse)) @ along**2
        spare = (size - CAUTION * (1 + inverse @ strengths)).clip(min=1e-9)
        best = ((errors.clip(min=0) + 1e-12) / spare[:, None] ** 2)[::-1].argmin(axis=0)
        weights = directions @ (along * inverse[::-1][best].T)
        weights[0] += centre - self.mean @ weights
        return np.asarray(weights, np.float32)


@dataclass(frozen=True)
class Descriptions:
    catalogue: Catalogue
    met: Bools
    """The items whose rows were learned. The others' follow from their descriptions alone."""
    columns: Ints
    maps: Mapping[str, Floats]
    """From those columns of a description to a row of each table, by its name."""

    @staticmethod
    def fit(catalogue: Catalogue, met: Bools, tables: Mapping[str, Floats]) -> "Descriptions":
        spectrum, taught = catalogue.spectrum(met), met & catalogue.is_described
        maps = {name: spectrum.regress(one.reshape(len(one), -1)[taught]) for name, one in tables.items()}
        return Descriptions(catalogue, met, spectrum.columns, maps)

    def redescribed(
        self, catalogue: Catalogue, tables: Mapping[str, Floats]
    ) -> tuple["Descriptions", dict[str, Floats]]:
        """The tables with a row for each of its items. A learned row moves with its description."""
        order = np.arange(catalogue.rows.shape[0]).clip(max=len(self.met) - 1)
        met, was_described = self.met[order], self.catalogue.is_described[order]
        fresh, moved = np.flatnonzero(catalogue.is_described & ~met), np.flatnonzero(met & was_described)
        whole = catalogue.rows[fresh][:, self.columns]
        change = (catalogue.rows[moved] - self.catalogue.rows[moved])[:, self.columns]
        changed = np.diff(change.indptr) > 0
        grown: dict[int, Floats] = {}
        for name, table in tables.items():
            if id(table) not in grown:  # one array may go by two names
                rows = table.reshape(len(table), -1)[order]
                rows[fresh] = whole @ self.maps[name]
                rows[moved[changed]] += change[changed] @ self.maps[name]
                grown[id(table)] = rows.reshape(len(order), *table.shape[1:])
        return Descriptions(catalogue, met, self.columns, self.maps), {
            name: grown[id(table)] for name, table in tables.items()
        }

    def record(self) -> dict[str, Any]:
        rows = self.catalogue.rows
        return {
            "features": self.catalogue.encoder.record(),
            "table": {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr},
            "met": self.met.astype(np.uint8),
            "columns": self.columns,
            "maps": dict(self.maps),
        }

    @staticmethod
    def restore(record: Mapping[str, Any], tables: Mapping[str, Floats]) -> "Descriptions":
        from scipy import sparse

        encoder, table, met = Encoder.restore(record["features"]), record["table"], record["met"].astype(bool)
        rows = sparse.csr_array((table["data"], table["indices"], table["indptr"]), (len(met), encoder.width))
        rows.check_format()
        columns, maps = np.arange(encoder.width)[record["columns"]], record["maps"]
        if any(
            met.shape != (len(one),) or maps[name].shape != (*columns.shape, one[0].size)
            for name, one in tables.items()
        ):
            raise ValueError("its parts do not fit together")
        return Descriptions(Catalogue(encoder, rows), met, columns, maps)
