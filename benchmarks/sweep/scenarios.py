"""Draw a scenario: the factors of one simulated analysis, from a seed and an index."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

# The default link comes first. It is drawn with DEFAULT_LINK_PROBABILITY, and the others share the rest.
LINKS = {
    "gaussian": ("identity", "log", "inverse", "sqrt"),
    "binomial": ("logit", "probit", "cloglog", "log", "identity"),
    "poisson": ("log", "identity", "sqrt"),
    "negative-binomial": ("log", "identity", "sqrt"),
    "gamma": ("log", "inverse", "identity", "sqrt"),
    "tweedie": ("log", "identity", "sqrt"),
    "quantile": ("identity",),
    "cox": ("log",),
}
DEFAULT_LINK_PROBABILITY = 0.6
TERM_PROBABILITIES = {
    "smooth": 0.28,
    "linear": 0.12,
    "log": 0.06,
    "smooth(4)": 0.06,
    "category": 0.08,
    "fixed": 0.11,
    "random": 0.11,
    "cyclic": 0.06,
    "increasing": 0.06,
    "spatial": 0.06,
}
DISTRIBUTIONS = "normal", "skewed", "tied", "few-valued", "correlated"
EXPOSURE_FAMILIES = "binomial", "poisson", "negative-binomial", "tweedie"
# How the active predictors' effects combine. truths.py defines each.
TRUTHS = "additive", "multiplicative", "ridge"
# These terms assert a parametric shape, under which the fit estimates a projection of a non-additive truth.
PARAMETRIC_TERMS = "linear", "log", "smooth(4)"
# The first half of the predictors have an effect, up to this many.
MAX_ACTIVE_PREDICTORS = 3
ROW_COUNT_RANGE = 40, 20_000
MAX_PREDICTORS = 30
MIN_ROWS_PER_PREDICTOR = 8
# The labels under which results are reported, by exclusive upper limit.
ROW_BINS = {150: "40-149", 1000: "150-999", 5000: "1,000-4,999", np.inf: "5,000-20,000"}
PREDICTOR_BINS = {2: "1", 5: "2-4", 12: "5-11", np.inf: "12-30"}


@dataclass(frozen=True)
class Scenario:
    """The factors of one analysis. `term` is the kind of the first predictor's term, or of a column of groups.

    `noise` is "sparse" for rare events or mostly zero responses. `signal` is False for pure noise. `truth` is one
    of TRUTHS.
    """

    seed: int
    index: int
    family: str
    link: str
    quantile: float
    term: str
    row_count: int
    predictor_count: int
    distribution: str
    noise: str
    weights: bool
    dependence: str
    exposure: bool
    signal: bool
    truth: str = "additive"

    @property
    def active_count(self) -> int:
        """The number of predictors with an effect. They are the first columns."""
        return min(MAX_ACTIVE_PREDICTORS, (self.predictor_count + 1) // 2) if self.signal else 0

    def supports_truth(self, truth: str) -> bool:
        """Return whether `truth` applies. A non-additive truth must have an interaction on the link scale."""
        if truth == "additive":
            return True
        if self.term in PARAMETRIC_TERMS:
            return False
        if truth == "multiplicative":
            return self.active_count >= 2 and self.link != "log"
        return self.active_count >= 3  # a ridge function of two predictors is a pair term, which the model has

    def get_factors(self) -> dict[str, str]:
        """Return the level of each factor by which results are reported."""
        factors = asdict(self)
        for name in "seed", "index", "quantile":
            del factors[name]
        factors["row_count"] = next(name for limit, name in ROW_BINS.items() if self.row_count < limit)
        factors["predictor_count"] = next(
            name for limit, name in PREDICTOR_BINS.items() if self.predictor_count < limit
        )
        return {name: str(level) for name, level in factors.items()}


def draw_scenario(seed: int, index: int, truths: Sequence[str] = ("additive",)) -> Scenario:
    """Draw scenario `index` of the sweep with this `seed`. Rows and predictors are log-uniform.

    The truth is uniform over those of `truths` that apply, or additive if none does. No other factor depends on it.
    """
    rng = np.random.default_rng([seed, index, 0])
    family = list(LINKS)[index % len(LINKS)]
    default_link, *other_links = LINKS[family]
    link = str(rng.choice(other_links)) if other_links and rng.random() > DEFAULT_LINK_PROBABILITY else default_link
    term = str(rng.choice(list(TERM_PROBABILITIES), p=list(TERM_PROBABILITIES.values())))
    if term == "increasing" and link == "inverse":  # a documented InputError
        term = "smooth"
    row_count = round(np.exp(rng.uniform(*np.log(ROW_COUNT_RANGE))))
    max_predictors = min(MAX_PREDICTORS, row_count // MIN_ROWS_PER_PREDICTOR)
    noise_kinds = {
        "gaussian": ("regular", "skewed", "heteroscedastic", "sparse"),
        "quantile": ("regular", "skewed", "heteroscedastic"),
        "gamma": ("regular", "skewed"),
    }.get(family, ("regular", "sparse"))
    dependences = ("none", "none", "clusters") if family == "cox" else ("none", "none", "none", "clusters", "time")
    scenario = Scenario(
        seed=seed,
        index=index,
        family=family,
        link=link,
        quantile=float(rng.choice([0.25, 0.5, 0.5, 0.9 if row_count >= 100 else 0.75])),
        term=term,
        row_count=row_count,
        predictor_count=int(np.exp(rng.uniform(0, np.log(max_predictors + 1)))),
        distribution=str(rng.choice(DISTRIBUTIONS)),
        noise=str(rng.choice(noise_kinds)),
        weights=bool(rng.random() < 0.25),
        dependence=str(rng.choice(dependences)),
        exposure=bool(family in EXPOSURE_FAMILIES and rng.random() < 0.35),
        signal=bool(rng.random() < 0.6),
    )
    supported_truths = [truth for truth in truths if scenario.supports_truth(truth)] or ["additive"]
    return replace(scenario, truth=str(rng.choice(supported_truths)))
