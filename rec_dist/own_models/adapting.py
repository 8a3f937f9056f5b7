"""A user's module as a `Model`: its kind and settings worked out, and its mistakes told by their line."""

import ast
import inspect
from functools import cache
from typing import Any, ClassVar, get_type_hints

import torch
from torch import Tensor, nn

from rec_dist.core.errors import UserError
from rec_dist.models import MODELS
from rec_dist.models.base import Model, ModelSettings
from rec_dist.own_models.batch_norms import replace_batch_norms, rows_with
from rec_dist.own_models.idle_settings import built_from_all
from rec_dist.own_models.kinds import Kind, kind_of
from rec_dist.own_models.probing import check_rows_independent, check_weights
from rec_dist.own_models.source import ModelSource, module_of


class _Adapter(nn.Module):
    """Comes before the user's class among the bases, so that the weights keep their names."""

    _own_source: ClassVar[ModelSource]
    _own_kind: ClassVar[Kind]
    _own_class: ClassVar[type[nn.Module]]
    _own_lines: ClassVar[dict[str, int]]

    def __init__(self, shape: object, settings: ModelSettings) -> None:
        with self._own_source.blamed(self._own_lines["__init__"]):
            with torch.random.fork_rng(devices=[]):
                twin = built_from_all(self._own_class, shape, settings)
            super().__init__(shape, settings)
            check_weights(self, twin)
            replace_batch_norms(self)
        self._own_probed = False

    def forward(self, *inputs: Any) -> Any:
        kind, run = self._own_kind, self._checked_forward
        with self._own_source.blamed(self._own_lines["forward"]):
            if not self.training:
                return run(*inputs)
            with rows_with(*kind.rows_and_lengths(*inputs)):
                if not self._own_probed:
                    check_rows_independent(self, run, inputs, kind)
                    self._own_probed = True
                return run(*inputs)

    def _checked_forward(self, *inputs: Any) -> Any:
        return self._own_kind.checked(super().forward(*inputs), *inputs)


@cache
def adapted(source: ModelSource) -> type[Model]:
    own, lines = _class_in(source), _lines_of(source)
    with source.blamed(lines["class"]):
        if source.name in MODELS:
            raise UserError(f"{source.name} is the name of a built-in model: give the class another")
        if own.forward is nn.Module.forward:
            raise UserError(f"{source.name} has no forward method")
    with source.blamed(lines["__init__"]):
        named = getattr(own, "settings_type", None)
        annotated = _annotation(own.__init__, 2)
        if len(parameters := list(inspect.signature(own.__init__).parameters)) < 3:
            raise UserError(f"{source.name} is built from ({', '.join(parameters[1:])}): expected (schema, settings)")
        declared = annotated if _is_narrower(annotated, named) else named
        kind, settings = kind_of(own, declared, _annotation(own.forward, 1))
    settings = type(settings.__name__, (settings,), {"has_layers": True, "__module__": settings.__module__})
    parts = {"_own_source": source, "_own_kind": kind, "_own_class": own, "_own_lines": lines}
    return type(source.name, (_Adapter, own, kind.base), {"settings_type": settings, **parts})


def _class_in(source: ModelSource) -> type[nn.Module]:
    module = module_of(source)
    found = {name: one for name, one in vars(module).items() if isinstance(one, type) and issubclass(one, nn.Module)}
    if source.name in found:
        return found[source.name]
    if source.name in vars(module):
        raise source.fault(f"{source.name} is not a subclass of torch.nn.Module", _lines_of(source)["class"])
    own = [name for name in found if found[name].__module__ == module.__name__]
    raise source.fault(f"there is no class {source.name}; its modules are: {', '.join(own) or 'none'}")


def _lines_of(source: ModelSource) -> dict[str, int]:
    """Where the class and its methods begin. One that it inherits counts as the class's first line."""
    lines = dict.fromkeys(["class", "__init__", "forward"], 0)
    for node in ast.parse(source.text).body:
        if isinstance(node, ast.ClassDef) and node.name == source.name:
            methods = {part.name: part.lineno for part in node.body if isinstance(part, ast.FunctionDef)}
            lines = dict.fromkeys(lines, node.lineno) | methods
    return lines


def _annotation(method: Any, position: int) -> Any:
    """None if there is none, or if it is only imported for type checkers."""
    names = list(inspect.signature(method).parameters)[position : position + 1]
    try:
        hint = get_type_hints(method).get("".join(names))
    except NameError:
        return None
    return None if hint in (Any, object, Tensor) else hint


def _is_narrower(annotated: Any, named: Any) -> bool:
    """A base class brings a `settings_type`, which the annotation may refine."""
    return named is None or (isinstance(annotated, type) and isinstance(named, type) and issubclass(annotated, named))
