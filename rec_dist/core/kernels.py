"""Compiling loops with numba, and giving them threads."""

import numba

compile_kernel = numba.njit(parallel=True, nogil=True, cache=True, error_model="numpy")


def use_threads(allowed: int) -> int:
    """Give this thread's kernels up to so many threads, and return the number."""
    threads = min(allowed, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    return threads
