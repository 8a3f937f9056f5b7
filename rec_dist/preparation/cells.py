"""A column of any type as ids, numbers, lists or labels. Every format passes through here, so all agree."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import ArrayLike, NDArray

from rec_dist.data.entries import as_lists

MAX_LIST_LENGTH = 100_000
MISSING_NUMBERS = tuple(pyarrow.csv.ConvertOptions().null_values)
_LARGEST_NUMBER = float(np.finfo(np.float32).max)
_LABELS = {"0": 0, "1": 1, "+1": 1, "-1": -1, "false": 0, "true": 1}
_EMPTY, _MISSING_NUMBERS = pa.scalar(""), pa.array(MISSING_NUMBERS)
_BOOLEANS = pa.array(["True", "TRUE", "False", "FALSE"])
_RESPELLED = (b" ", b".", b":", b"True", b"TRUE", b"False", b"FALSE")  # most ids have none of these
_DAY = r"\d{4}-\d\d-\d\d"
_ENTRY = r"""(?:'([^'\\\x1f]*)'|"([^"\\\x1f]*)"|(-?\d+(?:\.\d+)?)|None|null|nan)"""  # of a list that is written out
_FLOAT_ID = "the id {} is stored as a float, which drops digits: store integers or text, or pass --numeric"

Floats = NDArray[np.float64]
Converted = TypeVar("Converted")


class BadCellError(Exception):
    """The `reason` has `{}` in place of the cell. Whoever knows the file says where it is."""

    def __init__(self, row: int, reason: str, cell: pa.Scalar) -> None:
        try:
            found = "" if cell.as_py() is None else cell.as_py()
        except (ValueError, OverflowError):
            found = cell.type
        super().__init__(reason.replace("{}", repr(str(found)[:40])))
        self.row = row


def refuse(wrong: ArrayLike, cells: pa.Array, reason: str) -> None:
    if len(rows := np.asarray(wrong).ravel().nonzero()[0]):
        raise BadCellError(int(rows[0]), reason, cells[rows[0]])


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) and not pa.types.is_map(
        cells.type
    )


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def list_lengths(cells: pa.Array) -> NDArray[np.integer]:
    return np.asarray(pc.list_value_length(cells).fill_null(0))


def cast(cells: pa.Array, kind: pa.DataType, reason: str) -> pa.Array:
    if cells.type == kind:
        return cells

    def attempt(count: int) -> pa.Array | None:
        try:
            return cells[:count].cast(kind, safe=kind == pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pa.nulls(count, kind) if cells[:count].null_count == count else None

    if (result := attempt(len(cells))) is not None:
        return result
    good, bad = 0, len(cells)  # Arrow does not say which row failed
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if attempt(middle) is None else (middle, bad)
    raise BadCellError(good, reason, cells[good])


def as_text(cells: pa.Array) -> pa.Array:
    text = cast(cells, pa.string(), "expected one number or UTF-8 text, found {}")
    return pc.coalesce(text, _EMPTY) if text.null_count else text


def as_written(cells: pa.Array) -> pa.Array:
    """Text for a reader's eyes, whatever the type."""
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return as_json(cells.to_pylist())


def as_json(values: list[Any]) -> pa.Array:
    texts = (None if value is None else json.dumps(value, ensure_ascii=False, default=str) for value in values)
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def as_tokens(cells: pa.Array, dates_as_written: bool = False) -> pa.Array:
    """Ids as text, which is empty if missing. 260, 260.0 and " 260" are one id, and so are true, True and TRUE.

    So are 2024-05-31 and 2024-05-31T00:00:00.000, between which frames and files choose by the column's type.
    """
    if pa.types.is_floating(cells.type):
        return _float_tokens(cells)
    text = as_text(cells)
    content = bytes(text.buffers()[2] or b"")
    if not any(word[0] in content and word in content for word in _RESPELLED):  # one byte is found much sooner
        return text
    encoded = text.dictionary_encode()
    distinct = pc.replace_substring_regex(pc.ascii_trim(encoded.dictionary, " "), r"^(-?\d+)\.0+$", r"\1")
    if (rounded := pc.match_substring_regex(distinct, r"^-?\d\.\d+[eE]\+[1-9]\d$")).true_count:  # as Excel saves it
        refuse(rounded.take(encoded.indices), text, _FLOAT_ID)
    if b":" in content and not dates_as_written:
        distinct = pc.replace_substring_regex(distinct, rf"^({_DAY})[ T](\d\d:\d\d:\d\d)(\.0+)?$", r"\1 \2")
        distinct = pc.replace_substring_regex(distinct, rf"^({_DAY}) 00:00:00$", r"\1")
    return pc.if_else(pc.is_in(distinct, _BOOLEANS), pc.ascii_lower(distinct), distinct).take(encoded.indices)


def as_present_tokens(cells: pa.Array) -> pa.Array:
    tokens = as_tokens(cells)
    refuse(np.asarray(pc.binary_length(tokens)) == 0, tokens, "expected an id, but it is missing")
    return tokens


def _float_tokens(cells: pa.Array) -> pa.Array:
    """pandas stores whole numbers as floats once a column has nulls."""
    numbers = cells.to_numpy(zero_copy_only=False)
    exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    refuse(np.abs(numbers) >= exact, cells, _FLOAT_ID)
    whole = numbers == np.floor(numbers)
    others = pa.array(numbers, mask=whole | np.isnan(numbers))
    return pc.if_else(whole, as_text(pa.array(np.where(whole, numbers, 0).astype(np.int64))), as_text(others))


def as_numbers(cells: pa.Array, decimal_marks: str = ".") -> Floats:
    """Finite numbers, and NaN where one is missing."""
    reason, plain = "expected a finite number, found {}", cells
    if is_text(cells):
        plain = pc.ascii_trim(as_text(cells), " ")
        plain = pc.if_else(pc.is_in(plain, _MISSING_NUMBERS), None, plain)
        if decimal_marks != ".":
            plain = _with_points(plain, decimal_marks)
    numbers: Floats = cast(plain, pa.float64(), reason).to_numpy(zero_copy_only=False)
    refuse(np.abs(numbers) > _LARGEST_NUMBER, cells, reason)
    return numbers


def _with_points(text: pa.Array, decimal_marks: str) -> pa.Array:
    unclear = r"\." if decimal_marks == "," else r"^-?[1-9]\d{0,2}[.,]\d{3}$"
    reason = "the point or comma in {} may mark thousands: save the file without such marks, and --set decimal"
    refuse(pc.match_substring_regex(text, unclear).fill_null(False), text, reason + "=point or =comma")
    return pc.replace_substring(text, ",", ".")


def as_weights(cells: pa.Array, decimal_marks: str) -> NDArray[np.float32]:
    weights = as_numbers(cells, decimal_marks)
    refuse(~(weights >= 0), cells, "expected a weight of 0 or more, found {}")
    return weights.astype(np.float32)


def as_labels(cells: pa.Array) -> NDArray[np.int32]:
    """1, 0 or -1."""
    encoded = as_text(cells).dictionary_encode()
    words = (word.strip().lower().replace(",", ".") for word in encoded.dictionary.to_pylist())
    known = [_LABELS.get(word.rstrip("0").rstrip(".") if "." in word else word, 2) for word in words]
    labels = np.array(known, np.int32)[encoded.indices.to_numpy()]
    refuse(labels == 2, cells, "expected 0 or 1, found {} (-1/1 and true/false do as well)")
    return labels


def as_present_numbers(cells: pa.Array) -> Floats:
    """Numbers of which none may be missing."""
    reason = "expected a finite number, found {}"
    numbers: Floats = cast(cells, pa.float64(), reason).to_numpy(zero_copy_only=False)
    refuse(~(np.abs(numbers) <= _LARGEST_NUMBER), cells, reason)
    return numbers


def convert_entries(cells: pa.Array, convert: Callable[[pa.Array], Converted]) -> tuple[NDArray[Any], Converted]:
    """The lists' lengths, and all their entries converted."""
    lengths = list_lengths(cells)
    if (longest := lengths.max(initial=0)) > MAX_LIST_LENGTH:
        reason = f"a list of {longest:,} entries is longer than the limit of {MAX_LIST_LENGTH:,}"
        raise BadCellError(int(lengths.argmax()), reason, pa.scalar(None))
    try:
        return lengths, convert(cells.flatten())
    except BadCellError as error:
        error.row = int(np.searchsorted(np.cumsum(lengths), error.row, side="right"))
        raise


def as_values(cells: pa.Array, ids: pa.Array) -> pa.Array:
    """A number for each entry of the lists of `ids`."""
    reason = "expected a list with a number for each id, found {}"
    if not is_list(cells):
        refuse(cells.is_valid(), cells, reason)
        cells = pa.nulls(len(cells), pa.list_(pa.float32()))
    lengths, values = convert_entries(cells, as_present_numbers)
    refuse(lengths != list_lengths(ids), cells, reason)
    return as_lists(lengths, values.astype(np.float32))


def as_token_lists(cells: pa.Array, separator: str | None) -> pa.Array:
    """Lists of ids, without the missing ones."""
    lengths, tokens = convert_entries(cells if is_list(cells) else _split(cells, separator), as_tokens)
    if not (present := np.asarray(pc.binary_length(tokens)) > 0).all():
        lengths = np.bincount(np.repeat(np.arange(len(lengths)), lengths)[present], minlength=len(lengths))
        tokens = tokens.filter(present)
    return as_lists(lengths, tokens)


def as_history(cells: pa.Array, separator: str | None) -> pa.Array:
    """Lists of ids in which a missing one keeps its place. Empty text is an empty list."""
    lists = cells if is_list(cells) else _split(cells, separator)
    lengths, tokens = convert_entries(lists, as_tokens)
    if not is_list(cells):
        kept = np.repeat(lengths > 1, lengths) | (np.asarray(pc.binary_length(tokens)) > 0)
        lengths, tokens = lengths * kept[np.cumsum(lengths) - 1], tokens.filter(kept)
    return as_lists(lengths, tokens)


def as_lists_of_lengths(lists: pa.Array, lengths: NDArray[np.integer]) -> pa.Array:
    """Text cannot tell an empty list from one missing id, so the first may stand for the second."""
    own = list_lengths(lists)
    if len(rows := np.flatnonzero((own != lengths) & (lengths > 1))):
        reason = f"a row's histories must line up, but this has {own[rows[0]]} entries and another {lengths[rows[0]]}"
        raise BadCellError(int(rows[0]), reason, pa.scalar(None))
    return lists if (own == lengths).all() else pc.if_else(own == lengths, lists, pa.scalar([""], lists.type))


def _split(cells: pa.Array, separator: str | None) -> pa.Array:
    text = as_tokens(cells) if pa.types.is_floating(cells.type) else as_text(cells)
    if separator is None:
        return _written_lists(text)
    if separator == ",":  # as PostgreSQL writes a list: {1,2}
        text = pc.replace_substring_regex(text, r"^\{([^{}]*)\}$", r"[\1]")
    if pc.any(bracketed := pc.starts_with(text, "[")).as_py():  # as pandas does, ['a', 'b'], or NumPy, padded: [ 1 20]
        bare = pc.replace_substring_regex(pc.replace_substring_regex(text, r"""[\[\]'"]""", ""), r"[ \r\n]{2,}|\n", " ")
        text = pc.if_else(bracketed, pc.replace_substring(bare, ", ", separator or " "), text)
    return pc.split_pattern(pc.ascii_trim(text, " "), separator or " ")


def _written_lists(text: pa.Array) -> pa.Array:
    """For a column that was prepared from real lists, whose ids may hold anything: only what is beyond doubt."""
    sound = pc.match_substring_regex(text, rf"^\s*(\[\s*({_ENTRY}[\s,]+)*{_ENTRY}?\s*\])?\s*$")
    reason = "expected a list such as ['a', 'b'] or [1, 2], found {}: prepare with --separator to read other text"
    refuse(pc.invert(sound), text, reason)
    inner = pc.replace_substring_regex(text, r"^\s*\[?\s*|\]\s*$", "")
    marked = pc.replace_substring_regex(inner, rf"{_ENTRY}[\s,]*", "\x1f\\1\\2\\3")
    return pc.split_pattern(pc.utf8_slice_codeunits(marked, 1), "\x1f")


def unbracketed(cells: pa.Array) -> pa.Array:
    """Text such as [0.1, 0.2] or [0.1 0.2] as lists of words. What is not in brackets is a list of one, or none."""
    text = pc.ascii_trim_whitespace(pc.replace_substring_regex(as_text(cells), r"(?s)^ *\[(.*)\] *$", r"\1"))
    return pc.split_pattern_regex(pc.if_else(pc.is_in(text, pa.array(MISSING_NUMBERS)), None, text), r"\s*,\s*|\s+")


def as_number_arrays(cells: pa.Array, width: int) -> Floats:
    """[rows, width], with NaN throughout where an array is missing."""
    reason = f"expected an array of {width} numbers, found {{}}"
    numbers = np.full((len(cells), width), np.nan)
    lengths, entries = convert_entries(cells if is_list(cells) else unbracketed(cells), as_numbers)
    refuse((lengths != 0) & (lengths != width), cells, reason)
    numbers[lengths > 0] = entries.reshape(-1, width)
    return numbers
