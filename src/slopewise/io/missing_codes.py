"""Detect sentinel numbers, such as -999, that encode a missing value."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from slopewise.data.columns import ColumnValues
from slopewise.errors import InputError
from slopewise.io.spill import iter_value_chunks

# 99, 999, ..., 999999999.
_ALL_NINES_CODES = [10.0**digit_count - 1 for digit_count in range(2, 10)]
# 99, 98, 97, 66, 77, 88, 99.9 and 99.99, with 2 to 9 digits before the decimal point.
_POSITIVE_CODES = [
    code
    for nines in _ALL_NINES_CODES
    for code in (
        nines,
        nines - 1,
        nines - 2,
        nines // 9 * 6,
        nines // 9 * 7,
        nines // 9 * 8,
        nines + 0.9,
        round(nines + 0.99, 2),
    )
]
_CONVENTIONAL_CODES = np.array(_POSITIVE_CODES + [-code for code in _POSITIVE_CODES])
# A code is further from the other values than the width of their central 98% interval.
_TAIL_PROBABILITY = 0.01
# With fewer distinct values, a negative one may be a design level, such as -1 with 0.5 and 1.
_MIN_DISTINCT_VALUES = 5
# The approximate number of rows from which the spread is estimated.
_SAMPLE_SIZE = 50_000
# The relative tolerance within which a code stored as float32 matches its float64 value.
_FLOAT32_TOLERANCE = 1e-7


def check_no_missing_value_codes(
    column_name: str, values: ColumnValues, min_value: float, max_value: float, allowed_values: Collection[float]
) -> None:
    """Raise `InputError` if a repeated outlier in `values` resembles a missing-value code.

    `min_value` and `max_value` are the extremes of `values`, and `allowed_values` are never reported. In an otherwise
    non-negative column, a negative integer also resembles a code, and -99 or -999 is always an outlier.
    """
    candidates = np.r_[_CONVENTIONAL_CODES, np.float32(_CONVENTIONAL_CODES), np.arange(-9, 0)]
    if min_value < 0 and min_value % 1 == 0:
        candidates = np.append(candidates, min_value)
    if min_value not in candidates and max_value not in candidates:
        return
    stride = len(values) // _SAMPLE_SIZE + 1
    sample = np.concatenate([chunk[::stride] for chunk in iter_value_chunks(values)])
    regular_values = sample[~np.isnan(sample) & ~np.isin(sample, candidates)]
    if not len(regular_values) or regular_values.min() == regular_values.max():
        return
    counts, lower, upper = _count_candidates_outside_range(
        values, candidates, regular_values.min(), regular_values.max()
    )
    spread = np.ptp(np.quantile(regular_values, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])) or upper - lower
    has_many_values = len(np.unique(regular_values)) >= _MIN_DISTINCT_VALUES
    detected_codes = []
    # Nearest first: a candidate that is not an outlier extends the range, as in the scale -3, -2, -1, 0, 1.
    for code in sorted(counts, key=lambda code: max(lower - code, code - upper)):
        is_outlier = max(lower - code, code - upper) > spread or (-code in _ALL_NINES_CODES and lower >= 0)
        if not is_outlier:
            lower = min(lower, code)
            upper = max(upper, code)
            continue
        is_conventional = np.isclose(code, _CONVENTIONAL_CODES, rtol=_FLOAT32_TOLERANCE).any()
        resembles_code = is_conventional or (lower >= 0 and has_many_values) or code <= -9 < lower
        is_allowed = np.isclose(code, list(allowed_values), rtol=_FLOAT32_TOLERANCE).any()
        if counts[code] > 1 and resembles_code and not is_allowed:
            detected_codes.append(code)
    if detected_codes:
        texts = [f"{code:.0f}" if code % 1 == 0 else f"{code:.7g}" for code in detected_codes]
        row_count = sum(counts[code] for code in detected_codes)
        missing_options = " ".join(f"--missing={text}" for text in texts)
        keep_options = " ".join(f"--keep={text}" for text in texts)
        raise InputError(
            f"{column_name!r} holds {' and '.join(texts)} in {row_count:,} rows, far from its other "
            f"values ({lower:g} to {upper:g}). If that stands for a missing value, give {missing_options}. "
            f"If it is a measurement, give {keep_options}."
        )


def _count_candidates_outside_range(
    values: ColumnValues, candidates: np.ndarray, lower: float, upper: float
) -> tuple[Counter[float], float, float]:
    """Count the `candidates` outside [`lower`, `upper`], and return the counts with the updated bounds.

    Values that are not candidates widen the bounds. Candidates inside them, such as the ages 66 and 77 in a column
    from 18 to 90, are not counted.
    """
    counts: Counter[float] = Counter()
    for chunk in iter_value_chunks(values):
        outside = chunk[(chunk < lower) | (chunk > upper)]
        is_candidate = np.isin(outside, candidates)
        codes, code_counts = np.unique(outside[is_candidate], return_counts=True)
        counts.update(dict(zip(codes, code_counts, strict=True)))
        lower = outside[~is_candidate].min(initial=lower)
        upper = outside[~is_candidate].max(initial=upper)
    return counts, lower, upper
