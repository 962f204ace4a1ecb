"""False-discovery control."""

from dataclasses import dataclass

import numpy as np

from slopewise.terms.bases.basis import DerivativeKey


@dataclass(frozen=True)
class HypothesisFamily:
    """Hypotheses that derivatives are zero, each with a weight in false-discovery control.

    `total_weight` includes `screened_out_count` unlisted hypotheses, which count as having a p-value of 1.
    If `is_coherent`, rejecting a predictor's curvature or interaction hypothesis also rejects that of its effect.
    """

    hypotheses: tuple[DerivativeKey, ...]
    p_values: np.ndarray
    statistics: np.ndarray
    weights: np.ndarray
    total_weight: float
    screened_out_count: int = 0
    is_coherent: bool = True

    def compute_q_values(self) -> np.ndarray:
        """Compute the weighted Benjamini–Hochberg adjusted p-values, none of which is below its p-value."""
        weighted_p_values = self.p_values / self.weights
        order = np.argsort(weighted_p_values)
        step_up_values = weighted_p_values[order] * self.total_weight / np.arange(1, len(order) + 1)
        adjusted = np.empty(len(order))
        adjusted[order] = np.minimum.accumulate(step_up_values[::-1])[::-1]
        q_values = dict(zip(self.hypotheses, np.clip(adjusted, self.p_values, 1.0).tolist(), strict=True))
        if self.is_coherent:
            for hypothesis in self.hypotheses:
                for j in hypothesis:
                    if (j,) in q_values:
                        q_values[j,] = min(q_values[hypothesis], q_values[j,])
        return np.array(list(q_values.values()))
