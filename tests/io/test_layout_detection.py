"""Detection of the delimiter, encoding, header and footer, and reading of workbooks and Parquet files."""

import datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slopewise import InputError
from slopewise.io.layout import MAX_COLUMN_COUNT

HEADER = "x,y,g\n"
BODY = "1,2.5,a\n2,,b\n4,0.5,a\n"
R_TABLE = '"x" "y" "g"\n"1" 1 2.5 "a"\n"2" 2 NA "b"\n"3" 4 0.5 "a"\n'
EXPECTED_COLUMNS = {"x": [1, 2, 4], "y": [2.5, None, 0.5], "g": ["a", "b", "a"]}


@pytest.mark.parametrize(
    "text",
    [
        (HEADER + BODY).replace("\n", "\r\n"),
        (HEADER + BODY).replace("\n", "\r"),
        (HEADER + BODY).replace(",", ";").replace(".", ","),
        (HEADER + BODY).replace(",", "\t"),
        (HEADER + BODY).replace(",", "|"),
        (HEADER + BODY).replace(",", ", ").replace("a", '"a"'),
        (HEADER + BODY).replace("\n", ",\n"),
        HEADER + BODY.replace("\n", ",\n"),
        HEADER + BODY.replace("\n", "\n,,\n  \n\n"),
        " X ,Y,G\n" + BODY.strip(),
        "sep=,\n" + HEADER + BODY,
        "A report,,\n,,\n" + HEADER + BODY,
        "Exported,2024-01-01\nRows,3\n" + HEADER + BODY,
        "Inputs,,Groups\n" + HEADER + BODY,
        HEADER + "m,kg,\n" + BODY,
        HEADER + BODY + "Total,3,\n\nSource: a survey\n",
        "# Exported from the lab, in 2024, by hand\n" + HEADER + BODY,
        '# x: a length, "in m\n\n' * 150 + HEADER + BODY,
        "#comment\r\n\r\n" + (HEADER + BODY).replace(",", ";"),
        "# A comment\n# " + HEADER + BODY,
        "# x y g\n1 2.5 a\n2 NA b\n4 0.5 a\n",
        "#,x,y,g\n1,1,2.5,a\n2,2,,b\n3,4,0.5,a\n",
        *(R_TABLE.replace(" ", separator) for separator in " \t,;"),
        R_TABLE.replace('"', ""),
        R_TABLE.replace(".", ","),
        "   x    y  g\n   1  2.5  a\n   2   NA  b\n   4  0.5  a\n",
        "```csv\n" + HEADER + BODY + "```\n",
    ],
)
def test_common_layouts_parse_to_same_table(reader, text):
    assert reader.read_columns(text, list(EXPECTED_COLUMNS)) == EXPECTED_COLUMNS


def test_skipped_rows_are_reported_in_notes(reader):
    reader.read_columns("Title\n" + HEADER + "m,kg,\n" + BODY + "Total,3,\n")
    assert [note.lower().split("row ")[1][0] for note in reader.notes] == ["2", "3", "7"]


def test_repeated_total_label_is_data(reader):
    assert reader.read_columns("g,y\nTotal,1\nMen,2\nTotal,3\n")["y"] == [1, 2, 3]


def test_header_row_and_delimiter_options_override_detection(reader):
    assert reader.read_columns("a b\nx y\n1  2\n3 4\n", header_row=2, delimiter=" ") == {"x": [1, 3], "y": [2, 4]}
    assert reader.read_columns("1,2\n3,4\n", header_row=0) == {"column1": [1, 3], "column2": [2, 4]}


def test_single_columns_and_numeric_headers_are_detected(reader):
    assert reader.read_columns("x\n1,5\n2,25\n") == {"x": [1.5, 2.25]}
    assert reader.read_columns("body weight\n12 kg\n15 kg\n9 kg\n") == {"body weight": [12, 15, 9]}
    assert reader.read_columns("home town\nNew York\nSan Diego\n") == {"home town": ["New York", "San Diego"]}
    assert reader.read_columns("seen on\n2024-01-01 12:00\n") == {"seen on": ["2024-01-01T12:00:00"]}
    assert reader.read_columns(",x\n0,5\n1,7\n", ["x"]) == {"x": [5, 7]}
    assert reader.read_columns("g,2019,2020\na,1,2\nb,3,4\n")["2020"] == [2, 4]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("utf-8", "Zürich"),
        ("utf-8-sig", "Zürich"),
        ("utf-16", "Zürich"),
        ("cp1252", "Größe für Zürich"),
        ("cp1251", "Москва и область"),
        ("shift_jis", "東京とその周辺"),
    ],
)
def test_common_encodings_are_detected(reader, encoding, label):
    assert reader.read_columns((HEADER + BODY * 10).replace("a", label).encode(encoding))["g"][:2] == [label, "b"]


def test_wrong_encoding_raises_only_for_undecodable_columns(reader):
    content = (HEADER + BODY).replace("b", "é").encode("cp1252")
    assert reader.read_columns(content, encoding="cp1252")["g"][1] == "é"
    assert reader.read_columns(content, ["x"], encoding="utf-8") == {"x": EXPECTED_COLUMNS["x"]}
    with pytest.raises(InputError, match="row 3.*--encoding"):
        reader.read_columns(content, encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "1,2,5,a\n" + BODY, "Row 2 has 4 cells and the header has 3"),
        (HEADER + BODY + "1,a\n" + BODY, "Row 5 has 2 cells"),
        ("n,price\n1,2,50\n2,3,10\n", "Row 2 has 3 cells"),
        (HEADER + BODY + "7", "Row 5 has 1 cell"),
        (HEADER + '1,2,"a\n' + BODY, "Row 2 opens a quote"),
        (HEADER + '1,2,"a\n' + BODY + '1,2,"b\n', "Row 2 opens a quote"),
        ("x,x,g\n" + BODY, "Columns 1 and 2"),
        (HEADER, "no rows"),
        ("", "empty"),
        (b"PAR1 cut short", "Parquet file cannot be read"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
        (bytes(range(256)), "not CSV"),
        ("a," * MAX_COLUMN_COUNT + "a\n", "limit is 20,000"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_malformed_file_error_states_cause(reader, content, message):
    with pytest.raises(InputError, match=message):
        reader.read_columns(content)


def test_five_thousand_columns_are_read(reader):
    rows = [",".join(f"{prefix}{j}" for j in range(5000)) for prefix in ("x", "", "-")]
    assert reader.read_columns("\n".join(rows), ["x4999", "X7"]) == {"x4999": [4999, -4999], "X7": [7, -7]}


def test_path_is_not_expanded_as_glob(reader, tmp_path):
    (tmp_path / "a1.csv").write_text(HEADER + BODY * 2)
    path = tmp_path / "a[1]*'.csv"
    path.write_text(HEADER + BODY)
    assert reader.read_columns(path) == EXPECTED_COLUMNS


def test_workbook_sheet_is_selected_by_content_name_or_number(reader, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this survey"])
    for name, x in (("First", 1.234), ("Second", 5)):
        sheet = workbook.create_sheet(name)
        for row in (["Title"], [], ["x", "on", "ok"], [x, datetime.date(2024, 2, 1), True], [], ["2,5", None, False]):
            sheet.append([None, *row])
    path = tmp_path / "book.xlsx"
    workbook.save(path)
    names = ["x", "on", "ok"]
    assert reader.read_columns(path, names) == {
        "x": [1.234, 2.5],
        "on": ["2024-02-01T00:00:00", None],
        "ok": [True, False],
    }
    assert "'First' was read" in reader.notes[-1]
    assert (
        reader.read_columns(path, ["x"], sheet="second")
        == reader.read_columns(path, ["x"], sheet="3")
        == {"x": [5, 2.5]}
    )
    with pytest.raises(InputError, match="no sheet 'Third'.*'Second'"):
        reader.read_columns(path, sheet="Third")


def test_parquet_keeps_its_types_across_batches(reader, tmp_path, monkeypatch):
    monkeypatch.setattr("slopewise.io.columnar.HEAD_ROW_COUNT", 4)
    monkeypatch.setattr("slopewise.io.columnar.CELLS_PER_BATCH", 21)
    noon = datetime.datetime(2024, 2, 1, 12, tzinfo=datetime.UTC)
    cases = {
        "n": ([1, None], [1, None]),
        "price": ([Decimal("1.5"), None], [1.5, None]),
        "on": ([noon.date(), None], ["2024-02-01T00:00:00", None]),
        "at": ([noon, None], ["2024-02-01T12:00:00", None]),
        "ok": ([True, False], [True, False]),
        "g": (["b", None], ["b", None]),
    }
    columns = {name: stored * 5 for name, (stored, _) in cases.items()}
    columns |= {"code": pa.array(["1", "2"] * 5).dictionary_encode(), "lists": [[1]] * 10}
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table(columns), path, row_group_size=7)
    expected = {name: values * 5 for name, (_, values) in cases.items()} | {"code": ["1", "2"] * 5}
    assert reader.read_columns(path) == expected
    assert reader.read_columns(path, ["n", "on"], categorical=("n,on",)) == {
        "n": ["1", None] * 5,
        "on": ["2024-02-01", None] * 5,
    }
