"""The peers' sequence models at the sizes of the `amazon` workload."""

import numpy as np
import torch
from torch import nn

from peers.batches import batches_of, logloss
from peers.clicks import without_batch_norm

DIM, SIZES = 64, {"item": 63_002, "category": 802}
HIDDEN, ATTENTION, LONGEST = (200, 80), (80, 40), 100
RETRIEVAL_LONGEST, NEGATIVES = 20, 1280


def build(peer, model, data, settings):
    """The network, its loss of a batch, and the batches."""
    batch_size, dim, device = settings["batch_size"], settings.get("dim", DIM), settings["device"]
    if model.startswith("comirec"):
        return comirec(model, batch_size, device)
    longest = settings.get("max_history", LONGEST)
    batches = [(named_for_peers(x), labels) for x, labels in batches_of(data, batch_size, device, longest)]
    return deepctr(model, batches, dim, longest, device) if peer == "deepctr-torch" else rechub(model, batches, dim)


def named_for_peers(columns):
    real = columns["history"] > 0
    x = {"length": real.sum(1)}
    for (name, size), history in zip(SIZES.items(), ("history", "category_history"), strict=True):
        x |= {name: columns[name], f"hist_{name}": columns[history].clamp(min=1) * real}
        x[f"neg_hist_{name}"] = torch.randint_like(columns[history], 1, size) * real
    return x


def deepctr(model, batches, dim, longest, device):
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat

    fields = [SparseFeat(name, size, dim) for name, size in SIZES.items()]
    fields += [
        VarLenSparseFeat(SparseFeat(prefix + name, size, dim, embedding_name=name), longest, length_name="length")
        for prefix in (["hist_"] if model == "din" else ["hist_", "neg_hist_"])
        for name, size in SIZES.items()
    ]
    common = {
        "dnn_hidden_units": HIDDEN,
        "att_activation": "sigmoid",
        "att_weight_normalization": True,
        "device": device,
    }
    if model == "din":
        network = models.DIN(fields, list(SIZES), att_hidden_size=ATTENTION, **common)
    else:
        network = models.DIEN(fields, list(SIZES), "AUGRU", use_negsampling=True, att_hidden_units=ATTENTION, **common)
    batches = [(torch.column_stack([x[name] for name in network.feature_index]).float(), y) for x, y in batches]
    return network, lambda x, labels: logloss(network(x), labels) + network.aux_loss.sum(), batches


def rechub(model, batches, dim):
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models import ranking

    targets = [SparseFeature(name, size, dim, padding_idx=0) for name, size in SIZES.items()]
    history, negatives = (
        [SequenceFeature(prefix + name, size, dim, "concat", name, padding_idx=0) for name, size in SIZES.items()]
        for prefix in ("hist_", "neg_hist_")
    )
    head = {"dims": list(HIDDEN)}
    if model == "din":
        unit = {"dims": list(ATTENTION), "activation": "sigmoid", "use_softmax": True}
        network = without_batch_norm(ranking.DIN(targets[1:], history, targets, head, unit))
        return network, lambda x, labels: logloss(network(x), labels), batches
    network = without_batch_norm(ranking.DIEN(targets[1:], history, negatives, targets, head))

    def loss_of(x, labels):
        scores, auxiliary = network(x)
        return logloss(scores, labels) + auxiliary

    return network, loss_of, batches


def comirec(model, batch_size, device):
    """torch-rechub's interest layers, with negatives shared by the batch: its own models look them up for each row."""
    from torch_rechub.basic.layers import CapsuleNetwork, MultiInterestSA

    table = nn.Embedding(SIZES["item"], DIM)
    nn.init.normal_(table.weight, std=0.01)
    layer = MultiInterestSA(DIM, 4) if model == "comirec-sa" else CapsuleNetwork(DIM, RETRIEVAL_LONGEST)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.1)

    def loss_of(history, real, targets, negatives):
        interests, true = layer(table(history), real[..., None] if model == "comirec-sa" else real), table(targets)
        best = interests[torch.arange(batch_size, device=device), (interests * true[:, None]).sum(2).argmax(1)]
        logits = torch.cat([(best * true).sum(1, keepdim=True), best @ table(negatives).T], dim=1)
        return nn.functional.cross_entropy(logits, torch.zeros_like(targets))

    def batch():
        lengths = np.clip(np.rint(rng.lognormal(1.6, 1.1, batch_size)), 1, LONGEST).astype(np.int64)
        real = np.arange(RETRIEVAL_LONGEST) < 4 + rng.integers(lengths)[:, None]
        shapes = (batch_size, RETRIEVAL_LONGEST), batch_size, NEGATIVES
        history, targets, negatives = (((SIZES["item"] - 1.0) ** rng.random(n)).astype(np.int64) for n in shapes)
        return [torch.from_numpy(x).to(device) for x in (history * real, real.astype(np.float32), targets, negatives)]

    rng = np.random.default_rng(0)
    return nn.ModuleList([table, layer]), loss_of, [batch() for _ in range(16)]
