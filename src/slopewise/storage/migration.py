"""Migrate a file of an earlier format version to the current schema, preserving the model's results.

Files of versions 1 and 2 store dataclass and field names. They omit the order of an interaction's columns and a
category's contrasts, so the formulas for both are frozen here, independently of those that new fits use.
"""

from typing import Any

import numpy as np

from slopewise.storage.bases import Record
from slopewise.storage.encoding import compute_array_checksum, decode_json_value

# Versions 1 and 2 store no link. Each of their families has its canonical one.
_CANONICAL_LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}


def migrate_to_current_version(estimator: Record, arrays: list[np.ndarray], version: int) -> Record:
    """Decode the JSON record `estimator` of format `version`, and migrate it to the current schema."""
    record = _migrate_to_version_3(estimator, arrays) if version < 3 else decode_json_value(estimator, arrays)
    if version < 4:
        record = _migrate_to_version_4(record)
    if version < 5:
        record = _migrate_to_version_5(record)
    if version < 6:
        record = _migrate_to_version_6(record)
    if version < 7:
        record = _migrate_to_version_7(record)
    if version < 8:
        record = _migrate_to_version_8(record)
    return record


def _migrate_to_version_8(estimator: Record) -> Record:
    """Add, in place, the keys that version 7 lacks. It ignores the observed shrinkage, and its log links are pure."""
    for fit in (estimator["fitted"] or {}).get("regression", {}).get("fits", ()):
        for surface in filter(None, (fit, fit["debiased"])):
            surface |= {"shrinkage_correction": None, "linear_above": None}
    return estimator


def _migrate_to_version_7(estimator: Record) -> Record:
    """Add, in place, the keys that version 6 lacks. It averages derivatives at few values, and selects no link."""
    if model := (estimator["fitted"] or {}).get("regression"):
        model["tested_link"] = model["fits"][0]["link"]
        for predictor in model["predictors"]:
            predictor |= {"value_weights": None, "central_range": None}
    return estimator


def _migrate_to_version_6(estimator: Record) -> Record:
    """Add, in place, the keys that version 5 lacks. Its averages come from the fits themselves, without debiasing."""
    fitted = estimator["fitted"] or {}
    for fit in fitted.get("regression", {}).get("fits", ()):
        fit |= {"debiased": None, "symmetric_intervals": False}
    return estimator


def _migrate_to_version_5(estimator: Record) -> Record:
    """Add, in place, the keys that version 4 lacks, with values that reproduce its results.

    Version 4 stores every date in UTC, marks no part of a cycle as extrapolated, and does not clip intervals. It has no
    nested levels, no correction for small levels or few clusters, and no integration over random effects.
    """
    fitted = estimator["fitted"] or {}
    predictors = fitted.get("regression", {}).get("predictors", ())
    for column in (*fitted.get("columns", ()), *fitted.get("responses", ()), *predictors):
        column |= {"local_clock": False, "zone": ""}
    for column in predictors:
        column |= {"cycle_gaps": None, "parents": [], "separated_levels": None}
    if model := fitted.get("regression"):
        model |= {"event_code": None, "limits": (-np.inf, np.inf), "variance_power": 1.0}
        if model["spread"]:
            model["spread"]["exposure_exponent"] = 0.0
        for fit in model["fits"]:
            fit |= {"bias_factor": 1.0, "cluster_leverage": None}
            fit["groups"] = [effects | {"integrated": False} for effects in fit["groups"]]
    if "reducer" in fitted:
        _migrate_to_version_5(fitted["reducer"])
    return estimator


def _migrate_to_version_4(estimator: Record) -> Record:
    """Add, in place, the keys that version 3 lacks: declared terms, group effects and link-scale averages."""
    fitted = estimator["fitted"] or {}
    model = fitted.get("regression", {})
    for column in (*fitted.get("columns", ()), *fitted.get("responses", ()), *model.get("predictors", ())):
        column |= {"positive": False, "season": None, "term": None, "cycle": None}
    if model:
        model |= {"maps": [], "shape_tests": [], "classes": [], "overview": None, "criteria": None, "spread": None}
    for fit in model.get("fits", ()):
        fit |= {"groups": [], "group_columns": []}
        fit["averages"] = [average | {"on_link": False} for average in fit["averages"]]
    if "reducer" in fitted:
        _migrate_to_version_4(fitted["reducer"])
    return estimator


def _migrate_to_version_3(estimator: Record, arrays: list[np.ndarray]) -> Record:
    """Decode an estimator of version 1 or 2, and restructure it as version 3."""

    def convert_legacy_tags(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(convert_legacy_tags, value)) if isinstance(value, list) else value
        ((tag, content),) = value.items()
        if tag == "record":
            class_name, fields = content
            defaults = {"unit": "", "missing": [], "convention": ""} if class_name == "Column" else {}
            return {
                "record": class_name,
                **defaults,
                **{key: convert_legacy_tags(item) for key, item in fields.items()},
            }
        if tag == "array":
            return {"$array": [content, compute_array_checksum(arrays[content])]}
        return {f"${tag}": convert_legacy_tags(content)}

    attributes = {
        key: decode_json_value(convert_legacy_tags(value), arrays) for key, value in estimator["values"].items()
    }
    sub_estimators = {key: _migrate_to_version_3(entry, arrays) for key, entry in estimator["estimators"].items()}
    fitted = {key[:-1]: value for key, value in (attributes | sub_estimators).items() if key.endswith("_")}
    if "model" in fitted:
        fitted["regression"] = _migrate_regression(fitted["model"])
    elif dimension := fitted.get("dimension"):
        dimension["tried"] = dimension["dimensions"]
    parameters = {key: value for key, value in attributes.items() if "_" not in (key[0], key[-1])}
    sub_estimators.pop("reducer_", None)
    return {"class": estimator["class"], "settings": parameters, "parts": sub_estimators, "fitted": fitted or None}


def _migrate_regression(model: Record) -> Record:
    """Convert a regression of version 1 or 2 to version 3."""
    description = model["description"]
    cache = model["remembered"]
    predictors = [
        {
            **column,
            "quantiles": description["quantiles"][j],
            "steps": description.get("steps", {}).get(j),
            "grid": cache.get(("grid", j)),
            "one_cluster_a_level": j in description.get("clustered", ()),
            "extrapolated_levels": cache.get(("unseen", j)),
            "isolated": None,
        }
        for j, column in enumerate(description["columns"])
    ]
    derivative_support = dict(zip(("each", "total", "interactions"), model["limits"], strict=True))
    tests = cache.get("tests")
    single_tests = {key[1]: result for key, result in cache.items() if key[0] == "test"}
    return description | {
        "predictors": predictors,
        "given": description["extras"],
        "collinear": description["entangled"],
        "fits": [_migrate_main_fit(model)],
        "notes": model["notes"],
        "level_ranges": [],
        "seed": model["seed"],
        "test_method": model["test_name"],
        "derivatives": derivative_support | {"by_group": model["basis"]["record"] != "AnovaBasis"},
        "tests": tests and {"coherent": False, "wrt": tests["hypotheses"]} | tests,
        "single_tests": [
            {"wrt": wrt, "p_value": p_value, "statistic": statistic}
            for wrt, (p_value, statistic) in single_tests.items()
        ],
    }


def _migrate_main_fit(model: Record) -> Record:
    """Extract the main fit of a regression of version 1 or 2 as a fit of version 3."""
    covariance = model["uncertainty"]
    return {
        "basis": _migrate_basis(model["basis"]),
        "coefficients": model["coefficients"],
        "constant": model["centre"],
        "link": _CANONICAL_LINKS[model["description"]["family"]],
        "intervals_on_link": model.get("intervals_on_link", False),
        "covariance_root": covariance["root"],
        "sampling_columns": covariance["sampling"],
        "dof": covariance["dof"],
        "bias_correction": covariance.get("correction"),
        "offsets": [effects | {"predictor": j} for j, effects in model.get("offsets", {}).items()],
        "averages": [
            _migrate_row_average_key(*key[:-1]) | {"sums": sums}
            for key, sums in model["remembered"].items()
            if key[-1] == "main"
        ],
        "for": [],
    }


def _migrate_row_average_key(kind: str, first_argument: Any, second_argument: Any, points_hex: str = "") -> Record:
    """Convert the cache key of a row average of version 1 or 2. The meaning of its arguments depends on `kind`."""
    average = {"by": None, "held": (), "points": np.frombuffer(bytes.fromhex(points_hex))}
    if kind == "mean":
        return average | {"of": "derivative", "orders": first_argument, "by": second_argument}
    if kind == "elasticity":
        return average | {"of": "elasticity", "orders": [(first_argument, 1)], "by": second_argument}
    new_kind = {"rest": "factors", "held": "held"}[kind]
    return average | {"of": new_kind, "held": first_argument, "orders": second_argument}


def _migrate_basis(basis: Record) -> Record:
    """Convert a basis of version 1 or 2 to version 3."""
    if basis["record"] == "KernelBasis":
        return basis | {"kind": "kernel", "predictors": basis["variables"], "series": basis["terms"]}
    if basis["record"] == "IndexBasis":
        projection = basis["projected"]["projection"]
        return projection | {
            "kind": "index",
            "predictor": projection["source"],
            "directions": projection["components"],
            "surface": _migrate_basis(basis["projected"]["inner"]),
            "fitted": basis["fitted"],
        }
    main_effects = {j: _migrate_main_effect(margin) | {"predictor": j} for j, margin in basis["margins"].items()}
    interactions = []
    for predictor_indices, max_rank in basis["interactions"].items():
        product_indices = _enumerate_legacy_product_indices([main_effects[j] for j in predictor_indices], max_rank)
        interactions.append({"predictors": predictor_indices, "products": product_indices})
    return {"kind": "anova", "main_effects": list(main_effects.values()), "interactions": interactions}


def _migrate_main_effect(margin: Record) -> Record:
    """Convert a main effect of version 1 or 2. A category gets the cosine contrasts of its observed levels."""
    if margin["record"] == "SplineMargin":
        return {
            "kind": "smooth",
            "range": [margin["low"], margin["high"]],
            "degree": max(margin["order"] or 0, 3),
            "isolated": [],
            "knots": margin["knots"],
            "factors": margin["fixed_functions"],
        }
    is_observed = margin["present"]
    observed_count = int(is_observed.sum())
    contrasts = np.zeros((max(len(is_observed), margin["width"]), observed_count - 1))
    angles = np.pi * np.outer((np.arange(observed_count) + 0.5) / observed_count, np.arange(1, observed_count))
    contrasts[np.flatnonzero(is_observed)] = 2**0.5 * np.cos(angles)
    return {"kind": "category", "levels": len(is_observed), "degree": margin["width"] - 1, "factors": contrasts}


def _enumerate_legacy_product_indices(main_effects: list[Record], max_rank: int) -> np.ndarray:
    """Enumerate an interaction's columns as versions 1 and 2 did, with one marginal function index per main effect.

    They form the hyperbolic cross Π (rank + 1)/2 ≤ (`max_rank` + 1)/2, sorted by that product. Marginal function k of a
    smooth has rank k + 1, and every contrast of a category has rank 1.
    """
    products: list[tuple[float, tuple[int, ...]]] = [(1.0, ())]
    for main_effect in main_effects:
        function_count = main_effect["factors"].shape[1]
        ranks = [k + 1 if main_effect["kind"] == "smooth" else 1 for k in range(function_count)]
        candidates = (
            (size * (rank + 1) / 2, (*indices, k)) for size, indices in products for k, rank in enumerate(ranks)
        )
        products = [(size, indices) for size, indices in candidates if size <= (max_rank + 1) / 2]
    return np.array([indices for _, indices in sorted(products)])
