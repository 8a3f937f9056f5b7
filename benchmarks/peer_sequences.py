"""Time one peer's sequence model on ready-made batches of the `amazon` workload. Runs in the peers' environment."""

import sys

import numpy as np
import peer_models
import torch
from peer_train import logloss, print_rates
from torch import nn

BATCH, DIM, SIZES = 1024, 64, {"item": 63_002, "category": 802}
HIDDEN, ATTENTION, LONGEST = (200, 80), (80, 40), 100
RETRIEVAL_LONGEST, NEGATIVES = 20, 1280


def ids(rng, size, *shape):
    return torch.from_numpy(((size - 1.0) ** rng.random(shape)).astype(np.int64))


def history_lengths(rng):
    return np.clip(np.rint(rng.lognormal(1.6, 1.1, BATCH)), 1, LONGEST).astype(np.int64)


def click_batch(rng):
    lengths = torch.from_numpy(history_lengths(rng))
    x, real = {"length": lengths}, torch.arange(LONGEST) < lengths[:, None]
    for name, size in SIZES.items():
        x[name] = ids(rng, size, BATCH)
        x |= {prefix + name: ids(rng, size, BATCH, LONGEST) * real for prefix in ("hist_", "neg_hist_")}
    return x, torch.from_numpy(rng.random(BATCH) < 0.25).float()


def deepctr(model, batches):
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat

    fields = [SparseFeat(name, size, DIM) for name, size in SIZES.items()]
    fields += [
        VarLenSparseFeat(SparseFeat(prefix + name, size, DIM, embedding_name=name), LONGEST, length_name="length")
        for prefix in (["hist_"] if model == "din" else ["hist_", "neg_hist_"])
        for name, size in SIZES.items()
    ]
    common = {"dnn_hidden_units": HIDDEN, "att_activation": "sigmoid", "att_weight_normalization": True}
    if model == "din":
        network = models.DIN(fields, list(SIZES), att_hidden_size=ATTENTION, **common)
    else:
        network = models.DIEN(fields, list(SIZES), "AUGRU", use_negsampling=True, att_hidden_units=ATTENTION, **common)
    batches = [(torch.column_stack([x[name] for name in network.feature_index]).float(), y) for x, y in batches]
    return network, lambda x, labels: logloss(network(x), labels) + network.aux_loss.sum(), batches


def rechub(model, batches):
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models import ranking

    targets = [SparseFeature(name, size, DIM, padding_idx=0) for name, size in SIZES.items()]
    history, negatives = (
        [SequenceFeature(prefix + name, size, DIM, "concat", name, padding_idx=0) for name, size in SIZES.items()]
        for prefix in ("hist_", "neg_hist_")
    )
    head = {"dims": list(HIDDEN)}
    if model == "din":
        unit = {"dims": list(ATTENTION), "activation": "sigmoid", "use_softmax": True}
        network = peer_models.without_batch_norm(ranking.DIN(targets[1:], history, targets, head, unit))
        return network, lambda x, labels: logloss(network(x), labels), batches
    network = peer_models.without_batch_norm(ranking.DIEN(targets[1:], history, negatives, targets, head))

    def loss_of(x, labels):
        scores, auxiliary = network(x)
        return logloss(scores, labels) + auxiliary

    return network, loss_of, batches


def comirec(model, rng):
    """torch-rechub's interest layers, with negatives shared by the batch: its own models look them up for each row."""
    from torch_rechub.basic.layers import CapsuleNetwork, MultiInterestSA

    table = nn.Embedding(SIZES["item"], DIM)
    nn.init.normal_(table.weight, std=0.01)
    layer = MultiInterestSA(DIM, 4) if model == "comirec-sa" else CapsuleNetwork(DIM, RETRIEVAL_LONGEST)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.1)

    def loss_of(history, real, targets, negatives):
        interests, true = layer(table(history), real[..., None] if model == "comirec-sa" else real), table(targets)
        best = interests[torch.arange(BATCH), (interests * true[:, None]).sum(2).argmax(1)]
        logits = torch.cat([(best * true).sum(1, keepdim=True), best @ table(negatives).T], dim=1)
        return nn.functional.cross_entropy(logits, torch.zeros_like(targets))

    def batch():
        real = torch.arange(RETRIEVAL_LONGEST) < torch.from_numpy(4 + rng.integers(history_lengths(rng)))[:, None]
        shapes = (BATCH, RETRIEVAL_LONGEST), (BATCH,), (NEGATIVES,)
        history, targets, negatives = (ids(rng, SIZES["item"], *shape) for shape in shapes)
        return history * real, real.float(), targets, negatives

    return nn.ModuleList([table, layer]), loss_of, [batch() for _ in range(16)]


def main(peer, model, precisions, seconds):
    rng = np.random.default_rng(0)
    if model.startswith("comirec"):
        work = comirec(model, rng)
    else:
        work = (deepctr if peer == "deepctr-torch" else rechub)(model, [click_batch(rng) for _ in range(16)])
    print_rates(*work, BATCH, precisions, seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
