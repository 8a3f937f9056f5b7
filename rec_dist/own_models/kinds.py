"""What click, history and retrieval models each take and must return."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from rec_dist.core.batch import Behaviour, Embedded
from rec_dist.core.errors import UserError
from rec_dist.models.base import CtrModel, DeepSettings, Model, ModelSettings
from rec_dist.models.behaviour import BehaviourModel, BehaviourSettings, Scored
from rec_dist.models.bpr_mf import GraphSettings
from rec_dist.models.comirec import RetrievalModel, RetrievalSettings


class Kind(ABC):
    base: ClassVar[type[Model]]
    default_settings: ClassVar[type[ModelSettings]]

    @abstractmethod
    def checked(self, output: Any, *inputs: Any) -> Any:
        """`output` in the form that the task expects."""

    @abstractmethod
    def rows_and_lengths(self, *inputs: Any) -> tuple[int, Tensor | None]:
        """The size of the batch, and the length of each row's history."""

    @abstractmethod
    def disturbed(self, kept: int, *inputs: Any) -> tuple[Any, ...]:
        """`inputs` with other numbers in all but the first `kept` rows."""


class Clicks(Kind):
    base, default_settings = CtrModel, DeepSettings

    def checked(self, output: Any, *inputs: Any) -> Tensor:
        return _logits(output, inputs[0].linear)

    def rows_and_lengths(self, *inputs: Any) -> tuple[int, None]:
        return len(inputs[0].linear), None

    def disturbed(self, kept: int, *inputs: Any) -> tuple[Embedded]:
        [x] = inputs
        return (replace(x, **{name: _noisy(getattr(x, name), kept) for name in ("vectors", "linear", "raw")}),)


class Histories(Kind):
    base, default_settings = BehaviourModel, BehaviourSettings

    def checked(self, output: Any, *inputs: Any) -> Scored:
        [x], (logits, step_losses) = inputs, output if isinstance(output, Scored) else (output, None)
        if step_losses is not None and _shape(step_losses) != x.history.shape[:1]:
            raise _misshapen(step_losses, f"one step loss for each history entry, of shape [{len(x.history)}]")
        return Scored(_logits(logits, x.linear), step_losses)

    def rows_and_lengths(self, *inputs: Any) -> tuple[int, Tensor]:
        return len(inputs[0].lengths), inputs[0].lengths

    def disturbed(self, kept: int, *inputs: Any) -> tuple[Behaviour]:
        [x] = inputs
        by_row = {name: _noisy(getattr(x, name), kept) for name in ("candidate", "context", "linear")}
        return (x._replace(history=_noisy(x.history, int(x.lengths[:kept].sum())), **by_row),)


class Retrieval(Kind):
    base, default_settings = RetrievalModel, RetrievalSettings

    def checked(self, output: Any, *inputs: Any) -> Tensor:
        (entries, lengths), shape = inputs, _shape(output)
        rows, dim = lengths.shape[0], entries.shape[1]
        if len(shape) not in (2, 3) or (shape[0], shape[-1]) != (rows, dim):
            raise _misshapen(output, f"each row's interests, of shape [{rows}, interests, {dim}] or [{rows}, {dim}]")
        return (output if len(shape) == 3 else output[:, None]).to(entries.dtype)

    def rows_and_lengths(self, *inputs: Any) -> tuple[int, Tensor]:
        return len(inputs[1]), inputs[1]

    def disturbed(self, kept: int, *inputs: Any) -> tuple[Tensor, Tensor]:
        entries, lengths = inputs
        return _noisy(entries, int(lengths[:kept].sum())), lengths


def kind_of(model: type, settings: Any, first_input: Any) -> tuple[Kind, type[ModelSettings]]:
    """By the model's base class, its settings' base class or the annotation of its input. Those it has must agree."""
    if settings is not None and not (isinstance(settings, type) and issubclass(settings, ModelSettings)):
        raise UserError(
            "its settings must be a subclass of DeepSettings, VectorSettings, BehaviourSettings or RetrievalSettings"
        )
    if settings and issubclass(settings, GraphSettings):
        raise UserError("a model of your own cannot be one over a graph")
    kinds = Retrieval(), Histories(), Clicks()
    by_input = {Embedded: Clicks, Behaviour: Histories}.get(first_input)
    said = [kind for kind in kinds if issubclass(model, kind.base) or type(kind) is by_input]
    if settings:
        said.append(next((kind for kind in kinds if issubclass(settings, kind.default_settings)), kinds[-1]))
    if len(set(said)) > 1:
        raise UserError(
            "its base class, settings and input disagree: a model of `Behaviour` needs BehaviourSettings, "
            "a retrieval model RetrievalSettings, and a model of `Embedded` neither"
        )
    kind = said[0] if said else kinds[-1]
    settings = settings or kind.default_settings
    for name, field in settings.model_fields.items():
        if field.is_required():
            raise UserError(f"its setting {name} needs a default")
    return kind, settings


def _logits(output: Any, linear: Tensor) -> Tensor:
    if (shape := _shape(output)) != linear.shape:
        hint = ". Is a `.squeeze(-1)` missing?" * (shape in [(len(linear), 1), (len(linear),) * 2])
        raise _misshapen(output, f"one logit for each row, of shape {list(linear.shape)}{hint}")
    return output


def _shape(output: Any) -> tuple[int, ...]:
    return output.shape if isinstance(output, Tensor) else ()


def _misshapen(output: Any, expected: str) -> UserError:
    found = f"shape {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
    return UserError(f"forward returned {found}: expected {expected}")


def _noisy(rows: Tensor, kept: int) -> Tensor:
    return torch.cat([rows[:kept], rows[kept:] + torch.randn_like(rows[kept:])])
