"""An export as a `Scorer`."""

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location, copy_file
from rec_dist.data.entries import as_lists
from rec_dist.data.histories import load_categories
from rec_dist.data.scorers import Floats, Found, Scorer
from rec_dist.data.shards import Columns, blank_row
from rec_dist.exports.feeding import Feeder
from rec_dist.exports.graph import Graph
from rec_dist.exports.manifest import GRAPH, WEIGHTS, Manifest, checksum
from rec_dist.exports.search import search
from rec_dist.exports.weights import VECTORS, map_tables, restored_vectors
from rec_dist.transforms import transform_for
from rec_dist.transforms.behaviours import latest
from rec_dist.transforms.leaves import Forest


def open_export(folder: Location) -> Scorer:
    return ExportScorer(folder)


class ExportScorer:
    """It reads or maps its files at once, as the next export may replace the folder while this one serves."""

    def __init__(self, folder: Location) -> None:
        self._manifest = manifest = Manifest.load(folder)
        self.folder, self.schema, self.model = folder.resolve(), Schema.load(folder), manifest.model
        local = self._on_disk([WEIGHTS, GRAPH] if manifest.inputs else [WEIGHTS])
        self._tables = map_tables(local / WEIGHTS)
        self._categories: NDArray[np.int32] | None = None
        if not manifest.inputs:
            return
        if self.schema.for_retrieval:
            if self.schema.sequences and self.schema.sequences.category:
                self._categories = load_categories(folder, self.schema)
            self._graph = Graph(local / GRAPH, Feeder(manifest.inputs, self.schema, "sum"))
            return
        derivation = manifest.derivation
        forest = Forest.load(folder) if derivation.leaves else None
        transform = transform_for(self.schema, derivation, self.folder, forest)
        if self.schema.sequences:
            transform(blank_row(self.schema))  # which reads the items' categories
        feed = Feeder(manifest.inputs, transform.schema, derivation.pooling)
        self._graph = Graph(local / GRAPH, lambda columns: feed(transform(columns)))

    def logits(self, columns: Columns) -> Floats:
        return self._graph(columns)

    def vectors(self, table: str, ids: NDArray[np.int32]) -> Floats:
        if VECTORS not in self._tables or table not in self._manifest.tables:
            return np.zeros((len(ids), 0), np.float32)
        return restored_vectors(self._tables, self._manifest.tables[table].first + ids.astype(np.int64))

    def interests(self, histories: pa.Array) -> Floats:
        return self._graph({"history": as_lists(*latest(histories, self._manifest.derivation.max_history))})

    def search(self, queries: Floats, top: int, seen: pa.Array | None, diversity: float | None) -> Found:
        diversity = self._manifest.diversity if diversity is None else diversity
        if not diversity or self._categories is None:
            return search(self._items, queries, top, seen)
        return search(self._items, queries, top, seen, diversity, self._categories)

    @cached_property
    def _items(self) -> Floats:
        """Without the rows for a missing and an unseen id."""
        rows = self._manifest.tables[self.schema.fields[0].table]
        return restored_vectors(self._tables, slice(rows.first + 1, rows.first + rows.count - 1))

    def _on_disk(self, names: list[str]) -> Path:
        """A folder in which these files are sound, and can be mapped."""
        if isinstance(self.folder, Path):
            local = self.folder
        else:
            self._scratch = TemporaryDirectory(prefix="rec-dist-")  # lasts as long as this does
            local = Path(self._scratch.name)
            for name in names:
                copy_file(self.folder / name, local / name)
        for name in names:
            if checksum(local / name) != self._manifest.crc32.get(name):
                raise UserError(f"{self.folder / name} is damaged: its checksum is not the one in {Manifest.file_name}")
        return local
