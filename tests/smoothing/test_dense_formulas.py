"""Prior averaging, penalized least squares and whitening agree with their dense textbook formulas."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, toeplitz

from slopewise.data.rows import Chunk
from slopewise.fitting.working_correlation import GroupedMatrix, WorkingCorrelation
from slopewise.smoothing.evidence import _SIGNAL_TO_NOISE_GRID, compute_effect_size_log_prior
from slopewise.smoothing.penalized_least_squares import (
    compute_smoothing_error_factor,
    solve_ridge,
    solve_with_block_priors,
)
from slopewise.smoothing.prior_averaging import AveragedPrior, PriorAverager, QuadraticLoss
from slopewise.smoothing.priors import NO_PARENT, CandidatePriors, PenalizedBlock
from slopewise.smoothing.selection import NoiseModel


def test_prior_average_matches_gaussian_process_formulas():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 7))
    y = design @ rng.normal(size=7) * 0.4 + rng.normal(size=40)
    gram = design.T @ design
    factors = [rng.normal(size=(5, 7)), np.eye(7)]
    first, second = (
        CandidatePriors.from_factors([factor], [NO_PARENT], [1], 0.2).shift_log_mass(np.log(0.5)) for factor in factors
    )
    # The second candidate is stored as shared rows, in rotated coordinates.
    rotation = np.linalg.qr(rng.normal(size=(7, 7)))[0]
    second = replace(
        second, factor_rows=rotation[:0], shared_rows=np.ascontiguousarray(rotation.T), shared_transform=rotation
    )
    candidates = first.concatenate(second)
    block = PenalizedBlock(0, slice(7), np.eye(7), candidates)
    averager = PriorAverager(block, gram, dof=40.0, max_scale=1e300, total_sum_of_squares=50.0)
    loss = QuadraticLoss(gram, design.T @ y, y @ y)
    prior = averager.estimate_prior(loss, max_rank=99, is_first_sweep=False, previous_prior=None)

    size_prior = np.log(0.005 * 50), 0.5, np.log(0.5 * 50), 0.2
    log_weights = [candidates.log_null_mass]
    means = [np.zeros(7)]
    for factor, log_mass in zip(factors, candidates.log_mass, strict=True):
        kernel = design @ factor.T @ factor @ design.T
        for signal_to_noise in _SIGNAL_TO_NOISE_GRID[:30]:
            tau = signal_to_noise / np.trace(kernel)
            covariance = np.eye(40) + tau * kernel
            dual_coefficients = np.linalg.solve(covariance, y)
            log_evidence = -np.linalg.slogdet(covariance)[1] / 2 - 20 * np.log(y @ dual_coefficients / (y @ y))
            effect_size = tau * (factor[0] @ gram @ factor[0]) * (y @ dual_coefficients) / 40
            log_prior = log_mass + compute_effect_size_log_prior(np.log(effect_size), size_prior) + np.log(0.6)
            log_weights.append(log_prior + log_evidence)
            means.append(tau * factor.T @ factor @ design.T @ dual_coefficients)
    weights = np.exp(log_weights) / np.exp(log_weights).sum()
    np.testing.assert_allclose(prior.posterior_mean, weights @ means, atol=2e-3)
    np.testing.assert_allclose(prior.candidate_weights, weights[1:].reshape(2, -1).sum(axis=1), atol=3e-3)
    np.testing.assert_allclose(prior.log_evidence, np.logaddexp.reduce(log_weights), atol=3e-3)

    # The smoothing's error holds the covariance of the candidates' means, of which the first is the absent term's.
    candidate_rows = np.split(np.arange(len(means)), [1, 31])
    candidate_means = [np.average(np.take(means, rows, axis=0), 0, weights[rows]) for rows in candidate_rows]
    probabilities = [weights[rows].sum() for rows in candidate_rows]
    expected = np.cov(np.transpose(candidate_means), aweights=probabilities, ddof=0)
    full_gram = np.column_stack([design, y]).T @ np.column_stack([design, y])
    priors = {0: replace(prior, covariance=prior.covariance_factor @ prior.covariance_factor.T)}
    solution = solve_with_block_priors(full_gram, np.empty((7, 0)), 0.0, [block], priors, NoiseModel(40))
    factor = compute_smoothing_error_factor(full_gram, [block], priors, solution)
    np.testing.assert_allclose(factor @ factor.T, expected, atol=0.02 * expected.max())


def test_marginalizing_a_component_matches_the_dense_likelihood():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 5))
    y = rng.normal(size=30)
    factor = rng.normal(size=(5, 2))
    loss = QuadraticLoss(design.T @ design, design.T @ y, y @ y)
    marginal_loss, log_evidence = loss.marginalize_component(factor, 30.0)
    precision = np.linalg.inv(np.eye(30) + design @ factor @ factor.T @ design.T)
    np.testing.assert_allclose(marginal_loss.precision, design.T @ precision @ design)
    np.testing.assert_allclose(marginal_loss.score, design.T @ precision @ y)
    np.testing.assert_allclose(marginal_loss.sum_of_squares, y @ precision @ y)
    expected = np.linalg.slogdet(precision)[1] / 2 - 15 * np.log(y @ precision @ y / (y @ y))
    np.testing.assert_allclose(log_evidence, expected)


def test_truncation_bias_factor_matches_the_omitted_variable_bias():
    augmented_design = np.random.default_rng(2).normal(size=(30, 5))
    gram = augmented_design.T @ augmented_design
    block = PenalizedBlock((0,), slice(1, 4), np.eye(3), None)
    prior = AveragedPrior(
        covariance=np.diag([1, 1, 0.3]),
        covariance_factor=np.eye(3)[:, :2],
        posterior_mean=np.zeros(3),
        data_precision=np.zeros((3, 3)),
        offset=np.zeros(3),
        edf=0.0,
        candidate_weights=None,
        candidate_scales=None,
    )
    priors = {block.key: prior}
    solution = solve_with_block_priors(gram, np.eye(4, 1), 0.0, [block], priors, NoiseModel(30))
    bias = np.append(-np.linalg.solve(gram[:3, :3] + np.diag([0, 1, 1]), gram[:3, 3]), 1)
    factor = compute_smoothing_error_factor(gram, [block], priors, solution)
    np.testing.assert_allclose(factor @ factor.T, 0.3 * solution.noise_variance * np.outer(bias, bias), atol=1e-9)


def test_solve_ridge_shrinks_towards_the_offset():
    rng = np.random.default_rng(1)
    augmented_design = rng.normal(size=(30, 7))
    directions = rng.normal(size=(6, 4))
    offset = rng.normal(size=6)
    precision = np.array([1.0, 2, 3, 4])
    gram = augmented_design.T @ augmented_design
    solution = solve_ridge(gram, [(slice(None), directions)], precision, NoiseModel(30), offset)

    design = augmented_design[:, :6] @ directions
    offset_residuals = augmented_design[:, 6] - augmented_design[:, :6] @ offset
    normal_matrix = design.T @ design + np.diag(precision)
    expected = offset + directions @ np.linalg.solve(normal_matrix, design.T @ offset_residuals)
    np.testing.assert_allclose(solution.coefficients, expected)
    np.testing.assert_allclose(solution.edf, np.trace(design @ np.linalg.solve(normal_matrix, design.T)))


def test_whitening_inverts_the_working_covariance():
    clusters = np.array([0.0, 0, 0, 1, 1])
    chunk_fields = {"x": np.zeros((5, 1)), "y": np.zeros(5), "position": np.arange(5), "cluster": clusters}
    exchangeable_covariance = 0.2 * np.eye(5) + 0.8 * (clusters == clusters[:, None])
    ar1_covariance = block_diag(*(toeplitz(0.6 ** np.arange(size)) for size in (3, 2)))
    tied_times = np.array([0.0, 1, 1, 0, 1])
    period_indicators = np.eye(4)[[0, 1, 1, 2, 3]]
    period_covariance = period_indicators @ block_diag(*[toeplitz([1, 0.6])] * 2) @ period_indicators.T
    tied_covariance = 0.3 * np.eye(5) + 0.7 * period_covariance
    for correlation, chunk, covariance in [
        (WorkingCorrelation(intraclass_correlation=0.8), Chunk(**chunk_fields), exchangeable_covariance),
        (WorkingCorrelation(1.0, 0.6), Chunk(**chunk_fields, time=np.arange(5.0)), ar1_covariance),
        (WorkingCorrelation(0.7, 0.6), Chunk(**chunk_fields, time=tied_times), tied_covariance),
    ]:
        whitening = correlation.whiten(np.eye(5), chunk)
        np.testing.assert_allclose(whitening @ covariance @ whitening.T, np.eye(5), atol=1e-12)
        log_jacobian = correlation.compute_log_jacobian([GroupedMatrix.from_matrix(np.eye(5), chunk)])
        np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(whitening)[1])
