"""The peers' CTR models, which give probabilities, at the sizes of the `criteo` workload."""

import torch
from torch import nn

from peers.batches import batches_of, fields_of, logloss

DIM, HIDDEN, CIN, CROSS_LAYERS = 16, (400, 400, 400), (64, 64, 64), 3
FFM_DIM, PAIR_BUCKETS = 4, 2**22


def build(peer, model, data, settings):
    """The network, its loss of a batch, and the batches."""
    fields, dim, device = fields_of(data), settings.get("dim", DIM), settings["device"]
    sizes, batches = [field["size"] for field in fields], list(batches_of(data, settings["batch_size"], device))
    if peer == "torch-rechub":
        network = rechub(model, fields, dim)
    else:
        network = deepctr(model, sizes, dim, device=device) if peer == "deepctr-torch" else Poly2(sizes)
        stacked = [(torch.stack(list(columns.values())), labels) for columns, labels in batches]
        batches = [(ids.T.contiguous().float() if peer == "deepctr-torch" else ids, labels) for ids, labels in stacked]
    return network, lambda x, labels: logloss(network(x), labels), batches


def deepctr(model, sizes, dim=DIM, **options):
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat

    fields = [SparseFeat(f"F{n}", size, dim) for n, size in enumerate(sizes)]
    deep = {"dnn_hidden_units": HIDDEN}
    kind, settings = {
        "lr": (models.DeepFM, {"dnn_hidden_units": (), "use_fm": False}),
        "fm": (models.DeepFM, {"dnn_hidden_units": ()}),
        "deepfm": (models.DeepFM, deep),
        "nfm": (models.NFM, deep),
        "dcn": (models.DCN, deep | {"cross_num": CROSS_LAYERS}),
        "dcnv2": (models.DCN, deep | {"cross_num": CROSS_LAYERS, "cross_parameterization": "matrix"}),
        "xdeepfm": (
            models.xDeepFM,
            deep | {"cin_layer_size": CIN, "cin_split_half": False, "cin_activation": "linear"},
        ),
        "autoint": (models.AutoInt, {"dnn_hidden_units": (), "att_layer_num": 3, "att_head_num": 2}),
    }[model]
    return kind(fields, [] if model == "lr" else fields, **settings | options)


def without_batch_norm(network):
    """torch-rechub's MLP always has it, and ours does not by default."""
    for module in network.modules():
        for name, child in module.named_children():
            if isinstance(child, nn.BatchNorm1d):
                setattr(module, name, nn.Identity())
    return network


def rechub(model, described, dim):
    from torch_rechub.basic import layers
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models import ranking

    count, deep = len(described), {"dims": list(HIDDEN)}
    width = {"lr": 1, "ffm": count * FFM_DIM}.get(model, dim)
    fields = [
        SequenceFeature(f["name"], f["size"], width, "sum", padding_idx=0)
        if f.get("multi")
        else SparseFeature(f["name"], f["size"], width)
        for f in described
    ]

    class Assembled(nn.Module):
        """From its layers, for the models that it lacks, and DeepFM with one look-up in place of its two."""

        def __init__(self):
            super().__init__()
            self.embedding = layers.EmbeddingLayer(fields)
            self.linear = layers.LR(count * width)
            self.pairs = layers.CIN(count, CIN, split_half=False) if model == "xdeepfm" else layers.FM(model != "nfm")
            self.mlp = (
                None if model in ("lr", "fm", "ffm") else layers.MLP(dim * (1 if model == "nfm" else count), **deep)
            )

        def forward(self, x):
            vectors = self.embedding(x, fields)
            if model == "lr":
                return vectors.sum(1).sigmoid()
            if model == "ffm":  # its FFM layer slices out each pair, which is many times slower than this
                blocks = vectors.unflatten(2, (count, FFM_DIM))
                return ((blocks * blocks.transpose(1, 2)).sum(3).triu(1).sum((1, 2)) / count).sigmoid()
            logits, pairs = self.linear(vectors.flatten(1)), self.pairs(vectors)
            if model == "nfm":
                return (logits + self.mlp(pairs)).sigmoid()
            return (logits + pairs + (self.mlp(vectors.flatten(1)) if self.mlp else 0)).sigmoid()

    network = {
        "dcn": lambda: ranking.DCN(fields, CROSS_LAYERS, deep),
        "dcnv2": lambda: ranking.DCNv2(fields, CROSS_LAYERS, deep, use_low_rank_mixture=False),
        "autoint": lambda: ranking.AutoInt(fields, [], num_layers=3, num_heads=2),
    }.get(model, Assembled)()
    return without_batch_norm(network)


class Poly2(nn.Module):
    """In plain torch, as no peer has it. It takes ids [fields, batch]."""

    def __init__(self, sizes):
        super().__init__()
        self.weights, self.pair_weights = nn.Parameter(torch.zeros(sum(sizes))), nn.Parameter(torch.zeros(PAIR_BUCKETS))
        self.register_buffer("pairs", torch.triu_indices(len(sizes), len(sizes), 1))
        self.register_buffer("offsets", torch.tensor([0, *sizes[:-1]]).cumsum(0)[:, None])

    def forward(self, ids):
        ids = ids + self.offsets
        i, j = ids[self.pairs]
        total = i + j
        hashed = ((total * (total + 1) >> 1) + j) & (PAIR_BUCKETS - 1)
        tables = (self.weights, ids), (self.pair_weights, hashed)
        return sum(table.index_select(0, at.flatten()).view_as(at).sum(0) for table, at in tables).sigmoid()
