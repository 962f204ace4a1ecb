import numpy as np
import pytest

from slopewise.data.distinct import MAX_DISTINCT_VALUES, hash_rows
from slopewise.fitting.preparation import prepare_training_data


def compute_distinct(x):
    return prepare_training_data(x[:, None], np.arange(len(x)), "gaussian").distinct_values[0]


def test_distinct_values_are_counted_exactly_across_chunks():
    x = np.random.default_rng(0).geometric(0.01, 50_000) * 1.0
    actual = compute_distinct(x)
    np.testing.assert_array_equal([actual.values, actual.counts], np.unique(x, return_counts=True))
    assert actual.sampling_fraction == 1 and actual.has_many_ties


@pytest.mark.parametrize("copies", [1, 3])
def test_value_sample_is_invariant_to_row_order_and_unit(copies):
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(size=40_000)).repeat(copies)
    actual, transformed = compute_distinct(x), compute_distinct(3.7 * rng.permutation(x) - 2)
    assert len(actual) == MAX_DISTINCT_VALUES and set(actual.counts) == {copies}
    assert (actual.values[0], actual.values[-1]) == (x.min(), x.max())
    assert actual.sampling_fraction == pytest.approx(MAX_DISTINCT_VALUES / 40_000, rel=0.05)
    np.testing.assert_allclose(transformed.values, 3.7 * actual.values - 2)


def test_row_hashes_are_equal_only_if_selected_columns_are():
    x = np.array([[1, 2, 5], [2, 1, 5], [1, 2, 6], [0, 1, 5], [-0.0, 1, 7]])
    hashes = hash_rows(x, np.array([0, 1]))
    assert np.unique(hashes, return_index=True)[1].size == 3 and hashes[0] == hashes[2] and hashes[3] == hashes[4]
