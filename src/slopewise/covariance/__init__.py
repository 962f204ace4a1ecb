"""Covariance estimators, which score tests and intervals share.

`selection.get_covariance_estimator(fit)` returns the fit's `CovarianceEstimator`. The estimator gives the covariance of
the score, from which `coefficients` builds that of the coefficients, and holds the independent units that tests sum
over. A new estimator is a subclass in a module of its own, and a case in `selection`.
"""
