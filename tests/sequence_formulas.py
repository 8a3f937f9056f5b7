"""DIN, DIEN and ComiRec one row and one step at a time, as their papers write them."""

import math

import torch
from formulas import Layers


def entry_vectors(weights, tables, *id_lists):
    """[steps, width]: each step's vectors side by side."""
    return torch.cat([weights[f"table/{table}"][ids, :-1] for table, ids in zip(tables, id_lists, strict=True)], dim=1)


def din(layers, candidates, histories, context):
    settings, width = layers.settings, candidates.shape[1]
    pairs = [torch.cat([q, k, q - k, q * k]) for q, keys in zip(candidates, histories, strict=True) for k in keys]
    real = torch.tensor(
        [bool(row_is_real) for row_is_real, keys in zip(layers.real, histories, strict=True) for _ in keys]
    )
    unit = {"hidden": settings["attention_hidden"], "activation": settings["attention_activation"], "batch_norm": False}
    own = {name.removeprefix("unit."): tensor for name, tensor in layers.weights.items() if name.startswith("unit.")}
    scores = Layers(own, unit, real).mlp(torch.stack(pairs)).split([len(keys) for keys in histories])
    if settings["attention"] == "softmax":
        scores = [(row / math.sqrt(width)).softmax(0) for row in scores]
    interest = layers.linear("interest", torch.stack([a @ keys for a, keys in zip(scores, histories, strict=True)]))
    return layers.mlp(torch.cat([interest, candidates, interest * candidates, context], dim=1))


def gru(layers, name, inputs, attention):
    h, states = inputs.new_zeros(inputs.shape[1]), []
    for x, a in zip(inputs, attention, strict=True):
        (x_u, x_r, x_h), (h_u, h_r, h_h) = (
            layers.linear(f"{name}.inputs", x).chunk(3),
            (layers.weights[f"{name}.recurrent"] @ h).chunk(3),
        )
        u, r = (x_u + h_u).sigmoid(), (x_r + h_r).sigmoid()
        h = (1 - a * u) * h + a * u * (x_h + r * h_h).tanh()
        states.append(h)
    return torch.stack(states) if states else inputs, h


def dien(layers, candidates, histories, negatives, context):
    """The logits, and each row's auxiliary losses."""
    features, losses = [], []
    for q, keys, others in zip(candidates, histories, negatives, strict=True):
        states, _ = gru(layers, "extractor", keys, [1] * len(keys))
        _, last = gru(layers, "evolver", states, (states @ layers.linear("query", q)).softmax(0))
        features.append(torch.cat([q, keys.sum(0), q * keys.sum(0), last]))
        steps = zip(states, keys[1:], others[1:], strict=False)
        losses.append([-(h @ e).sigmoid().log() - (1 - (h @ other).sigmoid()).log() for h, e, other in steps])
    return layers.mlp(torch.cat([context, torch.stack(features)], dim=1)), losses


def interests(model, layers, x):
    """[interests, dim] of one history [steps, dim]."""
    if model == "comirec-sa":
        hidden = layers.linear("hidden", x + layers.weights["positions"][: len(x)]).tanh()
        return layers.linear("heads", hidden).softmax(0).T @ x
    votes = torch.stack(
        [(item @ matrix).view(-1, len(item)) for item, matrix in zip(x, layers.weights["weights"], strict=False)], 1
    )
    b = votes.new_zeros(votes.shape[:2])
    for routing in range(3):
        s = (b.softmax(0)[..., None] * (votes if routing == 2 else votes.detach())).sum(1)
        squares = s.square().sum(1, keepdim=True)
        v = s * squares / ((1 + squares) * (squares + 1e-9).sqrt())
        b = b + (v[:, None] * votes).sum(2).detach()
    return v


def sampled_softmax(vectors, table, target, negatives, draws):
    items, best = len(table) - 2, vectors[(vectors @ table[target]).argmax()]

    def logit(item):
        return best @ table[item] - math.log(1 - (1 - math.log((item + 1) / item) / math.log(items + 1)) ** draws)

    return -torch.stack([logit(target), *(logit(item) for item in negatives if item != target)]).log_softmax(0)[0]


def retrieve(vectors, table, count, categories=None, diversity=0.0, seen=()):
    """Each interest's best, merged."""
    scores = (table @ vectors.T).tolist()
    items = [item for item in range(1, len(table) - 1) if item not in seen]
    pool = {item for k in range(len(vectors)) for item in sorted(items, key=lambda i: -scores[i][k])[:count]}
    picked = []
    while pool and len(picked) < count:
        unlike = lambda item: sum(categories[other] != categories[item] for other in picked) if diversity else 0  # noqa: E731
        picked.append(max(pool, key=lambda item: max(scores[item]) + diversity * unlike(item)))
        pool.remove(picked[-1])
    return picked


def ranking_metrics(ranked, targets, cutoff, categories):
    ranks = [rank for rank, item in enumerate(ranked, 1) if item in targets]
    gain = lambda places: sum(1 / math.log2(place + 1) for place in places)  # noqa: E731
    possible = min(cutoff, len(set(targets)))
    unlike = [categories[a] != categories[b] for n, a in enumerate(ranked) for b in ranked[:n]]
    values = {
        "hit": bool(ranks),
        "recall": len(ranks) / len(targets),
        "precision": len(ranks) / cutoff,
        "ndcg": gain(ranks) / gain(range(1, possible + 1)),
        "comirec_ndcg": gain(ranks) / gain(range(1, len(ranks) + 1)) if ranks else 0,
        "map": sum(found / rank for found, rank in enumerate(ranks, 1)) / possible,
        "diversity": sum(unlike) / len(unlike),
    }
    return {f"{name}@{cutoff}": value for name, value in values.items()}
