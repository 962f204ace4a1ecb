"""Time the loops that use the intrinsics of `linalg/simd.py` against the same loops in scalar Numba code."""

import time

import numba
import numpy as np

from slopewise.data.distinct import DistinctValues
from slopewise.linalg import block_sparse
from slopewise.terms import Smooth
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases import bsplines

REPEAT_COUNT = 200

compile_inline = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}, inline="always")


@compile_inline
def add_outer_product_scalar(out, out_start, u, u_start, v, v_start, u_length, v_length):
    u_row = u[u_start[:-1]]
    v_row = v[v_start[:-1]]
    for i in range(len(u_length)):
        for j in range(len(v_length)):
            out[np.uint64(out_start[0] + i), np.uint64(out_start[1] + j)] += (
                u_row[np.uint64(u_start[-1] + i)] * v_row[np.uint64(v_start[-1] + j)]
            )


@compile_inline
def evaluate_polynomials_scalar(out, out_start, coefficients, coefficients_start, t, width):
    for j in range(len(width)):
        total = 0.0
        for power in range(len(width) - 1, -1, -1):
            total = total * t + coefficients[coefficients_start[0], power, j]
        out[out_start[0], j] = total


def measure_min_cpu_seconds(function, arguments):
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        function(*arguments)
        durations.append(time.process_time() - start)
    return min(durations)


def main():
    x = np.asfortranarray(np.random.default_rng(0).random((8192, 10)))
    basis = AnovaBasis({j: Smooth.from_data(DistinctValues.from_array(x[:, j]), 32, None) for j in range(10)})
    term = basis.main_effects[0]
    design = basis.build_design(x, {})
    width = (0,) * 4
    gram = np.zeros((basis.size + 1, basis.size + 10))
    cases = {
        "Gram matrix": (
            block_sparse._accumulate_sparse_gram,
            (design.first_columns, design.values, width, design.dense_matrix, x[:, 0], gram),
        ),
        "B-splines": (
            bsplines._evaluate_polynomial_pieces,
            (x[:, 0], design.first_columns[0], term.knots, term.space.pieces, width, design.values[0]),
        ),
    }
    simd_seconds = {name: measure_min_cpu_seconds(*case) for name, case in cases.items()}
    block_sparse.add_outer_product = add_outer_product_scalar
    bsplines.evaluate_polynomials = evaluate_polynomials_scalar
    for name, (function, arguments) in cases.items():
        simd = simd_seconds[name]
        scalar = measure_min_cpu_seconds(compile_inline(function.py_func), arguments)
        print(f"{name}: {1e6 * simd:.0f} µs with SIMD, {1e6 * scalar:.0f} µs without: {scalar / simd:.1f}x")


if __name__ == "__main__":
    main()
