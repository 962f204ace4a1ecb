"""The outcome of model selection."""

from collections.abc import Callable
from dataclasses import dataclass

from slopewise.fitting.fit import Fit
from slopewise.fitting.replicates import Replicates


@dataclass(frozen=True)
class SelectedModel:
    """The final `fit`, and any dependence among the rows that was detected rather than stated."""

    fit: Fit
    # The replicated rows that were treated as clusters.
    replicates: Replicates | None = None
    # The index of the predictor along which the errors are serially correlated.
    time_predictor: int | None = None
    # For quantile regression, the function that returns the model's fit at any quantile level.
    fit_at_quantile: Callable[[float], Fit] | None = None
