"""Convert Stata's and SPSS's numeric dates and durations, whose epoch and unit depend on the display format."""

import re

import numpy as np

_SECONDS_PER_DAY = 86_400
_STATA_EPOCH = -3_653 * _SECONDS_PER_DAY  # 1960-01-01
_SPSS_EPOCH = -141_428 * _SECONDS_PER_DAY  # 1582-10-14
# Larger magnitudes are clipped to stay within datetime64[us]. They are still out of range when the column is read.
_MAX_SECONDS = 9e12
# The corresponding limit for dates that are stored as months.
_MAX_MONTHS = 3e6

# "-" aligns a Stata format to the left, and "%d" is the older spelling of "%td".
_STATA_FORMAT = re.compile(r"%-?(?:t([cCdwmqhy])|(d))")
_STATA_MONTHS_PER_UNIT = {"m": 1, "q": 3, "h": 6}
_SPSS_DATE_FORMAT = re.compile(r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)(?![A-Z])")
_SPSS_DURATION_FORMAT = re.compile(r"[DM]?TIME")

# The first month after each leap second, from the IANA time zone database.
_LEAP_SECOND_MONTHS = np.array(
    [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
    dtype="datetime64[s]",
)


def get_stata_date_unit(display_format: str) -> str | None:
    """Return the letter after "%t" in a date format, such as "d" for days, or None for any other format."""
    match = _STATA_FORMAT.match(display_format)
    return match and (match[1] or match[2])


def convert_stata_dates(values: np.ndarray, unit: str) -> np.ndarray:
    """Convert stored `values` in a `unit` from `get_stata_date_unit` to datetime64. A period becomes its start."""
    match unit:
        case "c":
            seconds = _STATA_EPOCH + values / 1000
        case "C":
            seconds = _remove_leap_seconds(_STATA_EPOCH + values / 1000)
        case "d":
            seconds = _STATA_EPOCH + np.floor(values) * _SECONDS_PER_DAY
        case "w":
            # Each year has 52 weeks, of which the first begins on 1 January.
            years, weeks = np.divmod(np.floor(values), 52)
            seconds = _convert_months_to_seconds(12 * years) + weeks * 7 * _SECONDS_PER_DAY
        case "y":
            seconds = _convert_months_to_seconds(12 * (np.floor(values) - 1960))
        case _:
            seconds = _convert_months_to_seconds(np.floor(values) * _STATA_MONTHS_PER_UNIT[unit])
    return _convert_seconds_to_microseconds(seconds).astype("datetime64[us]")


def is_spss_date_format(display_format: str) -> bool:
    return bool(_SPSS_DATE_FORMAT.match(display_format))


def is_spss_duration_format(display_format: str) -> bool:
    return bool(_SPSS_DURATION_FORMAT.match(display_format))


def convert_spss_dates(seconds: np.ndarray) -> np.ndarray:
    return _convert_seconds_to_microseconds(_SPSS_EPOCH + seconds).astype("datetime64[us]")


def convert_spss_durations(seconds: np.ndarray) -> np.ndarray:
    return _convert_seconds_to_microseconds(seconds).astype("timedelta64[us]")


def _convert_months_to_seconds(months: np.ndarray) -> np.ndarray:
    """Convert months since January 1960 to seconds since 1970."""
    month_starts = np.datetime64("1960-01") + months.clip(-_MAX_MONTHS, _MAX_MONTHS).astype("timedelta64[M]")
    return (month_starts - np.datetime64("1970-01-01T00:00:00")) / np.timedelta64(1, "s")


def _remove_leap_seconds(seconds: np.ndarray) -> np.ndarray:
    """Convert seconds since 1970 that count leap seconds to POSIX time, which does not."""
    posix_times = np.sort(_LEAP_SECOND_MONTHS).astype(np.int64)
    elapsed_times = posix_times + np.arange(1, len(posix_times) + 1)
    return seconds - np.searchsorted(elapsed_times, seconds, side="right")


def _convert_seconds_to_microseconds(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds.clip(-_MAX_SECONDS, _MAX_SECONDS) * 1e6)
