"""The covariance for independent rows whose weights are sampling weights rather than precisions."""

from slopewise.covariance.heteroscedastic import HeteroscedasticEstimator


class SurveyEstimator(HeteroscedasticEstimator):
    """The sandwich of leave-one-out residuals, a variant of HC3. Score tests use only the null model's residuals.

    The HC3 adjustment itself is in `adjust_residuals_by_row`, since it also applies to weighted rows in many clusters.
    """

    allows_residual_mixing = False
