"""What the machine offers."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_USUAL_MMAP_MAX = 65_536
_SELDOM = 1000
MMAP_THRESHOLD = 32 << 20  # the most that glibc's mallopt accepts
TRIM_THRESHOLD = 512 << 20
_MEMORY_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2, then v1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's bytes, or fewer if this process's control group or one above it has a limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := _MEMORY_LIMIT_FILES.get(controller):
            levels = Path(group.lstrip("/"), name).parents
            files = [root / "sys/fs/cgroup" / controller / level / name for level in levels]
            limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return min(limits)


def share_heap() -> None:
    """Have all threads use one heap, for good. glibc hands a thread's own back in part, whatever `keep_heap` says."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def keep_heap(of_any_size: bool = False) -> None:
    """Have glibc reuse freed blocks. By default it maps each large temporary afresh, at a page fault per 4 KB."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, -1 if of_any_size else TRIM_THRESHOLD)
        libc.mallopt(_M_MMAP_MAX, 0 if of_any_size else _USUAL_MMAP_MAX)


@contextmanager
def heap_released() -> Iterator[None]:
    """Afterwards, hand back what `keep_heap` has kept, and stop keeping more: a caller's process is theirs."""
    try:
        yield
    finally:
        if platform.libc_ver()[0] == "glibc":
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
            libc.mallopt(_M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD)  # where glibc's own rule ends up
            libc.malloc_trim(0)


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Full collections find next to nothing among the libraries' objects, and take a tenth of a small job."""
    young, middle, old = gc.get_threshold()
    if old >= _SELDOM:  # as another thread may have set it, which will put it back
        yield
        return
    gc.set_threshold(young, middle, _SELDOM)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
