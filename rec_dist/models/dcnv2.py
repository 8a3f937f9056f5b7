from typing import Literal

from pydantic import PositiveInt

from rec_dist.layers.cross import Cross, MatrixCross, MixtureCross
from rec_dist.models.dcn import DCN, DCNSettings


class DCNv2Settings(DCNSettings):
    cross_layers: PositiveInt = 3
    cross: Literal["matrix", "low_rank", "mixture"] = "matrix"
    rank: PositiveInt = 32
    experts: PositiveInt = 4

    def cross_network(self, width: int) -> Cross:
        if self.cross == "mixture":
            return MixtureCross(width, self.cross_layers, self.rank, self.experts)
        return MatrixCross(width, self.cross_layers, self.rank if self.cross == "low_rank" else None)

    def idle(self) -> dict[str, str]:
        names = {"matrix": ["rank", "experts"], "low_rank": ["experts"], "mixture": []}[self.cross]
        return super().idle() | dict.fromkeys(names, f"with cross={self.cross}")


class DCNv2(DCN):
    """DCN with a matrix in each cross layer (Wang et al., 2021)."""

    settings_type = DCNv2Settings
