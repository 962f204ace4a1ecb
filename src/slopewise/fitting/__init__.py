"""IRLS, the error model and model selection: from a specification and rows to a fit."""
