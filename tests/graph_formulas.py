"""KGAT with dense matrices and loops, straight from its formulas. `edges` are (head, relation, tail)."""

import math
from collections import Counter

import torch
from torch.nn.functional import leaky_relu, softplus


def edges_of(graph):
    heads = [head for head in range(graph.nodes) for _ in range(graph.starts[head], graph.starts[head + 1])]
    return list(zip(heads, graph.relations.tolist(), graph.tails.tolist(), strict=True))


def base_vectors(weights):
    return weights["table/node"][:, :-1]


def fixed_weights(edges):
    degrees = Counter((head, relation) for head, relation, _ in edges)
    return torch.tensor([1 / degrees[head, relation] for head, relation, _ in edges], dtype=torch.float64)


def in_relation(weights, node, relation):
    return weights["model.transr.projections"][relation] @ base_vectors(weights)[node]


def attention(weights, edges):
    shift = weights["model.transr.translations"]
    scores = [(in_relation(weights, t, r) @ (in_relation(weights, h, r) + shift[r]).tanh()).exp() for h, r, t in edges]
    totals = Counter()
    for (head, _, _), score in zip(edges, scores, strict=True):
        totals[head] += score
    return torch.stack([score / totals[head] for (head, _, _), score in zip(edges, scores, strict=True)]).detach()


def final_vectors(weights, edges, edge_weights, settings):
    own = base_vectors(weights)
    matrix = torch.zeros(len(own), len(own), dtype=own.dtype)
    for (head, _, tail), weight in zip(edges, edge_weights, strict=True):
        matrix[head, tail] += weight
    parts = [own]
    for layer in range(len(settings.get("layers", []))):

        def dense(name, x, prefix=f"model.aggregators.{layer}"):
            return leaky_relu(x @ weights[f"{prefix}.{name}.weight"].T + weights[f"{prefix}.{name}.bias"], 0.2)

        message = matrix @ own
        if settings["aggregator"] == "gcn":
            own = dense("first", own + message)
        elif settings["aggregator"] == "graphsage":
            own = dense("first", torch.cat([own, message], 1))
        else:
            own = dense("first", own + message) + dense("second", own * message)
        parts.append(own / own.norm(dim=1, keepdim=True))
    return torch.cat(parts, 1)


def bpr_loss(vectors, triples, l2):
    losses = [
        softplus(vectors[u] @ vectors[j] - vectors[u] @ vectors[i]) + l2 / 2 * vectors[[u, i, j]].square().sum()
        for u, i, j in triples
    ]
    return sum(losses) / len(losses)


def transr_loss(weights, triples, relations, l2):
    losses = []
    for nodes, relation in zip(triples, relations, strict=True):
        head, tail, other = (in_relation(weights, node, relation) for node in nodes)
        shift = weights["model.transr.translations"][relation]
        margin = (head + shift - tail).square().sum() - (head + shift - other).square().sum()
        losses.append(softplus(margin) + l2 / 2 * torch.stack([head, tail, other, shift]).square().sum())
    return sum(losses) / len(losses)


def list_metrics(ranked, targets, cutoff):
    ranks = [rank for rank, item in enumerate(ranked[:cutoff], 1) if item in targets]
    gain = lambda places: sum(1 / math.log2(place + 1) for place in places)  # noqa: E731
    in_hundred = len(targets & set(ranked[: max(100, cutoff)]))
    values = {
        "hit": bool(ranks),
        "recall": len(ranks) / len(targets),
        "precision": len(ranks) / cutoff,
        "ndcg": gain(ranks) / gain(range(1, min(cutoff, len(targets)) + 1)),
        "kgat_ndcg": gain(ranks) / gain(range(1, min(cutoff, in_hundred) + 1)) if ranks else 0,
        "map": sum(found / rank for found, rank in enumerate(ranks, 1)) / min(cutoff, len(targets)),
    }
    return {f"{name}@{cutoff}": value for name, value in values.items()}


def path_weights(edges, edge_weights, start, goal, most_edges, visited=()):
    """Of every path that visits no node twice."""
    if start == goal:
        return [1.0]
    return [
        float(weight) * rest
        for (head, _, tail), weight in zip(edges, edge_weights, strict=True)
        if most_edges and head == start and tail not in (*visited, start)
        for rest in path_weights(edges, edge_weights, tail, goal, most_edges - 1, (*visited, start))
    ]
