"""Parse dates and times in common text formats, as days since 1970-01-01 UTC."""

import datetime
import re
from contextlib import suppress
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
lazy from dateutil.parser import parse as parse_with_dateutil

from slopewise.io.source import DATE_ORDERS

_EPOCH = datetime.datetime(1970, 1, 1)
_DAY = datetime.timedelta(days=1)
# The spreadsheet serial number of 1970-01-01. A smaller number may be days since 1970, as R stores dates.
SERIAL_EPOCH = 25_569
# The largest number that is read as a serial date: 2064-04-08.
_MAX_SERIAL_DATE = 60_000
_DATE_COLUMN_NAME = re.compile(r"(?i:(^|[\W_])(date|datetime|timestamp|datum))$|[a-z]Date$")

# Ambiguous abbreviations such as CST are North American, as in RFC 2822.
_UTC_OFFSET_HOURS = (
    {"": 0, "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2}
    | {"eet": 2, "eest": 3, "msk": 3, "sast": 2, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "nzst": 12, "nzdt": 13}
    | {"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "hst": -10, "akst": -9, "akdt": -8}
    | {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
)
_TIME_SUFFIX = re.compile(
    r"(?:t|,? (?:at )?)(?P<hours_minutes>\d\d?:\d\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?"
    r" ?(?P<meridiem>[ap]\.?m\b\.?)?"
    r" ?(?P<zone>[a-z]{0,5})(?:(?P<offset>[-+]\d\d?(?::?\d\d)?)(?: [a-z]+| ?[(\[].*[)\]])?)?$"
)
_WEEKDAY_PREFIX = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
# Three numeric fields in an unknown order. Group 2 is the separator.
_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)")
# Numeric dates bypass dateutil, which accepts any number as a date and swaps a day and a month that are out of range.
# The groups are y(ear), m(onth), d(ay), h(alf-year) and q(uarter).
_UNAMBIGUOUS_DATE_PATTERNS = (
    r"(?P<y>\d{4})[-/.年] ?(?P<m>\d{1,2})[-/.月] ?(?P<d>\d{1,2})日?",
    r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
    r"(?P<y>[12]\d{3})[-/](?P<m>\d\d)",
    r"(?P<y>[12]\d{3})m(?P<m>\d\d?)",
    r"(?P<y>[12]\d{3})[- ]?h(?P<h>[12])",
    r"(?P<q>[1-4]) q (?P<y>\d{4})",
    r"(?P<m>\d\d?)/(?P<y>[12]\d{3})",
    r"(?P<y>\d{4})[- ]?q(?P<q>[1-4])",
    r"q(?P<q>[1-4])[- ](?P<y>\d{4})",
)
# Stata writes 2000w1, and ISO 8601 writes 2000-W01 or 2000W01.
_WEEK_DATE = re.compile(r"(?P<year>[12]\d{3})(?P<designator>w|-?W)(?P<week>\d\d?)")
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
# The 24 in "Mar-24" and "1 Mar 24" is a year, but that in "Mar 24" is not.
_TWO_DIGIT_YEAR_SUFFIX = re.compile(r"^([a-z.]+-|\D*\d\d?\D+)(\d\d)$")


def parse_date_candidates(text: str, local_clock: bool = False, local_zone: str = "") -> dict[str, float]:
    """Parse normalized `text` under each date order, and return {order: days since 1970} for those that succeed.

    The values are NaN if the time zone is unknown. With `local_clock`, a zone-aware time is converted to
    `local_zone` or, if that is "", its zone is ignored.
    """
    if week_match := _WEEK_DATE.fullmatch(text):
        is_iso = week_match["designator"] != "w"
        return _parse_week_start(int(week_match["year"]), int(week_match["week"]), is_iso)
    text = _WEEKDAY_PREFIX.sub("", text.lower())
    day_fraction = 0.0
    is_zone_aware = False
    try:
        if time_match := _TIME_SUFFIX.search(text):
            hours_minutes, seconds_text, meridiem, zone, offset = time_match.groups("")
            if local_clock and not local_zone:
                zone = offset = ""
            is_zone_aware = bool(zone or offset)
            # A numeric offset takes precedence over a zone abbreviation.
            zone_offset_seconds = 0 if offset else 3600 * _UTC_OFFSET_HOURS.get(zone, np.nan)
            seconds = _parse_seconds_since_midnight(hours_minutes, meridiem, offset)
            seconds += float(seconds_text.replace(",", ".") or 0)
            day_fraction = (seconds - zone_offset_seconds) / 86_400
            text = text[: time_match.start()]
        candidates = {order: days + day_fraction for order, days in _parse_calendar_date(text).items()}
        if local_clock and is_zone_aware and not np.isnan(day_fraction):
            return {order: days + _get_utc_offset(days, local_zone) for order, days in candidates.items()}
        return candidates
    except ValueError, OverflowError:
        return {}


def _parse_week_start(year: int, week: int, is_iso: bool) -> dict[str, float]:
    """Return the first day of a week, as `parse_date_candidates` does. Stata's 52 weeks count from 1 January."""
    if not is_iso:
        days = (datetime.datetime(year, 1, 1) - _EPOCH) / _DAY + 7 * (week - 1)
        return dict.fromkeys(DATE_ORDERS, days) if 1 <= week <= 52 else {}
    try:
        return dict.fromkeys(DATE_ORDERS, (datetime.datetime.fromisocalendar(year, week, 1) - _EPOCH) / _DAY)
    except ValueError:
        return {}


def _get_utc_offset(utc_days: float, zone: str) -> float:
    """Return the UTC offset of `zone`, in days, at the instant `utc_days`."""
    local_time = datetime.datetime.fromtimestamp(round(utc_days * 86_400, 3), ZoneInfo(zone))
    return (local_time.utcoffset() or datetime.timedelta()) / _DAY


def is_serial_date_column(column_name: str, values: np.ndarray) -> bool:
    """Return whether a column's name and range indicate spreadsheet serial dates, such as 45292."""
    observed = values[~np.isnan(values)]
    is_in_range = len(observed) > 0 and observed.min() >= SERIAL_EPOCH and observed.max() <= _MAX_SERIAL_DATE
    return bool(is_in_range and _DATE_COLUMN_NAME.search(column_name))


def get_plausible_date_orders(text: str) -> tuple[str, ...]:
    """Return the date orders that are used with the separator in `text`: dots imply dmy, and 24/01/15 is not ymd."""
    numeric_match = _NUMERIC_DATE.search(text)
    if not numeric_match or text[:4].isdigit():
        return DATE_ORDERS
    separator = numeric_match[2]
    return {".": ("dmy",), "/": ("dmy", "mdy"), "-": DATE_ORDERS}[separator]


@lru_cache(2**15)
def _parse_calendar_date(text: str) -> dict[str, float]:
    """Parse a lowercase date without a time, and return {order: days since 1970} for the valid date orders."""
    if numeric_match := _NUMERIC_DATE.fullmatch(text):
        field_texts = numeric_match.group(1, 3, 4)
        fields_by_order = {order: dict(zip(order, field_texts, strict=True)) for order in DATE_ORDERS}
    elif unambiguous_fields := _match_unambiguous_date_fields(text):
        fields_by_order = dict.fromkeys(DATE_ORDERS, unambiguous_fields)
    else:
        return _parse_date_with_month_name(text)
    candidates = {}
    for order, fields in fields_by_order.items():
        with suppress(ValueError):
            date = datetime.datetime(_expand_year(fields["y"]), _get_start_month(fields), int(fields.get("d", 1)))
            candidates[order] = (date - _EPOCH) / _DAY
    return candidates


def _match_unambiguous_date_fields(text: str) -> dict[str, str] | None:
    for pattern in _UNAMBIGUOUS_DATE_PATTERNS:
        if match := re.fullmatch(pattern, text):
            return match.groupdict()
    return None


def _parse_date_with_month_name(text: str) -> dict[str, float]:
    """Parse a date such as "1 mar 24", as `_parse_calendar_date` does. It must include a year."""
    if not _MONTH_NAME.search(text) or len(re.findall(r"\d+", text)) > 2:
        return {}
    text = _TWO_DIGIT_YEAR_SUFFIX.sub(lambda match: f"{match[1]}{_expand_year(match[2])}", text)
    if not re.search(r"\d{4}", text):
        return {}
    return dict.fromkeys(DATE_ORDERS, (_parse_utc_datetime(text) - _EPOCH) / _DAY)


def _get_start_month(date_fields: dict[str, str]) -> int:
    """Return the month in `date_fields`, or the first month of its half-year or quarter."""
    if "m" in date_fields:
        return int(date_fields["m"])
    if "h" in date_fields:
        return 6 * int(date_fields["h"]) - 5
    return 3 * int(date_fields["q"]) - 2


def _expand_year(digits: str) -> int:
    """Map a two-digit year to 1969-2068, as POSIX does. dateutil's window would depend on the current date."""
    return int(digits) if len(digits) == 4 else 1969 + (int(digits) - 69) % 100


@lru_cache(2**13)
def _parse_seconds_since_midnight(hours_minutes: str, meridiem: str, utc_offset: str) -> float:
    """Return the seconds from midnight UTC to a time such as ("2:30", "pm", "+01:00")."""
    if hours_minutes.startswith("24:"):
        return 86_400 + _parse_seconds_since_midnight("00" + hours_minutes[2:], "", utc_offset)
    if int(hours_minutes[:-3]) > 12:
        meridiem = ""
    return (_parse_utc_datetime(f"{hours_minutes} {meridiem} {utc_offset}") - _EPOCH).total_seconds()


def _parse_utc_datetime(text: str) -> datetime.datetime:
    """Parse `text` as a naive datetime in UTC. Omitted fields default to those of 1970-01-01 00:00."""
    parsed = parse_with_dateutil(text, default=_EPOCH)
    return parsed.replace(tzinfo=None) - (parsed.utcoffset() or datetime.timedelta())
