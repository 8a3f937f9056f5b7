"""ONNX for what torch cannot trace."""

import onnx.parser
import onnx_ir as ir
from onnx_ir.passes import common as passes

OPSET = 20

# `layers.gru` on packed lists. It has as many steps as the batch's longest list, each on the rows that are still live.
_RECURRENCE = f"""
<domain: "rec_dist", opset_import: ["": {OPSET}]>
Recurrence(inputs, weight, attention, sizes) => (states) {{
    zero = Constant<value_ints = [0]>()
    always = Constant<value = bool {{1}}>()
    count = Shape<end = 1>(inputs)
    width = Shape<end = 1>(weight)
    most = Gather(sizes, zero)
    shape = Concat<axis = 0>(most, width)
    blank = ConstantOfShape(shape)
    none = SequenceEmpty()
    _start, _state, steps = Loop("", always, zero, blank, none) <body = step (
        int64 number, bool _going, int64[1] start, float[?, ?] state, seq(float[?, ?]) earlier
    ) => (bool going, int64[1] stop, float[?, ?] new, seq(float[?, ?]) so_far) {{
        position = Unsqueeze(number, zero)
        live = Gather(sizes, position)
        stop = Add(start, live)
        own = Slice(inputs, start, stop, zero)
        share = Slice(attention, start, stop, zero)
        before = Slice(state, zero, live, zero)
        mixed = MatMul(before, weight)
        own_update, own_reset, own_candidate = Split<axis = 1, num_outputs = 3>(own)
        mixed_update, mixed_reset, mixed_candidate = Split<axis = 1, num_outputs = 3>(mixed)
        update_sum = Add(own_update, mixed_update)
        update = Sigmoid(update_sum)
        reset_sum = Add(own_reset, mixed_reset)
        reset = Sigmoid(reset_sum)
        recalled = Mul(reset, mixed_candidate)
        candidate_sum = Add(own_candidate, recalled)
        candidate = Tanh(candidate_sum)
        taken = Mul(update, share)
        way = Sub(candidate, before)
        moved = Mul(taken, way)
        new = Add(before, moved)
        so_far = SequenceInsert(earlier, new)
        more = Less(stop, count)
        going = Squeeze(more, zero)
    }}>
    states = ConcatFromSequence<axis = 0>(steps)
}}
"""


def spell_out(model: ir.Model) -> None:
    """Replace the layers' own operators with standard ones."""
    function = ir.serde.deserialize_function(onnx.parser.parse_function(_RECURRENCE))
    model.functions[function.identifier()] = function
    passes.InlinePass()(model)
    passes.RemoveUnusedFunctionsPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
