"""Timings at several batch sizes and worker counts, and how well the workers add up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from rec_dist.engine.bench import BenchResult


@dataclass(frozen=True)
class Scaling:
    """Against the fewest workers at `batch_size`: `strong` keeps that batch, and `weak` each worker's part of it."""

    kind: Literal["strong", "weak"]
    batch_size: int
    workers: int
    efficiency: float  # 1 if the speed grew as the workers did


@dataclass(frozen=True)
class Sweep:
    results: list[BenchResult]
    scaling: list[Scaling]

    @classmethod
    def of(cls, results: list[BenchResult]) -> Self:
        fewest, scaling = min(result.workers for result in results), []
        for base in (result for result in results if result.workers == fewest):
            for other in (result for result in results if result.workers > fewest):
                efficiency = other.rows_per_s * fewest / (base.rows_per_s * other.workers)
                if other.batch_size == base.batch_size:
                    scaling.append(Scaling("strong", base.batch_size, other.workers, efficiency))
                if other.batch_size == _grown(base.batch_size, other.workers, fewest):
                    scaling.append(Scaling("weak", base.batch_size, other.workers, efficiency))
        return cls(results, scaling)


def batch_sizes_for(workers: int, fewest: int, batch_sizes: Sequence[int]) -> list[int]:
    """Those that both kinds of scaling need on so many `workers`."""
    return sorted({*batch_sizes, *(_grown(size, workers, fewest) for size in batch_sizes)})


def _grown(batch_size: int, workers: int, fewest: int) -> int:
    return batch_size * workers // fewest
