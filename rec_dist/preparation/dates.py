"""Dates in their many spellings, as microseconds since 1970. One with a time zone is turned to UTC."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rec_dist.core.schema import Source
from rec_dist.preparation.cells import MISSING_NUMBERS, BadCellError, Floats, as_numbers, as_tokens, cast, refuse

LOOKS_LIKE_A_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d\d?,? \d{4})($|[ T]\d)"
)
NUMERIC_TIME = Source(numeric_time=True)
EPOCH_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_ISO_FORMS = {
    rf"^\d{{4}}-\d\d-\d\d([ T]\d\d(:\d\d(:\d\d(\.\d{digits})?)?)?{zone}$": pa.timestamp(unit, in_zone)
    for digits, unit in (("{1,6}", "us"), ("{7,9}", "ns"))  # nanoseconds do not reach the year 9999
    for zone, in_zone in ((")?", None), (r"(Z|[+-]\d\d(:?\d\d)?))", "UTC"))
}
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y", "%d-%m-%Y"), ("%m/%d/%Y", "%m-%d-%Y")
_TIMES = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%SZ")
_HOUR = 3600e6
_EARLIEST = -300 * 365 * 24 * _HOUR  # %Y would take the 17 of 17/05/06 for a year in antiquity
_WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # 1970 began on a Thursday
_PART_NAMES = {"hour": pa.array(map(str, range(24))), "weekday": pa.array(_WEEKDAYS)}
_EXPECTED = "expected a date such as 2024-05-31 13:45, found {}: give its spelling with --date-format"


def as_times(cells: pa.Array, date_format: str | None) -> Floats:
    """NaN where a date is missing."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return _microseconds(cells)
    encoded = as_tokens(cells, dates_as_written=True).dictionary_encode()
    try:
        return _parse(encoded.dictionary, date_format)[encoded.indices.to_numpy()]
    except BadCellError as error:
        error.row = pc.index(encoded.indices, error.row).as_py()
        raise


def as_row_times(cells: pa.Array, source: Source, decimal_marks: str) -> Floats:
    """The dates or numbers that put rows in order."""
    times = as_numbers(cells, decimal_marks) if source.numeric_time else as_times(cells, source.date_format)
    refuse(np.isnan(times), cells, "an order by time needs each row's time, found {}")
    return times


def date_part(times: Floats, part: str) -> pa.Array:
    """The hour or weekday as a token."""
    names, missing = _PART_NAMES[part], np.isnan(times)
    periods = np.where(missing, 0, times) // (_HOUR if part == "hour" else 24 * _HOUR)
    return names.take(pa.array(periods.astype(np.int64) % len(names), mask=missing)).fill_null("")


def _parse(text: pa.Array, date_format: str | None) -> Floats:
    times = np.full(len(text), np.nan)
    present = ~np.asarray(pc.is_in(text, pa.array([*MISSING_NUMBERS, "NaT"])))
    zoned = pc.replace_substring_regex(pc.replace_substring(text, " UTC", "Z"), r" ([+-]\d\d:?\d\d)$", r"\1")

    def unread() -> pa.Array:
        return pc.if_else(present & np.isnan(times), zoned, None)

    if date_format in EPOCH_UNITS:
        numbers = pc.if_else(pc.match_substring_regex(text, r"^-?[\d.]+$"), text, None)
        times = as_numbers(numbers) * EPOCH_UNITS[date_format]
    elif date_format:
        # Arrow's strptime knows no fractions of a second.
        whole = pc.replace_substring_regex(text, r"(:\d\d)\.\d+", r"\1") if ".%f" in date_format else text
        times = _first_fit(whole, [date_format.replace(".%f", "")])
    for pattern, kind in _ISO_FORMS.items():
        if (rest := unread()).null_count < len(text):
            iso = pc.if_else(pc.match_substring_regex(rest, pattern), rest, None)
            times = np.fmin(times, _microseconds(cast(iso, kind, _EXPECTED)))
    times = np.fmin(times, _first_fit(unread(), _with_times(_DAYS)))
    day_first, month_first = (_first_fit(unread(), _with_times(days)) for days in (_DAY_FIRST, _MONTH_FIRST))
    reason = "{} may have the day or the month first: say which with --date-format, such as '%d/%m/%Y %H:%M'"
    refuse(np.abs(day_first - month_first) > 0, text, reason)
    times = np.fmin(times, np.fmin(day_first, month_first))
    refuse(present & np.isnan(times), text, _EXPECTED)
    return times


def _with_times(days: Iterable[str]) -> Iterable[str]:
    return map("".join, product(days, _TIMES))


def _first_fit(text: pa.Array, formats: Iterable[str]) -> Floats:
    times, rows = np.full(len(text), np.nan), np.flatnonzero(text.is_valid())
    for spelling in formats:
        if len(rows):
            read = _microseconds(pc.strptime(text.take(rows), spelling, "s", error_is_null=True))
            fits = read > _EARLIEST
            times[rows[fits]], rows = read[fits], rows[~fits]
    return times


def _microseconds(dates: pa.Array) -> Floats:
    exact = dates.cast(pa.timestamp("us", getattr(dates.type, "tz", None)), safe=False).cast(pa.int64())
    return np.asarray(exact.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
