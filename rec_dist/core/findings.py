"""What an audit of prepared data found, as it is kept in DATA and in the runs trained on it."""

from typing import Literal

from pydantic import Field

from rec_dist.core.records import Record, RecordFile

MAX_EXAMPLES = 3


class Finding(Record):
    """A leak: something that makes held-out scores better than those of live traffic."""

    kind: Literal["time", "session", "duplicate", "target", "graph"]
    count: int  # of what the summary speaks of
    summary: str
    examples: tuple[str, ...]  # in raw ids
    remedy: str
    field: str | None = None  # the one at fault, if any


class Note(Record):
    """Worth knowing, but no failure. `overlap` is one in time that a published protocol has by design."""

    kind: Literal["unseen", "drift", "overlap", "repeats", "unchecked"]
    summary: str
    values: dict[str, float] = Field(default_factory=dict)


class Measurement(Record):
    """One small model's held-out AUC with the leaks and without."""

    model: str
    leaking_auc: float
    clean_auc: float

    @property
    def added_auc(self) -> float:
        return self.leaking_auc - self.clean_auc


class Audit(RecordFile):
    file_name = "audit.json"
    folder_kind = "audited data"

    split: str
    timed: bool = True  # whether the rows' times were known
    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] = ()
    measurement: Measurement | None = None

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(finding.kind for finding in self.findings))

    @property
    def verdict(self) -> str:
        found = f"LEAKAGE ({', '.join(self.kinds)})" if self.findings else "no leakage found"
        caveat = "" if self.timed or self.findings else " (times not checked: the data has no --time)"
        return f"{found} in the {self.split} split{caveat}"
