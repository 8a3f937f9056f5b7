from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Origin:
    """The rows that a result came from."""

    split: str  # train, valid or test; or raw
    split_name: str | None = None  # how the prepared rows were divided, such as by time
    file: str | None = None  # of raw rows

    def __str__(self) -> str:
        return f"raw rows of {self.file}" if self.file else f"{self.split} ({self.split_name} split)"

    def as_dict(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}
