"""Generated raw files, for a `Tool` to write."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from rec_dist.data.workloads import log_uniform_ids
from rec_dist.preparation.criteo import CATEGORICAL, COLUMNS, FEATURES
from rec_dist.preparation.graphs.synthetic import write_synthetic_graph
from rec_dist.preparation.keys import keys_of
from rec_dist.preparation.synthetic import write_synthetic_criteo
from rec_dist.preparation.synthetic_log import write_synthetic_log

SPLIT_OF_TENTH = ["train"] * 8 + ["valid", "test"]


def write_splits(folder, rows):
    """Criteo rows, and the same in a CSV file for each split. Returns the true logits' AUC on the validation rows."""
    logits, labels = write_synthetic_criteo(raw := Path(folder, "rows.txt"), rows), np.empty(rows, bool)
    with ExitStack() as stack, raw.open() as lines:
        files = {name: stack.enter_context(Path(folder, f"{name}.csv").open("w")) for name in set(SPLIT_OF_TENTH)}
        for file in files.values():
            file.write(",".join(COLUMNS) + "\n")
        for number, line in enumerate(lines):
            files[SPLIT_OF_TENTH[number % 10]].write(line.replace("\t", ","))
            labels[number] = line[0] == "1"
    valid = slice(SPLIT_OF_TENTH.index("valid"), None, 10)
    clicked = labels[valid][logits[valid].argsort()]
    return float((~clicked).cumsum()[clicked].mean() / (~clicked).sum())


def write_all(folder, rows, graph_scale, users):
    """About so many `rows` of each kind that `prepare` reads, and some of the graph's `users`."""
    write_formats(folder := Path(folder), rows)
    write_synthetic_log(folder / "sessions.csv", rows)
    write_synthetic_graph(folder / "graph", graph_scale)
    lines = (folder / "graph/train.txt").read_text().splitlines()[:users]
    (folder / "users.txt").write_text("".join(f"{line.split()[0]}\n" for line in lines))
    rng = np.random.default_rng(0)
    items = log_uniform_ids(rng, max(100, rows // 25), rows).astype(str).reshape(-1, 20)
    (folder / "sequences.txt").write_text("".join(f"u{user} {' '.join(own)}\n" for user, own in enumerate(items)))
    write_interactions(folder, items)


def write_interactions(folder, items):
    """Each user's `items` as a table, as Amazon's reviews without their text, and as ComiRec's text files."""
    rows = [(user, int(item) + 1, time) for user, own in enumerate(items) for time, item in enumerate(own)]
    (folder / "interactions.csv").write_text("user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in rows))
    reviews = (f'{{"reviewerID": "A{u}", "asin": "B{i}", "unixReviewTime": {10**9 + t}}}\n' for u, i, t in rows)
    (folder / "reviews.json").write_text("".join(reviews))
    (folder / "comirec").mkdir()
    for split in set(SPLIT_OF_TENTH):
        lines = (f"{u},{i},{t}\n" for u, i, t in rows if SPLIT_OF_TENTH[u % 10] == split)
        (folder / f"comirec/made_{split}.txt").write_text("".join(lines))


def joined(*parts, separator=""):
    return pc.binary_join_element_wise(*parts, separator)


def write_formats(folder, rows):
    """The same rows as Criteo's text, CSV, Parquet, JSON lines, libffm and libsvm, and their categories as Avazu's."""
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
        names = "rows.jsonl", "rows.ffm", "rows.svm", "avazu.csv"
        jsonl, ffm, svm, avazu = (stack.enter_context((folder / name).open("w")) for name in names)
        avazu.write(f"hour,click,{','.join(CATEGORICAL)}\n")
        for batch in batches:
            csv.write(batch)
            parquet.write(batch)
            text = {name: batch[name].cast(pa.string()).fill_null("null") for name in COLUMNS}
            quotes = {name: '"' * (name in CATEGORICAL) for name in COLUMNS}
            pairs = joined(*(joined(f'"{n}":{quotes[n]}', text[n], quotes[n]) for n in COLUMNS), separator=",")
            jsonl.writelines(joined("{", pairs, "}\n").to_pylist())
            ids = [pa.array(keys_of(text[name]) % 1_000_000).cast(pa.string()) for name in FEATURES]
            entries = (joined(f" {field}:", column, ":1") for field, column in enumerate(ids))
            ffm.writelines(joined(text["label"], *entries, "\n").to_pylist())
            svm.writelines(joined(text["label"], *(joined(" ", column, ":1") for column in ids), "\n").to_pylist())
            hours = pa.array(14_10_21_00 + np.arange(len(batch)) % 24).cast(pa.string())
            cells = joined(hours, *(text[name] for name in ("label", *CATEGORICAL)), separator=",")
            avazu.writelines(joined(cells, "\n").to_pylist())
