import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from slopewise import InputError
from slopewise.cli.data import load_prediction_data, load_training_data
from slopewise.data.columns import Column
from slopewise.io.source import FileOptions

ROW_INDICES = range(20)
SMALL_INTEGERS = [i * i % 7 for i in ROW_INDICES]


@pytest.fixture
def write_csv(tmp_path):
    def write_csv(columns):
        rows = [columns, *zip(*columns.values(), strict=True)]
        path = tmp_path / "data.csv"
        path.write_text("\n".join(",".join(f'"{cell}"' for cell in row) for row in rows), "utf-8")
        return path

    return write_csv


def test_missing_values_are_loaded_as_nan(examples):
    data = load_training_data(examples / "airquality.csv", "Ozone", "Solar.R, Wind,Temp", FileOptions())
    assert data.predictors.names == ["Solar.R", "Wind", "Temp"]
    assert np.isnan(data.response.to_matrix()).sum() == 37
    assert data.predictors.to_matrix()[0].tolist() == [190, 7.4, 67]


def test_default_predictors_exclude_identifiers_with_reasons(write_csv):
    expected_excluded = {
        "": (ROW_INDICES, "index"),
        "No": (range(1, 21), "numbers the rows"),
        "patient_id": (SMALL_INTEGERS, "identifier"),
        "storeID": (["x1", *SMALL_INTEGERS[1:]], "identifier"),
        "name": ([f"person {i}" for i in ROW_INDICES], "every row"),
        "comment": ([f"this is what person {i} had to say" for i in ROW_INDICES], "free text"),
        "blank": ([""] * 20, "is empty"),
        "remarks": (["checked"] + [""] * 19, "empty in most rows"),
    }
    expected_predictors = {
        "humid": SMALL_INTEGERS,
        "dose": [*range(19), 200],
        "day": ROW_INDICES,
        "g": "ab" * 10,
        "on": [f"2024-01-{i + 1:02}" for i in ROW_INDICES],
    }
    path = write_csv(
        {name: cells for name, (cells, _) in expected_excluded.items()} | expected_predictors | {"y": SMALL_INTEGERS}
    )
    data = load_training_data(path, "y", None, FileOptions())
    assert data.predictors.names == list(expected_predictors)
    assert list(data.exclusion_reasons) == ["column 1", *list(expected_excluded)[1:]]
    assert all(
        word in reason
        for (_, word), reason in zip(expected_excluded.values(), data.exclusion_reasons.values(), strict=True)
    )
    assert load_training_data(path, "y", "No,patient_id", FileOptions()).predictors.names == ["No", "patient_id"]


def test_row_number_column_is_predictor_if_no_other_exists(write_csv):
    assert load_training_data(
        write_csv({"x": ROW_INDICES, "y": SMALL_INTEGERS}), "y", None, FileOptions()
    ).predictors.names == ["x"]


def test_role_columns_are_not_default_predictors_and_clusters_are_labels(write_csv):
    path = write_csv(
        {"x": SMALL_INTEGERS, "w": SMALL_INTEGERS, "school": ["7b", *SMALL_INTEGERS[1:]], "y": ["yes", "no"] * 10}
    )
    data = load_training_data(path, "Y", None, FileOptions(), {"weights": "W", "clusters": "school", "time": None})
    assert (data.predictors.names, data.exclusion_reasons) == (["x"], {})
    assert {role: table.columns[0].kind for role, table in data.role_tables.items()} == {
        "weights": "number",
        "clusters": "category",
    }
    assert data.response.columns == (Column("Y", "category", ("no", "yes")),)


def test_names_with_commas_can_be_chosen(write_csv):
    path = write_csv(
        {"size, m": SMALL_INTEGERS, "size": SMALL_INTEGERS, "Health Ins": SMALL_INTEGERS, "y": SMALL_INTEGERS}
    )
    data = load_training_data(path, "y", "size, m,size,health_ins", FileOptions())
    assert data.predictors.names == ["size, m", "size", "health_ins"]


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"x;y\n1,5;2\n3;4\n")))
    assert load_training_data("-", "y", None, FileOptions()).predictors.to_matrix().tolist() == [[1.5], [3]]


@pytest.mark.parametrize(
    ("response", "predictors", "message"),
    [
        ("yield", "wnd", "no column 'wnd'. Did you mean 'wind'"),
        ("yield", "wind,Yield", "is the response"),
        ("yield", "blank", "'blank' has no values"),
        ("blank", None, "'blank' has no values"),
        ("yield", ",", "No column is left"),
    ],
)
def test_invalid_column_selection_raises_specific_error(write_csv, response, predictors, message):
    with pytest.raises(InputError, match=message):
        load_training_data(
            write_csv({"wind": SMALL_INTEGERS, "blank": [""] * 20, "yield": SMALL_INTEGERS}),
            response,
            predictors,
            FileOptions(),
        )


def test_new_rows_are_coded_as_in_training(write_csv):
    columns = [
        Column("code", "category", ("1", "2")),
        Column("size", "category", (10, 20.5)),
        Column("ok", "category", (False, True)),
        Column("g", "category", ("North", "South")),
        Column("on", "date"),
        Column("x"),
    ]
    new_cells = {"X": ["", ""], "code": [2, "2.0"], "size": [20.5, 10], "ok": ["Yes", 0], "g": ["south ", ""]}
    table = load_prediction_data(write_csv(new_cells | {"on": ["1970-01-03"] * 2}), columns, FileOptions())
    assert table.columns == tuple(columns)
    assert_array_equal(table.to_matrix(), [[1, 1, 1, 1, 2, np.nan], [1, 0, 0, np.nan, 2, np.nan]])
    notes = []
    table = load_prediction_data(write_csv({"g": ["North", "West"]}), columns[3:4], FileOptions(), notes)
    assert table.columns[0].levels == ("North", "South", "West") and "'West', which the model was not" in notes[0]


def test_numeric_codes_of_clusters_are_a_category_among_the_predictors(write_csv):
    path = write_csv({"site": SMALL_INTEGERS, "dose": [i / 2 for i in SMALL_INTEGERS], "y": ROW_INDICES})

    def load_kind(name, **options):
        return (
            load_training_data(path, "y", name, FileOptions(**options), {"clusters": name}).predictors.columns[0].kind
        )

    assert (load_kind("site"), load_kind("site", numeric=("site",)), load_kind("dose")) == (
        "category",
        "number",
        "number",
    )


def test_row_numbers_are_detected_above_unlabeled_total_row(write_csv):
    path = write_csv(
        {
            "No": [*ROW_INDICES, ""],
            "x": [*SMALL_INTEGERS, sum(SMALL_INTEGERS)],
            "y": [*SMALL_INTEGERS, sum(SMALL_INTEGERS)],
        }
    )
    assert load_training_data(path, "y", None, FileOptions()).predictors.to_matrix()[:, 0].tolist() == SMALL_INTEGERS


AGES = [18 + i * 37 % 73 for i in range(115)]


@pytest.mark.parametrize(
    ("valid_values", "code"),
    [
        *((AGES, code) for code in (-1000, -999, -99, 999, 9999, -99.9, -200)),
        ([1000 * age for age in AGES], -999),
        ([age % 5 + 1 for age in AGES], 99),
        ([age % 2 for age in AGES], -9),
        ([age / 20 - 3 for age in AGES], -999),
    ],
)
@pytest.mark.parametrize("role", ["x", "y"])
def test_suspected_missing_code_raises_unless_missing_or_keep_is_given(write_csv, valid_values, code, role):
    path = write_csv({"x": range(120), "y": range(120)} | {role: valid_values[:50] + [code] * 5 + valid_values[50:]})

    def load_column(**options):
        data = load_training_data(path, "y", "x", FileOptions(**options))
        return data.predictors.join_columns(data.response).to_matrix()[:, "xy".index(role)]

    with pytest.raises(InputError, match=f"'{role}' holds {code} in 5 rows.*--missing={code}.*--keep={code}"):
        load_column()
    assert_array_equal(load_column(missing=(str(code),)), valid_values[:50] + [np.nan] * 5 + valid_values[50:])
    assert_array_equal(load_column(keep=(str(code),))[50:55], code)


def test_error_lists_all_suspected_missing_codes(write_csv):
    with pytest.raises(InputError, match="--missing=998 --missing=999"):
        load_training_data(write_csv({"x": [998, 999, 998, 999, *AGES], "y": range(119)}), "y", None, FileOptions())


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99, 99],
        [*AGES, -999],
        [0, 1, 10, 100, 1000] * 4,
        [-1, 0, 1] * 4,
        [-1, 1] * 4,
        [-3, -2, -1, 0, 1] * 4,
        [0] * 20 + [1000 + age for age in AGES],
        [-99, -99, *(3 * age - 150 for age in AGES)],
        list(range(95, 100)) * 4,
    ],
)
def test_ordinary_extreme_values_are_not_missing_codes(write_csv, values):
    data = load_training_data(write_csv({"x": values, "y": range(len(values))}), "y", "x", FileOptions())
    assert data.predictors.to_matrix()[:, 0].tolist() == values


def test_misdecoded_currency_symbol_matches_but_other_currency_does_not(write_csv):
    path = write_csv({"price": ["£5"]})
    assert load_prediction_data(path, [Column("price", unit="ฃ")], FileOptions()).to_matrix().tolist() == [[5]]
    with pytest.raises(InputError, match="fitted on numbers in €"):
        load_prediction_data(path, [Column("price", unit="€")], FileOptions())
