"""A forward pass as an ONNX graph whose tables lie in the weights' file."""

import builtins
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn

from rec_dist.core.errors import UserError
from rec_dist.core.notices import without_notices
from rec_dist.exporting.forward import Forward
from rec_dist.exporting.operators import OPSET, spell_out
from rec_dist.exporting.probes import ADVICE
from rec_dist.exports.feeding import IDS, LENGTHS, RAW, SCALES, list_input
from rec_dist.exports.manifest import WEIGHTS, Inputs
from rec_dist.exports.weights import Streamed, map_tables

Shape = tuple[str | int, ...]  # a name stands for a size that is free

_BATCH = "batch"
_EXAMPLE_ROWS, _EXAMPLE_ENTRIES = 5, 13  # torch would fix a size of 0 or 1


class Trace(NamedTuple):
    model: ir.Model
    limits: set[int]  # numbers of rows or entries beyond which the code would take a turn that the graph lacks


def trace(forward: Forward, tables: Mapping[str, Streamed]) -> Trace:
    """The `tables` are inputs of the graph, until `save_graph`."""
    specs = _input_specs(forward.inputs) | {name: (table.dtype, table.shape) for name, table in tables.items()}
    examples = tuple(_example(*spec) for spec in specs.values())
    free = tuple({0: torch.export.Dim.DYNAMIC} if isinstance(shape[0], str) else None for _, shape in specs.values())
    with _explaining(), torch.no_grad():
        program = torch.export.export(_ByPosition(forward, list(specs)).eval(), examples, dynamic_shapes=(free,))
        names: dict[str, Any] = {"input_names": list(specs), "output_names": [forward.output]}
        # The exporter's own optimizer takes `x + 1e-9` for `x`.
        exported = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False, **names)
        assert exported
        model = exported.model
        spell_out(model)
        fold_constants(model, onnx_shape_inference=True)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # they hold the paths of the source files
    for value, (_, shape) in zip(model.graph.inputs, specs.values(), strict=True):
        value.shape = ir.Shape(shape)
    [output] = model.graph.outputs
    assert output.shape
    output.shape = ir.Shape([_BATCH, *output.shape[1:]])
    return Trace(model, _limits(program))


def used_inputs(model: ir.Model) -> set[str | None]:
    return {value.name for value in model.graph.inputs if value.uses()}


def save_graph(model: ir.Model, file: Path, tables: Mapping[str, Streamed]) -> None:
    """Beside the weights' file, which must have those of the `tables` that the graph uses."""
    stored = map_tables(file.with_name(WEIGHTS))
    for value in [value for value in model.graph.inputs if value.name in tables]:
        model.graph.inputs.remove(value)
        if value.uses():
            assert value.name
            table = stored[value.name]
            kind, shape = ir.DataType.from_numpy(table.dtype), ir.Shape(table.shape)
            value.const_value = ir.ExternalTensor(
                WEIGHTS, table.offset, table.nbytes, kind, shape=shape, name=value.name
            )
            model.graph.register_initializer(value)
    ir.save(model, file)


def _limits(program: torch.export.ExportedProgram) -> set[int]:
    inputs = (node.meta["val"] for node in program.graph.find_nodes(op="placeholder"))
    free = {size.node.expr for tensor in inputs for size in tensor.shape if isinstance(size, torch.SymInt)}
    return {
        int(sizes.upper) for size, sizes in program.range_constraints.items() if size in free and sizes.upper.is_Integer
    }


def _input_specs(inputs: Inputs) -> dict[str, tuple[Any, Shape]]:
    specs: dict[str, tuple[Any, Shape]] = {}
    if inputs.single:
        specs[IDS] = np.int32, (_BATCH, len(inputs.single))
    if set(inputs.single) & set(inputs.scaled):
        specs[SCALES] = np.float32, (_BATCH, len(inputs.single))
    if inputs.raw:
        specs[RAW] = np.float32, (_BATCH, len(inputs.raw))
    for name in inputs.lists:
        entries = (list_input(name, "entries"),)
        specs |= {list_input(name, IDS): (np.int32, entries), list_input(name, LENGTHS): (np.int32, (_BATCH,))}
        if name in inputs.scaled:
            specs[list_input(name, SCALES)] = np.float32, entries
    return specs


def _example(dtype: Any, shape: Shape) -> Tensor:
    """Tracing reads no values, so a table of any size takes the room of one."""
    sizes = [size if isinstance(size, int) else _EXAMPLE_ROWS if size == _BATCH else _EXAMPLE_ENTRIES for size in shape]
    example = torch.from_numpy(np.zeros(1, dtype)).expand(sizes)
    return example.contiguous() if isinstance(shape[0], str) else example


class _ByPosition(nn.Module):
    """torch makes Python names of a dictionary's keys, and a column may be called anything."""

    def __init__(self, inner: Forward, names: Sequence[str]) -> None:
        super().__init__()
        self.inner, self._names = inner, names

    def forward(self, *tensors: Tensor) -> Tensor:
        plain = len  # it must return an int, and so would fix the batch's size in a model that asks for it
        with patch.object(builtins, "len", lambda x: x.shape[0] if isinstance(x, Tensor) else plain(x)):
            output: Tensor = self.inner(dict(zip(self._names, tensors, strict=True)))
        return output


@contextmanager
def _explaining() -> Iterator[None]:
    """The exporter writes pages about its own workings. A model's author needs the reason, and the line."""
    try:
        with without_notices(Warning), redirect_stderr(io.StringIO()):
            yield
    except MemoryError:
        raise
    except Exception as error:
        raise UserError(f"the model cannot be exported: {_reason(error)}. {ADVICE}") from error


def _reason(error: BaseException) -> str:
    """An error in a user's own code already names its line."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        error = error.__cause__
    if "Constraints violated" in str(error):
        return "it turns the number of rows or entries into a plain number, as a loop over them does"
    return str(error).strip().partition("\n")[0].rstrip(".")
