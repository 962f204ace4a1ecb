"""Parsing of numbers, dates, durations and labels from text cells."""

import pytest

from slopewise import InputError


def make_csv(*cells, delimiter=";"):
    """Return delimited text with `cells` in column x and a constant label in column g."""
    return f"x{delimiter}g\n" + "".join(f'"{cell}"{delimiter}a\n' for cell in cells)


@pytest.mark.parametrize(
    "cells",
    [
        ("1234.5", "-2", "0.25"),
        ("1,234.5", "-2", ".25"),
        ("1.234,5", "-2", "0,25"),
        ("1 234,50", "−2", "0,25"),
        ("1\u202f234,5", "2-", "0,25"),
        ("1'234.5", "-2.", "+0.25"),
        ("$1,234.50", "($2.00)", "$0.25"),
        ("$ 1,234.50", "$ (2.00)", "0.25"),
        ("1.234,50 €", "-2,00 €", "0,25 €"),
        ("EUR 1234.5", "-EUR 2", "EUR 0.25"),
        ("1234.5%", "-2 %", "0.25%"),
        ("1234.5 kg", "-2 kg", "0.25 kg"),
        ("1.2345E+03", "-2e0", "2.5e-1"),
        ("1,2345E+03", "-2", "2,5e-1"),
        ("１２３４．５", " -2 ", "0.25"),
    ],
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_number_formats_parse_to_same_values(reader, cells, delimiter):
    assert reader.read_columns(make_csv(*cells, delimiter=delimiter))["x"] == [1234.5, -2, 0.25]


@pytest.mark.parametrize("missing", ["", " ", "NA", "n/a", "NaN", "null", "#DIV/0!", "-", ".", "?", "None"])
def test_standard_missing_tokens_parse_as_missing(reader, missing):
    assert reader.read_columns(make_csv("1,5", missing, "3"))["x"] == [1.5, None, 3]


def test_missing_option_matches_by_value_or_text(reader):
    text = make_csv("1.5", "-999.0", "Refused", "3")
    assert reader.read_columns(text, missing=("-999", "refused"))["x"] == [1.5, None, None, 3]


def test_ambiguous_number_error_names_column_row_and_option(reader):
    text = make_csv("12", "1.234", "5.678")
    with pytest.raises(InputError, match=r"'x' holds '1.234' in row 3.*--decimal"):
        reader.read_columns(text)
    assert reader.read_columns(text, decimal=",")["x"] == [12, 1234, 5678]
    assert reader.read_columns(text, decimal=".")["x"] == [12, 1.234, 5.678]


def test_decimal_mark_is_inferred_from_unused_column(reader):
    assert reader.read_columns("x;z\n1.234;0,5\n5.678;1\n", ["x"])["x"] == [1234, 5678]


def test_requested_columns_take_precedence_for_decimal_mark(reader):
    assert reader.read_columns("x;z\n1.5;1,2\n5.678;1,3\n2;2,4\n", ["x"])["x"] == [1.5, 5.678, 2]


def test_comma_separated_file_defaults_to_decimal_point(reader):
    assert reader.read_columns("x,z\n1.234,1\n5.678,2\n")["x"] == [1.234, 5.678]


def test_trailing_zeros_with_small_integers_imply_thousands_separator(reader):
    assert reader.read_columns(make_csv("721", "1.660", "12", "2.500", "5", "3.010"))["x"] == [
        721,
        1660,
        12,
        2500,
        5,
        3010,
    ]
    assert "thousands" in reader.notes[0]


@pytest.mark.parametrize(
    ("cells", "option"),
    [
        (("1", "2", "about 3", "4"), "--missing.*--categorical"),
        (("1", "2", "1_000", "4"), "--missing"),
        (("1", "2", "10²", "4"), "--missing"),
        (("1", "2", "5k", "4"), "--missing"),
        (("$1", "$2", "€3", "$4"), "--missing"),
        (("1%", "2%", "0.5", "4%"), "--missing"),
        (("1,5", "2,5", "3.5", "4"), "--decimal"),
        (("1", "2", "inf", "4"), "--missing=inf"),
        (("2024-01-01", "2024-01-02", "2024-02-30", "2024-01-04"), "--missing"),
        (("13/01/2024", "14/01/2024", "01/15/2024", "16/01/2024"), "--dates"),
    ],
)
def test_invalid_cell_raises_instead_of_making_column_categorical(reader, cells, option):
    with pytest.raises(InputError, match=f"'x' .* in row 4.*{option}"):
        reader.read_columns(make_csv(*cells))
    assert reader.read_columns(make_csv(*cells), ["g"]) == {"g": ["a"] * 4}


def test_majority_of_distinct_cells_makes_column_numeric(reader):
    with pytest.raises(InputError, match="'<LOD' in row 2"):
        reader.read_columns(make_csv(*["<LOD"] * 9, "1.5", "2.5"))


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01", "2024-03-31"),
        ("2024/2/1", "2024/3/31"),
        ("20240201", "20240331"),
        ("01/02/2024", "31/03/2024"),
        ("2/1/24", "3/31/24"),
        ("01.02.2024", "31.03.2024"),
        ("01-Feb-24", "31-MAR-24"),
        ("February 1st, 2024", "Sun, 31 March 2024"),
        ("2024-02-01T01:30:00+01:30", "2024-03-31 00:00:00.000Z"),
        ("2/1/2024 12:00 AM", "3/31/2024 0:00"),
    ],
)
def test_date_formats_parse_to_same_values(reader, cells):
    assert reader.read_columns(make_csv(*cells, "NA"))["x"] == ["2024-02-01T00:00:00", "2024-03-31T00:00:00", None]


def test_dates_are_days_since_1970(reader):
    reader.read_columns(make_csv("1970-01-02 6:00 PM", "1970-02", "1970Q2", "1970 Mar"))
    assert reader.table.values[0][:].tolist() == [1.75, 31, 90, 59]


def test_serial_dates_require_date_column_name(reader):
    table = reader.read_columns("Start date,salary\n45292.5,45292\n,45293\n")
    assert table == {"Start date": ["2024-01-01T12:00:00", None], "salary": [45292, 45293]}


def test_ambiguous_date_error_names_column_row_and_option(reader):
    text = make_csv("01/01/2024", "01/02/2024")
    with pytest.raises(InputError, match=r"'x' holds '01/02/2024' in row 3.*--dates"):
        reader.read_columns(text)
    assert reader.read_columns(text, dates="mdy")["x"][1].startswith("2024-01-02")
    assert reader.read_columns(text, dates="dmy")["x"][1].startswith("2024-02-01")


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (("North", " north ", "North", "East", "NA"), ("East", "North")),
        (("Zoë", "Zoe\u0308", "a\u00a0b", "a b"), ("Zoë", "a b")),
        (("TRUE", "false", "T", "TRUE"), (False, True)),
        (("Yes", "no", "Y", "Yes"), ("no", "Yes")),
        (("F", "M"), ("F", "M")),
        (("None", "Some", "-"), ("-", "None", "Some")),
        (("AA", "Aa", "aa"), ("AA", "Aa", "aa")),
        (("1 Yes", "2 No"), ("1 Yes", "2 No")),
        (("18-25", "26-40"), ("18-25", "26-40")),
    ],
)
def test_text_becomes_sorted_levels(reader, cells, levels):
    reader.read_columns(make_csv(*cells))
    assert (reader.table.columns[0].kind, reader.table.columns[0].levels) == ("category", levels)


def test_categorical_option_preserves_case_and_sorts_codes_numerically(reader):
    assert reader.read_columns(make_csv("10", "2.0", "2", ""), categorical=("X",))["x"] == ["10", "2", "2", None]
    assert reader.table.columns[0].levels == ("2", "10")
    assert reader.read_columns(make_csv("b", "B", "c"), categorical=("x,g",))["x"] == ["b", "B", "c"]


def test_level_count_above_limit_raises(reader, monkeypatch):
    monkeypatch.setattr("slopewise.io.label_encoder.MAX_LEVEL_COUNT", 2)
    with pytest.raises(InputError, match="'c' in row 4.*limit of 2"):
        reader.read_columns(make_csv("a", "b", "c"))


@pytest.mark.parametrize(
    "cells",
    [
        ("1K", "1.05K", "950", "2K"),
        ("1.5K", "2.5K", "3M", "4M"),
        ("$1.5m", "$2m", "950", "$3m"),
        ("1", "2", "3k", "4k"),
    ],
)
def test_inconsistent_magnitude_suffixes_raise(reader, cells):
    with pytest.raises(InputError, match="'x' holds .* in row [24].*Write every number in full"):
        reader.read_columns(make_csv(*cells))


def test_common_magnitude_suffix_is_the_unit(reader):
    assert reader.read_columns(make_csv("300K", "0", "1.5K", "2K"))["x"] == [300, 0, 1.5, 2]


@pytest.mark.parametrize("cell_format", ["£{}", "€{}", "{} €", "{}°", "{}°C", "{} µg", "¥ {}"])
@pytest.mark.parametrize("encoding", [None, "cp874", "cp1255", "cp862", "utf-8"])
def test_numbers_with_common_symbol_parse_under_any_encoding(reader, cell_format, encoding):
    amounts = [7 * i + 0.5 for i in range(40)]
    assert (
        reader.read_columns(make_csv(*map(cell_format.format, amounts)).encode("cp1252"), encoding=encoding)["x"]
        == amounts
    )


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (("06:15:00", "23:00:36", "0:00:00"), [6.25, 23.01, 0]),
        (("6 days 02:24:00", "0 days 00:30:00", "-1 days +23:00:00"), [146.4, 0.5, -1]),
        (("1 day, 2:00:00", "3:00:00", "2 days"), [26, 3, 48]),
        (("6:15", "36:00", "-0:30"), [6.25, 36, -0.5]),
        (("12:30 AM", "12:00 pm", "2:15:00 PM"), [0.5, 12, 14.25]),
        (("PT1H30M", "P1DT6H", "1h 15m"), [1.5, 30, 1.25]),
        (("1:12.0", "0:01.8", "1:00:00.0"), [0.02, 0.0005, 1]),
    ],
)
def test_times_and_durations_are_days(reader, cells, hours):
    assert [24 * days for days in reader.read_columns(make_csv(*cells))["x"]] == pytest.approx(hours)
    assert "in days" in reader.notes[0]


@pytest.mark.parametrize("invalid_cell", ["59:30", "75"])
def test_duration_with_ambiguous_unit_raises(reader, invalid_cell):
    with pytest.raises(InputError, match=f"'{invalid_cell}' in row 4"):
        reader.read_columns(make_csv("1:02:10", "1:15:00", invalid_cell))


def test_time_zone_abbreviations_are_converted_to_utc(reader):
    times = ["13:00:00 CET", "14:00 CEST", "7:00 AM EST", "17:30 +0530 IST", "13:00 GMT+1", "13:00+01:00[Europe/Paris]"]
    assert reader.read_columns(make_csv(*(f"2024-03-31 {time}" for time in times)))["x"] == ["2024-03-31T12:00:00"] * 6
    with pytest.raises(InputError, match="row 2, whose time zone.*offset"):
        reader.read_columns(make_csv("2024-03-31 12:00 IST"))


@pytest.mark.parametrize(
    "cells",
    [
        ("2009-10", "2010-11"),
        ("1999/00", "2011/12", "2012/13"),
        ("01234", "02139", "90210"),
        ("01", "02", "2A"),
        ("007", "0389", "042", "4019"),
        ("1:10", "1:20", "1:40"),
        ("1:5", "6:10", "11:15", "16:20", "56:60"),
        ("≤5", "≤50", "≤500"),
    ],
)
def test_year_ranges_codes_and_ratios_are_labels(reader, cells):
    assert reader.read_columns(make_csv(*cells))["x"] == list(cells)


def test_months_and_padded_measurements_are_not_labels(reader):
    assert reader.read_columns(make_csv("2009-10", "2009-11"))["x"] == ["2009-10-01T00:00:00", "2009-11-01T00:00:00"]
    assert reader.read_columns(make_csv("05", "7", "120"))["x"] == [5, 7, 120]
    assert reader.read_columns("month,x\n01,01\n12,12\n") == {"month": [1, 12], "x": ["01", "12"]}
    assert "--numeric" in reader.notes[0]
    assert reader.read_columns(make_csv("01", "12"), numeric=("x",))["x"] == [1, 12]
