"""Write many rows in Criteo's raw format, quickly: python benchmarks/criteo_rows.py FILE ROWS MOST_IDS

Each field draws log-uniformly from as many ids as it has in the Kaggle set, or from MOST_IDS if that is fewer.
Fewer rows are the start of more.
"""

import sys
from pathlib import Path

import numpy as np
from numba import njit

from rec_dist.data.workloads import KAGGLE_SIZES
from rec_dist.preparation.keys import mix
from rec_dist.preparation.threads import map_in_threads

BLOCK_ROWS, LONGEST_ROW = 50_000, 2 + 13 * 5 + 26 * 9
NUMBERS, TELLING = 13, (13, 14, 20)  # the fields C1, C2 and C8 decide the label
TAB, NEWLINE, ZERO = b"\t\n0"
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


@njit(inline="always")
def uniform(bits):
    return np.int64(bits >> np.uint64(11)) / 2.0**53


@njit(nogil=True, fastmath=True)
def lines(first, count, log_sizes):
    text, at = np.empty(count * LONGEST_ROW, np.uint8), 0
    for row in range(first, first + count):
        label_at, at, logit = at, at + 1, -1.4
        for field, log_size in enumerate(log_sizes):
            text[at], at = TAB, at + 1
            bits = mix(np.uint64(64 * row + field + 1))
            if not bits & np.uint64(3 if field < NUMBERS else 7):  # missing
                continue
            value = int(np.exp(uniform(bits) * log_size))
            if field < NUMBERS:
                digits = 1 + (value > 9) + (value > 99) + (value > 999)
                for place in range(digits - 1, -1, -1):
                    text[at + place], value = ZERO + value % 10, value // 10
                at += digits
                continue
            token = (value + (field << 24)) * 2654435761
            for place in range(8):
                text[np.uint64(at + place)] = HEX[np.uint64(token >> 4 * place & 15)]
            at += 8
            if field in TELLING:
                logit += 2 * uniform(mix(np.uint64(token))) - 1
        text[label_at] = ZERO + (uniform(mix(np.uint64(64 * row + 63))) * (1 + np.exp(-logit)) < 1)
        text[at], at = NEWLINE, at + 1
    return text[:at]


def main(path, rows, most_ids):
    log_sizes = np.log([*np.geomspace(20, 9999, NUMBERS), *(np.minimum(KAGGLE_SIZES, most_ids) + 1)])
    starts = range(0, rows, BLOCK_ROWS)
    with path.open("wb") as file:
        file.writelines(map_in_threads(lambda first: lines(first, min(BLOCK_ROWS, rows - first), log_sizes), starts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
