"""The scikit-learn estimators: the regressors, and the reducers in `reducers`."""
