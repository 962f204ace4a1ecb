"""Convert UTC instants to local clock times."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
lazy import pandas as pd

_MICROSECONDS_PER_DAY = 86_400e6


def get_zone_name(time_zone: object) -> str:
    """Return the IANA name of a tzinfo or a string, or "" if it has none, as for a fixed offset."""
    try:
        return ZoneInfo(str(time_zone)).key
    except ZoneInfoNotFoundError, ValueError, OSError:
        return ""


def convert_to_local_days(utc_days: np.ndarray, zone: str) -> np.ndarray:
    """Convert days since 1970-01-01 UTC to days on the clock of `zone`, an IANA name or an offset such as "+10:00"."""
    instants = pd.DatetimeIndex(np.round(utc_days * _MICROSECONDS_PER_DAY).astype("datetime64[us]"), tz="UTC")
    local_times = instants.tz_convert(zone).tz_localize(None).to_numpy()
    return (local_times - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
