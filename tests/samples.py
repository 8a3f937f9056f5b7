"""Small inputs made in the tests, and plain ways to read outputs back."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from rank_pool import make_job

from rec_dist.core.ranks import Ranks
from rec_dist.core.schema import SPLITS, WEIGHT, Field, Schema, Split
from rec_dist.core.storage import locate
from rec_dist.data.shards import write_shard
from rec_dist.engine.checkpoints import load_checkpoint
from rec_dist.engine.learner import Learner
from rec_dist.engine.network import Network
from rec_dist.engine.runs import Run

FIELDS = (
    Field(name="price", kind="vector", size=1, missing="as_zero"),
    Field(name="age", kind="raw", missing="as_zero"),
    Field(name="few", kind="category", size=3, hashed=True),
    Field(name="some", kind="category", size=11, hashed=True, missing="zero_vector"),
    Field(name="site.id", kind="category", size=40, hashed=True),
    Field(name="serial", kind="category", size=20_000, hashed=True),
)
LISTS = (
    Field(name="tags", kind="category", size=9, hashed=True, multi=True),
    *FIELDS[:4],
    Field(name="item", kind="category", size=30, hashed=True),
    Field(name="serial", kind="category", size=2000, hashed=True),
    Field(name="seen", kind="category", size=30, hashed=True, multi=True, shares="item"),
    Field(name="rival", kind="category", size=30, hashed=True, shares="item"),
)
VALUED = tuple(Field(name=str(n), kind="category", size=12, hashed=True, multi=True, valued=True) for n in range(3))


def random_columns(fields, total, weighted):
    rng = np.random.default_rng(0)
    columns = {"label": rng.integers(0, 2, total, np.int32)}
    if weighted:
        columns[WEIGHT] = rng.choice(np.float32([0, 0.5, 1, 3]), total, p=[0.1, 0.3, 0.3, 0.3])
    for field in fields:
        columns[field.name] = rng.integers(0, field.size, total, np.int32) if field.has_ids else rng.random(total, "f")
        if field.multi:
            lists = [rng.integers(1, field.size, length).tolist() for length in rng.integers(0, 4, total)]
            columns[field.name] = pa.array(lists, pa.list_(pa.int32()))
        if field.valued:
            columns[field.values_column] = pa.array([rng.random(len(ids)) for ids in lists], pa.list_(pa.float32()))
    if "serial" in columns:
        columns["serial"] = np.arange(1, total + 1, dtype=np.int32)
    return columns


def write_data(folder, shard_rows, group_rows=64, fields=FIELDS, weighted=False, **given):
    """Prepared training rows, random but for the `given` columns. `serial` numbers them from 1."""
    columns = random_columns(fields, sum(shard_rows), weighted) | given
    folder.mkdir(exist_ok=True)
    shards, start = [], 0
    for rows in shard_rows:
        cuts = [(at, min(at + group_rows, start + rows)) for at in range(start, start + rows, group_rows)]
        groups = [{name: column[a:b] for name, column in columns.items()} for a, b in cuts]
        shards.append(write_shard(folder, f"train/{len(shards)}.parquet", fields, groups, weighted))
        start += rows
    splits = dict.fromkeys(SPLITS, Split(clicks=0, group_rows=group_rows, shards=()))
    splits["train"] = Split(clicks=int(columns["label"].sum()), group_rows=group_rows, shards=tuple(shards))
    Schema(fields=fields, splits=splits, weighted=weighted).save(folder)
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


def initial_weights(job):
    network = Network(job, Ranks())
    network.embeddings.initialise(0)
    return weights_of(network)


def stored_state(folder):
    """All weights and optimizer state in a run's latest checkpoint."""
    run = Run.open(locate(folder))
    job = make_job(run.find_data(None), run.file.recipe.choice, **run.file.recipe.portable_values)
    learner = Learner(run.with_forest(job), Ranks())
    load_checkpoint(run.folder, run.state.step, learner.network, learner.optimizers)
    state = weights_of(learner.network)
    for shard in learner.network.embeddings.shards():
        state |= {f"{key}/{shard.table}": value for key, value in shard.states.items()}
    for name, parameter in learner.network.parameters().items():
        for phase, optimizer in learner.optimizers.items():
            prefix = f"{phase}/" * (len(learner.optimizers) > 1)
            state |= {f"{prefix}{key}/{name}": torch.clone(value) for key, value in optimizer.state[parameter].items()}
    return state
