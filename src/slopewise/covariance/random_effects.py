"""The contribution of absorbed random effects to a score test."""

from dataclasses import dataclass

import numpy as np

from slopewise.fitting.group_effects import AbsorbedGroups
from slopewise.linalg.dense import BlockTransforms, transform_gram


@dataclass(frozen=True)
class RandomEffectTerms:
    """The random effects' `penalty` and `score_covariance`, laid out like a Gram matrix of [design, response].

    `score_covariance` is the part that residuals do not show, or None without random effects. Its scale has `dof`
    degrees of freedom.
    """

    penalty: np.ndarray
    score_covariance: np.ndarray | None = None
    dof: float = np.inf


def compute_random_effect_terms(
    absorbed: AbsorbedGroups | None, functions: BlockTransforms, noise_variance: float
) -> RandomEffectTerms:
    """Sum the terms of all sets of random effects, in the design whose columns are `functions`."""
    effect_sets = absorbed.compute_random_effect_score_covariances() if absorbed else []
    if not absorbed or not effect_sets:
        size = sum(transform.shape[1] for _, transform in functions) + 1
        return RandomEffectTerms(np.zeros((size, size)))
    covariances, level_counts = zip(*effect_sets, strict=True)
    return RandomEffectTerms(
        penalty=transform_gram(np.sum(absorbed.absorption.penalties, axis=0), functions),
        score_covariance=noise_variance * transform_gram(np.sum(covariances, axis=0), functions),
        dof=max(min(level_counts) - 2, 1),
    )
