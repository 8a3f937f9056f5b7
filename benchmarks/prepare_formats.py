"""Time `prepare` on the same synthetic rows in each format: python benchmarks/prepare_formats.py FOLDER [ROWS]"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from rec_dist.preparation.criteo import CATEGORICAL, COLUMNS, FEATURES
from rec_dist.preparation.keys import keys_of
from rec_dist.preparation.synthetic import write_synthetic_criteo

TABLE = ["table", "--numeric", "I*"]
COMMANDS = {"rows.txt": ["criteo"], "rows.csv": TABLE, "rows.parquet": TABLE, "rows.jsonl": TABLE}
COMMANDS |= {"rows.ffm": ["libffm"]}


def joined(*parts: object, separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)


def write_files(folder: Path, rows: int) -> None:
    write_synthetic_criteo(folder / "rows.txt", rows)
    batches = pyarrow.csv.open_csv(
        folder / "rows.txt",
        pyarrow.csv.ReadOptions(column_names=COLUMNS, block_size=32 << 20),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(CATEGORICAL, pa.string())),
    )
    with ExitStack() as stack:
        plain = pyarrow.csv.WriteOptions(quoting_style="none")
        csv = stack.enter_context(pyarrow.csv.CSVWriter(folder / "rows.csv", batches.schema, write_options=plain))
        parquet = stack.enter_context(pq.ParquetWriter(folder / "rows.parquet", batches.schema))
        jsonl, ffm = (stack.enter_context((folder / name).open("w")) for name in ("rows.jsonl", "rows.ffm"))
        for batch in batches:
            csv.write(batch)
            parquet.write(batch)
            text = {name: batch[name].cast(pa.string()).fill_null("null") for name in COLUMNS}
            quotes = {name: '"' * (name in CATEGORICAL) for name in COLUMNS}
            pairs = joined(*(joined(f'"{n}":{quotes[n]}', text[n], quotes[n]) for n in COLUMNS), separator=",")
            jsonl.writelines(joined("{", pairs, "}\n").to_pylist())
            ids = (pa.array(keys_of(text[name]) % 1_000_000).cast(pa.string()) for name in FEATURES)
            entries = (joined(f" {field}:", column, ":1") for field, column in enumerate(ids))
            ffm.writelines(joined(text["label"], *entries, "\n").to_pylist())


def in_child(work: Callable[[], None]) -> None:
    """Or the commands would inherit this process's peak memory."""
    if not os.fork():
        work()
        os._exit(0)
    os.wait()


def time_prepare(words: list[str | Path], raw: Path, out: Path) -> None:
    command = [sys.executable, "-m", "rec_dist", "prepare", *words, raw, "--out", out, "--overwrite"]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"preparing {raw.name} failed")
    seconds, size = time.perf_counter() - start, raw.stat().st_size
    cpu, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6
    print(f"{raw.name:<16}{size / 1e6:6,.0f} MB  {seconds:5.1f} s  {cpu:5.1f} s of CPU  {memory:.2f} GB", flush=True)


def main(folder: Path, rows: int = 2_000_000) -> None:
    if not (folder / "rows.ffm").exists():
        folder.mkdir(parents=True, exist_ok=True)
        in_child(lambda: write_files(folder, rows))
    for name, words in COMMANDS.items():
        time_prepare(words, folder / name, folder / "data")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
