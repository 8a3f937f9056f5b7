import torch
from pydantic import NonNegativeFloat
from torch.nn.functional import pad, softplus

from rec_dist.core.batch import Behaviour
from rec_dist.core.schema import Schema
from rec_dist.layers.gru import GRU
from rec_dist.layers.matmul import Linear
from rec_dist.layers.packing import Packing
from rec_dist.layers.pooling import softmax_in_runs, spread, sum_runs
from rec_dist.models.behaviour import BehaviourModel, BehaviourSettings, Scored


class DIENSettings(BehaviourSettings):
    auxiliary_weight: NonNegativeFloat = 1.0

    @property
    def samples_negatives(self) -> bool:
        return self.auxiliary_weight > 0


class DIEN(BehaviourModel):
    """A GRU follows the history, and a second one evolves the part that suits the candidate (Zhou et al., 2019)."""

    settings_type = DIENSettings

    def __init__(self, schema: Schema, settings: DIENSettings) -> None:
        super().__init__()
        width, context = settings.widths(schema)
        self.extractor, self.evolver = GRU(width), GRU(width)
        self.query = Linear(width, width, bias=False)
        self.mlp = settings.mlp(4 * width + context)
        self.auxiliary_weight = settings.auxiliary_weight

    def forward(self, x: Behaviour) -> Scored:
        packing = Packing(x.lengths, len(x.history))
        packed_states = self.extractor(packing.pack(x.history), packing.sizes)
        states = packing.unpack(packed_states)
        scores = (states * spread(self.query(x.candidate), x.lengths, len(states))).sum(1, keepdim=True)
        evolved = self.evolver(packed_states, packing.sizes, packing.pack(softmax_in_runs(scores, x.lengths)))
        total = sum_runs(x.history, x.lengths)
        features = [x.context, x.candidate, total, x.candidate * total, packing.last(evolved)]
        logits = x.linear + self.mlp(torch.cat(features, dim=1))
        if x.negatives is None:
            return Scored(logits)
        true, sampled = ((states[:-1] * following[1:]).sum(1) for following in (x.history, x.negatives))
        losses = pad(softplus(-true) + softplus(sampled), (min(1, len(states)), 0))
        return Scored(logits, self.auxiliary_weight * losses)
