"""Time `prepare amazon` on generated files of Amazon Books' size: python benchmarks/prepare_books.py FOLDER [SCALE]

The files have the 2014 layout and are gzipped. Above a SCALE of 1, a ratings CSV stands in for the reviews' text.
"""

import gzip
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from commands import REC_DIST, run

from rec_dist.preparation.threads import map_in_threads

REVIEWS, USERS, ITEMS, LISTED_ITEMS, CATEGORIES = 9_000_000, 600_000, 370_000, 2_370_000, 1_600
CHUNK = 20_000
REVIEW = (
    '{"reviewerID": "A%013X", "asin": "B%09X", "reviewerName": "%s", "helpful": [0, 1], "reviewText": "%s", '
    '"overall": 5.0, "summary": "%s", "unixReviewTime": %d, "reviewTime": "02 28, 2014"}\n'
)


def prose(rng: np.random.Generator) -> str:
    """Made-up words with a Zipf law."""
    words = ["".join(rng.choice(list("eeettaaooinshrdlucmwfgypb"), 2 + len(str(n)))) for n in range(20_000)]
    words[40], words[400] = "it's", '\\"so\\"'
    return " ".join(words[n - 1] for n in (len(words) ** rng.random(2_000_000)).astype(int))


def with_five_each(rng: np.random.Generator, values: int, count: int) -> np.ndarray:
    """A 5-core with a long tail."""
    weights = rng.lognormal(0, 1.5, values)
    counts = 5 + rng.multinomial(count - 5 * values, weights / weights.sum())
    return np.repeat(np.arange(values, dtype=np.int32), counts)


def write_gzipped(path: Path, rows: int, lines: Callable[[slice], list[str]]) -> None:
    def member(start: int) -> bytes:
        return gzip.compress("".join(lines(slice(start, min(rows, start + CHUNK)))).encode(), 1)

    with path.open("wb") as file:
        file.writelines(map_in_threads(member, range(0, rows, CHUNK)))


def write_files(reviews: Path, meta: Path, scale: float) -> None:
    rng, count, listed = np.random.default_rng(0), int(REVIEWS * scale), int(max(LISTED_ITEMS, ITEMS * scale))
    listed = int(listed * min(scale, 1))
    text = prose(rng)
    users = rng.permutation(with_five_each(rng, int(USERS * scale), count))
    items = np.sort(rng.choice(listed, int(ITEMS * scale), replace=False))[
        with_five_each(rng, int(ITEMS * scale), count)
    ]

    def passages(part: slice, mean: int) -> list[str]:
        rng, rows = np.random.default_rng([part.start, mean]), part.stop - part.start
        spans = zip(rng.integers(len(text), size=rows).tolist(), rng.geometric(1 / mean, rows).tolist(), strict=True)
        return [text[start : start + length].strip('\\"') for start, length in spans]

    def review_lines(part: slice) -> list[str]:
        times = (86_400 * np.random.default_rng(part.start).integers(10_000, 16_270, part.stop - part.start)).tolist()
        ids = (users[part].astype(np.int64) * 2_654_435_761 % 16**13).tolist(), items[part].tolist()
        if scale > 1:
            return [f"A{user:013X},B{item:09X},5.0,{time}\n" for user, item, time in zip(*ids, times, strict=True)]
        texts = (passages(part, mean) for mean in (12, 820, 25))
        return [REVIEW % row for row in zip(*ids, *texts, times, strict=True)]

    def meta_lines(part: slice) -> list[str]:
        rows = zip(range(part.start, part.stop), passages(part, 500), passages(part, 40), strict=True)
        return [
            repr(
                {
                    "asin": f"B{item:09X}",
                    "description": description,
                    "title": title,
                    "related": {"also_bought": [f"B{(item + n) * 7919 % listed:09X}" for n in range(item % 40)]},
                    "salesRank": {"Books": item},
                    "categories": [["Books", f"Genre {item % CATEGORIES}"], ["Kindle Store", f"Shelf {item % 801}"]],
                }
            )
            + "\n"
            for item, description, title in rows
        ]

    write_gzipped(reviews, count, review_lines)
    write_gzipped(meta, listed, meta_lines)


def main(folder: Path, scale: float = 1) -> None:
    reviews, meta = folder / ("ratings.csv.gz" if scale > 1 else "reviews.json.gz"), folder / "meta.json.gz"
    if not meta.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_files, reviews, meta, scale).result()
    for protocol in ("comirec", "din"):
        words = ["amazon", reviews, "--meta", meta, "--protocol", protocol, "--out", folder / protocol, "--overwrite"]
        _, seconds, peak = run(*REC_DIST, "prepare", *words, env=None)
        print(f"{protocol}: {reviews.stat().st_size / 1e6:,.0f} MB in {seconds:.1f} s, with {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(float, sys.argv[2:]))
