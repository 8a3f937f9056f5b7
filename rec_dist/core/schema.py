"""The contract between preparing and training: which fields there are, and which shards hold the rows."""

from datetime import datetime, timedelta
from typing import Any, Literal

from rec_dist.core.records import Record, RecordFile

LABEL = "label"
WEIGHT = "__weight__"
GROUP = "__group__"  # the key of a row's user, or of whatever else GAUC goes by; 0 for all that lack one
ROW = "__row__"  # a row's number from 0 in its input: the main files, or those of its ready-made split
FINGERPRINT = "__fingerprint__"  # a key of the row's raw values, with its label in the lowest bit
TIME = "__time__"
SESSION = "__session__"  # an id in the vocabulary of `Schema.sessions`
DRAW = "__draw__"  # in training, a random number that follows from the seed and the row's place in the epoch
OWN_COLUMNS = (LABEL, WEIGHT, GROUP, ROW, FINGERPRINT, TIME, SESSION, DRAW)
MISSING_ID = 0
SPLITS = ("train", "valid", "test")

Transform = Literal["log", "squared_log", "quantile", "none"]


class Field(Record):
    """One input column.

    A `category` is text with an id, and a `bucket` a number with the id of its range. A `vector` is a number
    that scales the field's one table row. A `raw` number has no row and goes straight to the dense layers.

    A `multi` category holds a list of ids, which is empty if missing. If it is `valued`, each of them is a feature
    with a number that scales its row. A category that `shares` uses that earlier field's vocabulary and table.
    A `history` is a list in order of time, oldest first, on the table of one single-valued field: its candidate.
    A row's histories have one length, so that their entries line up, and a missing entry has id 0.

    Raw rows have it in `column`, or else under its `name`. It may be only a `part` of that column: the hour or
    weekday of a date, or one position in an array of numbers.
    """

    name: str
    kind: Literal["category", "bucket", "vector", "raw"]
    size: int = 0
    hashed: bool = False
    transform: Transform = "none"
    missing: Literal["own_id", "as_zero", "zero_vector"] = "own_id"
    multi: bool = False
    valued: bool = False
    history: bool = False
    shares: str | None = None
    vocabulary_crc32: int | None = None
    first_size: int | None = None  # if its vocabulary has been extended, the size before that ever was
    column: str | None = None
    part: Literal["hour", "weekday"] | int | None = None
    separator: str | None = None  # between the ids of a list that is written as text
    edges: tuple[float, ...] = ()  # the upper ends of all quantile ranges but the last

    @property
    def raw_column(self) -> str:
        return self.column or self.name

    @property
    def table(self) -> str:
        return self.shares or self.name

    @property
    def values_column(self) -> str:
        """Where a `valued` field's numbers are, in lists as long as its ids'."""
        return f"{self.name}:values"

    @property
    def has_ids(self) -> bool:
        return self.kind in ("category", "bucket")

    @property
    def has_vocabulary(self) -> bool:
        return self.has_ids and not self.hashed and self.transform != "quantile"


class Source(Record):
    """How to read raw rows, beyond what the fields say."""

    format: Literal["criteo", "table", "libffm", "libsvm"] = "criteo"
    label: str = LABEL
    weight: str | None = None
    time: str | None = None
    order: Literal["row", "day"] | None = None  # without a column of times: the row's number, or its file's
    session: str | None = None
    group: str | None = None
    numeric_time: bool = False
    date_format: str | None = None
    decimal: Literal["point", "comma"] | None = None

    @property
    def timed(self) -> bool:
        return bool(self.time or self.order)

    def time_text(self, time: float) -> str:
        """A time is a plain number, or microseconds since 1970."""
        if self.numeric_time:
            return f"{self.order or ''} {time:.16g}".strip()
        try:
            return str(datetime(1970, 1, 1) + timedelta(microseconds=time))
        except OverflowError:
            return f"{time / 1e6:.16g} s after 1970"


class Shard(Record):
    path: str
    rows: int
    bytes: int
    crc32: int


class Split(Record):
    clicks: int
    group_rows: int
    shards: tuple[Shard, ...]
    samples: int = 0  # rows that are made from sequences, and not stored
    provenance: tuple[Shard, ...] = ()  # one for each shard
    period: tuple[float, float] | None = None  # the first and last time
    identity: str | None = None  # a digest of which input rows it holds, and of their labels
    columns: dict[str, str] = {}  # noqa: RUF012  # a digest of each raw column of ids, in a sample of those rows

    def contradicts(self, other: "Split") -> bool:
        """Either may have columns that the other lacks, and still hold the same rows."""
        return any(other.columns.get(name, digest) != digest for name, digest in self.columns.items())

    @property
    def rows(self) -> int:
        return self.samples + sum(shard.rows for shard in self.shards)

    def kept(self, negative_rate: float) -> float:
        """How many rows are left, on average, if only that share of the negatives is."""
        return self.clicks + negative_rate * (self.rows - self.clicks)


class Sequences(Record):
    """Data that holds users' sequences. Its fields, `item` and `history`, are those of a raw row to score."""

    protocol: Literal["din", "comirec", "kgat"]
    split: Literal["last", "user", "time", "random", "session", "time-session", "given"]
    seed: int  # of the held-out negatives
    user: Field
    category: Field | None  # None if no item has one
    shards: tuple[Shard, ...]
    items: Shard
    events: Shard | None = None  # each interaction's time and session, which only the audit reads
    session: Field | None = None
    counted_until: float | None = None  # the time of the last interaction that the waiting items' counts include
    left_out: int = 0  # held-out interactions that were dropped, as training has too few of their user or item


class KnowledgeGraph(Record):
    """The files of `data.graphs.Graph`. Its users, items and interactions are the schema's `sequences`."""

    entity: Field
    relation: Field
    degrees: Shard  # a row for each node
    edges: tuple[Shard, ...]
    user_nodes: Shard
    item_nodes: Shard

    @property
    def edge_count(self) -> int:
        return sum(shard.rows for shard in self.edges)

    @property
    def interaction(self) -> int:
        """The relation from a user to an item, which follows those of the triples."""
        return self.relation.size - 2


class Schema(RecordFile):
    file_name = "schema.json"
    folder_kind = "prepared data"

    fields: tuple[Field, ...]
    splits: dict[str, Split]
    weighted: bool = False
    source: Source = Source()
    sequences: Sequences | None = None
    graph: KnowledgeGraph | None = None
    sessions: Field | None = None  # its vocabulary names the sessions of all splits
    repeat_chance: float | None = None  # that two raw rows are the same but for the label, and no copies
    prepared_with: dict[str, Any] | None = None
    roles: dict[str, str] = {}  # noqa: RUF012  # the settings for reading raw rows that `source` does not hold
    waiting: dict[str, Shard] = {}  # noqa: RUF012  # by table, the counts of the values that have no id yet

    @property
    def split_name(self) -> str:
        """How the held-out rows were chosen, for results to name."""
        settings = self.prepared_with or {}
        if self.sequences:
            return "no-valid" if settings.get("split") == "no-valid" else self.sequences.split
        reported = "test" if self.splits["test"].rows else "valid"
        return "given" if reported in self.given_splits else str(settings.get("split", "given"))

    @property
    def given_splits(self) -> list[str]:
        """Those of a click log that came ready-made."""
        shares = zip(SPLITS, (self.prepared_with or {}).get("ratios", ()), strict=False)
        return [name for name, share in shares if self.splits[name].rows and not share]

    @property
    def named_fields(self) -> dict[str, Field]:
        """With those of users, categories, entities and relations."""
        others = [self.sequences.user, self.sequences.category] if self.sequences else []
        others += [self.graph.entity, self.graph.relation] if self.graph else []
        return {field.name: field for field in (*self.fields, *others) if field}

    @property
    def embedded(self) -> list[Field]:
        """The fields that own table rows, in the order that models see."""
        return [field for field in self.fields if field.kind != "raw"]

    @property
    def for_retrieval(self) -> bool:
        return self.sequences is not None and self.sequences.protocol != "din"

    @property
    def histories(self) -> list[Field]:
        return [field for field in self.fields if field.history]

    @property
    def raw(self) -> list[Field]:
        return [field for field in self.fields if field.kind == "raw"]

    @property
    def num_fields(self) -> int:
        return len(self.embedded)

    def flat_width(self, dim: int) -> int:
        """The width of `Embedded.flat`."""
        return self.num_fields * dim + len(self.raw)
