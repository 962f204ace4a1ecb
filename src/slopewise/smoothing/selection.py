"""Smoothness selection: sweeps that update each term's prior in turn, with the other terms integrated out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from slopewise.linalg.dense import (
    compute_cholesky,
    estimate_rss_rounding_error,
    extract_submatrix,
    solve_transposed_triangular,
    transform_gram,
)
from slopewise.smoothing.prior_averaging import AveragedPrior, BlockPriors, PriorAverager, QuadraticLoss
from slopewise.smoothing.priors import PenalizedBlock

# The limit on sweeps. The last priors are returned if it is reached.
_MAX_SWEEPS = 12
# The rank of each prior under `Flexibility.LOW_RANK`.
_LOW_RANK_FUNCTION_COUNT = 5
# Sweeps stop when the residual sums of squares after each term's update agree to this relative tolerance.
_CONVERGENCE_TOLERANCE = 0.08
# A term is dropped if the unpenalized columns explain all but this fraction of it, as in 2×2 with an empty cell.
_ALIASING_TOLERANCE = 1e-10
# The degrees of freedom that represent a known noise variance.
_KNOWN_VARIANCE_DOF = 1e11
# Relative jitter on the Gram matrix's diagonal, so that rounding leaves no negative variance after marginalization.
_DIAGONAL_JITTER = 1e-13


class Flexibility(Enum):
    """The candidate priors that a term may use."""

    # The first sweep's candidates, truncated to their few smoothest functions.
    LOW_RANK = auto()
    # The first sweep's candidates, which have the same smoothness everywhere.
    STATIONARY = auto()
    # All candidates.
    FULL = auto()


@dataclass(frozen=True)
class NoiseModel:
    """The sample size and the assumptions on the noise variance, for smoothness selection and inference."""

    row_count: float
    # The effective sample size is `row_count / design_effect`.
    design_effect: float = 1.0
    # Whether the noise variance is `design_effect`, and is not estimated.
    is_variance_known: bool = False
    # The maximum prior variance of a term, over the noise variance.
    max_prior_variance: float = 1e300
    # If the rows are sums of independent trials, the number of trials.
    trial_count: float = 0.0
    # The degrees of freedom of the absorbed fixed effects.
    absorbed_dof: float = 0.0
    # The minimum prior precision of the linear terms, over the noise precision.
    min_linear_precision: float = 0.0
    # The number of rows that are fitted exactly because their level's responses all lie at a limit of the mean.
    separated_row_count: float = 0.0
    # The factor of `design_effect` that is due to the unpenalized intercepts of many small levels.
    incidental_effect: float = 1.0
    # Another factor of it, by which the sandwich covariance must be multiplied too: see `compute_profile_inflation`.
    profile_inflation: float = 1.0
    # A lower bound on an estimated noise variance.
    min_variance: float = 0.0
    # Whether most responses have one value. The others are then the signal, and most residuals reflect only the fit.
    has_point_mass: bool = False
    # Whether that value is zero, and no response is negative.
    is_mostly_zero: bool = False

    @property
    def available_dof(self) -> float:
        """The row count, less the absorbed degrees of freedom and the separated rows."""
        return self.row_count - self.absorbed_dof - self.separated_row_count

    @property
    def has_sampling_weights(self) -> bool:
        """Whether `design_effect` is too large for the weights to be precision weights."""
        return self.design_effect > 1.5 * self.incidental_effect * self.profile_inflation


def select_priors(
    gram: np.ndarray,
    unpenalized_functions: np.ndarray,
    unpenalized_precision: float,
    blocks: Sequence[PenalizedBlock],
    noise: NoiseModel,
    initial_priors: BlockPriors,
    flexibility: Flexibility = Flexibility.FULL,
    unchanged_keys: Collection[Any] = (),
) -> BlockPriors:
    """Estimate each block's prior from `gram`, the Gram matrix of [design, response].

    `unpenalized_functions` holds coefficients of the design, a column each, whose prior has `unpenalized_precision`.
    The blocks in `unchanged_keys` had their `initial_priors` selected on the same rows, before the others were added.
    """
    if not blocks:
        return {}
    unpenalized_count = unpenalized_functions.shape[1] if unpenalized_precision < 1 else 0
    reduced_gram = _marginalize_unpenalized_columns(gram, unpenalized_functions, unpenalized_precision, blocks)
    block_grams = [_compute_block_gram(gram, unpenalized_functions, block) for block in blocks]
    return select_priors_from_reduced_gram(
        reduced_gram,
        block_grams,
        gram[-1:, -1:],
        unpenalized_count,
        blocks,
        noise,
        initial_priors,
        flexibility,
        unchanged_keys,
    )


def select_priors_from_reduced_gram(
    reduced_gram: np.ndarray,
    block_grams: Sequence[np.ndarray],
    response_gram: np.ndarray,
    unpenalized_count: int,
    blocks: Sequence[PenalizedBlock],
    noise: NoiseModel,
    initial_priors: BlockPriors,
    flexibility: Flexibility,
    unchanged_keys: Collection[Any] = (),
) -> BlockPriors:
    """Estimate each block's prior by sweeps over the blocks.

    `reduced_gram` is the Gram matrix of [the blocks' coordinates, response], with all other columns of the model
    integrated out. It is modified in place. `block_grams` and the 1×1 `response_gram` are its diagonal blocks before
    that reduction.
    """
    if noise.is_variance_known:
        dof = _KNOWN_VARIANCE_DOF
    else:
        dof = max(noise.available_dof / noise.design_effect - unpenalized_count, 1.0)
    rounding_error = estimate_rss_rounding_error(response_gram)
    block_slices = _compute_block_slices(blocks)
    averagers = {}
    for block, block_slice, block_gram in zip(blocks, block_slices, block_grams, strict=True):
        max_scale = noise.max_prior_variance
        if reduced_gram[block_slice, block_slice].trace() <= _ALIASING_TOLERANCE * block_gram.trace():
            reduced_gram[block_slice] = 0.0
            reduced_gram[:, block_slice] = 0.0
            max_scale = 1e-100
        averagers[block.key] = PriorAverager(block, block_gram, dof, max_scale, response_gram[-1, -1] + rounding_error)
    unreduced_diagonal = np.concatenate([*(block_gram.diagonal() for block_gram in block_grams), [0.0]])
    reduced_gram.flat[:: len(reduced_gram) + 1] += _DIAGONAL_JITTER * unreduced_diagonal

    # The strongest terms go first, so that the result does not depend on the order of the columns.
    order = sorted(range(len(blocks)), key=lambda k: _compute_sweep_order_key(reduced_gram, blocks[k], block_slices[k]))
    sorted_blocks = [blocks[k] for k in order]
    reduced_gram = extract_submatrix(reduced_gram, np.r_[*(block_slices[k] for k in order), -1])
    priors = {
        block.key: initial_priors[block.key]
        for block in blocks
        if block.key in initial_priors and _has_matching_dimension(initial_priors[block.key], block)
    }
    is_restricted = flexibility is not Flexibility.FULL
    is_first_sweep = is_restricted or len(priors) < len(blocks)
    # Unchanged blocks are skipped until the others turn out to lower the residual sum of squares.
    skipped_keys = {key for key in priors if key in unchanged_keys}
    for _ in range(_MAX_SWEEPS):
        residual_sums = [max(priors[key].residual_sum_of_squares, rounding_error) for key in skipped_keys]
        is_rank_too_low = False
        for block, marginal_gram in _iter_marginalized_grams(reduced_gram, sorted_blocks, priors, skipped_keys):
            previous_prior = priors.get(block.key)
            max_rank = dimension = block.transform.shape[1]
            if previous_prior and not is_first_sweep and block.is_curve:
                max_rank = _compute_rank_limit(previous_prior.edf)
            if flexibility is Flexibility.LOW_RANK:
                max_rank = min(max_rank, _LOW_RANK_FUNCTION_COUNT)
            loss = _build_quadratic_loss(marginal_gram, noise, dof, rounding_error)
            prior = averagers[block.key].estimate_prior(loss, max_rank, is_first_sweep, previous_prior)
            priors[block.key] = prior
            residual_sums.append(max(prior.residual_sum_of_squares, rounding_error))
            if not is_restricted and max_rank < dimension and _compute_rank_limit(prior.edf) > 1.4 * max_rank:
                is_rank_too_low = True
        has_converged = max(residual_sums) < (1 + _CONVERGENCE_TOLERANCE) * min(residual_sums) + 10 * rounding_error
        has_used_all_candidates = is_restricted or not is_first_sweep
        if has_converged and has_used_all_candidates and not is_rank_too_low:
            break
        is_first_sweep = is_restricted
        skipped_keys = skipped_keys if has_converged else set()
    return priors


def _build_quadratic_loss(gram: np.ndarray, noise: NoiseModel, dof: float, rounding_error: float) -> QuadraticLoss:
    """Split the `gram` of [coordinates, response], with a sum of squares that respects the assumptions of `noise`."""
    if noise.is_variance_known:
        sum_of_squares = _KNOWN_VARIANCE_DOF * noise.design_effect
    else:
        sum_of_squares = max(gram[-1, -1], noise.min_variance * dof * noise.design_effect) + rounding_error
    return QuadraticLoss(gram[:-1, :-1].copy(), gram[-1, :-1].copy(), sum_of_squares)


def _iter_marginalized_grams(
    gram: np.ndarray, blocks: Sequence[PenalizedBlock], priors: BlockPriors, skipped_keys: Collection[Any] = ()
) -> Iterator[tuple[PenalizedBlock, np.ndarray]]:
    """Yield each block with the Gram matrix of [its coordinates, response], with the other blocks integrated out.

    The caller may update `priors` between items. The recursion integrates out one half of the blocks for all blocks of
    the other half, so a full sweep costs about as much as one solve. Blocks in `skipped_keys` are not yielded.
    """
    if len(blocks) == 1:
        if blocks[0].key not in skipped_keys:
            yield blocks[0], gram
        return
    block_slices = _compute_block_slices(blocks)
    first_half = slice(len(blocks) // 2)
    second_half = slice(len(blocks) // 2, None)
    for retained, marginalized in (first_half, second_half), (second_half, first_half):
        if all(block.key in skipped_keys for block in blocks[retained]):
            continue
        columns = np.arange(block_slices[retained][0].start, block_slices[retained][-1].stop + 1)
        columns[-1] = -1  # the response
        factors = [
            (block_slice, priors[block.key].build_factor_with_lack_of_fit(block))
            for block_slice, block in zip(block_slices[marginalized], blocks[marginalized], strict=True)
            if block.key in priors
        ]
        marginal_gram = extract_submatrix(gram, columns)
        if any(factor.size for _, factor in factors):
            cross_products = np.concatenate([factor.T @ gram[block_slice] for block_slice, factor in factors])
            normal_matrix = np.concatenate(
                [factor.T @ cross_products.T[block_slice] for block_slice, factor in factors]
            )
            normal_matrix.flat[:: len(normal_matrix) + 1] += 1
            whitened = solve_transposed_triangular(
                compute_cholesky(normal_matrix), cross_products.take(columns, axis=1)
            )
            marginal_gram -= whitened.T @ whitened
        yield from _iter_marginalized_grams(marginal_gram, blocks[retained], priors, skipped_keys)


def _compute_block_slices(blocks: Sequence[PenalizedBlock]) -> list[slice]:
    """Return the slice of each block in the concatenation of all blocks' coordinates."""
    boundaries = accumulate((block.transform.shape[1] for block in blocks), initial=0)
    return list(starmap(slice, pairwise(boundaries)))


def _compute_block_gram(gram: np.ndarray, unpenalized_functions: np.ndarray, block: PenalizedBlock) -> np.ndarray:
    """Compute the Gram matrix of the block's coordinates, with only a main effect's own linear part projected out."""
    column_gram = gram[block.columns, block.columns]
    linear_functions = unpenalized_functions[block.columns]
    linear_functions = linear_functions[:, linear_functions.any(axis=0)]
    if linear_functions.size and block.is_curve:
        is_nonconstant = np.ptp(linear_functions, axis=0) > 0
        linear_functions = np.column_stack([np.ones(len(column_gram)), linear_functions[:, is_nonconstant]])
        normal_matrix = linear_functions.T @ column_gram @ linear_functions
        cholesky_factor = compute_cholesky(normal_matrix + 1e-10 * np.diag(normal_matrix.diagonal()))
        whitened = solve_transposed_triangular(cholesky_factor, linear_functions.T @ column_gram)
        column_gram = column_gram - whitened.T @ whitened
    return block.transform.T @ column_gram @ block.transform


def _has_matching_dimension(prior: AveragedPrior, block: PenalizedBlock) -> bool:
    return len(prior.covariance_factor) == block.transform.shape[1]


def _compute_rank_limit(edf: float) -> int:
    """Return the number of leading rows of each candidate's factor to use for a curve with this `edf`."""
    return int(9 + 2 * edf)


def _compute_sweep_order_key(reduced_gram: np.ndarray, block: PenalizedBlock, block_slice: slice) -> tuple[int, float]:
    """Return the block's stage, and minus its variance component score statistic under its first candidate."""
    factor = block.candidates.get_factor(0)
    score = factor @ reduced_gram[block_slice, -1]
    trace = abs(np.vdot(factor @ reduced_gram[block_slice, block_slice], factor))
    return block.stage, -(score @ score) / (trace + 1e-300)


def _marginalize_unpenalized_columns(
    gram: np.ndarray, unpenalized_functions: np.ndarray, unpenalized_precision: float, blocks: Sequence[PenalizedBlock]
) -> np.ndarray:
    """Compute the Gram matrix of [the blocks' coordinates, response], with the unpenalized functions integrated out."""
    # Marginalize before transforming: the coordinates can hold large linear parts, whose rounding error acts as signal.
    cross_products = unpenalized_functions.T @ gram[:-1]
    normal_matrix = cross_products[:, :-1] @ unpenalized_functions + np.eye(len(cross_products)) * unpenalized_precision
    whitened = solve_transposed_triangular(compute_cholesky(normal_matrix), cross_products)
    explained_gram = whitened.T @ whitened
    reduced_gram = np.subtract(gram, explained_gram, out=explained_gram)
    return transform_gram(reduced_gram, [(block.columns, block.transform) for block in blocks])
