"""Environment variables: changing them for a while, and taking the driver's to a worker."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Not the variables that name files or roles: those hold on the driver's machine only.
_STORE_PLACE = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")
_STORE_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_EC2_METADATA_DISABLED")


@contextmanager
def temporary_environment(**variables: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():  # not `clear`: other threads are reading
            del os.environ[name]
        os.environ.update(before)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def store_variables() -> dict[str, str]:
    """Those by which this process reaches the object store."""
    found = {name: os.environ[name] for name in (*_STORE_PLACE, *_STORE_KEYS) if name in os.environ}
    # A node's own token would not fit these keys, and its own S3 endpoint would outrank this one.
    token = {"AWS_SESSION_TOKEN": ""} if "AWS_ACCESS_KEY_ID" in found else {}
    endpoint = {"AWS_ENDPOINT_URL_S3": found["AWS_ENDPOINT_URL"]} if "AWS_ENDPOINT_URL" in found else {}
    return token | endpoint | found


@dataclass(frozen=True)
class WithVariables(Generic[Arguments, Result]):
    """A function that sets variables wherever it is called. Ray's `runtime_env` would show them in its dashboard."""

    function: Callable[Arguments, Result]
    variables: Mapping[str, str] = field(repr=False)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        os.environ.update(self.variables)
        return self.function(*args, **kwargs)
