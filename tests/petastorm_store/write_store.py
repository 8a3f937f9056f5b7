"""Write the store beside this file with real Petastorm, and check that Petastorm reads a prepared split.

It runs in an environment of its own, with Java:

    pip install petastorm==0.13.1 'pyarrow<15' 'numpy<2' 'pandas<2.2' 'pyspark==3.5.*'
    python tests/petastorm_store/write_store.py              # writes store/
    python tests/petastorm_store/write_store.py DATA/train   # reads shards
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from petastorm import make_batch_reader
from petastorm.codecs import CompressedNdarrayCodec, NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.sql import SparkSession
from pyspark.sql.types import IntegerType, LongType, StringType

STORE = Path(__file__).resolve().parent / "store"
SCHEMA = Unischema(
    "Clicks",
    [
        UnischemaField("click", np.int32, (), ScalarCodec(IntegerType()), False),
        UnischemaField("day", np.int32, (), ScalarCodec(IntegerType()), False),
        UnischemaField("user", np.int64, (), ScalarCodec(LongType()), True),
        UnischemaField("site", np.str_, (), ScalarCodec(StringType()), False),
        UnischemaField("seen", np.int64, (None,), NdarrayCodec(), True),
        UnischemaField("tags", np.str_, (None,), NdarrayCodec(), False),
        UnischemaField("taste", np.float32, (2,), CompressedNdarrayCodec(), False),
    ],
)


def row(n):
    return {
        "click": n % 2,
        "day": n // 12,
        "user": 2**53 + n % 3 if n % 5 else None,
        "site": f"site {n % 4}",
        "seen": 2**53 + np.arange(n % 4) if n % 7 else None,
        "tags": np.array(["a", "naïve"][: 1 + n % 2]),
        "taste": np.array([n / 2, -n / 4], np.float32),
    }


def write():
    options = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    spark = SparkSession.builder.master("local[1]").config(map=options).getOrCreate()
    with materialize_dataset(spark, STORE.as_uri(), SCHEMA):
        frame = spark.createDataFrame([dict_to_spark_row(SCHEMA, row(n)) for n in range(24)], SCHEMA.as_spark_schema())
        frame.coalesce(1).write.mode("overwrite").partitionBy("day").parquet(STORE.as_uri())
    for checksum in STORE.rglob("*.crc"):
        checksum.unlink()


def read(split):
    """Petastorm takes only the columns whose names suit a namedtuple, and no lists of varying length."""
    table = pq.read_table(split)
    plain = [column.name for column in table.schema if not pa.types.is_list(column.type)]
    names = [name for name in plain if name.isidentifier() and not name.startswith("_")]
    expected = table.select(names).to_pydict()
    with make_batch_reader(split.as_uri(), names, reader_pool_type="dummy", shuffle_row_groups=False) as reader:
        batches = [batch._asdict() for batch in reader]
    for name, column in expected.items():
        assert [cell for batch in batches for cell in batch[name].tolist()] == column, name
    print(f"Petastorm read {len(expected['label']):,} rows of {len(names)} of the {table.num_columns} columns")


if __name__ == "__main__":
    read(Path(sys.argv[1]).resolve()) if sys.argv[1:] else write()
