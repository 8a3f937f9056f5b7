"""The models. They know nothing of TorchRec, Ray, ranks, files or training."""

from rec_dist.models.base import CtrModel
from rec_dist.models.deepfm import DeepFM
from rec_dist.models.fm import FM
from rec_dist.models.lr import LR
from rec_dist.models.xdeepfm import XDeepFM

MODELS: dict[str, type[CtrModel]] = {"lr": LR, "fm": FM, "deepfm": DeepFM, "xdeepfm": XDeepFM}
