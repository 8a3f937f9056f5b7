"""A worker's weights before the first step: drawn, then taken from any earlier run, then from any given vectors."""

from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from rec_dist.core.errors import UserError
from rec_dist.core.storage import Location, open_input
from rec_dist.embeddings.base import Embeddings
from rec_dist.engine.checkpoints import TrainingState, parent_checkpoint
from rec_dist.engine.learner import Learner
from rec_dist.engine.lineage import Start
from rec_dist.engine.row_maps import RowMap
from rec_dist.engine.tensor_files import load_tables, stored_dense, stored_optimizers
from rec_dist.engine.together import together

_OF_THE_GRAPH = "edge_weights"


def initialise(learner: Learner) -> TrainingState:
    network, job = learner.network, learner.network.job
    network.embeddings.initialise(job.recipe.train.seed)
    steps = together(network.ranks, partial(_carry_over, job.start, learner))[0] if job.start else 0
    if job.vectors:
        together(network.ranks, partial(_load_vectors, job.vectors, network.embeddings))
    if job.start and network.task.refreshes:
        network.task.refresh(network.embeddings)
    return TrainingState(inherited_steps=steps)


def _carry_over(start: Start, learner: Learner) -> int:
    """Return the number of steps that the tables' optimizer state stems from."""
    network, ratio = learner.network, start.gradient_ratio
    with parent_checkpoint(start.folder, start.parent) as (folder, files, state):
        factors = {"accumulators": ratio**2, "momenta": ratio}
        load_tables(folder, files, network.embeddings, start.keeps_table_states, start.tables, factors)
        weights = stored_dense(folder, files)
        states = list(stored_optimizers(folder, files)) if start.keeps_dense_states else []
    fresh, parameters, maps = network.task.state_dict(), network.parameters(), _dense_maps(start, state, learner)
    for name in (weights.keys() ^ fresh.keys()) - {_OF_THE_GRAPH}:
        raise UserError(f"--init {start.folder}: only one of its model and this one has the weight {name}")
    for name in fresh.keys() - {_OF_THE_GRAPH}:
        if name not in maps and weights[name].shape != fresh[name].shape:
            shapes = f"{list(weights[name].shape)}, and here {list(fresh[name].shape)}"
            raise UserError(f"--init {start.folder}: the weight {name} has the shape {shapes}: keep the run's settings")
        fresh[name] = _moved(weights[name], fresh[name].clone(), maps.get(name))
    network.task.load_state_dict(fresh)
    for phase, key, name, stored in states:
        if (parameter := parameters.get(name)) is not None:
            value = _moved(stored, torch.zeros_like(parameter), maps.get(name) if stored.ndim else None)
            learner.optimizers[phase].state[parameter][key] = value
    learner.freezer.stop_momenta(learner.optimizers.values())
    return state.inherited_steps + state.step if start.keeps_table_states else 0


def _dense_maps(start: Start, state: TrainingState, learner: Learner) -> dict[str, RowMap]:
    """For the dense parameters that have a row for each relation, or are the tables themselves."""
    network, earlier = learner.network, state.layout.tables
    sizes = network.embeddings.tables.sizes
    tables = RowMap.stacked(
        [start.tables[table] for table in sizes],
        list(accumulate((table.rows for table in earlier), initial=0)),
        list(accumulate(sizes.values(), initial=0)),
    )
    relations = {name: start.relations for name in network.parameters() if start.relations and ".transr." in name}
    return dict.fromkeys(network.embeddings.parameters(), tables) | relations


def _moved(stored: Tensor, fresh: Tensor, rows: RowMap | None) -> Tensor:
    if rows is None:
        return stored.to(fresh.device, copy=True)
    sources, targets = rows.overlap(0, len(stored), 0, len(fresh))
    fresh[targets] = stored[sources].to(fresh.device)
    return fresh


def _load_vectors(path: Location, embeddings: Embeddings) -> None:
    """Each row group is of one table."""
    shards = embeddings.shards()
    with open_input(path) as source:
        file = pq.ParquetFile(source, page_checksum_verification=True)
        for group in map(file.read_row_group, range(file.num_row_groups)):
            rows, numbers = group["row"].to_numpy(), group["vector"].combine_chunks().flatten().to_numpy()
            for shard in (shard for shard in shards if shard.table == group["table"][0].as_py()):
                (count, width), first = shard.values.shape, shard.first_column
                own = np.flatnonzero((shard.first_row <= rows) & (rows < shard.first_row + count))
                vectors = torch.from_numpy(numbers.reshape(len(rows), -1)[own, first : first + width])
                shard.values[rows[own] - shard.first_row, : vectors.shape[1]] = vectors.to(shard.values)
