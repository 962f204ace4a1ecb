"""Convert one column of a file to floats, a chunk at a time."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from slopewise.data.columns import Column, ColumnKind, ColumnValues
from slopewise.data.levels import normalize_text
from slopewise.data.time_zones import convert_to_local_days, get_zone_name
from slopewise.errors import InputError
from slopewise.io.conventions import FormatConventions
from slopewise.io.dates import SERIAL_EPOCH, is_serial_date_column, parse_date_candidates
from slopewise.io.durations import DAYS_UNIT, HOURS_MINUTES_UNIT
from slopewise.io.label_encoder import LabelEncoder
from slopewise.io.missing_codes import check_no_missing_value_codes
from slopewise.io.numerals import parse_number_candidates
from slopewise.io.source import ColumnChunk, ParsedValues, RawCells
from slopewise.io.spill import SpilledValues, iter_value_chunks
from slopewise.io.type_inference import infer_kind_and_unit
from slopewise.io.value_parser import CellParseError, ValueParser

_FLOAT32_MAX = float(np.finfo(np.float32).max)
# 0001-01-01 in days since 1970: the first date that `datetime` supports.
_MIN_DAYS = -719_162
# 10000-01-01 in days since 1970: the day after the last date that `datetime` supports.
_MAX_DAYS = 2_932_897


class ColumnReader:
    """An accumulator that converts one column's chunks to floats and appends them to `values`.

    `template` fixes the kind, and any levels or unit, in advance. Without it, `kind` is None until a cell is not
    missing. With `force_numeric`, zero-padded digits are numbers rather than category codes. With `local_clock`,
    dates are read as `Column.local_clock` describes.
    """

    def __init__(
        self,
        name: str,
        template: Column | None,
        force_numeric: bool,
        conventions: FormatConventions,
        values: SpilledValues,
        local_clock: bool,
    ) -> None:
        self.name = name
        self.values = values
        self.kind: ColumnKind | None = template.kind if template else None
        self.local_clock = template.local_clock if template else local_clock
        self.notes: list[str] = []
        self.non_missing_count = 0
        self._template = template
        self._conventions = conventions
        self._zone = template.zone if template else ""
        self._min_value = np.inf
        self._max_value = -np.inf
        self._force_numeric = force_numeric or template is not None
        self._is_serial_date = False
        self._label_encoder = LabelEncoder(name, template, conventions.missing_tokens, self.notes)
        training_unit = template.unit if template else None
        parse_date = partial(parse_date_candidates, local_clock=self.local_clock, local_zone=self._zone)
        self._value_parser = ValueParser(name, training_unit, conventions, self.notes, parse_date)
        # A code such as -999 is matched by value, so that its text format and storage type do not matter.
        self._missing_codes = {
            "number": self._parse_sentinel_numbers(conventions.missing_tokens),
            "date": _parse_sentinel_dates(conventions.missing_tokens),
        }

    @property
    def needs_text(self) -> bool:
        """Whether the source must supply raw text, because an apparent number or date may be a label or lack a unit."""
        return self.kind in (None, "category") or self._value_parser.requires_unit

    @property
    def is_numeric(self) -> bool:
        """Whether the column contains numbers other than spreadsheet serial dates."""
        return self.kind == "number" and not self._is_serial_date

    def append_chunk(self, chunk: ColumnChunk, row_numbers: Sequence[int]) -> None:
        """Convert `chunk` to floats and append them. `row_numbers` locate its rows in error messages."""
        is_first_chunk = self.kind is None or not len(self.values)
        if is_first_chunk:
            self._infer_kind_and_unit(chunk)
        if isinstance(chunk, ParsedValues) and chunk.kind == "date":
            self._check_date_range(chunk.values, row_numbers)
        if self.local_clock and isinstance(chunk, ParsedValues) and chunk.zone:
            if not self._template:
                self._zone = self._zone or get_zone_name(chunk.zone)
            chunk = ParsedValues("date", convert_to_local_days(chunk.values, self._zone or chunk.zone))
        if isinstance(chunk, ParsedValues) and (chunk.kind != self.kind or self.needs_text):
            chunk = _convert_to_raw_cells(chunk)
        values = chunk.values if isinstance(chunk, ParsedValues) else self._convert_cells_to_floats(chunk, row_numbers)
        if missing_codes := self._missing_codes.get(self.kind or ""):
            values = np.where(np.isin(values, missing_codes), np.nan, values)
        if self.kind == "number":
            self._update_value_range(values, row_numbers)
            template_kind = self._template.kind if self._template else None
            if is_first_chunk and template_kind != "number" and is_serial_date_column(self.name, values):
                self._is_serial_date = True
                self.notes.append(f"The numbers in {self.name!r} are read as a spreadsheet's dates.")
            if self._is_serial_date:
                values = values - SERIAL_EPOCH
            elif template_kind == "date" and not np.isnan(values).all():
                raise InputError(f"{self.name!r} held dates in training and now holds numbers. Write 2024-03-31.")
        self.non_missing_count += len(values) - int(np.count_nonzero(np.isnan(values)))
        self.values.append_chunk(values)

    def drop_boundary_row(self, row_index: int) -> None:
        """Remove the first or the last row, and its label if no other row has that label."""
        value = self.values[row_index : row_index + 1][0]
        if not np.isnan(value):
            self.non_missing_count -= 1
            if self.kind == "category":
                self._label_encoder.decrement_label_count(int(value))
        if row_index == 0:
            self.values.drop_first_row()
        else:
            self.values.drop_last_row()
        if value in (self._min_value, self._max_value):
            self._min_value = np.inf
            self._max_value = -np.inf
            for chunk in iter_value_chunks(self.values):
                self._update_value_range(chunk, row_numbers=())

    def check_no_missing_value_codes(self) -> None:
        """Raise `InputError` if a numeric column contains an undeclared missing-value code, such as -999."""
        if self.is_numeric and self.non_missing_count:
            allowed_values = self._parse_sentinel_numbers(self._conventions.options.keep)
            check_no_missing_value_codes(self.name, self.values, self._min_value, self._max_value, allowed_values)

    def build_column(self) -> tuple[Column, ColumnValues]:
        """Return the column's metadata and values, after the last chunk has been appended."""
        missing = self._conventions.options.missing
        if self.kind == "category":
            levels, recoding = self._label_encoder.build_levels(self._force_numeric)
            return Column(self.name, "category", levels, missing=missing), self.values.finalize_values(recoding)
        kind = "date" if self._is_serial_date else self.kind or "number"
        column = Column(
            self.name,
            kind,
            unit=DAYS_UNIT if self._value_parser.unit == HOURS_MINUTES_UNIT else self._value_parser.unit,
            missing=missing,
            convention=self._conventions.get_explicit_convention(kind),
            local_clock=self.local_clock,
            zone=self._zone,
        )
        return column, self.values.finalize_values()

    def _infer_kind_and_unit(self, chunk: ColumnChunk) -> None:
        inferred_kind, unit = infer_kind_and_unit(chunk, self._conventions.missing_tokens, self._force_numeric)
        # Numbers in a column whose template is a date may be spreadsheet serial dates.
        if self.kind is None or (self.kind == "date" and inferred_kind == "number"):
            self.kind = inferred_kind
        if self.kind == "number":
            self._value_parser.resolve_unit(chunk, unit)

    def _check_date_range(self, days: np.ndarray, row_numbers: Sequence[int]) -> None:
        is_invalid = (days < _MIN_DAYS) | (days >= _MAX_DAYS)
        if is_invalid.any():
            row_number = row_numbers[int(is_invalid.argmax())]
            raise InputError(
                f"{self.name!r} holds a date outside the years 1 to 9999 in row {row_number}. "
                "Correct it or, in a Stata or SPSS file, name the stored number with --missing."
            )

    def _parse_sentinel_numbers(self, texts: Iterable[str]) -> list[float]:
        """Parse those `texts` that are numbers, and return their values in both float64 and float32 precision."""
        decimal_mark = self._conventions.resolved["number"] or "."
        numbers = []
        for text in texts:
            candidates, _ = parse_number_candidates(text)
            if candidates:
                numbers.append(candidates.get(decimal_mark, next(iter(candidates.values()))))
        return numbers + [float(np.float32(number)) for number in numbers if abs(number) < _FLOAT32_MAX]

    def _update_value_range(self, values: np.ndarray, row_numbers: Sequence[int]) -> None:
        """Extend the running minimum and maximum to `values`, and raise `InputError` for an infinite value."""
        self._min_value = np.fmin.reduce(values, initial=self._min_value)
        self._max_value = np.fmax.reduce(values, initial=self._max_value)
        if self._min_value == -np.inf or self._max_value == np.inf:
            index = int(np.isinf(values).argmax())
            raise InputError(
                f"{self.name!r} is infinite in row {row_numbers[index]}. "
                f"Correct the value, or drop such rows with --missing={values[index]}."
            )

    def _convert_cells_to_floats(self, cells: RawCells, row_numbers: Sequence[int]) -> np.ndarray:
        """Return each row's number, date in days or label code, parsing each distinct cell once."""
        kind = self.kind
        if kind is None:
            return np.full(len(row_numbers), np.nan)
        if kind == "number":
            plain_numbers = self._value_parser.parse_plain_cells(cells.distinct)
            if plain_numbers is not None:
                return plain_numbers[cells.codes]
        if cells.ordered:
            self._label_encoder.add_declared_order(cells.distinct)
        distinct_values = np.full(len(cells.distinct), np.nan)
        for code, (cell, count) in enumerate(zip(cells.distinct, cells.count_occurrences(), strict=True)):
            if not count:
                continue
            try:
                if kind == "category":
                    distinct_values[code] = self._label_encoder.encode_label(cell, count)
                else:
                    distinct_values[code] = self._value_parser.parse_cell(cell, kind)
            except CellParseError as error:
                row_number = row_numbers[int(np.argmax(cells.codes == code))]
                text = normalize_text(cell)[:60]
                raise InputError(f"{self.name!r} holds {text!r} in row {row_number}, {error}") from None
        return distinct_values[cells.codes]


def _parse_sentinel_dates(texts: Iterable[str]) -> list[float]:
    """Parse those `texts` that are unambiguous dates, in days since 1970."""
    days: list[float] = []
    for text in texts:
        distinct_days = set(parse_date_candidates(text).values())
        if len(distinct_days) == 1:
            days.extend(distinct_days)
    return days


def _convert_to_raw_cells(chunk: ParsedValues) -> RawCells:
    """Dictionary-encode `chunk`, with numbers as floats and dates as ISO 8601 text."""
    distinct, codes = np.unique(chunk.values, return_inverse=True)
    if chunk.kind == "number":
        return RawCells(distinct.tolist(), codes)
    timestamps = np.datetime_as_string(Column("", "date").decode(distinct), unit="auto")
    return RawCells(timestamps.tolist(), codes)
