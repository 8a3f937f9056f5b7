"""Typed settings, from YAML files and KEY=VALUE words."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from rec_dist.core.errors import UserError

_CONFIGS = Path(__file__).parents[1] / "configs"


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, int) else value


CommaSeparated = BeforeValidator(_as_list)
Widths = Annotated[tuple[PositiveInt, ...], CommaSeparated]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        refuse_unknown(values, cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ")
            if first["loc"]:
                reason = f"setting {first['loc'][0]}={first['input']}: {reason}"
            raise UserError(reason) from None

    def idle(self) -> dict[str, str]:
        """The settings that the others leave without effect, each with the reason."""
        return {}


def refuse_unknown(names: Iterable[str], known: Iterable[str], what: str = "setting") -> None:
    known = sorted(known)
    for name in names:
        if name not in known:
            close = get_close_matches(str(name), known, n=1)
            hint = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(known)}"
            raise UserError(f"unknown {what} '{name}': {hint}")


def shipped_configs() -> dict[str, Path]:
    return {path.relative_to(_CONFIGS).with_suffix("").as_posix(): path for path in _CONFIGS.rglob("*.yaml")}


def read_config(config: str | Path | None) -> dict[str, Any]:
    """A YAML file or, if there is none of that name, a recipe that ships in the package."""
    if config is None:
        return {}
    path = Path(config)
    if path.is_dir() or not path.exists():  # a run's folder often has its model's name
        refuse_unknown([path.as_posix()], shipped := shipped_configs(), "file or recipe")
        path = shipped[path.as_posix()]
    values = _parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected lines of 'setting: value'")
    return values


def parse_assignments(words: Iterable[str], option: str = "--set") -> dict[str, Any]:
    """Read `--set` words. Values are YAML, and `a.b=c` sets one entry of the mapping `a`."""
    values: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (equals and text):
            raise UserError(f"{option} {word}: expected KEY=VALUE")
        name, dot, entry = key.strip().partition(".")
        value = _parse_yaml(text, f"{option} {word}")
        values = overlay(values, {name: {entry: value} if dot else value})
    return values


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `top` laid over it. Mappings in both are merged."""
    both = [key for key in top if isinstance(top[key], dict) and isinstance(base.get(key), dict)]
    return {**base, **top, **{key: base[key] | top[key] for key in both}}


def _parse_yaml(text: str | bytes, source: str) -> Any:
    import yaml  # the loop imports without it

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None
