"""Settings made definite for the data and the machine at hand, and refused if they cannot run there."""

import logging
import math
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Self, cast

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import Report
from rec_dist.core.schema import Schema
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location
from rec_dist.diagnosis import sharding_remedy
from rec_dist.embeddings.memory import Memory
from rec_dist.embeddings.placement import Placement
from rec_dist.engine.checks import check_fits
from rec_dist.engine.claims import Claim
from rec_dist.engine.lineage import Start
from rec_dist.engine.settings import Recipe, TrainSettings
from rec_dist.models.gbdt_lr import GbdtLrSettings
from rec_dist.transforms.leaves import Forest, fit_forest

_BF16_BATCH_SIZE = 1024  # smaller batches gain little speed, and mean small data, where coarse rounding shows


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know."""

    data: Location
    schema: Schema
    recipe: Recipe
    hardware: Hardware
    workers: int
    device: str
    bf16: bool
    batch_size: int
    placement: Placement | None  # None for the local back end
    forest: Forest | None = None
    claim: Claim | None = None  # on the RUN that it writes
    start: Start | None = None  # from another run
    vectors: Location | None = None  # the file of pretrained ones, matched with table rows
    warning: str | None = None

    @classmethod
    def resolve(
        cls, data: Location, schema: Schema, recipe: Recipe, workers: int | None, hardware: Hardware | None = None
    ) -> Self:
        """For this machine, unless the `hardware` of a cluster is given."""
        hardware = hardware or Hardware.here()
        check_fits(recipe, schema)
        recipe = recipe.resolved(data, schema)
        settings = recipe.train
        device = _device(settings, hardware)
        workers = _workers(hardware.started if workers is None else workers, hardware.gpus if device == "cuda" else 0)
        hardware = settings.placed(hardware, device, workers)
        batch_size = cast(int, settings.batch_size)
        has_layers = recipe.model_settings.has_layers
        if settings.precision == "bf16" and not has_layers:
            raise UserError(f"setting precision has no effect on {recipe.model}, which multiplies no matrices")
        has_bf16 = hardware.gpu_bf16 if device == "cuda" else hardware.cpu_bf16
        bf16_pays = has_layers and batch_size >= _BF16_BATCH_SIZE and has_bf16
        bf16 = settings.precision == "bf16" or (settings.precision == "auto" and bf16_pays)
        placement = _placement(recipe, schema, hardware, device, workers)
        job = cls(data.resolve(), schema, recipe, hardware, workers, device, bf16, batch_size, placement)
        if placement and not hardware.nodes:  # a cluster's driver may lack the GPU that FBGEMM needs
            if settings.leaves_backend_open and (failure := torchrec_failure()):
                warning = f"warning: each worker holds all tables (backend=local), as {_unloadable(failure)}"
                return replace(job, placement=None, warning=warning)
            require_torchrec()
        return job

    def check_claim(self) -> None:
        if self.claim:
            self.claim.check()

    @property
    def needs_forest(self) -> bool:
        return isinstance(self.recipe.model_settings, GbdtLrSettings)

    def fitted(self, report: Report) -> Self:
        """The job with its trees, if the model has any. They are fitted once, before the workers start."""
        settings = self.recipe.model_settings
        if self.forest or not isinstance(settings, GbdtLrSettings):
            return self
        return replace(self, forest=fit_forest(self.data, self.schema, settings, self.recipe.train.seed, report))

    @property
    def room(self) -> Memory:
        return Memory.room(self.hardware, self.device, self.workers)

    @property
    def backend(self) -> str:
        return "sharded" if self.placement else "local"

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    def __str__(self) -> str:
        workers = f"{self.workers} {self.device} worker{'s' * (self.workers > 1)}"
        return f"{self.recipe.model} on {workers}, {self.backend} tables, {self.precision}, batch {self.batch_size:,}"


def _device(settings: TrainSettings, hardware: Hardware) -> str:
    if settings.device == "cuda" and not hardware.gpus:
        raise UserError("setting device=cuda: torch sees no GPU; `rec-dist doctor` may tell why")
    return "cuda" if settings.device != "cpu" and hardware.gpus else "cpu"


def _workers(asked: int | None, gpus: int) -> int:
    if asked is None:
        return max(1, gpus)
    if asked < 1:
        raise UserError(f"--workers {asked}: a job needs at least one worker")
    if 0 < gpus < asked:
        raise UserError(f"--workers {asked}: each needs a GPU, and {gpus} are visible")
    return asked


def _placement(recipe: Recipe, schema: Schema, hardware: Hardware, device: str, workers: int) -> Placement | None:
    settings, seen = recipe.train, recipe.seen(schema)
    refuse_unknown(settings.table_sharding, {field.table for field in seen.embedded}, "field in table_sharding")
    if not settings.shards(settings.table_optimizer, recipe.model_settings.vector_width(seen) + 1, device, workers):
        return None
    per_node = math.gcd(hardware.ranks_per_node or workers, workers)  # TorchRec wants nodes of one size
    spills = device == "cuda" and settings.table_memory == "auto" and hardware.host_bytes is not None
    batch_size = -(-cast(int, settings.batch_size) // workers)
    return Placement(settings, device, workers, per_node, Memory.room(hardware, device, workers), batch_size, spills)


def require_torchrec() -> None:
    if failure := torchrec_failure():
        raise UserError(f"only --set backend=local works here, as {_unloadable(failure)}")


def _unloadable(failure: Exception) -> str:
    reason = " ".join(str(failure).split())
    return f"sharding needs TorchRec and FBGEMM, which do not load ({reason}); {sharding_remedy()}"


def torchrec_failure() -> Exception | None:
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)  # FBGEMM logs the error that it raises, over seven lines
    try:
        import_module("rec_dist.embeddings.sharded")
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        return error
    finally:
        logging.disable(disabled)
    return None
