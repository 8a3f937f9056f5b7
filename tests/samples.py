"""Small inputs made in the tests, and plain ways to read outputs back."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from rank_pool import make_job

from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import SPLITS, Field, Schema, Split
from rec_dist.data.shards import write_shard
from rec_dist.engine.checkpoints import load_checkpoint
from rec_dist.engine.learner import Learner
from rec_dist.engine.runs import Run

FIELDS = (
    Field(name="price", kind="vector", size=1, missing="as_zero"),
    Field(name="age", kind="raw", missing="as_zero"),
    Field(name="few", kind="category", size=3, hashed=True),
    Field(name="some", kind="category", size=11, hashed=True, missing="zero_vector"),
    Field(name="site.id", kind="category", size=40, hashed=True),
    Field(name="serial", kind="category", size=20_000, hashed=True),
)


def write_data(folder, shard_rows, group_rows=64):
    """Prepared training rows with every kind of field. `serial` numbers them from 1."""
    rng = np.random.default_rng(0)
    total = sum(shard_rows)
    columns = {"label": rng.integers(0, 2, total, np.int32)}
    for field in FIELDS:
        columns[field.name] = rng.integers(0, field.size, total, np.int32) if field.has_ids else rng.random(total, "f")
    columns["serial"] = np.arange(1, total + 1, dtype=np.int32)
    folder.mkdir(exist_ok=True)
    shards, start = [], 0
    for rows in shard_rows:
        cuts = [(at, min(at + group_rows, start + rows)) for at in range(start, start + rows, group_rows)]
        groups = [{name: column[a:b] for name, column in columns.items()} for a, b in cuts]
        shards.append(write_shard(folder, f"train/{len(shards)}.parquet", FIELDS, groups))
        start += rows
    splits = dict.fromkeys(SPLITS, Split(clicks=0, group_rows=group_rows, shards=()))
    splits["train"] = Split(clicks=int(columns["label"].sum()), group_rows=group_rows, shards=tuple(shards))
    Schema(fields=FIELDS, splits=splits).save(folder)
    return folder


def line(label=0, **cells):
    """A raw Criteo line, empty but for `cells`."""
    names = [f"I{n}" for n in range(1, 14)] + [f"C{n}" for n in range(1, 27)]
    return "\t".join([str(label), *(str(cells.get(name, "")) for name in names)]) + "\n"


def read_split(data, split):
    return pa.concat_tables(pq.read_table(path) for path in sorted((data / split).glob("*.parquet")))


def vocabulary(data, name):
    return pq.read_table(data / "vocabularies" / f"{name}.parquet")["value"].to_pylist()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights_of(network):
    tables = {f"table/{shard.table}": shard.values for shard in network.embeddings.shards()}
    return {name: tensor.clone() for name, tensor in (network.task.state_dict() | tables).items()}


def stored_state(folder):
    """All weights and optimizer state in a run's latest checkpoint."""
    run = Run.open(folder)
    learner = Learner(make_job(run.file.data, run.file.recipe.model, **run.file.recipe.portable_values), Ranks())
    load_checkpoint(folder, run.state.step, learner.network, learner.optimizer)
    state = weights_of(learner.network)
    for shard in learner.network.embeddings.shards():
        if shard.accumulators is not None:
            state[f"accumulators/{shard.table}"] = shard.accumulators
    for name, parameter in learner.network.task.named_parameters():
        state |= {f"{key}/{name}": torch.clone(value) for key, value in learner.optimizer.state[parameter].items()}
    return state
