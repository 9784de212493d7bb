"""Dates as people write them, respelled as validation expects them.

dateutil reads the text. It tries other orders until one makes a date, so its answer is checked against
what was written. Text that is no date at all comes back unchanged, for validation to refuse.
"""

import functools
import re
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Final

from streamproc.connectors.reading.spelling import MAX_SPELLING, UnclearCell

if TYPE_CHECKING:
    from dateutil.parser import parserinfo

_BARE_NUMBER: Final = re.compile(r"[+-]?\d+([.,]\d+)?")
_UNIX_TIME: Final = re.compile(r"\d{9,10}(\.\d+)?|\d{13}")
_TIME_OF_DAY: Final = re.compile(r"\d+[:h][\d:.]*( ?[+-]\d[\d:]*)?|\d+ ?[ap]\.?m", re.IGNORECASE)
# dateutil reads GMT+3 as POSIX does, three hours behind. People mean three ahead.
_ZONE_BEFORE_OFFSET: Final = re.compile(r"(GMT|UTC|(?<=(?::\d\d|.[AP]M) )[A-Z]{1,4}T) ?(?=[+-]\d)")
# They differ in every part of the date, so a part that the text leaves out shows.
_DEFAULTS: Final = (datetime(2000, 1, 1), datetime(2004, 3, 2))


@functools.lru_cache(maxsize=4096)
def respell_date(text: str, day_first: bool | None, two_digit_years_from: int) -> str:
    if len(text) > MAX_SPELLING or _UNIX_TIME.fullmatch(text):
        return text
    calendar = _calendar(two_digit_years_from)
    plain = _ZONE_BEFORE_OFFSET.sub("", text)
    words = re.findall(r"[A-Za-z]+", plain)
    month_named = any(map(calendar.month, words))
    numbers = re.findall(r"\d+", _TIME_OF_DAY.sub(" ", plain))[: 2 if month_named else 3]
    if not numbers:
        return text
    year_first = len(numbers[0]) >= 4
    orders: list[tuple[bool, bool]]  # dateutil's dayfirst and yearfirst.
    if year_first:
        orders = [(False, True)]
    else:
        orders = [(True, False), (False, False), (False, True)] if day_first is None else [(day_first, False)]
    readings = {reading for order in orders if (reading := _parse(plain, calendar, *order))}
    if _BARE_NUMBER.fullmatch(text) and not (readings and len(text) in (8, 14)):
        # Validation would take it for seconds since 1970.
        raise UnclearCell(f"{text!r} is a number, perhaps a spreadsheet's count of days; save it as a date")
    if not readings:
        return text
    if not any(_is_as_written(reading, numbers) for reading in readings):
        raise UnclearCell(f"{text!r} is no date; mend it, or write its year in four digits")
    if len(readings) > 1:
        days = " or ".join(sorted(str(reading.date()) for reading in readings))
        raise UnclearCell(f"{text!r} could be {days}; set Files(day_first=True) or day_first=False")
    reading = readings.pop()
    ordered = day_first is not None and not year_first and not month_named
    if ordered and int(numbers[0]) != (reading.day if day_first else reading.month):
        raise UnclearCell(f"{text!r} is no date with day_first={day_first}")
    if set(map(calendar.weekday, words)) - {None, reading.weekday()}:
        raise UnclearCell(f"{text!r} names another weekday than that of {reading.date()}; mend it")
    return reading.isoformat()


def _is_as_written(reading: datetime, numbers: list[str]) -> bool:
    """The year stands first in four digits, or last in two or four. So 32/01/25 is not in 2032."""
    year = f"{reading.year:04}"
    *before, last = numbers
    return numbers[0].startswith(year) or (last in (year, year[2:]) and reading.day in map(int, before))


@functools.cache
def _calendar(first_year: int) -> "parserinfo":
    from dateutil.parser import parserinfo

    class FixedCentury(parserinfo):
        """dateutil's own century moves with the host's clock."""

        def convertyear(self, year: int, century_specified: bool = False) -> int:
            return year if century_specified or year >= 100 else first_year + (year - first_year) % 100

    return FixedCentury()


def _parse(text: str, calendar: "parserinfo", day_first: bool, year_first: bool) -> datetime | None:
    from dateutil.parser import parse

    try:
        one, other = (
            parse(text, calendar, default=default, dayfirst=day_first, yearfirst=year_first, tzinfos=_zone)
            for default in _DEFAULTS
        )
    except (ValueError, ArithmeticError):
        return None
    return one if one == other else None


def _zone(name: str | None, offset: int | None) -> timezone | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name is not None:
        raise UnclearCell(f"the time zone {name!r} has no one meaning; write an offset such as +01:00")
    return None
