"""The Gaussian family: a real-valued response with a constant variance function."""

import numpy as np

from slopewise.data.rows import Chunk
from slopewise.errors import InputError
from slopewise.families.family import Family
from slopewise.families.links import Identity
from slopewise.families.response import Response


class Gaussian(Family):
    name = "gaussian"
    link_names = ("identity", "log", "inverse", "sqrt")
    mean_bounds = (-np.inf, np.inf)
    constant_variance = True

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def validate_response(self, response: Response) -> Response:
        response.check_numeric()
        if not self.link.is_identity and response.profile.response_total <= 0:
            raise InputError(
                f"{response.column.name!r} is not above zero on average, as the {self.link.name} link needs. "
                "Leave out link."
            )
        return response

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        return (chunk.y - mean) ** 2

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        return -(np.log(2 * np.pi * dispersion) + self.compute_deviance(mean, chunk) / dispersion) / 2


FAMILY = Gaussian(Identity())
