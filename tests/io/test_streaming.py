"""Streamed files, simulated with small blocks, give the same result as files that are read in one block."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slopewise import InputError
from slopewise.io import delimited, spill
from slopewise.io.source import ParsedValues

ROW_COUNT = 1500


def make_csv_lines():
    x = np.random.default_rng(0).normal(size=ROW_COUNT).round(4)
    dates = np.datetime64("2020-01-01") + np.arange(ROW_COUNT)
    return ["x,n,g,on", *(f"{x[i]},{i % 7 or 'n/a'},{'cba'[i * 3 // ROW_COUNT]},{dates[i]}" for i in range(ROW_COUNT))]


def make_csv_with_row(row):
    """Return the test file's text, with `row` inserted as row 1001."""
    lines = make_csv_lines()
    lines.insert(1000, row)
    return "\n".join(lines)


def record_parsed_blocks(monkeypatch):
    """Return a list that receives the result of each later call to `parse_csv_columns`."""
    parsed_blocks = []
    parse_csv_columns = delimited.parse_csv_columns

    def parse_and_record_block(*args):
        parsed_blocks.append(parse_csv_columns(*args))
        return parsed_blocks[-1]

    monkeypatch.setattr(delimited, "parse_csv_columns", parse_and_record_block)
    return parsed_blocks


@pytest.mark.parametrize("replacements", [{}, {",": ";", ".": ","}, {"\n": "\r\n"}, {"\n": "\r"}])
def test_regular_blocks_are_parsed_by_column_and_spilled(reader, enable_streaming, monkeypatch, replacements):
    text = "\n".join(make_csv_lines()).translate(str.maketrans(replacements))
    expected = reader.read_columns(text)
    enable_streaming()
    blocks = record_parsed_blocks(monkeypatch)
    assert reader.read_columns(text) == expected
    assert len(blocks) > 5
    assert all(isinstance(chunks[j], ParsedValues) for _, chunks in blocks for j in (0, 1, 3))
    assert all(isinstance(values, spill.SpilledValues) for values in reader.table.values)


@pytest.mark.parametrize(
    "row",
    ["", ",,,", "  ", "NA,NA,NA,NA", ",,a,", '$5,1,"a\nb",1 Jan 2020', '1, 2, "a",', '1,2,5" disk,', "1,2,é,,"],
)
def test_irregular_row_parses_identically_when_streamed(reader, enable_streaming, row):
    text = make_csv_with_row(row) + "\nTotal,1,,\n"
    expected = reader.read_columns(text, encoding="utf-8"), reader.read_columns(text, ["x"])
    enable_streaming()
    assert (reader.read_columns(text), reader.read_columns(text, ["x"])) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("oops,1,a,", "'x' holds 'oops' in row 1001"),
        ("1,inf,a,", "'n' is infinite in row 1001"),
        ("1,2,a", "Row 1001 has 3 cells"),
        ('1,2,a,"', "Row 1001 opens a quote"),
    ],
)
def test_error_in_later_block_reports_row_number(reader, enable_streaming, row, message):
    enable_streaming()
    with pytest.raises(InputError, match=message):
        reader.read_columns(make_csv_with_row(row))


def test_conventions_are_inferred_from_later_blocks(reader, enable_streaming):
    enable_streaming()
    table = reader.read_columns("x;on;late\n" + "1.234;01/02/2024;\n" * ROW_COUNT + "0,5;02/13/2024;7\n")
    assert (table["x"][0], table["on"][0], table["late"][-2:]) == (1234, "2024-01-02T00:00:00", [None, 7])


def test_numbers_after_text_only_head_raise(reader, enable_streaming):
    enable_streaming()
    with pytest.raises(InputError, match="'x' holds numbers, but begins with 'low'"):
        reader.read_columns("x,y\n" + "low,1\n" * ROW_COUNT + "".join(f"{i}.5,1\n" for i in range(50)))


@settings(max_examples=100)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.lists(st.slices(60), min_size=4, max_size=4))
def test_spilled_values_slice_like_an_array_from_any_thread(chunk_sizes, slices):
    array = np.arange(sum(chunk_sizes), dtype=float)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "MAX_MEMORY_BYTES", 40)
        values = spill.SpilledValues(spill.SpillFile())
        for chunk in np.split(array, np.cumsum(chunk_sizes)[:-1]):
            values.append_chunk(chunk)
    with ThreadPoolExecutor(2) as pool:
        actual = [chunk.tolist() for chunk in pool.map(values.__getitem__, slices)]
    assert actual == [array[rows].tolist() for rows in slices]


@pytest.mark.parametrize("row", ["1,2", "1", '"1",2,"a"', "1,2,a,,5", '1,2,"a\nb"', '1,2,"a\r\n""b""",'])
@pytest.mark.parametrize("header_suffix", ["", ","])
def test_ragged_row_gives_same_result_when_streamed(reader, enable_streaming, row, header_suffix):
    def read_columns_or_error():
        try:
            return reader.read_columns(make_csv_with_row(row).replace("on\n", f"on{header_suffix}\n"), ["x", "g"])
        except InputError as error:
            return str(error)

    expected = read_columns_or_error()
    enable_streaming()
    assert read_columns_or_error() == expected


def test_multiline_cells_span_block_boundaries(reader, enable_streaming):
    enable_streaming()
    table = reader.read_columns("x,g\r\n" + "".join(f'{i},"a\r\n""b"",\r\nc"\r\n' for i in range(ROW_COUNT)))
    assert table == {"x": list(range(ROW_COUNT)), "g": ['a "b", c'] * ROW_COUNT}
