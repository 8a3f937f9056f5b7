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
        os.environ.clear()
        os.environ.update(before)


def store_variables() -> dict[str, str]:
    """Those by which this process reaches the object store."""
    return {name: os.environ[name] for name in (*_STORE_PLACE, *_STORE_KEYS) if name in os.environ}


@dataclass(frozen=True)
class WithVariables(Generic[Arguments, Result]):
    """A function that sets variables wherever it is called. Ray's `runtime_env` would show them in its dashboard."""

    function: Callable[Arguments, Result]
    variables: Mapping[str, str] = field(repr=False)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        os.environ.update(self.variables)
        return self.function(*args, **kwargs)
