"""Predict an item's vectors from its description, so that an item that was never played can be scored.

It gets the vectors that a ridge regression over the other items predicts (Gantner, Drumond, Freudenthaler,
Rendle and Schmidt-Thieme, 2010).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from offpolicy.data.arrays import Bools, Floats, Ints, Matrix, Table, dense, is_sparse
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.loading.contexts import features_for, kinds_of
from offpolicy.models.encoding.action_features import EncodedActions, actions_in
from offpolicy.models.encoding.features import Encoder
from offpolicy.models.scoring.records import Record, require_consistent

MOST_COLUMNS = 1_000
"""How many of the commonest columns of the descriptions are regressed on."""
MOST_TRAITS = 48
"""How many principal components of the descriptions `Catalogue.traits` keeps."""
PENALTIES = 4.0 ** np.arange(-4, 12)
"""The ridge penalties to choose from."""
FREEDOM_FACTOR = 1.2
"""The factor on the degrees of freedom. Without it, generalised cross-validation overfits a few items."""


class Catalogue(EncodedActions):
    """The encoded descriptions of items: a sparse row for each, and a last for an unknown item.

    The row of an item with no description is zero.
    """

    spare_rows = 1

    @staticmethod
    def of(items: Vocabulary, table: Table) -> "Catalogue":
        """Fit an encoder on a table of action features, and encode these items with it."""
        encoder = Encoder.fit(features_for(actions_in(table), table), kinds_of(table), len(table), least=2)
        unknown_item = scipy.sparse.csr_array((1, encoder.width), dtype=np.float32)
        return Catalogue(encoder, unknown_item).updated(items, table)

    @property
    def is_described(self) -> Bools:
        """A mark on each item that has a description."""
        return np.asarray(np.diff(self.rows.indptr) > 0)

    def principal_components(self, among: Bools) -> "PrincipalComponents":
        """Decompose the commonest columns of the descriptions of the marked items."""
        rows = self.rows[among & self.is_described]
        counts = np.bincount(rows.indices, minlength=rows.shape[1])
        columns = np.sort(np.argsort(-counts, kind="stable")[:MOST_COLUMNS])
        return PrincipalComponents(columns, rows[:, columns].astype(float))

    def traits(self) -> Floats:
        """Return each item's leading principal components, with shape (items + 1, traits).

        They are centred and scaled to a mean square length of 1. Those of an undescribed item are zero.
        """
        components = self.principal_components(self.is_described)
        eigenvalues, directions = components.eigen
        eigenvalues = eigenvalues[::-1][:MOST_TRAITS]
        directions = directions[:, ::-1][:, :MOST_TRAITS]
        kept = eigenvalues > 1e-6 * max(eigenvalues[0], 1)
        directions = directions[:, kept] / np.sqrt(eigenvalues[kept].sum() / components.x.shape[0])
        centred = self.rows[:, components.columns] @ directions - components.mean @ directions
        return np.asarray(centred * self.is_described[:, None], np.float32)


@dataclass(frozen=True)
class PrincipalComponents:
    """The eigendecomposition of some descriptions, with which ridge regression is cheap at any penalty.

    Attributes:
        columns: The columns of the catalogue that were kept. The first is the constant.
        x: Those columns of the descriptions, with shape (items, columns).
    """

    columns: Ints
    x: Matrix

    @cached_property
    def mean(self) -> Floats:
        """The mean of each column."""
        return np.asarray(self.x.sum(axis=0) / max(self.x.shape[0], 1))

    @cached_property
    def eigen(self) -> tuple[Floats, Floats]:
        """The eigenvalues of the centred scatter matrix in ascending order, and its eigenvectors."""
        scatter = dense(self.x.T @ self.x) - self.x.shape[0] * np.outer(self.mean, self.mean)
        eigenvalues, directions = np.linalg.eigh(scatter)
        return eigenvalues.clip(min=0), directions

    def regress(self, y: Floats) -> Floats:
        """Return the ridge weights from `x` to each column of `y`, with shape (columns, columns of y).

        Each column of `y` gets the penalty with the least generalised cross-validation error, and the
        strongest of those that tie. The intercept is the weight on the constant.
        """
        eigenvalues, directions = self.eigen
        items = len(y)
        centre = y.sum(axis=0, dtype=float) / max(items, 1)
        y = y - centre
        projected = directions.T @ (self.x.T @ y)
        inverse = 1 / (eigenvalues + PENALTIES[:, None])  # penalties × components
        squared_errors = np.einsum("nk,nk->k", y, y) - (inverse * (2 - eigenvalues * inverse)) @ projected**2
        residual_freedom = (items - FREEDOM_FACTOR * (1 + inverse @ eigenvalues)).clip(min=1e-9)
        validation_errors = (squared_errors.clip(min=0) + 1e-12) / residual_freedom[:, None] ** 2
        best_from_end = validation_errors[::-1].argmin(axis=0)
        weights = directions @ (projected * inverse[::-1][best_from_end].T)
        weights[0] += centre - self.mean @ weights
        return np.asarray(weights, np.float32)


@dataclass(frozen=True)
class Descriptions:
    """The linear maps from an item's description to its row in each of an embedding's tables.

    Attributes:
        catalogue: The descriptions.
        met: A mark on each item whose rows were learned. The others' follow from their descriptions alone.
        columns: The columns of the catalogue that the maps read.
        maps: For each table by name, the weights with shape (columns, numbers in one of its rows).
    """

    catalogue: Catalogue
    met: Bools
    columns: Ints
    maps: Mapping[str, Floats]

    @staticmethod
    def fit(catalogue: Catalogue, met: Bools, tables: Mapping[str, Floats]) -> "Descriptions":
        """Regress each table on the descriptions of the items that were `met` in training."""
        components = catalogue.principal_components(met)
        examples = met & catalogue.is_described
        maps = {
            name: components.regress(table.reshape(len(table), -1)[examples])
            for name, table in tables.items()
        }
        return Descriptions(catalogue, met, components.columns, maps)

    def redescribed(
        self, catalogue: Catalogue, tables: Mapping[str, Floats]
    ) -> tuple["Descriptions", dict[str, Floats]]:
        """Move to a newer catalogue, whose first items are the present ones.

        An item that was never met gets the rows that its description predicts. A learned row moves by as
        much as that prediction has changed.

        Returns:
            The descriptions with the new catalogue, and the tables with a row for each of its items.
        """
        old_row = np.arange(catalogue.rows.shape[0]).clip(max=len(self.met) - 1)
        met = self.met[old_row]
        unmet_items = np.flatnonzero(catalogue.is_described & ~met)
        unmet_descriptions = catalogue.rows[unmet_items][:, self.columns]
        learned_items = np.flatnonzero(met & self.catalogue.is_described[old_row])
        changes = (catalogue.rows[learned_items] - self.catalogue.rows[learned_items])[:, self.columns]
        has_changed = np.diff(changes.indptr) > 0

        grown_by_id: dict[int, Floats] = {}
        for name, table in tables.items():
            if id(table) not in grown_by_id:  # one array may go by two names
                rows = table.reshape(len(table), -1)[old_row]
                rows[unmet_items] = unmet_descriptions @ self.maps[name]
                rows[learned_items[has_changed]] += changes[has_changed] @ self.maps[name]
                grown_by_id[id(table)] = rows.reshape(len(old_row), *table.shape[1:])
        grown = {name: grown_by_id[id(table)] for name, table in tables.items()}
        return replace(self, catalogue=catalogue, met=met), grown

    def record(self) -> dict[str, Any]:
        """Return the catalogue and the maps as a policy file holds them."""
        return {
            "features": self.catalogue.encoder.record(),
            "table": self.catalogue.stored_rows(),
            "met": self.met.astype(np.uint8),
            "columns": self.columns,
            "maps": dict(self.maps),
        }

    @staticmethod
    def restore(record: Record, tables: Mapping[str, Floats]) -> "Descriptions":
        """Read the descriptions from a policy file, and check them against the embedding's tables."""
        met = record["met"].astype(bool)
        catalogue = Catalogue.restore(record["features"], record["table"], len(met))
        require_consistent(is_sparse(catalogue.rows))
        columns = np.arange(catalogue.encoder.width)[record["columns"]]  # raises if one is out of range
        maps = record["maps"]
        for name, table in tables.items():
            require_consistent(met.shape == (len(table),))
            require_consistent(maps[name].shape == (*columns.shape, table[0].size))
        return Descriptions(catalogue, met, columns, maps)
