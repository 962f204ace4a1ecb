"""Parse durations, and times of day as the time since midnight.

The results are in days, like those from Parquet, workbooks and pandas.
"""

import re

lazy import pandas as pd

DAYS_UNIT = "days"
# 45:12 may be h:mm or mm:ss. It has a separate unit, so that it cannot share a column with 1:02:10.
HOURS_MINUTES_UNIT = "h:mm"

_CLOCK_DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? )?(?P<sign>[-+]?)(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?P<fraction>[.,]\d+)?(?: ?(?P<meridiem>[ap])\.?m\.?)?",
    re.I,
)
# "2 days", an ISO 8601 duration without months or years, or "1h 30m".
_DURATION_WITH_UNITS = re.compile(r"-?\d+ days?|-?P(\d+D)?T(\d+H)?(\d+M)?([\d.]+S)?(?<!T)|(\d+ ?(d|h|m|min|s) ?){2,4}")


def parse_duration(text: str) -> tuple[float, str] | None:
    """Return the length in days and the unit of normalized `text`, or None if it is not a duration."""
    if _DURATION_WITH_UNITS.fullmatch(text):
        try:
            return pd.Timedelta(re.sub(r"(?<=\d)d\b", "D", text)).total_seconds() / 86_400, DAYS_UNIT
        except ValueError:
            return None
    match = _CLOCK_DURATION.fullmatch(text) if ":" in text else None
    if not match:
        return None
    fields = [int(field) for field in match.group("first", "second", "third") if field]
    if len(fields) == 3:
        hours, minutes, seconds = fields
    elif match["fraction"]:
        # A fraction belongs to the seconds, so 1:23.4 is mm:ss.
        hours = 0
        minutes, seconds = fields
    else:
        hours, minutes = fields
        seconds = 0
    if match["meridiem"]:
        hours %= 12
        if match["meridiem"].lower() == "p":
            hours += 12
    total_seconds = 3600 * hours + 60 * minutes + seconds + float((match["fraction"] or "0").replace(",", "."))
    if match["sign"] == "-":
        total_seconds = -total_seconds
    days = int(match["days"] or 0) + total_seconds / 86_400
    is_unambiguous = any(match.group("days", "third", "fraction", "meridiem"))
    return days, DAYS_UNIT if is_unambiguous else HOURS_MINUTES_UNIT
