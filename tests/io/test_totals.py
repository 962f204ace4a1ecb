"""Detection and removal of total rows."""

import numpy as np
import pytest

X = [3, 8, 5, 9, 4, 7]
Y = [2.5, 1.5, 4, 3, 6, 2]
BODY = [f"{2020 + i % 2},site {i},{x},{y}" for i, (x, y) in enumerate(zip(X, Y, strict=True))]


def make_csv(*rows):
    return "\n".join(["year,site,x,y", *rows])


@pytest.mark.parametrize(
    "total",
    ["All,,6,3.2", "Overall,,6,3.2", ",TOTAL,36,3.2", "2021,All,6,3.2", ",Mean,6,3.2", ",,36,19", "2021,World,36,19"],
)
@pytest.mark.parametrize("is_first_row", [False, True])
def test_total_row_is_dropped_with_note(reader, total, is_first_row):
    text = make_csv(total, *BODY) if is_first_row else make_csv(*BODY, total)
    assert reader.read_columns(text, ["site", "x", "y"]) == {"site": [f"site {i}" for i in range(6)], "x": X, "y": Y}
    assert len(reader.table.columns[0].levels) == 6
    assert reader.notes[0].startswith(f"Row {2 if is_first_row else 8} is") and "total" in reader.notes[0]
    assert len(reader.read_columns(text, ["x", "y"], keep_totals=True)["x"]) == 7


@pytest.mark.parametrize(
    "text",
    [
        "x,rating\n1,Good\n2,Poor\n5,Good\n3,Average\n",
        "x,ages\n1,All\n2,Adults\n5,Adults\n3,All\n",
        "x,y\n" + "".join(f"{2**i},{2**i}\n" for i in range(14)),
        "x,y\n1,0\n2,0\n3,0\n",
        "x,y\n1,5\n2,1\n3,4\n4,2\n10,3\n",
    ],
)
def test_rows_that_only_resemble_a_total_are_data(reader, text):
    assert len(reader.read_columns(text)["x"]) == text.count("\n") - 1


def test_unlabeled_total_of_signed_values_is_detected_when_streamed(reader, enable_streaming):
    enable_streaming()
    rows = np.random.default_rng(0).normal(size=(1500, 2)).round(3)
    rows[-1] += [0.5, 0.25] - rows.sum(axis=0)
    lines = [f"{x:.3f},{y:.3f}" for x, y in rows]
    for body in ([*lines, "0.5,0.25"], ["0.5,0.25", *lines]):
        assert reader.read_columns("\n".join(["x,y", *body]))["x"] == pytest.approx(rows[:, 0])
