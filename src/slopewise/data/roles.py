"""Separate the predictors from the columns of X that other arguments of `fit` name."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

lazy import narwhals as nw

from slopewise.data.columns import Table, find_column_index
from slopewise.data.dask_collections import is_dask_collection
from slopewise.data.frames import convert_to_table
from slopewise.errors import InputError

# A column in one of these roles is part of the outcome, so it can never be a predictor.
_OUTCOME_ROLES = {"y": "response", "event": "event"}


def split_role_columns(
    X: Any, role_arguments: Mapping[str, Any], term_columns: Collection[Hashable] = ()
) -> tuple[Any, dict[str, Any]]:
    """Return the predictors, and `role_arguments` with each column name replaced by that column of X.

    `role_arguments` maps a role, such as "y" or "weight", to its values or to a column name. The response and the event
    are removed from the predictors, and must not be in `term_columns`. A column in any other role stays a predictor.
    """
    X = _collect_lazy_query(X, role_arguments)
    names_by_role = {role: value for role, value in role_arguments.items() if isinstance(value, str)}
    if not names_by_role:
        return X, dict(role_arguments)
    column_names = _get_column_names(X)
    for role, name in names_by_role.items():
        if column_names is None:
            raise InputError(f"{name!r} is given as a column name, but X has none. Pass a data frame, or the values.")
        find_column_index(name, column_names)
        if role in _OUTCOME_ROLES and name in term_columns:
            raise InputError(f"{name!r} is the {_OUTCOME_ROLES[role]}, so it has no term. Remove it from terms.")
    outcome_names = {name for role, name in names_by_role.items() if role in _OUTCOME_ROLES}
    predictor_names = [name for name in column_names or () if name not in outcome_names]
    if not predictor_names:
        raise InputError(f"X has no column other than {sorted(outcome_names)}. Add at least one predictor.")
    columns = {role: _get_role_column(X, role, name) for role, name in names_by_role.items()}
    return _select_columns(X, predictor_names), {**role_arguments, **columns}


def _collect_lazy_query(X: Any, role_arguments: Mapping[str, Any]) -> Any:
    """Run a lazy query, such as a Polars LazyFrame, once. Two runs may return their rows in different orders."""
    if not _is_lazy_query(X):
        return X
    if any(map(_is_lazy_query, role_arguments.values())):
        raise InputError(
            "X and another argument are separate lazy queries, whose rows may come in different orders. "
            "Pass one query and name its columns, as in fit(query, 'y'), or collect it first."
        )
    return nw.from_native(X).collect().to_native()


def _is_lazy_query(data: Any) -> bool:
    if not hasattr(data, "explain") or is_dask_collection(data):
        return False
    return isinstance(nw.from_native(data, pass_through=True), nw.LazyFrame)


def _get_column_names(X: Any) -> list[Hashable] | None:
    if isinstance(X, Table):
        return X.names
    if isinstance(X, dict):
        return list(X)
    names = getattr(X, "column_names" if hasattr(type(X), "column_names") else "columns", None)
    return None if names is None else list(names)


def _select_columns(X: Any, names: list[Hashable]) -> Any:
    if isinstance(X, Table):
        return convert_to_table(X, names)
    if isinstance(X, dict):
        return {name: X[name] for name in names}
    if hasattr(X, "iloc"):
        return X.drop(columns=list(set(X.columns).difference(names)))
    return nw.from_native(X, eager_only=True)[:, names].to_native()  # type: ignore[index]


def _get_role_column(X: Any, role: str, name: str) -> Any:
    if is_dask_collection(X):
        return X[name]
    column = _select_columns(X, [name])
    # Cluster labels are not converted to floats, which would merge long integers.
    return column if role == "cluster" else convert_to_table(column)
