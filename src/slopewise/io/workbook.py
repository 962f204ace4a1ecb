"""Read Excel and OpenDocument workbooks."""

from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from slopewise.data.levels import normalize_text
from slopewise.errors import InputError, format_quoted_list
from slopewise.io.layout import GridSource, NumberedRow, is_blank_row
from slopewise.io.source import Cell, FileOptions
from slopewise.io.text import find_matching_name_indices


class WorkbookSource(GridSource):
    """The sheet that `options.sheet` names, or else the first visible sheet that contains a table."""

    missing_column_hint = "If these are not the column names, set --header-row."

    def __init__(self, file: IO[bytes], options: FileOptions) -> None:
        try:
            workbook = CalamineWorkbook.from_filelike(file)
            sheet_names = workbook.sheet_names
            if options.sheet:
                candidates = [_resolve_sheet_name(options.sheet, sheet_names)]
            else:
                candidates = _get_visible_sheet_names(workbook) or sheet_names
            sheet_name, rows = _read_first_table_sheet(workbook, candidates)
        except CalamineError as error:
            raise InputError(
                f"The file cannot be read as a workbook ({error}). Save it again, without a password."
            ) from None
        super().__init__(rows, options)
        if len(sheet_names) > 1 and not options.sheet:
            self.missing_column_hint = (
                f"The sheet {sheet_name!r} was read; choose among {format_quoted_list(sheet_names)} with --sheet."
            )
            self.notes.append(self.missing_column_hint)


def _get_visible_sheet_names(workbook: CalamineWorkbook) -> list[str]:
    return [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]


def _resolve_sheet_name(requested: str, sheet_names: list[str]) -> str:
    """Return the sheet name that `requested` matches, as a name or else as a 1-based number."""
    if indices := find_matching_name_indices(requested, [normalize_text(name) for name in sheet_names]):
        return sheet_names[indices[0]]
    if requested.isdecimal() and 1 <= int(requested) <= len(sheet_names):
        return sheet_names[int(requested) - 1]
    raise InputError(f"There is no sheet {requested!r}. Give --sheet one of {format_quoted_list(sheet_names)}.")


def _read_first_table_sheet(workbook: CalamineWorkbook, sheet_names: list[str]) -> tuple[str, list[NumberedRow]]:
    """Return the name and rows of the first of `sheet_names` that contains a table, or of the first if none does."""
    for sheet_name in sheet_names:
        rows = _read_sheet_rows(workbook, sheet_name)
        if _has_table_shape(rows):
            return sheet_name, rows
    return sheet_names[0], _read_sheet_rows(workbook, sheet_names[0])


def _has_table_shape(rows: list[NumberedRow]) -> bool:
    """Return whether there are at least two `rows`, one of which has at least two non-empty cells."""
    return len(rows) > 1 and any(sum(cell != "" for cell in cells) > 1 for _, cells in rows)


def _read_sheet_rows(workbook: CalamineWorkbook, sheet_name: str) -> list[NumberedRow]:
    """Return the non-blank rows of a sheet, with merged cells filled if the format supports that."""
    try:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
        merged_ranges = []
    try:
        grid = sheet.to_python(skip_empty_area=False)
    except BaseException as error:
        # A Rust panic raises an exception whose class cannot be imported.
        if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"The sheet {sheet_name!r} formats as a date or a time a number that is too large for one. "
            "Give its cells the format General, or save the sheet as CSV."
        ) from None
    _fill_merged_cells(grid, merged_ranges)
    rows = ([_convert_to_cell(value) for value in values] for values in grid)
    return [(row_number, cells) for row_number, cells in enumerate(rows, 1) if not is_blank_row(cells)]


def _fill_merged_cells(grid: list[list[Any]], merged_ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """Copy the top-left value of each merged range to its other cells, in place.

    A range that is alone in its rows is a title or a note, and is not filled. A range whose rows otherwise contain
    only text may be a heading, and is filled in its first column only.
    """
    for (first_row, first_column), (last_row, last_column) in merged_ranges:
        if first_row >= len(grid) or first_column >= len(grid[first_row]):
            continue
        rows = grid[first_row : last_row + 1]
        other_values = [value for row in rows for value in row[:first_column] + row[last_column + 1 :] if value != ""]
        if not other_values:
            continue
        is_in_data_rows = any(not isinstance(value, str) for value in other_values)
        stop_column = last_column + 1 if is_in_data_rows else first_column + 1
        for row in rows:
            for j in range(first_column, min(stop_column, len(row))):
                row[j] = grid[first_row][first_column]


def _convert_to_cell(value: object) -> Cell:
    """Convert a number to a float, and any other value, including a Boolean, to text."""
    return float(value) if type(value) is int or type(value) is float else str(value)
