"""Link functions η = g(μ), their inverses, and the chain rule from derivatives of η to derivatives of the mean μ."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import factorial, prod

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.hermite_e import hermegauss
lazy from scipy.special import eval_hermitenorm, ndtr, ndtri

# The directions of a partial derivative, each repeated by its order. The empty tuple is the function itself.
type Directions = tuple[int, ...]

# Seven Gauss-Hermite nodes integrate the logistic density to about 1% under a variance of 4.
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = hermegauss(7)
# The inverse link gives a mean of 10³⁰ for η ≤ 0, so any average that includes such a row exceeds this.
_UNDEFINED_MEAN = 1e18
# The margin / mean above which the inverse link's upper bound is extrapolated. The bound is 10 times the mean there.
_MAX_RELATIVE_MARGIN = 0.9


class Link(ABC):
    """A link function η = g(μ)."""

    name: str
    # The name of η's scale in printed text, such as "log-odds".
    scale_name = ""
    # Whether η has the response's unit or a power of it. Such a link does not keep the mean in the family's range.
    has_units = False
    is_increasing = True
    is_identity = False

    @abstractmethod
    def __call__(self, mean: np.ndarray) -> np.ndarray:
        """Compute η = g(mean)."""

    @abstractmethod
    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        """Compute the inverse link g⁻¹(eta), or its derivative of order `derivative_order`."""

    def format_eta_name(self, response_name: str) -> str:
        """Return the printed name of η, such as "the log of price"."""
        return f"the {self.scale_name} of {response_name}"

    def list_required_derivatives(self, directions: Sequence[int]) -> list[Directions]:
        """List the derivatives of η that `apply_chain_rule` needs for the mean's derivative along `directions`."""
        return sorted({(), *(block for partition in _generate_set_partitions(directions) for block in partition)})

    def apply_chain_rule(
        self,
        eta_derivatives: Mapping[Directions, np.ndarray],
        directions: Sequence[int],
        variance: np.ndarray | None = None,
    ) -> tuple[np.ndarray, dict[Directions, np.ndarray]]:
        """Compute the mean's derivative along `directions` by Faà di Bruno's formula.

        Return it with its partial derivative with respect to each of `eta_derivatives`. If `variance` is given, both
        are integrated over a normal error in η with that variance.
        """
        eta = eta_derivatives[()]
        value = np.zeros_like(eta)
        partials = {block: np.zeros_like(eta) for block in eta_derivatives}
        get_inverse_link_derivative = cache(partial(self.integrate_mean, eta, variance))
        for partition in _generate_set_partitions(directions):
            outer_derivative = get_inverse_link_derivative(len(partition))
            inner_product = prod(eta_derivatives[block] for block in partition)
            value += outer_derivative * inner_product
            partials[()] += get_inverse_link_derivative(len(partition) + 1) * inner_product
            for k, block in enumerate(partition):
                other_blocks = partition[:k] + partition[k + 1 :]
                partials[block] += outer_derivative * prod(eta_derivatives[other] for other in other_blocks)
        return value, partials

    def integrate_mean(self, eta: np.ndarray, variance: np.ndarray | None, derivative_order: int = 0) -> np.ndarray:
        """Integrate the inverse link, or a derivative of it, over N(eta, variance) by Gauss-Hermite quadrature."""
        if variance is None:
            return self.compute_mean(eta, derivative_order)
        nodes = eta + _QUADRATURE_NODES[:, None] * np.sqrt(variance)
        return _QUADRATURE_WEIGHTS @ self.compute_mean(nodes, derivative_order) / _QUADRATURE_WEIGHTS.sum()

    def compute_variance_of_mean(self, eta: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Compute the variance of the inverse link over N(eta, variance)."""
        nodes = eta + _QUADRATURE_NODES[:, None] * np.sqrt(variance)
        deviations = self.compute_mean(nodes) - self.integrate_mean(eta, variance)
        return _QUADRATURE_WEIGHTS @ deviations**2 / _QUADRATURE_WEIGHTS.sum()

    def find_undefined_means(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the `values` (means, derivatives or their averages) that involve an infinite mean."""
        return np.zeros(np.shape(values), bool)

    def compute_mean_interval(self, mean: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute `mean` ± `margin` on the link scale by the delta method, so that it stays in the mean's range."""
        eta = self(mean)
        eta_margin = margin / self.compute_mean(eta, 1)
        return self.compute_mean(eta - eta_margin), self.compute_mean(eta + eta_margin)


class Identity(Link):
    name = "identity"
    is_identity = True
    has_units = True

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        return eta if derivative_order == 0 else np.full_like(eta, derivative_order == 1)

    def list_required_derivatives(self, directions: Sequence[int]) -> list[Directions]:
        return [tuple(directions)]

    def apply_chain_rule(
        self,
        eta_derivatives: Mapping[Directions, np.ndarray],
        directions: Sequence[int],
        variance: np.ndarray | None = None,
    ) -> tuple[np.ndarray, dict[Directions, np.ndarray]]:
        ((block, value),) = eta_derivatives.items()
        return value, {block: np.ones(len(value))}


class Logit(Link):
    name = "logit"
    scale_name = "log-odds"

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean / (1 - mean))

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        # For |η| > 30 the probability is within 10⁻¹³ of its limit, and its variance would round to zero.
        probability = 1 / (1 + np.exp(-np.clip(eta, -30, 30)))
        if derivative_order < 2:
            return probability * (1 - probability) if derivative_order else probability
        polynomial = Polynomial([0, 1])
        for _ in range(derivative_order):
            polynomial = polynomial.deriv() * Polynomial([0, 1, -1])
        return polynomial(probability)


class Log(Link):
    name = scale_name = "log"

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        return np.exp(np.clip(eta, -200, 200))


@dataclass(frozen=True)
class LinearTailLog(Log):
    """The log link up to the mean `threshold`. Beyond it the mean continues along its tangent."""

    threshold: float

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.minimum(mean, self.threshold)) + np.maximum(mean / self.threshold - 1, 0.0)

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        excess = np.maximum(eta - np.log(self.threshold), 0.0)
        mean = super().compute_mean(np.minimum(eta, np.log(self.threshold)))
        if derivative_order == 0:
            return mean * (1 + excess)
        return mean if derivative_order == 1 else np.where(excess > 0, 0.0, mean)


class Probit(Link):
    name = scale_name = "probit"

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return ndtri(mean)

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        eta = np.clip(eta, -7.5, 7.5)
        if not derivative_order:
            return ndtr(eta)
        return eval_hermitenorm(derivative_order - 1, -eta) * np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)


class ComplementaryLogLog(Link):
    name = "cloglog"
    scale_name = "complementary log-log"

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-mean))

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        hazard = np.exp(np.clip(eta, -30, 3.4))
        polynomial = Polynomial([-1])
        for _ in range(derivative_order):
            polynomial = (polynomial.deriv() - polynomial) * Polynomial([0, 1])
        return polynomial(hazard) * np.exp(-hazard) if derivative_order else -np.expm1(-hazard)


class Inverse(Link):
    name = scale_name = "inverse"
    has_units = True
    is_increasing = False

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return 1 / mean

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        return (
            (-1) ** derivative_order * factorial(derivative_order) * np.maximum(eta, 1e-30) ** -(derivative_order + 1.0)
        )

    def find_undefined_means(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values) > _UNDEFINED_MEAN

    def compute_mean_interval(self, mean: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the link-scale interval, with an upper bound that is linear in `margin` near the pole at η = 0."""
        relative_margin = margin / mean
        clipped_margin = np.minimum(relative_margin, _MAX_RELATIVE_MARGIN)
        upper = mean / (1 - clipped_margin) * np.maximum(relative_margin / _MAX_RELATIVE_MARGIN, 1.0)
        return mean / (1 + relative_margin), upper


class SquareRoot(Link):
    name = "sqrt"
    scale_name = "square root"
    has_units = True

    def __call__(self, mean: np.ndarray) -> np.ndarray:
        return np.sqrt(mean)

    def compute_mean(self, eta: np.ndarray, derivative_order: int = 0) -> np.ndarray:
        return Polynomial([0, 0, 1]).deriv(derivative_order)(np.maximum(eta, 1e-30))


# The name of exp(η), for the links under which it has one.
RATIO_NAMES = {"logit": "odds", "cloglog": "hazard", "log": "mean"}
LINKS = {
    link.name: link for link in (Identity(), Logit(), Log(), Probit(), ComplementaryLogLog(), Inverse(), SquareRoot())
}


def _generate_set_partitions(items: Sequence[int]) -> Iterator[tuple[Directions, ...]]:
    """Yield every partition of `items` into blocks. Equal items are treated as distinct."""
    if not items:
        yield ()
        return
    for partition in _generate_set_partitions(items[:-1]):
        yield (*partition, (items[-1],))
        for k, block in enumerate(partition):
            yield (*partition[:k], (*block, items[-1]), *partition[k + 1 :])
