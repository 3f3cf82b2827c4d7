"""A column of dates and times, written as people write them, as numbers that sort."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from finetune.config import DateOrder
from finetune.data.columns import as_number
from finetune.data.types import excerpt
from finetune.errors import UserError

_DAY = 86_400
_EPOCH = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = 25_569  # the number that a spreadsheet has for 1 January 1970
_MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?", "unknown")
_ZONES = {
    **{"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3},
    **{"jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_CLOCK = rf"""(?x) (?: (?<=\d)t | \bat\s+ | (?<!\d) )
    (\d\d?) (?: [:h](\d\d) (?: :(\d\d(?:[.,]\d+)?) )? | (?=\s*[ap]\.?m\b) )
    \s* (?: ([ap])\.?m\b\.? )?
    \s* (?: ({"|".join(_ZONES)}) (?![a-z]) )?
    \s* (?: ([-+]) (\d\d?) :? (\d\d)? (?: \s*(?:\(.*\)|utc) )? )?
"""
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s*"
_GAP = r"\s*[-/.年月 ]\s*"
_MONTH_NAME = r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"


def read_times(cells: Sequence[str], where: Callable[[int], str], order: DateOrder | None = None) -> list[float]:
    """Seconds since 1970, or NaN where there is no date. A time with no zone counts as UTC."""
    written = [cell for cell in dict.fromkeys(cells) if cell.strip().lower() not in _MISSING]
    are_numbers = all(re.fullmatch(r"-?\d{1,7}(\.\d{1,3})?", cell.strip()) for cell in written)  # years or weeks
    are_months = all(re.fullmatch(r"(19|20)\d\d\.(0?[1-9]|1[0-2])", cell.strip()) for cell in written)
    if are_numbers and not are_months:  # as a number, 2024.10 would come before 2024.9
        times = {cell: float(cell) for cell in written}
    else:
        times = _DateParser(lambda cell: f"{where(cells.index(cell))}: {excerpt(cell)}").times(written, order)
    return [times.get(cell, math.nan) for cell in cells]


class _AmbiguousDate(NamedTuple):
    """The three numbers of a date such as 01/02/03."""

    first: int
    second: int
    third: int

    def day(self, order: DateOrder) -> int | None:
        year, month, day = (self[order.index(letter)] for letter in "ymd")
        with suppress(ValueError):
            return _day(year + (2000 if year < 69 else 1900 if year < 100 else 0), month, day)
        return None


class _DateParser:
    """Days recur where times do not, so each day is read once."""

    def __init__(self, quote: Callable[[str], str]) -> None:
        self._quote, self._clock = quote, re.compile(_CLOCK)
        self._days: dict[str, float | _AmbiguousDate] = {}
        self._ambiguous: dict[_AmbiguousDate, str] = {}  # with the first cell that has it

    def times(self, cells: Collection[str], order: DateOrder | None) -> dict[str, float]:
        parsed = [self._parse_cell(cell) for cell in cells]
        order = self._order(order)
        days = {text: day.day(order) if isinstance(day, _AmbiguousDate) else day for text, day in self._days.items()}
        return {cell: (days.get(text) or 0) + seconds for cell, (text, seconds) in zip(cells, parsed, strict=True)}

    def _parse_cell(self, cell: str) -> tuple[str, float]:
        """The text of the day, and the seconds to add to it."""
        text = cell.strip()
        if text[4:5] == "-" and len(text) > 7:
            with suppress(ValueError):
                moment = datetime.fromisoformat(text)
                return "", (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        text, seconds = text.lower(), 0.0
        try:
            if clock := self._clock.search(text):
                text, seconds = f"{text[: clock.start()]} {text[clock.end() :]}", _seconds(*clock.groups(""))
            if text not in self._days:
                self._days[text] = day = _read_day(re.sub(_WEEKDAY, "", text.strip(" ,:[]")))
                if isinstance(day, _AmbiguousDate):
                    self._ambiguous.setdefault(day, cell)
        except ValueError, OverflowError:
            raise UserError(
                f"{self._quote(cell)} is not a date with its year. Write it as 2024-12-31, or leave the cell empty."
            ) from None
        return text, seconds

    def _order(self, given: DateOrder | None) -> DateOrder:
        orders: list[DateOrder] = [given] if given else ["dmy", "mdy", "ymd"]
        days = {order: {date: date.day(order) for date in self._ambiguous} for order in orders}
        fitting = {order: [*found.values()] for order, found in days.items() if None not in found.values()}
        if not fitting:
            misfits = [(order, next(d for d, day in days[order].items() if day is None)) for order in orders[:2]]
            reasons = "; ".join(f"{self._quote(self._ambiguous[d])} is no date as {order}" for order, d in misfits)
            raise UserError(f"{reasons}. Write every date in one order, best as 2024-12-31.")
        if "ymd" in fitting and any(
            _date_range(fitting["ymd"]) >= _date_range(fitting[o]) for o in fitting if o != "ymd"
        ):
            del fitting["ymd"]  # 31/12/24 could be in 2031, but few write so, and the days would scatter over decades
        first, *others = fitting
        for date_, cell in self._ambiguous.items():
            if rivals := [order for order in others if days[order][date_] != days[first][date_]]:
                readings = (f"{_format_day(days[o][date_])} (--date-order {o})" for o in (first, *rivals))
                raise UserError(
                    f"{self._quote(cell)} could be {' or '.join(readings)}, and no other date in the column settles it."
                    " Give --date-order."
                )
        return first


def _date_range(days: list[int | None]) -> int:
    known = [day for day in days if day is not None]
    return max(known, default=0) - min(known, default=0)


def _format_day(seconds: int | None) -> str:
    day = date.fromordinal(_EPOCH + (seconds or 0) // _DAY)
    return f"{day.day} {day:%B %Y}"


def _day(year: int, month: int = 1, day: int = 1) -> int:
    return (date(year, month, day).toordinal() - _EPOCH) * _DAY


def _seconds(hour: str, minute: str, second: str, half: str, zone: str, sign: str, hours: str, minutes: str) -> float:
    if int(hour) > (12 if half else 24) or minute > "59" or second[:2] > "60":
        raise ValueError
    hour_of_day = int(hour) % 12 + (12 if half == "p" else 0) if half else int(hour)
    clock = hour_of_day * 60 + int(minute or 0)
    ahead = int(sign + hours) * 60 + int(sign + (minutes or "0")) if sign else _ZONES.get(zone, 0) * 60
    return (clock - ahead) * 60 + float(second.replace(",", ".") or 0)


def _read_day(text: str) -> float | _AmbiguousDate:
    if len(text) > 100:
        raise ValueError
    if match := re.fullmatch(r"((?:19|20)\d\d)([01]\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)?z?)?", text):
        year, month, day, hour, minute, second = map(int, match.groups("0"))
        return _day(year, month, day) + (hour * 60 + minute) * 60 + second
    if match := re.fullmatch(rf"(\d{{4}}){_GAP}(\d\d?)(?:{_GAP}(\d\d?))?[.日月]?", text):
        return _day(*map(int, match.groups("1")))
    if match := re.fullmatch(rf"(\d\d?){_GAP}(\d{{4}})", text):
        return _day(int(match[2]), int(match[1]))
    if match := re.fullmatch(rf"(\d\d?){_GAP}(\d\d?){_GAP}(\d{{4}}|\d\d?)\.?|(\d\d?)(\d\d)((?:19|20)\d\d)", text):
        return _AmbiguousDate(*map(int, filter(None, match.groups())))
    if match := re.fullmatch(r"(\d{4})\W*q([1-4])|q([1-4])\W+(\d{4})", text):
        return _day(int(match[1] or match[4]), 3 * int(match[2] or match[3]) - 2)
    if (number := as_number(text)) is not None:
        return _number_to_seconds(number)
    return _named_day(text)


def _number_to_seconds(number: float) -> float:
    """A year, a spreadsheet's days, or seconds since 1970 or thousandths of them: their sizes do not overlap."""
    if 1000 <= number < 3000 and number.is_integer():
        return _day(int(number))
    if 3000 <= number < 100_000:
        return round((number - _SPREADSHEET_EPOCH) * _DAY, 3)
    if number < 1e8:
        raise ValueError
    while number >= 1e11:
        number /= 1000
    return number


def _named_day(text: str) -> int:
    from dateutil.parser import parse

    if not re.search(_MONTH_NAME, text):  # the library would guess the order of numbers anew for each cell
        raise ValueError
    one, other = (parse(text, default=datetime(year, 1, 1)) for year in (2000, 2004))
    if one != other:  # the year is missing
        raise ValueError
    return _day(one.year, one.month, one.day)
