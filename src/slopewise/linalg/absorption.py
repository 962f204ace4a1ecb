"""Absorption of group effects: the Gram matrix of a design after fixed and random effects are integrated out.

The model is y = Fβ + Zu + e. Z has k columns for each level of each set of groups. A level's effects have the prior
covariance σ²LLᵀ, where L is the set's covariance factor, and Λ is block diagonal with the blocks (LLᵀ)⁻¹. With
A = ZᵀZ + Λ and Γ = A⁻¹Zᵀ[F, y], the absorbed Gram matrix is [F, y]ᵀ[F, y] − ΓᵀAΓ. Z is never formed, and memory is
linear in the number of levels. An array that is indexed by level has the shape (levels, k, columns).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
lazy from scipy import sparse

from slopewise.errors import InputError
from slopewise.limits import MAX_DIRECT_SOLVE_EFFECTS
from slopewise.linalg.dense import compute_cholesky, invert_triangular, solve_cholesky

# The prior variance of a fixed intercept, over the sampling variance of a typical level's mean: effectively flat.
_FLAT_PRIOR_VARIANCE_RATIO = 1e9
# Conjugate gradients stop at this relative residual. The Gram matrix's error is its square.
_CG_TOLERANCE = 1e-6
# Conjugate gradients raise an error after this many iterations.
_MAX_CG_ITERATIONS = 20_000
# Posterior covariances are exact if the block of A between the largest set and the others has at most so many elements.
_MAX_EXACT_VARIANCE_ELEMENTS = 3e7
# A sparse matrix with a larger fraction of nonzeros than this is multiplied faster as a dense one.
_DENSE_FILL_THRESHOLD = 0.05

# An alias is evaluated lazily. A dataclass field that named `sparse` itself would import it at start-up.
type SparseMatrix = sparse.sparray


@dataclass(frozen=True)
class GroupSums:
    """The sufficient statistics for absorption.

    `gram` is [F, y]ᵀ[F, y]. For each set, `cross_products` is Zᵀ[F, y] and `level_grams` is ZᵀZ, indexed by level.
    `between_set_grams[a, b]` is ZᵀZ between sets a and b, for a < b.
    """

    gram: np.ndarray
    cross_products: Sequence[np.ndarray]
    level_grams: Sequence[np.ndarray]
    between_set_grams: Mapping[tuple[int, int], SparseMatrix]

    def transform_columns(self, transform: np.ndarray) -> GroupSums:
        """Return the sums for the columns [F, y] @ `transform`."""
        cross_products = [
            (_flatten_levels(products) @ transform).reshape(*products.shape[:2], -1) for products in self.cross_products
        ]
        return replace(self, gram=transform.T @ self.gram @ transform, cross_products=cross_products)

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        """Compute [F, Z]ᵀ[F, Z] @ `vector`. If `vector` omits the last sets, so does the result."""
        effect_counts = [len(_flatten_levels(products)) for products in self.cross_products]
        stops = np.cumsum([len(self.gram) - 1, *effect_counts])
        beta, *effects = np.split(np.pad(vector, (0, stops[-1] - len(vector))), stops[:-1])
        beta_product = self.gram[:-1, :-1] @ beta
        set_products = []
        for cross_products, level_grams, set_effects in zip(
            self.cross_products, self.level_grams, effects, strict=True
        ):
            flat_cross_products = _flatten_levels(cross_products)
            beta_product += (set_effects @ flat_cross_products)[:-1]
            within_set = _multiply_blocks(level_grams, set_effects.reshape(len(level_grams), -1, 1)).ravel()
            set_products.append(flat_cross_products @ np.append(beta, 0) + within_set)
        for (a, b), between_sets in self.between_set_grams.items():
            set_products[a] = set_products[a] + between_sets @ effects[b]
            set_products[b] = set_products[b] + between_sets.T @ effects[a]
        return np.concatenate([beta_product, *set_products])[: len(vector)]


@dataclass(frozen=True)
class Absorption:
    """The absorbed Gram matrix, and for each set the quantities that give the posterior of its effects."""

    gram: np.ndarray
    # L, a factor of one level's prior covariance over σ².
    covariance_factors: Sequence[np.ndarray]
    # Whether the intercepts are fixed effects. If so their weighted mean is zero, which leaves the overall one to F.
    is_fixed: Sequence[bool]
    # Γ, indexed by level.
    projection_coefficients: Sequence[np.ndarray]
    # Each level's diagonal block of A⁻¹.
    level_covariances: Sequence[np.ndarray]
    # ΓᵀΛΓ.
    penalties: Sequence[np.ndarray]
    # The inverse of each level's diagonal block of A: its covariance given the other sets' effects.
    conditional_covariances: Sequence[np.ndarray]

    def select_first_sets(self, set_count: int) -> Absorption:
        """Return the same Gram matrix with the quantities of only the first `set_count` sets."""
        return Absorption(
            self.gram,
            self.covariance_factors[:set_count],
            self.is_fixed[:set_count],
            self.projection_coefficients[:set_count],
            self.level_covariances[:set_count],
            self.penalties[:set_count],
            self.conditional_covariances[:set_count],
        )

    def compute_group_effects(self, coefficients: np.ndarray) -> list[np.ndarray]:
        """Compute each set's effects u = Γ·(−β, 1), of shape (levels, k), where β is `coefficients`."""
        residual_coefficients = np.append(-coefficients, 1.0)
        return [
            (_flatten_levels(projection) @ residual_coefficients).reshape(projection.shape[:2])
            for projection in self.projection_coefficients
        ]


def absorb_group_effects(
    sums: GroupSums, covariance_factors: Sequence[np.ndarray], is_fixed: Sequence[bool]
) -> Absorption:
    """Integrate out each set's effects under its covariance factor. A set that `is_fixed` has flat intercepts."""
    factors = [factor.copy() for factor in covariance_factors]
    for s in np.flatnonzero(is_fixed).tolist():
        factors[s][0, 0] = np.sqrt(_FLAT_PRIOR_VARIANCE_RATIO / sums.level_grams[s][:, 0, 0].mean())
    # With u = transform @ v, each level's diagonal block of A is the identity in the coordinates v.
    inverse_factors = [
        _compute_block_inverse_factors(_compute_block_congruence(factor.T, level_grams) + np.eye(len(factor)))
        for factor, level_grams in zip(factors, sums.level_grams, strict=True)
    ]
    transforms = [
        _multiply_blocks(factor[None], inverse_factor)
        for factor, inverse_factor in zip(factors, inverse_factors, strict=True)
    ]
    rhs = [
        _multiply_blocks(transform.mT, cross_products)
        for transform, cross_products in zip(transforms, sums.cross_products, strict=True)
    ]
    has_random_effects = [len(factor) > int(fixed) for factor, fixed in zip(factors, is_fixed, strict=True)]
    if len(factors) > 1:
        solutions, explained_gram, inverse_blocks = _solve_by_schur_complement(
            sums, transforms, rhs, has_random_effects
        )
    else:
        solutions = rhs
        explained_gram = _flatten_levels(rhs[0]).T @ _flatten_levels(rhs[0])
        inverse_blocks = [None]

    conditional_covariances = [_multiply_blocks(transform, transform.mT) for transform in transforms]
    projections, level_covariances, penalties = [], [], []
    intercept_means = np.zeros(len(sums.gram))
    for s, (transform, solution, inverse) in enumerate(zip(transforms, solutions, inverse_blocks, strict=True)):
        if has_random_effects[s]:
            first_random = int(is_fixed[s])
            standardized = _flatten_levels(_multiply_blocks(inverse_factors[s][:, first_random:], solution))
        else:
            standardized = np.zeros((0, len(sums.gram)))
        penalties.append(standardized.T @ standardized)
        if inverse is None:
            level_covariances.append(conditional_covariances[s])
        else:
            level_covariances.append(_multiply_blocks(transform, _multiply_blocks(inverse, transform.mT)))
        projection = _multiply_blocks(transform, solution)
        if is_fixed[s]:
            level_weights = sums.level_grams[s][:, 0, 0]
            mean = level_weights @ projection[:, 0] / level_weights.sum()
            intercept_means += mean
            projection[:, 0] -= mean * (level_weights > 0)[:, None]
        projections.append(projection)
    total_weight = sums.level_grams[0][:, 0, 0].sum()
    gram = sums.gram - explained_gram + total_weight * np.outer(intercept_means, intercept_means)
    return Absorption(gram, factors, is_fixed, projections, level_covariances, penalties, conditional_covariances)


def _solve_by_schur_complement(
    sums: GroupSums, transforms: list[np.ndarray], rhs: list[np.ndarray], has_random_effects: list[bool]
) -> tuple[list[np.ndarray], np.ndarray, list[np.ndarray | None]]:
    """Compute A⁻¹·rhs by set, rhsᵀA⁻¹·rhs, and the diagonal blocks of A⁻¹ for the sets that have random effects.

    In the coordinates of `transforms` and with the largest set first, A = [[I, B], [Bᵀ, R]]. Eliminating that set
    leaves the Schur complement S = R − BᵀB. B is `coupling` below.
    """
    flat_rhs = [_flatten_levels(set_rhs) for set_rhs in rhs]
    set_order = sorted(range(len(transforms)), key=lambda s: -len(flat_rhs[s]))
    largest_set, *other_sets = set_order
    sparse_transforms = [_build_sparse_block_diagonal(transform) for transform in transforms]

    def build_system_block(a: int, b: int) -> SparseMatrix:
        if a == b:
            return sparse.eye_array(len(flat_rhs[a]), format="csr")
        if a > b:
            return build_system_block(b, a).T
        return sparse_transforms[a].T @ sums.between_set_grams[a, b] @ sparse_transforms[b]

    coupling = sparse.hstack([build_system_block(largest_set, b) for b in other_sets], format="csr")
    coupling_transpose = coupling.T.tocsr()
    other_block = sparse.block_array([[build_system_block(a, b) for b in other_sets] for a in other_sets], format="csr")
    largest_rhs = flat_rhs[largest_set]
    other_rhs = np.vstack([flat_rhs[s] for s in other_sets])
    schur_rhs = other_rhs - coupling_transpose @ largest_rhs
    element_count = coupling.shape[0] * coupling.shape[1]

    if len(schur_rhs) <= MAX_DIRECT_SOLVE_EFFECTS:
        if coupling.nnz > _DENSE_FILL_THRESHOLD * element_count:
            dense_coupling = coupling.toarray()
            coupling_gram = dense_coupling.T @ dense_coupling
        else:
            coupling_gram = (coupling_transpose @ coupling).toarray()
        schur_cholesky = compute_cholesky(other_block.toarray() - coupling_gram)
        other_solution = solve_cholesky(schur_cholesky, schur_rhs)
        residual = np.zeros(schur_rhs.shape)
    else:
        schur_cholesky = None
        schur_diagonal = 1 - coupling_transpose.multiply(coupling_transpose).sum(axis=1)
        other_solution, residual = _solve_by_conjugate_gradients(
            lambda vectors: other_block @ vectors - coupling_transpose @ (coupling @ vectors),
            schur_rhs,
            1 / np.maximum(schur_diagonal, 1e-6)[:, None],
            other_rhs,
        )
    # Adding the residual makes the error of the quadratic form second order in that of the solution.
    explained_gram = largest_rhs.T @ largest_rhs + other_solution.T @ (schur_rhs + residual)

    stops = np.cumsum([0, *(len(flat_rhs[s]) for s in other_sets)])
    set_slices = {s: slice(start, stop) for s, (start, stop) in zip(other_sets, pairwise(stops), strict=True)}
    flat_solutions = {s: other_solution[rows] for s, rows in set_slices.items()}
    flat_solutions[largest_set] = largest_rhs - coupling @ other_solution
    solutions = [flat_solutions[s].reshape(set_rhs.shape) for s, set_rhs in enumerate(rhs)]

    inverse_blocks: list[np.ndarray | None] = [None] * len(rhs)
    if any(has_random_effects):
        blocks_by_set = _compute_inverse_diagonal_blocks(
            coupling,
            coupling_transpose,
            schur_cholesky if element_count <= _MAX_EXACT_VARIANCE_ELEMENTS else None,
            largest_set,
            set_slices,
            [transform.shape[1] for transform in transforms],
        )
        inverse_blocks = [blocks_by_set[s] if is_random else None for s, is_random in enumerate(has_random_effects)]
    return solutions, (explained_gram + explained_gram.T) / 2, inverse_blocks


def _compute_inverse_diagonal_blocks(
    coupling: SparseMatrix,
    coupling_transpose: SparseMatrix,
    schur_cholesky: np.ndarray | None,
    largest_set: int,
    set_slices: Mapping[int, slice],
    block_sizes: Sequence[int],
) -> dict[int, np.ndarray]:
    """Compute each set's diagonal blocks of A⁻¹: those of S⁻¹ and, for the `largest_set`, those of I + BS⁻¹Bᵀ.

    `set_slices` locates the other sets in S. Without `schur_cholesky`, S is replaced by its diagonal blocks, which is
    exact for two nested sets, and close where each level is crossed with many others.
    """
    blocks_by_set = {}
    if schur_cholesky is not None:
        inverse_factor = invert_triangular(schur_cholesky)
        schur_inverse = inverse_factor @ inverse_factor.T
        identity = sparse.eye_array(len(schur_inverse), format="csr")
        for s, rows in set_slices.items():
            blocks_by_set[s] = _compute_product_diagonal_blocks(identity[rows], schur_inverse[rows], block_sizes[s])
    else:
        for s, rows in set_slices.items():
            set_coupling = coupling_transpose[rows]
            coupling_blocks = _compute_product_diagonal_blocks(set_coupling, set_coupling, block_sizes[s])
            blocks_by_set[s] = np.linalg.inv(np.eye(block_sizes[s]) * (1 + 1e-9) - coupling_blocks)
        schur_inverse = sparse.block_diag(list(map(_build_sparse_block_diagonal, blocks_by_set.values())), format="csr")
    block_size = block_sizes[largest_set]
    correction = _compute_product_diagonal_blocks(coupling, coupling @ schur_inverse, block_size)
    blocks_by_set[largest_set] = np.eye(block_size) + correction
    return blocks_by_set


def _solve_by_conjugate_gradients(
    matvec: Callable[[np.ndarray], np.ndarray], rhs: np.ndarray, preconditioner: np.ndarray, reference_rhs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve matvec(x) = `rhs` for each column, and return the solutions and their residuals.

    `preconditioner` is the inverse of the system's diagonal. The tolerance is relative to the norms of `reference_rhs`.
    """

    def compute_column_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", a, b) + 1e-300

    solution = np.zeros(rhs.shape)
    residual = rhs.copy()
    direction = preconditioner * residual
    threshold = _CG_TOLERANCE**2 * compute_column_dots(reference_rhs, reference_rhs)
    squared_norm = compute_column_dots(residual, direction)
    for _ in range(_MAX_CG_ITERATIONS):
        is_active = squared_norm > threshold + 1e-290
        if not is_active.any():
            return solution, residual
        product = matvec(direction)
        step_length = is_active * squared_norm / compute_column_dots(direction, product)
        solution += step_length * direction
        residual -= step_length * product
        preconditioned_residual = preconditioner * residual
        previous_squared_norm = squared_norm
        squared_norm = compute_column_dots(residual, preconditioned_residual)
        direction *= squared_norm / previous_squared_norm
        direction += preconditioned_residual
    raise InputError(
        f"Conjugate gradients did not reach tolerance {_CG_TOLERANCE:g} in {_MAX_CG_ITERATIONS} iterations while "
        "absorbing the fixed and random effects, because their levels are too weakly connected. "
        "Remove one set of effects from terms."
    )


def _flatten_levels(by_level: np.ndarray) -> np.ndarray:
    """Reshape (levels, k, columns) to (levels·k, columns)."""
    return by_level.reshape(-1, by_level.shape[2])


def _multiply_blocks(blocks: np.ndarray, by_level: np.ndarray) -> np.ndarray:
    """Compute the matrix product for each level, elementwise if the inner dimension is 1."""
    return blocks * by_level if blocks.shape[2] == 1 else blocks @ by_level


def _compute_block_congruence(matrix: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Compute matrix @ block @ matrixᵀ for each of the `blocks`."""
    return _multiply_blocks(_multiply_blocks(matrix[None], blocks), matrix.T[None])


def _compute_block_inverse_factors(blocks: np.ndarray) -> np.ndarray:
    """Compute W with WWᵀ = block⁻¹ for each of the positive definite `blocks`."""
    return blocks**-0.5 if blocks.shape[1] == 1 else np.linalg.inv(np.linalg.cholesky(blocks)).mT


def _build_sparse_block_diagonal(blocks: np.ndarray) -> SparseMatrix:
    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()


def _compute_product_diagonal_blocks(a: SparseMatrix, b: SparseMatrix | np.ndarray, block_size: int) -> np.ndarray:
    """Compute the diagonal blocks of a @ bᵀ, of shape (levels, block_size, block_size)."""
    entries = [
        [a[i::block_size].multiply(b[j::block_size]).sum(axis=1) for i in range(block_size)] for j in range(block_size)
    ]
    return np.transpose(entries)
