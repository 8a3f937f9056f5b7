"""The models. They know nothing of TorchRec, Ray, ranks, files or training."""

from rec_dist.models.autoint import AutoInt
from rec_dist.models.base import Model
from rec_dist.models.bpr_mf import BprMF
from rec_dist.models.comirec import ComiRecDR, ComiRecSA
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
