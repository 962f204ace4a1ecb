"""The gamma family: a positive response whose standard deviation is proportional to its mean, such as a cost."""

import numpy as np
lazy from scipy.special import gammaln

from slopewise.data.rows import Chunk
from slopewise.families.family import Family
from slopewise.families.links import Log
from slopewise.families.response import Response


class Gamma(Family):
    name = "gamma"
    link_names = ("log", "inverse", "identity", "sqrt")

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**2

    @property
    def has_constant_weights(self) -> bool:
        return self.link.name == "log" and not self.canonical_weights

    def validate_response(self, response: Response) -> Response:
        response.check_numeric()
        response.check_not_constant()
        alternative = "'gaussian'" if response.profile.minimum[-1] < 0 else "'tweedie', which allows zeros"
        response.check_no_invalid_rows(
            lambda chunk: chunk.y <= 0, f"but a gamma response is above zero. Use family={alternative}."
        )
        return response

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        return 2 * (chunk.y / mean - 1 - np.log(chunk.y / mean))

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        shape = 1 / dispersion
        ratio = chunk.y / mean
        return shape * (np.log(shape * ratio) - ratio) - np.log(chunk.y) - gammaln(shape)


FAMILY = Gamma(Log())
