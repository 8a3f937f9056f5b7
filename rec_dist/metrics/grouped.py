"""GAUC: the mean of each group's own AUC, over the groups that have both labels."""

import numpy as np
import torch
from torch import Tensor

from rec_dist.core.ranks import Ranks


def group_aucs(logits: Tensor, labels: Tensor, groups: Tensor, ranks: Ranks) -> tuple[float | None, float | None]:
    """Weighted by the groups' rows, and with equal weights. Each rank takes the rows of its own share of the groups."""
    parts = zip(*map(ranks.in_turn, (groups, logits, labels.to(torch.uint8))), strict=True)
    mine = [[column[part[0] % ranks.size == ranks.rank] for column in part] for part in parts]
    owners, scores, clicks = (torch.cat(column).cpu().numpy() for column in zip(*mine, strict=True))
    order = np.lexsort((scores, owners))
    owners, scores, clicks = owners[order], scores[order], clicks[order]
    new_group = np.diff(owners, prepend=-1) != 0
    group, tie = np.cumsum(new_group) - 1, np.cumsum(new_group | (np.diff(scores, prepend=np.nan) != 0)) - 1
    # Mann and Whitney's count of wins, from each row's rank in its group, where ties share their mean rank.
    places = np.arange(1, len(order) + 1) - np.flatnonzero(new_group)[group]
    mean_places = (np.bincount(tie, places) / np.bincount(tie))[tie]
    rows, positives = np.bincount(group), np.bincount(group, clicks)
    wins, pairs = (
        np.bincount(group, mean_places * clicks) - positives * (positives + 1) / 2,
        positives * (rows - positives),
    )
    aucs, rows = wins[pairs > 0] / pairs[pairs > 0], rows[pairs > 0]
    sums = torch.tensor([aucs @ rows, rows.sum(), aucs.sum(), len(aucs)], dtype=torch.float64, device=ranks.device)
    weighted, all_rows, equal, count = ranks.sum(sums).tolist()
    return (weighted / all_rows, equal / count) if count else (None, None)
