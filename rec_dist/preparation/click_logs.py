"""A click log to shards, in three streaming passes that any number of ranks can share.

1. Read: parse the files, and set each block aside as provisional codes and numbers.
2. Shuffle: now that the rows are counted, split them, take note of the training rows, and deal rows to buckets.
3. Write: turn codes and numbers into ids, and each bucket into one shard per split.

A row's place and split follow from its number in the input, and ids from counts, so the ranks leave no trace.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from rec_dist.core.errors import UserError
from rec_dist.core.progress import Message, Progress, Report
from rec_dist.core.schema import SESSION, SPLITS, Field, Schema
from rec_dist.core.storage import Location
from rec_dist.data.provenance import provenance_layout
from rec_dist.data.shards import GROUP_ROWS, joined, shard_layout
from rec_dist.preparation.admission import Admission, caps_by_table
from rec_dist.preparation.counting import ValueCounter
from rec_dist.preparation.crews import Crew, Hire
from rec_dist.preparation.cuts import review_cuts
from rec_dist.preparation.days import check_order
from rec_dist.preparation.dealing import Dealer, Output
from rec_dist.preparation.earlier import Earlier
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.fitting import FieldFitter, fit_fields, with_vocabulary
from rec_dist.preparation.formats import USER, Plan
from rec_dist.preparation.packing import Packing
from rec_dist.preparation.pieces import Pieces
from rec_dist.preparation.reading import Reader, read_files
from rec_dist.preparation.row_samples import column_digests, repeat_chance
from rec_dist.preparation.settings import PrepareSettings
from rec_dist.preparation.splits import LEFT_OUT, TRAIN, FewTimesError
from rec_dist.preparation.splitters import Splitter, choose_splitter
from rec_dist.preparation.tallies import Tally

BUCKET_ROWS = 1 << 19
BUCKET_WORDS = 1 << 25  # wide rows and long lists make for buckets of fewer rows


def prepare_clicks(
    inputs: Sequence[RawFiles],
    folder: Location,
    plan: Plan,
    settings: PrepareSettings,
    earlier: Earlier | None,
    hire: Hire,
    report: Report,
) -> Schema:
    paths = [path for files in inputs for path in files.paths]
    if all(field.kind == "raw" for field in plan.fields):
        raise UserError(f"{paths[0]} gives no field with a table, and the models need one: ids, lists or buckets")
    check_order(paths, plan.source)
    caps_by_table(settings.max_ids, plan.fields)  # to refuse a wrong name before the files are read
    with hire(folder if isinstance(folder, Path) else None) as crew:
        job = _Preparation(crew, plan, settings, earlier, folder, report)
        job.read(inputs)
        schema = job.write(job.shuffle())
    if schema.splits["train"].clicks in (0, schema.splits["train"].rows):
        report(Message("warning: all training rows have the same label"))
    return schema


class _Preparation:
    def __init__(
        self,
        crew: Crew,
        plan: Plan,
        settings: PrepareSettings,
        earlier: Earlier | None,
        folder: Location,
        report: Report,
    ) -> None:
        self._crew, self._plan, self._settings, self._folder, self._report = crew, plan, settings, folder, report
        self._earlier, self._ranks = earlier, range(len(crew.scratch))
        self._ids = {name: crew.place(0, ValueCounter) for name in plan.id_columns}  # splits need one code for each
        counts_held_out_rows = settings.counts_held_out_rows and not earlier
        self._fitters = [crew.place(n, FieldFitter, plan.fields, counts_held_out_rows) for n in self._ranks]
        users = [pa.field(USER, pa.int32())] if plan.user else []
        layout = [*shard_layout(plan.fields, bool(plan.source.weight)), *provenance_layout(plan.source), *users]
        self._pieces = Pieces(Packing(pa.schema(layout)), settings.seed, timed_by_row=plan.source.order == "row")

    def read(self, inputs: Sequence[RawFiles]) -> None:
        crew, plan, pieces, fitters = self._crew, self._plan, self._pieces, self._fitters
        readers = [
            crew.place(n, Reader, n, crew.scratch[n], plan, pieces.packing, fitters[n], self._ids) for n in self._ranks
        ]
        read_files(inputs, self._folder, crew, readers, pieces, self._report)
        fitting = 1 << max(1, BUCKET_WORDS * sum(pieces.rows) // pieces.words).bit_length() - 1
        rows = min(BUCKET_ROWS, fitting)
        self._buckets = range(-(-sum(pieces.rows) // rows))
        self._dealers = [
            crew.place(n, Dealer, crew.scratch[n], crew.threads, plan, pieces.of_rank(n), rows, fitters[n])
            for n in self._ranks
        ]

    def shuffle(self) -> int:
        """Return the number of training rows."""
        splitter, source = self._splitter(), self._plan.source
        rows, weights = np.zeros(LEFT_OUT + 1, np.int64), np.zeros(LEFT_OUT + 1)  # by split
        times: list[float] = []
        streams = [dealer.deal(splitter, self._ids.get(SESSION)) for dealer in self._dealers]
        for done, dealt in enumerate(self._crew.merged(streams), 1):
            rows += dealt.rows
            weights += dealt.weights
            times += dealt.times
            self._report(Progress("shuffling", done, len(self._pieces)))
        if self._settings.by_time:
            review_cuts(rows, times, self._settings, source, "rows", self._report)
        for split, count, weight in zip(SPLITS, rows, weights, strict=False):
            if count and not weight:
                raise UserError(f"column {source.weight}: all {split} rows have the weight 0")
        return int(rows[TRAIN])

    def write(self, training_rows: int) -> Schema:
        crew, dealers, source = self._crew, self._dealers, self._plan.source
        sample = joined(list(crew.merged([dealer.sample() for dealer in dealers])))
        min_count = self._settings.min_count or min(max(2, 2 * len(str(training_rows)) - 4), 10)
        caps = caps_by_table(self._settings.max_ids, self._plan.fields)
        admission = Admission(min_count, caps, self._settings.max_waiting, self._earlier)
        fields, waiting = fit_fields(self._plan.fields, crew, self._fitters, admission, self._folder, self._report)
        sessions, session_ids = None, None
        if SESSION in self._ids:
            vocabulary, session_ids = self._ids[SESSION].choose(1)
            sessions = with_vocabulary(Field(name=SESSION, kind="category"), vocabulary.values, self._folder)
        for dealer in dealers:
            dealer.begin_output(Output(self._folder, fields, session_ids, GROUP_ROWS))
        written = {}
        streams = [dealer.write(self._buckets[rank :: len(dealers)], dealers) for rank, dealer in enumerate(dealers)]
        for number, tallies in crew.merged(streams):
            written[number] = tallies
            self._report(Progress("writing", len(written), len(self._buckets)))
        splits = {
            name: Tally.total(written[n][split] for n in self._buckets).split(
                GROUP_ROWS, column_digests(sample, fields, split)
            )
            for split, name in enumerate(SPLITS)
        }
        return Schema(
            fields=tuple(fields),
            splits=splits,
            weighted=bool(source.weight),
            source=source,
            sessions=sessions,
            repeat_chance=repeat_chance(sample, sum(self._pieces.rows)),
            prepared_with=self._settings.model_dump(mode="json") | {"min_count": min_count},
            roles={"user": self._plan.user} if self._plan.user else {},
            waiting=waiting,
        )

    def _splitter(self) -> Splitter:
        try:
            return choose_splitter(
                lambda look: self._crew.merged([dealer.scan(look) for dealer in self._dealers]),
                self._pieces.rows[TRAIN],
                self._ids,
                self._settings,
                self._plan.source,
            )
        except FewTimesError:
            if "split" in self._settings.model_fields_set:
                raise
        # The split by time was only the format's default, and the first rows of Avazu are all of one hour.
        self._report(Message("there are too few different times to split by, so the split is random"))
        self._settings = self._settings.model_copy(update={"split": "random"})
        return self._splitter()
