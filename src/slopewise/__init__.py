"""How fast the outcome changes with each input, where, and whether that is real."""

# The imports are lazy, so that the command starts without loading NumPy or scikit-learn.
lazy from slopewise.errors import InputError
lazy from slopewise.estimators.index import IndexModel
lazy from slopewise.estimators.kernel import KernelANOVA
lazy from slopewise.estimators.reducers.aggregate import AIME, AKIRE, KNNSIR
lazy from slopewise.estimators.reducers.central import CentralSubspace
lazy from slopewise.estimators.reducers.forward import MAVE, SlicedRegression
lazy from slopewise.estimators.reducers.inverse import (
    CUME,
    KIR,
    PHD,
    PIR,
    SAVE,
    SIR,
    ContourRegression,
    DirectionalRegression,
)
lazy from slopewise.estimators.spline import SplineANOVA
lazy from slopewise.examples import example
lazy from slopewise.reduction.subspaces import vector_correlation
lazy from slopewise.reporting.page import report
lazy from slopewise.storage.archive import load, save

__all__ = [
    "AIME",
    "AKIRE",
    "CUME",
    "CentralSubspace",
    "ContourRegression",
    "DirectionalRegression",
    "IndexModel",
    "InputError",
    "KIR",
    "KNNSIR",
    "KernelANOVA",
    "MAVE",
    "PHD",
    "PIR",
    "SAVE",
    "SIR",
    "SlicedRegression",
    "SplineANOVA",
    "example",
    "load",
    "report",
    "save",
    "vector_correlation",
]
