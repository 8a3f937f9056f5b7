"""The head of a safetensors file, for writers that do not hand all their tensors to the library at once."""

import json
from collections.abc import Mapping, Sequence

TYPE_CODES = {
    "float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "int64": "I64", "int32": "I32",
    "int16": "I16", "int8": "I8", "uint8": "U8", "bool": "BOOL",
}  # fmt: skip


def header_of(tensors: Mapping[str, tuple[str, Sequence[int], int]], alignment: int) -> bytes:
    """From each one's type, shape and bytes, in the file's order. Its length is a multiple of `alignment`."""
    entries, size = {}, 0
    for name, (kind, shape, length) in tensors.items():
        offsets = size, (size := size + length)
        entries[name] = {"dtype": TYPE_CODES[kind], "shape": tuple(shape), "data_offsets": offsets}
    text = json.dumps(entries).encode()
    text += b" " * (-(8 + len(text)) % alignment)
    return len(text).to_bytes(8, "little") + text
