"""The models as their papers write them, with no shortcut and no code from the package."""

from itertools import combinations

import torch


def pairwise_dots(vectors):
    return sum((vectors[:, i] * vectors[:, j]).sum(1) for i, j in combinations(range(vectors.shape[1]), 2))


def cin(vectors, kernels, outputs):
    layer, pooled = vectors, []
    for kernel in kernels:
        layer = torch.einsum("hij,bijd->bhd", kernel, layer[:, :, None] * vectors[:, None])
        pooled.append(layer.sum(2))
    return torch.cat(pooled, dim=1) @ torch.cat(list(outputs))


def logits(model, weights, fields, columns):
    """`weights` holds the dense parameters by name, and `table/FIELD` as [ids, vector and first-order weight]."""

    def named(prefix, suffix=""):
        return [weights[name] for name in sorted(weights) if name.startswith(prefix) and name.endswith(suffix)]

    rows, raw = [], []
    for field in fields:
        column = columns[field.name]
        if field.kind == "raw":
            raw.append(column[:, None])
        elif field.kind == "vector":
            rows.append(column[:, None] * weights[f"table/{field.name}"][0])
        else:
            present = column != 0 if field.missing == "zero_vector" else torch.ones_like(column)
            rows.append(weights[f"table/{field.name}"][column.long()] * present[:, None])
    rows = torch.stack(rows, dim=1)
    vectors = rows[..., :-1]
    total = weights["bias"] + rows[..., -1].sum(1)
    if raw:
        total = total + torch.cat(raw, dim=1) @ weights["raw_weights"]
    if model in ("fm", "deepfm"):
        total = total + pairwise_dots(vectors)
    if model == "xdeepfm":
        total = total + cin(vectors, named("model.cin.kernels"), named("model.cin.outputs"))
    if model in ("deepfm", "xdeepfm"):
        x = torch.cat([vectors.flatten(1), *raw], dim=1)
        for weight, bias in zip(named("model.mlp.hidden", "weight"), named("model.mlp.hidden", "bias"), strict=True):
            x = torch.relu(x @ weight.T + bias)
        total = total + x @ weights["model.mlp.output.weight"][0] + weights["model.mlp.output.bias"]
    return total
