"""The source of a class that was handed over in Python, with just what it uses of its script or notebook.

The rest must stay behind: it would train again when the model is loaded, and any change to it would bar resuming.
"""

import ast
import inspect
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

from rec_dist import models
from rec_dist.core.errors import UserError
from rec_dist.own_models.source import ModelSource

_POSTPONED = "from __future__ import annotations\n"


def source_of_class(model: type) -> ModelSource:
    script = _Script(model)
    script.define(model.__qualname__)
    postponed = _POSTPONED * (getattr(vars(script.module).get("annotations"), "compiler_flag", None) is not None)
    text = "\n\n".join([postponed + "".join(sorted(script.bindings, key=str.swapcase)), *script.definitions])
    return ModelSource(model.__name__, text, f"<the source of {model.__name__}>")


class _Script:
    def __init__(self, model: type) -> None:
        self.module, self._model = sys.modules[model.__module__], model.__name__
        self.bindings: list[str] = []  # imports and constants
        self.definitions: list[str] = []  # each after those that it uses
        self._seen: set[str] = set()
        self._texts = dict(_top_level_definitions(self.module))

    def define(self, name: str) -> None:
        if name not in self._texts:
            raise self._refusal(f"{name} is not defined at the top level of a file or a notebook's cell")
        self._seen.add(name)
        for used in sorted(set(_globals_used(symtable.symtable(self._texts[name], name, "exec")))):
            if used in vars(self.module) and used not in self._seen and not used.startswith("__"):
                self._seen.add(used)
                self._provide(used, vars(self.module)[used])
        self.definitions.append(self._texts[name])

    def _provide(self, name: str, value: object) -> None:
        if name in self._texts and getattr(value, "__module__", None) == self.module.__name__:
            self.define(name)
        elif binding := self._import(name, value) or _constant(name, value):
            self.bindings.append(f"{binding}\n")
        else:
            raise self._refusal(f"it uses {name}, which is no import, class, function or plain constant")

    def _import(self, name: str, value: object) -> str | None:
        if isinstance(value, ModuleType):
            return f"import {value.__name__} as {name}".removesuffix(f" as {value.__name__}")
        for home in (models, sys.modules.get(getattr(value, "__module__", ""))):
            for original in (name, getattr(value, "__name__", name)):
                if home is not self.module and value is not None and getattr(home, original, None) is value:
                    return f"from {home and home.__name__} import {original} as {name}".removesuffix(f" as {original}")
        return None

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"cannot take the source of {self._model}: {reason}. Put it in a file, and name 'FILE.py:{self._model}'"
        )


def _top_level_definitions(module: ModuleType) -> Iterator[tuple[str, str]]:
    texts = vars(module).get("_ih", [])  # IPython's cells so far
    with suppress(OSError, TypeError):
        texts = texts or [inspect.getsource(module)]
    for text in texts:
        with suppress(SyntaxError):  # such a cell has not run
            for node in ast.parse(text).body:
                if isinstance(node, ast.ClassDef | ast.FunctionDef):
                    first = min(part.lineno for part in (node, *node.decorator_list))
                    yield node.name, "\n".join(text.split("\n")[first - 1 : node.end_lineno]) + "\n"


def _globals_used(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for inner in scope.get_children():
        yield from _globals_used(inner)


def _constant(name: str, value: object) -> str | None:
    with suppress(ValueError, SyntaxError):
        if type(ast.literal_eval(repr(value))) is type(value):
            return f"{name} = {value!r}"
    return None
