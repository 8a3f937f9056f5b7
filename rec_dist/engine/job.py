"""Settings made definite for the data and the machine at hand, and refused if they cannot run there."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Self, cast

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware
from rec_dist.core.progress import Report
from rec_dist.core.schema import Schema
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import Location
from rec_dist.embeddings.placement import MAX_WIDTH, SHARDINGS_BY_DEVICE, Placement
from rec_dist.engine.checks import check_fits
from rec_dist.engine.claims import Claim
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
        workers = _workers(workers, hardware.gpus if device == "cuda" else 0)
        batch_size = cast(int, settings.batch_size)
        has_layers = recipe.model_settings.has_layers
        if settings.precision == "bf16" and not has_layers:
            raise UserError(f"setting precision has no effect on {recipe.model}, which multiplies no matrices")
        has_bf16 = hardware.gpu_bf16 if device == "cuda" else hardware.cpu_bf16
        bf16_pays = has_layers and batch_size >= _BF16_BATCH_SIZE and has_bf16
        bf16 = settings.precision == "bf16" or (settings.precision == "auto" and bf16_pays)
        placement = _placement(recipe, schema, device, workers)
        return cls(data.resolve(), schema, recipe, hardware, workers, device, bf16, batch_size, placement)

    def check_claim(self) -> None:
        if self.claim:
            self.claim.check()

    @property
    def needs_forest(self) -> bool:
        return isinstance(self.recipe.model_settings, GbdtLrSettings)

    def fitted(self, report: Report) -> Self:
        """The job with its trees, if the model has any. They are fitted once, before the workers start."""
        settings = self.recipe.model_settings
        if not isinstance(settings, GbdtLrSettings):
            return self
        return replace(self, forest=fit_forest(self.data, self.schema, settings, self.recipe.train.seed, report))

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


def _placement(recipe: Recipe, schema: Schema, device: str, workers: int) -> Placement | None:
    settings, seen = recipe.train, recipe.seen(schema)
    refuse_unknown(settings.table_sharding, {field.table for field in seen.embedded}, "field in table_sharding")
    named = {"sharding": settings.sharding} | {f"table_sharding.{k}": v for k, v in settings.table_sharding.items()}
    named = {setting: sharding for setting, sharding in named.items() if sharding != "auto"}
    rule, usable = settings.table_optimizer, SHARDINGS_BY_DEVICE[device]
    only_local = rule == "dense" or (rule == "adam" and device == "cpu")
    for setting, sharding in named.items():
        if settings.backend == "local":
            raise UserError(f"setting {setting}={sharding}: backend=local does not shard")
        if sharding not in usable:
            raise UserError(
                f"setting {setting}={sharding}: TorchRec cannot run it on {device}; choose from {', '.join(usable)}"
            )
    if settings.backend == "local" or (settings.backend == "auto" and not named and (workers == 1 or only_local)):
        return None
    if only_local:
        raise UserError(f"setting table_optimizer={rule}: on {device}, only backend=local has it")
    if rule == "rowwise_adagrad":
        if "column_wise" in named.values() or recipe.model_settings.vector_width(seen) >= MAX_WIDTH:
            raise UserError(
                f"setting table_optimizer={rule} needs whole rows, but column_wise sharding splits them, as "
                f"any sharding does those wider than {MAX_WIDTH:,}"
            )
        usable = tuple(sharding for sharding in usable if sharding != "column_wise")
    try:
        import_module("rec_dist.embeddings.sharded")
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"sharded tables need TorchRec and FBGEMM, which do not load ({error}). "
            "`rec-dist doctor` tells how to mend that; --set backend=local works without them"
        ) from None
    return Placement(settings.sharding, settings.table_sharding, usable)
