"""Users' models that no graph can stand for."""

import torch
from torch import nn


class Base(nn.Module):
    def __init__(self, schema, settings):
        super().__init__()


class ByValue(Base):
    def forward(self, x):
        if x.linear.isfinite().all():
            return x.linear
        return -x.linear


class BySize(Base):
    def forward(self, x):
        return x.linear * 2 if len(x.linear) > 1000 else x.linear


class RowByRow(Base):
    def forward(self, x):
        return torch.stack([x.linear[row] for row in range(len(x.linear))])


class Noisy(Base):
    def forward(self, x):
        return x.linear + torch.rand_like(x.linear)
