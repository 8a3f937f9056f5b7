"""Who does the work of `prepare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rec_dist.core.progress import Report
from rec_dist.launchers.connection import ray_connection
from rec_dist.preparation.crews import Crew

_OBJECT_STORE_BYTES = 300 << 20  # for each worker: the two buckets of rows that it is gathering


@contextmanager
def crew_on_ray(workers: int | None, address: str | None, report: Report, folder: Path | None) -> Iterator[Crew]:
    cpus = workers or 1
    with ray_connection(address, cpus, object_store_bytes=cpus * _OBJECT_STORE_BYTES) as connection:
        from rec_dist.launchers.ray_crew import ray_crew

        with ray_crew(workers, connection.variables, folder, bool(address), report) as crew:
            yield crew
