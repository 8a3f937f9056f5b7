"""The versioned JSON files inside DATA and RUN."""

import json
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from rec_dist.core.errors import UserError
from rec_dist.core.outputs import write_whole
from rec_dist.core.storage import Location

FORMAT_VERSION = 1


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class RecordFile(Record):
    file_name: ClassVar[str]
    folder_kind: ClassVar[str]

    format_version: int = FORMAT_VERSION

    def save(self, folder: Location) -> None:
        write_whole(folder / self.file_name, self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, folder: Location) -> Self:
        path = folder / cls.file_name
        if not path.is_file():
            raise UserError(f"{folder} is not {cls.folder_kind}: it has no {cls.file_name}")
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{path} has format version {version}; this rec-dist reads up to {FORMAT_VERSION}")
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from None
