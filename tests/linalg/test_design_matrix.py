"""Each implementation of `DesignMatrix` agrees with a dense matrix that is built from its definition."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from slopewise.linalg.block_sparse import BlockSparseDesign
from slopewise.linalg.crossed import CrossedDesign
from slopewise.linalg.design_matrix import DesignMatrix
from slopewise.linalg.tensor_product import _MIN_BILINEAR_ROWS, TensorProductDesign

RUN_WIDTH = 4
COLUMNS_PER_RUN = 7
PAIR_TERMS = [([0, 1], np.array([[0, 0], [1, 0], [2, 1]])), ([1, 2], np.array([[0, 2], [1, 1]]))]
THREE_WAY_TERM = ([0, 1, 2], np.array([[0, 0, 0], [1, 2, 0]]))


def make_runs(rng, row_count, run_count):
    """Return random `first_columns` and `values`, and their dense matrix."""
    offsets = rng.integers(COLUMNS_PER_RUN - RUN_WIDTH + 1, size=(run_count, row_count))
    first_columns = (offsets + COLUMNS_PER_RUN * np.arange(run_count)[:, None]).astype(np.uint32)
    values = rng.normal(size=(run_count, row_count, RUN_WIDTH))
    dense = np.zeros((row_count, run_count * COLUMNS_PER_RUN))
    for run in range(run_count):
        np.put_along_axis(dense, first_columns[run, :, None] + np.arange(RUN_WIDTH), values[run], axis=1)
    return first_columns, values, dense


def make_tensor_product(rng, row_count, terms):
    first_columns, values, basis_values = make_runs(rng, row_count, 3)
    run_slices = [slice(run * COLUMNS_PER_RUN, (run + 1) * COLUMNS_PER_RUN) for run in range(3)]
    coefficients = rng.normal(size=(3 * COLUMNS_PER_RUN, 3))
    row_scale = rng.normal(size=row_count)
    marginals = [basis_values[:, columns] @ coefficients[columns] for columns in run_slices]
    products = [
        np.prod([marginals[run][:, index] for run, index in zip(runs, indices, strict=True)], axis=0)
        for runs, function_indices in terms
        for indices in function_indices
    ]
    design = TensorProductDesign(
        first_columns, values, run_slices, coefficients, terms, row_scale, [0] * len(run_slices)
    )
    return design, row_scale[:, None] * np.column_stack(products)


def make_block_sparse(rng, run_count, has_tensor_block=False):
    row_count = _MIN_BILINEAR_ROWS if has_tensor_block else 50
    first_columns, values, sparse_part = make_runs(rng, row_count, run_count)
    if has_tensor_block:
        dense_block, dense_part = make_tensor_product(rng, row_count, PAIR_TERMS)
    else:
        dense_block = dense_part = rng.normal(size=(row_count, 11))
    dense = np.hstack([sparse_part, dense_part])
    dense_columns = np.arange(sparse_part.shape[1], dense.shape[1])
    return BlockSparseDesign(dense.shape[1], first_columns, values, dense_block, dense_columns), dense


def make_crossed(rng):
    row_factors, row_matrix = make_block_sparse(rng, 2)
    point_factors = rng.normal(size=(3, row_matrix.shape[1]))
    constant_columns = rng.integers(2, size=row_matrix.shape[1]).astype(float)
    dense = np.array([point * (row + constant_columns) for point in point_factors for row in row_matrix])
    return CrossedDesign(point_factors, row_factors, constant_columns), dense


DESIGN_FACTORIES = {
    "block sparse": partial(make_block_sparse, run_count=3),
    "block sparse with no runs": partial(make_block_sparse, run_count=0),
    "block sparse with the BLAS Gram matrix": partial(make_block_sparse, run_count=12),
    "block sparse with a tensor block": partial(make_block_sparse, run_count=3, has_tensor_block=True),
    "tensor product": partial(make_tensor_product, row_count=50, terms=[*PAIR_TERMS, THREE_WAY_TERM]),
    "tensor product with bilinear forms": partial(make_tensor_product, row_count=_MIN_BILINEAR_ROWS, terms=PAIR_TERMS),
    "crossed": make_crossed,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=DESIGN_FACTORIES)
def design_and_dense(request, rng):
    """A new design for each test, since a tensor product changes its algorithm once its matrix is cached."""
    return DESIGN_FACTORIES[request.param](rng)


def test_factories_cover_every_implementation(rng):
    tested_types = {type(make_design(rng)[0]) for make_design in DESIGN_FACTORIES.values()}
    assert tested_types == set(DesignMatrix.__subclasses__())


def test_to_matrix_and_len_match_the_dense_matrix(design_and_dense):
    design, dense = design_and_dense
    assert len(design) == len(dense)
    assert_allclose(design.to_matrix(), dense, atol=1e-10, strict=True)


@pytest.mark.parametrize("trailing_shape", [(), (2,)])
def test_matvec_matches_the_dense_product(design_and_dense, trailing_shape, rng):
    design, dense = design_and_dense
    coefficients = rng.normal(size=(dense.shape[1], *trailing_shape))
    assert_allclose(design.matvec(coefficients), dense @ coefficients, atol=1e-10, strict=True)


@pytest.mark.parametrize("trailing_shape", [(), (2,)])
def test_transpose_matvec_matches_the_dense_product(design_and_dense, trailing_shape, rng):
    design, dense = design_and_dense
    row_values = rng.normal(size=(len(dense), *trailing_shape))
    assert_allclose(design.transpose_matvec(row_values), dense.T @ row_values, atol=1e-10, strict=True)


def test_compute_gram_matches_the_dense_product(design_and_dense, rng):
    design, dense = design_and_dense
    response = rng.normal(size=len(dense))
    augmented = np.column_stack([dense, response])
    assert_allclose(design.compute_gram(response), augmented.T @ augmented, atol=1e-8, strict=True)
