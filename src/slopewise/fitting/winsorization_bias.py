"""Restore to a fit the part of the mean that winsorizing its outliers removed."""

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.fitting.fit import Fit, PortableFit


def compute_winsorization_correction(fit: Fit) -> tuple[float, np.ndarray]:
    """Compute the shift in η that restores the clipped part of y, and that part's products with the whitened design."""
    working_model = fit.partialled_model
    winsorized_response = working_model.winsorized_response
    if not winsorized_response:
        return 0.0, np.zeros(fit.basis.size)

    def sum_excess(fit: PortableFit, chunk: Chunk) -> np.ndarray:
        fitted = fit.linear_predictor.evaluate(chunk)
        mean_derivative = working_model.family.link.compute_mean(working_model.center + fitted, 1)
        excess = (chunk.y - winsorized_response(chunk)) / mean_derivative
        mean_weights = chunk.weights * mean_derivative
        sqrt_weights = working_model.compute_working_weights(chunk, fitted) ** 0.5
        rows = slice(None) if working_model.correlation else np.flatnonzero(excess)
        design = working_model.build_design(fit.basis, np.asfortranarray(chunk.x[rows])).scale_rows(sqrt_weights[rows])
        weighted_excess = (sqrt_weights * excess)[rows]
        if working_model.correlation:
            products = working_model.compute_whitened_gram(chunk, design, weighted_excess, np.arange(0))[:-1, 0]
        else:
            products = design.sum_weighted_rows(weighted_excess)
        return np.append(products, [mean_weights @ excess, mean_weights.sum()])

    *products, total_excess, total_weight = fit.map_reduce(sum_excess)
    return total_excess / total_weight, np.array(products)
