"""Gauss-Newton iterations that rotate the directions to improve the fit of the regression surfaces."""

from dataclasses import dataclass, replace

import numpy as np

from slopewise.reduction.parallel import map_in_threads
from slopewise.reduction.shrinkage import SpikeSlabPrior, compute_posterior_mean_loadings, make_initial_prior
from slopewise.reduction.subspaces import (
    WhitenedData,
    compute_rowwise_kronecker,
    compute_subspace_distance,
    orthonormalize_columns,
    sum_kronecker_products,
)
from slopewise.reduction.surfaces import JointSurfaceFit, RegressionTargets, WarmStart, fit_surfaces, make_cold_start

# Added to the information's diagonal. It bounds the step where the surfaces are flat, and does not move the optimum.
DAMPING = 5
# Information per row against rotations within the subspace, which do not change the fit and so are not identified.
GAUGE_PENALTY = 10
# The fraction of J'HJ that is subtracted from the information to profile out the surfaces. Below 1, a column that u
# nearly determines, such as a rare level, keeps some information, so its loading cannot diverge.
PROFILING_FRACTION = 0.9
# Only this many of the best-explained rank targets are profiled out. The others have negligible gradients.
MAX_PROFILED_TARGETS = 2
# A step has also converged if its size in standard errors is below this multiple of the tolerance.
STANDARDIZED_TOLERANCE_FACTOR = 20
# Noise in the fitted gradients inflates the information. This factor discounts it relative to the prior.
OVERDISPERSION = 1.5
# At 400 rows or fewer, a smoother on d directions has d + 1 times this many kernel centers.
CENTERS_PER_DIRECTION = 9
# Beyond 400 rows, the number of centers grows with this power of the row count.
CENTER_GROWTH_EXPONENT = 0.15


@dataclass(frozen=True)
class SubspaceFit:
    """An orthonormal basis for the whitened rows, with its fitted surfaces and the state of its loadings' prior."""

    basis: np.ndarray
    surfaces: JointSurfaceFit
    prior: SpikeSlabPrior


@dataclass(frozen=True)
class SubspaceProblem:
    """The data and settings for estimating a subspace.

    `center_multiplier` scales the number of kernel centers. With `shrink=False`, the loadings have no prior.
    """

    data: WhitenedData
    targets: RegressionTargets
    center_multiplier: float = 1.0
    shrink: bool = True

    def select_rows(self, row_indices: np.ndarray | slice) -> SubspaceProblem:
        """Return the problem on a subset of the rows, with the same whitening."""
        data = replace(self.data, z=self.data.z[row_indices])
        return replace(self, data=data, targets=self.targets.select_rows(row_indices))

    def fit_at_basis(
        self, basis: np.ndarray, warm_start: WarmStart, prior: SpikeSlabPrior | None = None
    ) -> SubspaceFit:
        """Fit the surfaces with the directions fixed at the orthonormalized `basis`."""
        basis = orthonormalize_columns(basis)
        p, d = basis.shape
        center_count = compute_kernel_center_count(len(self.data.z), d, self.center_multiplier)
        surfaces = fit_surfaces(self.data.z @ basis, self.targets, warm_start, center_count)
        return SubspaceFit(basis, surfaces, prior or make_initial_prior(p, d))

    def fit_from_cold_start(self, basis: np.ndarray, metrics: np.ndarray | None = None) -> SubspaceFit:
        """Fit the surfaces at `basis` twice, the first time to initialize the row weights.

        `metrics` replaces the identity as the initial kernel metric of each regression.
        """
        cold_start = make_cold_start(self.targets, basis.shape[1])
        if metrics is not None:
            cold_start = replace(cold_start, metrics=metrics)
        pilot_fit = self.fit_at_basis(basis, cold_start)
        return self.fit_at_basis(basis, pilot_fit.surfaces.warm_start)

    def refine_fit(self, fit: SubspaceFit, max_iterations: int, tolerance: float) -> SubspaceFit:
        """Alternate Gauss-Newton steps of the basis with refits of the surfaces, until the basis converges."""
        for _ in range(max_iterations):
            previous_basis = fit.basis
            information, score = compute_information_and_score(self.data.z, fit.basis, fit.surfaces)
            basis, prior = self.take_gauss_newton_step(fit.basis, information, score, fit.prior)
            fit = self.fit_at_basis(basis, fit.surfaces.warm_start, prior)
            if _has_converged(previous_basis, basis, information, tolerance):
                break
        return fit

    def refine_fit_in_blocks(
        self, initial_fit: SubspaceFit, block_count: int, max_iterations: int, tolerance: float, n_jobs: int | None
    ) -> SubspaceFit:
        """Refine a fit on many rows in bounded memory: each block has its own surfaces, and all share the basis.

        The blocks are interleaved, so each covers the range of the response. The result has the first block's surfaces.
        """
        blocks = [self.select_rows(slice(start, None, block_count)) for start in range(block_count)]
        basis, prior = initial_fit.basis, initial_fit.prior
        warm_starts: dict[int, WarmStart] = {}

        def compute_block_information_and_score(block_index: int) -> tuple[np.ndarray, np.ndarray]:
            block = blocks[block_index]
            if block_index in warm_starts:
                fit = block.fit_at_basis(basis, warm_starts[block_index])
            else:
                fit = block.fit_from_cold_start(basis, initial_fit.surfaces.warm_start.metrics)
            warm_starts[block_index] = fit.surfaces.warm_start
            return compute_information_and_score(block.data.z, basis, fit.surfaces)

        for _ in range(max_iterations):
            block_results = map_in_threads(
                compute_block_information_and_score, range(block_count), n_jobs, "Refining on all rows"
            )
            information, score = (np.sum(arrays, axis=0) for arrays in zip(*block_results, strict=True))
            previous_basis = basis
            basis, prior = self.take_gauss_newton_step(basis, information, score, prior)
            if _has_converged(previous_basis, basis, information, tolerance):
                break
        return blocks[0].fit_at_basis(basis, warm_starts[0], prior)

    def take_gauss_newton_step(
        self, basis: np.ndarray, information: np.ndarray, score: np.ndarray, prior: SpikeSlabPrior
    ) -> tuple[np.ndarray, SpikeSlabPrior]:
        """Return the next basis and the updated prior.

        The basis is the orthonormalized posterior mean under the log likelihood's quadratic approximation at `basis`.
        """
        p, d = basis.shape
        linear_term = score + information @ basis.ravel()
        if not self.shrink:
            return orthonormalize_columns(np.linalg.solve(information, linear_term).reshape(p, d)), prior
        # The prior selects predictors, so it applies to the loadings of the standardized, unwhitened columns.
        unwhitening = self.data.unwhitening_matrix
        # Multiply the information by (unwhitening ⊗ I) on each side, without forming that matrix.
        left_product = (unwhitening @ information.reshape(p, -1)).reshape(p * d, p * d)
        loading_information = (unwhitening @ left_product.T.reshape(p, -1)).reshape(p * d, p * d)
        loading_linear_term = (unwhitening @ linear_term.reshape(p, d)).ravel()
        loadings, prior = compute_posterior_mean_loadings(loading_information, loading_linear_term, prior)
        return orthonormalize_columns(unwhitening @ loadings), prior


def compute_kernel_center_count(row_count: int, dimension: int, center_multiplier: float) -> int:
    """Compute a smoother's number of kernel centers, which is at most half of `row_count`."""
    growth = max(row_count / 400, 1) ** CENTER_GROWTH_EXPONENT
    return int(min(center_multiplier * CENTERS_PER_DIRECTION * (dimension + 1) * growth, row_count / 2))


def _has_converged(old_basis: np.ndarray, new_basis: np.ndarray, information: np.ndarray, tolerance: float) -> bool:
    """Return whether the step between the bases is small, either as an angle or in standard errors.

    A direction that is mostly noise never converges in angle, but its steps are small relative to their errors.
    """
    step = (new_basis - old_basis @ (old_basis.T @ new_basis)).ravel()
    standardized_step_size = np.sqrt(max(step @ information @ step, 0) / len(step))
    return (
        compute_subspace_distance(old_basis, new_basis) < tolerance
        or standardized_step_size < STANDARDIZED_TOLERANCE_FACTOR * tolerance
    )


def compute_information_and_score(
    z: np.ndarray, basis: np.ndarray, surfaces: JointSurfaceFit
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the information Σ J'(I - H)J and the score Σ J'r for the flattened basis, summed over the regressions.

    The Jacobian J has the rows x ⊗ g, where x is a row's component orthogonal to the basis and g its fitted gradient.
    H is the hat matrix, and r holds the residuals. The regressions model the same response and are not independent,
    so both results are divided by a dispersion that is estimated from the score's empirical variance.
    """
    n = len(z)
    p, d = basis.shape
    x = (z.T - basis @ (z @ basis).T).T
    information = DAMPING * np.eye(p * d) + GAUGE_PENALTY * n * np.kron(basis @ basis.T, np.eye(d))
    gradient_products = [
        np.einsum("ika,ikb->iab", regression.gradients, regression.gradients) for regression in surfaces.regressions
    ]
    information += sum_kronecker_products(x, np.sum(gradient_products, axis=0))
    for regression in surfaces.regressions:
        target_count = regression.gradients.shape[1]
        for target_index in range(target_count)[-MAX_PROFILED_TARGETS:]:
            jacobian = compute_rowwise_kronecker(x, regression.gradients[:, target_index])
            inverse_eigenvalues = regression.inverse_eigenvalues[:, target_index]
            hat_term = regression.smoother.compute_hat_quadratic_form(jacobian, inverse_eigenvalues)
            information -= PROFILING_FRACTION * hat_term
    row_scores = compute_rowwise_kronecker(x, surfaces.row_scores)
    free_parameter_count = max((p - d) * d, 1)
    dispersion = np.trace(np.linalg.solve(information, row_scores.T @ row_scores)) / free_parameter_count
    dispersion = max(dispersion, 1) * OVERDISPERSION
    return information / dispersion, row_scores.sum(axis=0) / dispersion
