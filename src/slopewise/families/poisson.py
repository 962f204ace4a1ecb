"""The Poisson family: counts, and rates per unit of exposure."""

import numpy as np
lazy from scipy.special import gammaln, kl_div

from slopewise.data.rows import Chunk
from slopewise.families.family import Family
from slopewise.families.links import Log
from slopewise.families.response import Response


class Poisson(Family):
    name = "poisson"
    exposure_suffix = "per unit of exposure"
    response_resolution = 1.0
    parameter_count = 0

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def validate_response(self, response: Response) -> Response:
        response.check_counts()
        return response

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        return 2 * kl_div(chunk.y, mean * chunk.exposures)

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        expected = mean * chunk.exposures
        return chunk.y * np.log(expected) - expected - gammaln(chunk.y + 1)


FAMILY = Poisson(Log())
