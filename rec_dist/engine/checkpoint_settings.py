from pydantic import PositiveFloat, PositiveInt

from rec_dist.core.settings import Settings


class CheckpointSettings(Settings):
    checkpoint_minutes: PositiveFloat | None = None  # by default 10, or more where saving is slow
    checkpoint_steps: PositiveInt | None = None
    keep_checkpoints: PositiveInt = 2
