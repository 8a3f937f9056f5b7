"""The models as their papers write them, with no shortcut and no code from the package.

`weights` holds the dense parameters by name, and `table/NAME` as [ids, vector and first-order weight].
"""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

import torch


class Feature(NamedTuple):
    field: int
    id: int  # among all fields' ids
    value: float
    row: torch.Tensor


def features_of(weights, fields, row, pooling):
    """One raw row's active features. Models see the fields that have a table and one id to themselves first."""
    embedded = [field for field in fields if field.kind != "raw"]
    tables = [field.shares or field.name for field in embedded]
    place = lambda n: (embedded[n].multi or Counter(tables)[tables[n]] > 1, tables.index(tables[n]))  # noqa: E731
    features = []
    for position, n in enumerate(sorted(range(len(embedded)), key=place)):
        field, cell = embedded[n], row[embedded[n].name]
        if field.kind == "vector":
            active = [(0, cell)]
        elif field.valued:
            active = zip(cell, row[field.name + ":values"], strict=True)
        elif field.multi:
            active = [(one, 1 / len(cell) if pooling == "mean" else 1.0) for one in cell]
        else:
            active = [] if field.missing == "zero_vector" and cell == 0 else [(cell, 1.0)]
        offset = sum(earlier.size for earlier in embedded[:n])
        features += [Feature(position, offset + i, x, weights[f"table/{tables[n]}"][i]) for i, x in active]
    return features


def logits(model, weights, fields, rows, settings=None, real=None):
    """`settings` are the model's, in full. Batch norm takes its statistics from the `real` rows."""
    settings = settings or {}
    features = [features_of(weights, fields, row, settings.get("pooling")) for row in rows]
    raw = torch.tensor([[row[field.name] for field in fields if field.kind == "raw"] for row in rows]).double()
    total = raw @ weights["raw_weights"] if raw.shape[1] else torch.zeros(len(rows))
    if "bias" in weights:
        total = total + weights["bias"]
    if settings.get("linear", True):
        total = total + per_row(features, lambda row: (f.value * f.row[-1] for f in row))
    if model in ("lr", "gbdt-lr"):
        return total
    if model == "poly2":
        return total + poly2(features, weights["table/__pairs__"][:, 0])
    count = sum(field.kind != "raw" for field in fields)
    if model == "ffm":
        return total + ffm(features, count, settings["normalise"])
    zero = torch.zeros(settings["dim"], dtype=torch.float64)
    by_field = [
        per_row(features, lambda row, n=n: (f.value * f.row[:-1] for f in row if f.field == n), zero)
        for n in range(count)
    ]
    vectors = torch.stack(by_field, dim=1)
    bi = bi_interaction(vectors)
    if any(field.valued for field in fields):
        pairs = lambda row: (a.value * b.value * a.row[:-1] * b.row[:-1] for a, b in combinations(row, 2))  # noqa: E731
        bi = per_row(features, pairs, zero)
    return total + Layers(weights, settings, real).logits(model, vectors, bi, raw)


def per_row(features, terms, zero=None):
    zero = torch.zeros((), dtype=torch.float64) if zero is None else zero
    return torch.stack([sum(terms(row), zero) for row in features])


def poly2(features, pair_weights):
    def term(a, b):
        i, j = sorted([a.id, b.id])
        return pair_weights[((i + j) * (i + j + 1) // 2 + j) % len(pair_weights)] * a.value * b.value

    return per_row(features, lambda row: (term(a, b) for a, b in combinations(row, 2)))


def ffm(features, fields, normalise):
    def terms(row):
        norm = sum(f.value**2 for f in row) if normalise else 1
        for a, b in combinations(row, 2):
            yield a.row[:-1].view(fields, -1)[b.field] @ b.row[:-1].view(fields, -1)[a.field] * a.value * b.value / norm

    return per_row(features, terms)


def bi_interaction(vectors):
    pairs = combinations(range(vectors.shape[1]), 2)
    return sum((vectors[:, i] * vectors[:, j] for i, j in pairs), 0 * vectors[:, 0])


def cin(vectors, kernels, outputs):
    layer, pooled = vectors, []
    for kernel in kernels:
        layer = torch.einsum("hij,bijd->bhd", kernel, layer[:, :, None] * vectors[:, None])
        pooled.append(layer.sum(2))
    return torch.cat(pooled, dim=1) @ torch.cat(list(outputs))


def attention(queries, keys, values):
    return (queries @ keys.mT).softmax(-1) @ values


class Layers:
    def __init__(self, weights, settings, real):
        self.weights = {name.removeprefix("model."): tensor for name, tensor in weights.items()}
        self.settings, self.real = settings, real

    def logits(self, model, vectors, bi, raw):
        flat = torch.cat([vectors.flatten(1), raw], dim=1)
        if model == "fm":
            return bi.sum(1)
        if model == "deepfm":
            return bi.sum(1) + self.mlp(flat)
        if model == "nfm":
            return self.mlp(torch.cat([self.norm("norm", bi), raw], dim=1))
        if model == "xdeepfm":
            layers = range(len(self.settings["cin"]))
            parts = ([self.weights[f"cin.{part}.{n}"] for n in layers] for part in ("kernels", "outputs"))
            return cin(vectors, *parts) + self.mlp(flat) + self.settings["fm_term"] * bi.sum(1)
        if model == "autoint":
            for layer in range(self.settings["attention_layers"]):
                vectors = self.interact(f"layers.{layer}", vectors)
            return self.linear("head", vectors.flatten(1))[:, 0] + (self.mlp(flat) if self.settings["hidden"] else 0)
        x = flat
        for layer in range(self.settings["cross_layers"]):
            x = x + self.cross(layer, flat, x)
        return self.mlp(x) if self.settings["structure"] == "stacked" else self.linear("head", x)[:, 0] + self.mlp(flat)

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, name, x):
        if not self.settings["batch_norm"]:
            return x
        standard = (x - x[self.real].mean(0)) / (x[self.real].var(0, correction=0) + 1e-5).sqrt()
        return standard * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def mlp(self, x):
        activation = {"relu": lambda x: x * (x > 0), "sigmoid": lambda x: 1 / (1 + (-x).exp())}
        for n in range(len(self.settings["hidden"])):
            x = self.norm(f"mlp.norms.{n}", self.linear(f"mlp.hidden.{n}", x))
            x = self.dice(n, x) if self.settings["activation"] == "dice" else activation[self.settings["activation"]](x)
        return self.linear("mlp.output", x)[:, 0]

    def dice(self, n, x):
        p = ((x - x[self.real].mean(0)) / (x[self.real].var(0, correction=0) + 1e-9).sqrt()).sigmoid()
        return p * x + (1 - p) * self.weights[f"mlp.activations.{n}.alpha"] * x

    def cross(self, n, x0, x):
        kind, weights = self.settings.get("cross", "vector"), self.weights
        if kind == "vector":
            return x0 * (x @ weights["cross.weights"][n])[:, None] + weights["cross.biases"][n]
        up, bias = weights[f"cross.up.{n}.weight"], weights[f"cross.up.{n}.bias"]
        if kind != "mixture":
            return x0 * (x @ (up if kind == "matrix" else up @ weights[f"cross.down.{n}.weight"]).T + bias)
        gates, rank = self.linear("cross.gate", x).softmax(1).T, self.settings["rank"]
        downs, ups = weights[f"cross.down.{n}.weight"].split(rank), up.split(rank, dim=1)
        experts = zip(gates, downs, weights["cross.cores"][n], ups, strict=True)
        return sum(g[:, None] * x0 * (((x @ v.T).tanh() @ c.T).tanh() @ u.T + bias) for g, v, c, u in experts)

    def interact(self, name, x):
        settings, heads = self.settings, self.settings["heads"]
        projected, residual = self.linear(f"{name}.projection", x), self.linear(f"{name}.residual", x)
        if settings["rectify_projections"]:
            projected, residual = projected.relu(), residual.relu()
        scale = settings["head_dim"] ** -0.5 if settings["scale_scores"] else 1
        parts = projected.split(settings["head_dim"], dim=2)
        outputs = [attention(parts[h] * scale, parts[heads + h], parts[2 * heads + h]) for h in range(heads)]
        y = (torch.cat(outputs, dim=2) + residual).relu()
        if not settings["layer_norm"]:
            return y
        standard = (y - y.mean(2, keepdim=True)) / (y.var(2, correction=0, keepdim=True) + 1e-5).sqrt()
        return standard * self.weights[f"{name}.norm.weight"] + self.weights[f"{name}.norm.bias"]


def touched_rows_penalty(weights, fields, rows):
    """For each row, half the squared norms of the table rows that it uses."""
    features = [features_of(weights, fields, row, "sum") for row in rows]
    return per_row(features, lambda row: (f.row.square().sum() / 2 for f in row if f.value))
