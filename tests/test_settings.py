"""No setting is silently ignored: each changes the weights, or is refused."""

import shutil
from functools import cache

import pytest
from samples import LISTS, stored_state, write_data

from rec_dist import UserError, train
from rec_dist.core.schema import Schema
from rec_dist.embeddings.placement import TableSettings
from rec_dist.engine.checkpoint_settings import CheckpointSettings
from rec_dist.engine.settings import TrainSettings
from rec_dist.engine.worker_settings import WorkerSettings
from rec_dist.models import MODELS

CHANGES = {
    "seed": 1, "epochs": 3, "max_steps": 5, "batch_size": 64, "optimizer": "adagrad", "learning_rate": 0.01,
    "epsilon": 1, "table_optimizer": "adam", "table_learning_rate": 0.1, "table_accumulator": 0,
    "table_l2": 0.1, "clip_norm": 0.01, "l2": 0.1, "negative_rate": 0.5, "pooling": "mean", "max_history": 2,
    "precision": "bf16",
    "learning_rate_drop": 0.1, "validations_per_epoch": 2, "patience": 1,
    "dim": 3, "init_std": 0.1, "hidden": [5, 5], "activation": "tanh", "dropout": 0.5, "batch_norm": True,
    "linear": True, "pair_buckets": 50, "normalise": False, "bi_dropout": 0.5, "cross_layers": 1,
    "structure": "stacked", "cross": "low_rank", "rank": 2, "experts": 2, "cin": [2], "fm_term": True,
    "attention_layers": 1, "heads": 1, "head_dim": 4, "scale_scores": True, "rectify_projections": True,
    "layer_norm": True, "trees": 2, "leaves": 2, "tree_learning_rate": 1, "tree_rows": 200, "keep_fields": True,
}  # fmt: skip
# `monitor` picks among checkpoints (test_training), and the others must not change the weights (test_worker_count).
ELSEWHERE = {*CheckpointSettings.model_fields, *TableSettings.model_fields, "monitor", "device"}
ELSEWHERE |= {"freeze"}  # in test_warm_starts.py
ELSEWHERE |= WorkerSettings.model_fields.keys()  # test_cluster
SMALL = {"hidden": [8], "dim": 6, "cin": [3], "head_dim": 3, "pair_buckets": 1000, "trees": 4}
BASE = {"epochs": 2, "batch_size": 32, "validations_per_epoch": 6, "patience": 99, "table_learning_rate": 1}
CTR = [name for name in MODELS if name not in ("din", "dien", "comirec-sa", "comirec-dr", "kgat", "bpr-mf")]
CASES = [(model, {}, name) for model in CTR for name in MODELS[model].settings_type.model_fields]
for model, base in [
    ("deepfm", {}),
    ("ffm", {}),
    ("gbdt-lr", {}),
    ("fm", {"table_optimizer": "adam", "optimizer": "sgd"}),
    ("fm", {"table_optimizer": "sgd", "optimizer": "sgd"}),
    ("fm", {"table_optimizer": "dense", "table_learning_rate": None, "learning_rate": 0.3}),
]:
    CASES += [
        (model, base, name)
        for name in TrainSettings.model_fields
        if name not in ELSEWHERE and CHANGES[name] != base.get(name)
    ]
CASES += [("dcnv2", {"cross": "mixture"}, name) for name in ("rank", "experts")]
CASES += [("nfm", {"hidden": []}, name) for name in ("dropout", "batch_norm")]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data = write_data(tmp_path_factory.mktemp("data"), [400], fields=[f for f in LISTS if f.kind != "raw"])
    valid = write_data(tmp_path_factory.mktemp("valid"), [90], fields=Schema.load(data).fields)
    shutil.copy(valid / "train/0.parquet", data / "valid.parquet")
    schema, split = Schema.load(data), Schema.load(valid).splits["train"]
    split = split.model_copy(update={"shards": (split.shards[0].model_copy(update={"path": "valid.parquet"}),)})
    schema.model_copy(update={"splits": schema.splits | {"valid": split}}).save(data)

    @cache
    def weights(model, settings):
        run = tmp_path_factory.mktemp("run")
        train(data, model, run, **dict(settings))
        return {name: tensor.tolist() for name, tensor in stored_state(run).items()}

    return lambda model, values: weights(
        model, tuple((k, tuple(v) if type(v) is list else v) for k, v in values.items())
    )


@pytest.mark.parametrize(("model", "base", "name"), CASES, ids=str)
def test_each_setting_changes_the_weights_or_is_refused(trained, model, base, name):
    own = MODELS[model].settings_type.model_fields
    base = {key: value for key, value in SMALL.items() if key in own and own[key].default != ()} | BASE | base
    before = trained(model, base)
    try:
        outcome = "changed" if trained(model, base | {name: CHANGES[name]}) != before else "ignored"
    except UserError as error:
        outcome = str(error)
    assert outcome == "changed" or "has no effect" in outcome
