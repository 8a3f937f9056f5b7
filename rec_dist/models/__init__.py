"""The models, and all that one of your own may need. They know nothing of TorchRec, Ray, ranks, files or training."""

from rec_dist.core.batch import Behaviour, Embedded
from rec_dist.core.schema import Schema
from rec_dist.core.settings import Widths
from rec_dist.layers.interaction import bi_interaction, pairwise_dots
from rec_dist.layers.mlp import MLP
from rec_dist.layers.norm import Dice
from rec_dist.layers.padding import padded
from rec_dist.layers.pooling import positions_in_runs, softmax_in_runs, spread, sum_runs, weighted_sums
from rec_dist.models.autoint import AutoInt
from rec_dist.models.base import DeepSettings, Model, VectorSettings
from rec_dist.models.behaviour import BehaviourSettings, Scored
from rec_dist.models.bpr_mf import BprMF
from rec_dist.models.comirec import ComiRecDR, ComiRecSA, RetrievalSettings
from rec_dist.models.dcn import DCN
from rec_dist.models.dcnv2 import DCNv2
from rec_dist.models.deepfm import DeepFM
from rec_dist.models.dien import DIEN
from rec_dist.models.din import DIN
from rec_dist.models.ffm import FFM
from rec_dist.models.fm import FM
from rec_dist.models.gbdt_lr import GbdtLr
from rec_dist.models.kgat import KGAT
from rec_dist.models.lr import LR
from rec_dist.models.nfm import NFM
from rec_dist.models.poly2 import Poly2
from rec_dist.models.xdeepfm import XDeepFM

__all__ = [
    "MLP",
    "MODELS",
    "Behaviour",
    "BehaviourSettings",
    "DeepSettings",
    "Dice",
    "Embedded",
    "RetrievalSettings",
    "Schema",
    "Scored",
    "VectorSettings",
    "Widths",
    "bi_interaction",
    "padded",
    "pairwise_dots",
    "positions_in_runs",
    "softmax_in_runs",
    "spread",
    "sum_runs",
    "weighted_sums",
]

MODELS: dict[str, type[Model]] = {
    "lr": LR,
    "poly2": Poly2,
    "fm": FM,
    "ffm": FFM,
    "deepfm": DeepFM,
    "nfm": NFM,
    "dcn": DCN,
    "dcnv2": DCNv2,
    "xdeepfm": XDeepFM,
    "autoint": AutoInt,
    "gbdt-lr": GbdtLr,
    "din": DIN,
    "dien": DIEN,
    "comirec-sa": ComiRecSA,
    "comirec-dr": ComiRecDR,
    "kgat": KGAT,
    "bpr-mf": BprMF,
}
