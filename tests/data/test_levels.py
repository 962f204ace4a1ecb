"""New rows may give a trained level in another type."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import slopewise as sw
from slopewise.data.columns import Column
from slopewise.data.frames import convert_to_training_schema

DATES = datetime.datetime(2024, 1, 1), datetime.datetime(2024, 2, 1)


@pytest.mark.parametrize(
    ("levels", "label", "expected"),
    [
        ((2008, 2009), "2009", 1),
        ((2008, 2009), " 2009.0", 1),
        (("2008", "2009"), 2009, 1),
        (("2008", "2009"), 2009.0, 1),
        ((0.5, 2.5), "2.5", 1),
        ((2**60, 2**60 + 1), str(2**60 + 1), 1),
        ((False, True), "TRUE", 1),
        (("no", "yes"), True, 1),
        (DATES, "2024-02-01", 1),
        (DATES, "2024-02-01T00:00", 1),
        (DATES, datetime.date(2024, 2, 1), 1),
        (("2024-01-01", "2024-02-01"), DATES[1], 1),
        ((2008, 2009), "2010", 2),
        ((6, 7), "007", 2),
        (("AA", "Aa"), "aa", 2),
    ],
)
def test_level_is_matched_across_types(levels, label, expected):
    column = Column("g", "category", levels, allows_new_levels=True)
    assert convert_to_training_schema(pd.DataFrame({"g": [label]}), [column]).to_matrix().item() == expected


@pytest.mark.parametrize("kind", ["category", "fixed", "random"])
def test_prediction_for_a_level_given_as_text_uses_that_level(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(120), "year": np.tile([2007, 2008, 2009], 40)})
    model = sw.SplineANOVA(1, terms={"year": kind}).fit(frame, 5.0 * (frame.year == 2009) + rng.normal(size=120))
    assert_array_equal(model.predict(frame.astype({"year": str})), model.predict(frame))
    assert not model.prediction({"x": 0.5, "year": "2009"}).extrapolated.any()
