"""A run or an export, opened for raw values. Only a run brings in torch."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, cast

import numpy as np

from rec_dist.core.errors import UserError
from rec_dist.core.inputs import Ids, Rows
from rec_dist.core.outputs import staged_file
from rec_dist.core.progress import Progress, Report, silent
from rec_dist.core.schema import Schema
from rec_dist.core.storage import Location, locate
from rec_dist.data.scorers import Scorer
from rec_dist.data.shards import Columns
from rec_dist.data.vocabularies import load_vocabulary
from rec_dist.exports.manifest import Manifest
from rec_dist.preparation.blocks import Block
from rec_dist.preparation.encoding import Vocabulary
from rec_dist.preparation.files import RawFiles
from rec_dist.preparation.frames import Frame, Record, few_records, is_in_memory, is_series
from rec_dist.preparation.raw_encoding import ROWS, RawEncoder, unseen_ids
from rec_dist.preparation.threads import map_in_threads
from rec_dist.serving.predictions import Prediction, Probabilities, WrittenScores, check_scores_raw_rows, probabilities
from rec_dist.serving.recommending import Recommendation, Recommender, Wishes, read_users
from rec_dist.serving.score_files import check_output, score_table, score_writer
from rec_dist.serving.vectors import Vectors, vectors_of

_FRAME, _FEW_ROWS = "the frame", 4096


class _Part(NamedTuple):
    columns: Columns
    scores: Probabilities
    block: Block | None


def is_export(folder: Location) -> bool:
    """Or else a run."""
    if not ((found := (folder / Manifest.file_name).is_file()) or (folder / "run.json").is_file()):
        raise UserError(f"{folder} is not a run or an export: it has no run.json and no {Manifest.file_name}")
    return found


class LoadedModel:
    """What `load` returns. Several threads may use it at once. Sent to another process, it loads anew there."""

    def __init__(self, folder: Location, device: str = "cpu") -> None:
        self._device, self._scorer = device, _open(folder, device)
        self._encoder = RawEncoder(self.folder, self.schema)
        self._vocabularies, self._recommender = dict(self._encoder.encoder.vocabularies), None
        if (sequences := self.schema.sequences) and (category := sequences.category):
            self._vocabularies[category.table] = Vocabulary(load_vocabulary(self.folder, category))
        if sequences and self.schema.for_retrieval:
            self._recommender = Recommender(self._scorer, self._vocabularies["item"])
            self._vocabularies[sequences.user.table] = self._recommender.users

    @property
    def folder(self) -> Location:
        return self._scorer.folder

    @property
    def name(self) -> str:
        """The model's, such as deepfm."""
        return self._scorer.model

    @property
    def schema(self) -> Schema:
        return self._scorer.schema

    @property
    def columns(self) -> list[str]:
        """Those that a row to score needs."""
        return [] if self.schema.for_retrieval else list(self._encoder.parser.wanted)

    def predict(self, rows: Rows) -> Probabilities:
        """Each row's click probability, in order.

        `rows` are a pandas or Polars frame, an Arrow table, a dict for one row, a list of dicts, or files.
        """
        return _joined([part.scores for part in self._scored(rows)])

    def score(self, rows: Rows) -> Prediction:
        """As `predict`, with a count for each column of the ids that the model does not know."""
        scores, unseen = [], Counter[str]()
        for part in self._scored(rows):
            scores.append(part.scores)
            unseen += unseen_ids(self.schema.fields, part.columns)
        return Prediction(_joined(scores), dict(unseen))

    def write_scores(
        self, raw: Sequence[Location], out: Location, keep: Sequence[str], overwrite: bool, report: Report
    ) -> WrittenScores:
        """The work of `rec_dist.predict`, a block at a time."""
        check_scores_raw_rows(self.folder, self.schema)
        files, rows, done, unseen = RawFiles.find(raw), 0, 0, Counter[str]()
        check_output(out, files.paths, keep)
        total = files.stored_bytes
        with staged_file(out, overwrite) as staging, score_writer(staging, out.suffix, report) as write:
            for columns, scores, block in self._scored_blocks(self._encoder.parser.blocks(files, keep)):
                assert block
                write(score_table(block.kept(keep) if keep else {}, scores, out.suffix))
                rows, done = rows + len(scores), done + block.stored_bytes
                unseen += unseen_ids(self.schema.fields, columns)
                report(Progress("scoring", done, total))
        return WrittenScores(rows, dict(unseen))

    def recommend(
        self,
        *,
        history: Ids | str | None = None,
        histories: Iterable[Ids] | None = None,
        user: str | int | None = None,
        users: Ids | str | os.PathLike[str] | None = None,
        top: int = 10,
        exclude_seen: bool = False,
        explain: bool = False,
        diversity: float | None = None,
        report: Report = silent,
    ) -> list[Recommendation]:
        """The `top` items for each history (oldest first) or known user. `users` may be a file with one to a line.

        With `explain`, a KGAT run adds the `paths` of highest attention from the user to each item.
        """
        if not self._recommender:
            raise UserError(f"{self.folder} holds {self.name}, which scores given rows: use `rec-dist predict`")
        if sum(given is not None for given in (history, histories, user, users)) != 1:
            raise UserError("give one of --history, --user and --users")
        if explain and (self.name != "kgat" or is_export(self.folder)):
            held = f"{'an export' if is_export(self.folder) else 'a run'} of {self.name}"
            raise UserError(f"--explain follows KGAT's attention in a run, and {self.folder} is {held}")
        wishes = Wishes(top, exclude_seen, diversity, cast(Any, self._scorer).explainer if explain else None)
        self._recommender.check(wishes)
        if history is not None:
            histories = [history.split(",") if isinstance(history, str) else history]
        if histories is not None:
            return self._recommender.for_histories(histories, wishes, report)
        if isinstance(users, str | os.PathLike):
            users = read_users(locate(os.fspath(users)))
        return self._recommender.for_users([user] if users is None else users, wishes, report)

    def embeddings(self, name: str, ids: Ids | None = None) -> Vectors:
        """The vectors of a categorical column, or of "item", "user" or "category": for these raw `ids`, or for all."""
        return vectors_of(self._scorer, name, ids, self._vocabularies, self._recommender)

    def __repr__(self) -> str:
        return f"<{self.name} from {self.folder}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedModel, (self.folder, self._device)

    def _scored(self, rows: Any) -> Iterable[_Part]:
        check_scores_raw_rows(self.folder, self.schema)
        if isinstance(rows, dict | str | os.PathLike):
            rows = [rows]
        elif isinstance(rows, Mapping) or is_series(rows):
            rows = [dict(rows)]
        if not isinstance(rows, list | tuple):
            if not is_in_memory(rows):
                raise UserError(f"expected a frame, a dict, a list of dicts, or files, found {type(rows).__name__}")
            few = self._scored_together(few_records(rows), _FRAME)
            return few or self._scored_frame(Frame(rows, _FRAME, self.schema.source))
        if few := self._scored_together(rows, ROWS):
            return few
        if rows and all(isinstance(name, str | os.PathLike) for name in rows):
            files = RawFiles.find([locate(os.fspath(name)) for name in rows])
            return self._scored_blocks(self._encoder.parser.blocks(files))
        if len(rows) == 1 and self._holds_columns(rows[0]):
            raise UserError("a dict is one row: make a frame of a dict of columns")
        return self._scored_frame(Frame(rows, ROWS))

    def _holds_columns(self, row: Any) -> bool:
        """Whether it has several values wherever a row has one."""
        single = [field.raw_column for field in self.schema.fields if not field.multi and field.part is None]
        values = [row.get(name) for name in single] if isinstance(row, dict) else []
        return bool(values) and all(isinstance(value, Sized) and not isinstance(value, str | bytes) for value in values)

    def _scored_together(self, records: Sequence[Record], title: str) -> list[_Part]:
        if not (0 < len(records) <= _FEW_ROWS and (columns := self._encoder.records(records))):
            return []
        return [_Part(columns, self._probabilities(columns, lambda row: f"{title}, row {row + 1}"), None)]

    def _scored_frame(self, frame: Frame) -> Iterator[_Part]:
        blocks = frame.blocks(self._encoder.parser.wanted) if frame.rows else ()
        return map(self._scored_block, blocks) if frame.rows <= _FEW_ROWS else self._scored_blocks(blocks)

    def _scored_blocks(self, blocks: Iterable[Block]) -> Iterator[_Part]:
        return map_in_threads(self._scored_block, blocks)

    def _scored_block(self, block: Block) -> _Part:
        columns = self._encoder.block(block)
        return _Part(columns, self._probabilities(columns, block.place), block)

    def _probabilities(self, columns: Columns, place: Callable[[int], str]) -> Probabilities:
        return probabilities(self._scorer.logits(columns), place)


def _open(folder: Location, device: str) -> Scorer:
    if is_export(folder):
        from rec_dist.exports.scorer import open_export

        if device not in ("auto", "cpu"):
            raise UserError(f"setting device={device}: an export scores on the CPU")
        return open_export(folder.resolve())
    from rec_dist.engine.runs import Run
    from rec_dist.serving.run_scorer import RunScorer

    return RunScorer(Run.open(folder), device)


def _joined(parts: list[Probabilities]) -> Probabilities:
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])
