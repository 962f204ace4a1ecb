"""Serialize a fitted regression. docs/saving.md defines each key."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slopewise.covariance.cluster_leverage import ClusterLeverage
from slopewise.covariance.coefficients import CoefficientCovariance
from slopewise.data.columns import Column, Season
from slopewise.errors import InputError
from slopewise.estimands.averaging import Population, compute_derivative_sums
from slopewise.estimands.contrasts import estimate_default_ratio
from slopewise.estimands.mixin import ModelEstimands
from slopewise.families.links import LINKS, LinearTailLog
from slopewise.fitting.lack_of_fit import LackOfFitEffects
from slopewise.inference.multiple_testing import HypothesisFamily
from slopewise.models.description import DataDescription
from slopewise.models.loaded import LoadedModel
from slopewise.models.model import DerivativeSupport, Model
from slopewise.models.surface import RowAverageKey, Surface
from slopewise.progress import track_progress
from slopewise.storage.bases import Record, deserialize_basis, serialize_basis
from slopewise.storage.encoding import check_consistency
from slopewise.storage.groups import deserialize_group_effects, serialize_group_effects
from slopewise.storage.summaries import restore_residual_summaries, serialize_residual_summaries

# With more predictors than this, curves are saved only for the predictors that the tests select.
_MAX_PREDICTORS_FOR_ALL_CURVES = 60


def serialize_column(column: Column) -> Record:
    season = column.season
    return {
        "name": column.name,
        "kind": column.kind,
        "levels": list(column.levels),
        "unit": column.unit,
        "missing": list(column.missing),
        "convention": column.convention,
        "positive": column.positive,
        "season": season and _serialize_season(season),
        "local_clock": column.local_clock,
        "zone": column.zone,
    }


def _serialize_season(season: Season) -> Record:
    return {"source": season.source, "period": season.period, "origin": season.origin, "length": season.length}


def deserialize_column(record: Record) -> Column:
    season = record["season"]
    return Column(
        name=record["name"],
        kind=record["kind"],
        levels=tuple(record["levels"]),
        unit=record["unit"],
        missing=tuple(record["missing"]),
        convention=record["convention"],
        positive=record["positive"],
        season=season and Season(season["source"], season["period"], season["origin"], season["length"]),
        local_clock=record["local_clock"],
        zone=record["zone"],
    )


def serialize_regression(model: Model) -> Record:
    tests = None
    with suppress(InputError):  # a model of order 1 has no derivative, hence no tests
        tests = _serialize_test_family(model.standard_tests)
        _precompute_standard_estimands(model)
    description = model.description
    support = model.derivative_support
    return {
        "predictors": [_serialize_predictor(model, j) for j in range(len(description.columns))],
        "response": description.response,
        "event": description.event,
        "family": description.family,
        "given": list(description.fit_arguments),
        "rows_used": description.rows_used,
        "rows_dropped": description.rows_dropped,
        "notes": model.format_notes(),
        "classes": list(description.classes),
        **serialize_residual_summaries(model),
        "event_code": description.event_code,
        "limits": description.mean_bounds,
        "variance_power": description.variance_power,
        "level_ranges": [
            {"category": category_index, "number": numeric_index, "ends": bounds}
            for (category_index, numeric_index), bounds in model.level_ranges.items()
        ],
        "collinear": list(map(list, description.collinear_sets)),
        "maps": list(map(list, description.spatial_pairs)),
        "shape_tests": [
            {"predictor": j, "shape": shape, "p_value": p_value, "statistic": statistic}
            for (j, shape), (p_value, statistic) in model.shape_tests.items()
        ],
        "fits": _serialize_distinct_fits(model),
        "derivatives": {
            "each": support.max_order,
            "total": support.max_total_order,
            "by_group": support.by_group,
            "interactions": support.interactions and list(map(list, support.interactions)),
        },
        "test_method": model.test_name,
        "tested_link": model.tested_link.name,
        "tests": tests,
        "seed": model.seed,
        "single_tests": [
            {"wrt": list(wrt), "p_value": p_value, "statistic": statistic}
            for wrt, (p_value, statistic) in model.single_tests.items()
        ],
    }


def _serialize_predictor(model: Model, predictor_index: int) -> Record:
    description = model.description
    parents = description.parents.get(predictor_index, {})
    return serialize_column(description.columns[predictor_index]) | {
        "quantiles": description.quantiles[predictor_index],
        "steps": description.discrete_values.get(predictor_index),
        "grid": description.grids.get(predictor_index),
        "one_cluster_a_level": predictor_index in description.cluster_confounded,
        "extrapolated_levels": model.extrapolated_levels.get(predictor_index),
        "isolated": description.isolated_values.get(predictor_index),
        "term": description.term_kinds.get(predictor_index),
        "cycle": description.cycles.get(predictor_index),
        "cycle_gaps": description.cycle_gaps.get(predictor_index),
        "value_weights": description.value_weights.get(predictor_index),
        "central_range": description.central_ranges.get(predictor_index),
        "separated_levels": description.separated_levels.get(predictor_index),
        "parents": [{"predictor": parent_index, "levels": levels} for parent_index, levels in parents.items()],
    }


def _serialize_distinct_fits(model: Model) -> list[Record]:
    """Serialize the main fit and each distinct refit once, with its debiased fit and the (wrt, by) keys it serves."""
    refits = model.refits
    distinct_surfaces = {id(surface): surface for surface in (model.main_surface, *refits.values())}
    records = []
    for surface in distinct_surfaces.values():
        requests = [{"wrt": list(wrt), "by": by} for (wrt, by), refit in refits.items() if refit is surface]
        debiased = model.get_debiased_surface(surface)
        debiased_record = None if debiased is surface else _serialize_fit(debiased)
        records.append(_serialize_fit(surface) | {"for": requests, "debiased": debiased_record})
    return records


def deserialize_regression(record: Record) -> LoadedModel:
    description = _deserialize_description(record)
    surfaces = [_deserialize_surface(entry, len(description.columns)) for entry in record["fits"]]
    derivatives = record["derivatives"]
    support = DerivativeSupport(
        max_order=derivatives["each"],
        max_total_order=derivatives["total"],
        interactions=derivatives["interactions"] and list(map(tuple, derivatives["interactions"])),
        by_group=derivatives["by_group"],
    )
    model = LoadedModel(description, surfaces[0], support, None, record["seed"])
    model.refits = {
        (tuple(request["wrt"]), request["by"]): surface
        for surface, entry in zip(surfaces, record["fits"], strict=True)
        for request in entry["for"]
    }
    model.debiased_surfaces = [
        (surface, _deserialize_surface(entry["debiased"], len(description.columns)))
        for surface, entry in zip(surfaces, record["fits"], strict=True)
        if entry["debiased"]
    ]
    model.single_tests = {tuple(test["wrt"]): (test["p_value"], test["statistic"]) for test in record["single_tests"]}
    model.shape_tests = {
        (test["predictor"], test["shape"]): (test["p_value"], test["statistic"]) for test in record["shape_tests"]
    }
    model.test_name = record["test_method"]
    model.tested_link = LINKS[record["tested_link"]]
    model.saved_tests = record["tests"] and _deserialize_test_family(record["tests"])
    model.extrapolated_levels = _collect_predictor_arrays(record["predictors"], "extrapolated_levels")
    model.saved_notes = record["notes"]
    model.level_ranges = {(entry["category"], entry["number"]): entry["ends"] for entry in record["level_ranges"]}
    restore_residual_summaries(record, model)
    return model


def _deserialize_description(record: Record) -> DataDescription:
    predictors = record["predictors"]
    quantiles = _collect_predictor_arrays(predictors, "quantiles")
    description = DataDescription(
        columns=tuple(map(deserialize_column, predictors)),
        response=record["response"],
        family=record["family"],
        rows_used=record["rows_used"],
        rows_dropped=record["rows_dropped"],
        quantiles=tuple(quantiles[j] for j in range(len(predictors))),
        collinear_sets=tuple(map(tuple, record["collinear"])),
        fit_arguments=tuple(record["given"]),
        event=record["event"],
        cluster_confounded=tuple(j for j, entry in enumerate(predictors) if entry["one_cluster_a_level"]),
        discrete_values=_collect_predictor_arrays(predictors, "steps"),
        grids=_collect_predictor_arrays(predictors, "grid"),
        isolated_values=_collect_predictor_arrays(predictors, "isolated"),
        term_kinds={j: entry["term"] for j, entry in enumerate(predictors) if entry["term"]},
        cycles={j: entry["cycle"] for j, entry in enumerate(predictors) if entry["cycle"]},
        cycle_gaps={j: entry["cycle_gaps"] for j, entry in enumerate(predictors) if entry["cycle_gaps"] is not None},
        spatial_pairs=tuple(map(tuple, record["maps"])),
        classes=tuple(record["classes"]),
        event_code=record["event_code"],
        mean_bounds=record["limits"],
        separated_levels=_collect_predictor_arrays(predictors, "separated_levels"),
        variance_power=record["variance_power"],
        value_weights=_collect_predictor_arrays(predictors, "value_weights"),
        central_ranges=_collect_predictor_arrays(predictors, "central_range"),
        parents={
            j: {parent["predictor"]: parent["levels"] for parent in entry["parents"]}
            for j, entry in enumerate(predictors)
            if entry["parents"]
        },
    )
    check_consistency(all(weights.shape == quantiles[j].shape for j, weights in description.value_weights.items()))
    check_consistency(all(len(bounds) == 2 for bounds in description.central_ranges.values()))
    for j, parents in description.parents.items():
        check_consistency(all(levels.shape == (len(description.columns[j].levels),) for levels in parents.values()))
    return description


def _collect_predictor_arrays(predictors: list[Record], key: str) -> dict[int, np.ndarray]:
    """Return the nonempty 1-D array under `key` for each predictor index that has one."""
    arrays = {j: entry[key] for j, entry in enumerate(predictors) if entry[key] is not None}
    check_consistency(all(array.ndim == 1 and len(array) for array in arrays.values()))
    return arrays


def _precompute_standard_estimands(model: Model) -> None:
    """Evaluate the standard estimands, so that `model` caches the row averages that they need after loading."""
    if not model.has_training_rows:
        return
    estimands = ModelEstimands(model)
    description = model.description
    selected_names = {name for test in estimands.tests() if test.selected for name in test.wrt}
    scales = [None] if model.main_surface.link.is_identity else [None, "link"]
    compute_derivative_sums(Population(model), model.main_surface.link_scale_view, {})
    for pair in description.spatial_pairs:
        estimands.pair_surface([description.names[j] for j in pair])
    for j in track_progress(description.estimable_indices, "Saving", len(description.estimable_indices)):
        name = description.names[j]
        queries: list[Callable[[], Any]] = [partial(estimands.average_slope, name, scale=scale) for scale in scales]
        if description.get_shape_constraint(j):
            queries.append(partial(estimands.test, name, shape=description.term_kinds[j]))
        if name in selected_names or len(description.columns) <= _MAX_PREDICTORS_FOR_ALL_CURVES:
            estimate_default_ratio(model, j, 0.95)
            if j in description.value_weights:  # its default ratio does not cache the sums of the summary's step
                queries.append(
                    partial(estimands.contrast, name, step=description.compute_default_step(j), scale="link")
                )
            for method in (estimands.fitted_curve, estimands.curve, estimands.contrast):
                queries += [partial(method, name, scale=scale) for scale in scales]
            queries += [partial(estimands.curve, (name, name)), partial(estimands.elasticity, name)]
        for query in queries:
            with suppress(InputError):  # a query that the fitted model rejects need not be saved
                query()


def _serialize_fit(surface: Surface) -> Record:
    covariance = surface.uncertainty
    return {
        "basis": serialize_basis(surface.basis),
        "coefficients": surface.coefficients,
        "constant": surface.intercept,
        "link": surface.link.name,
        "linear_above": surface.link.threshold if isinstance(surface.link, LinearTailLog) else None,
        "intervals_on_link": surface.intervals_on_link,
        "covariance_root": covariance.factor,
        "sampling_columns": covariance.sampling_column_count,
        "dof": covariance.dof,
        "bias_correction": covariance.bias_correction,
        "shrinkage_correction": covariance.shrinkage_correction,
        "bias_factor": surface.bias_factor,
        "symmetric_intervals": surface.symmetric_intervals,
        "cluster_leverage": covariance.cluster_leverage and _serialize_cluster_leverage(covariance.cluster_leverage),
        "groups": list(map(serialize_group_effects, surface.groups)),
        "group_columns": [{"count": count, "dof": dof} for count, dof in covariance.random_effect_blocks],
        "offsets": [
            {"predictor": j, "values": lack_of_fit.values, "amounts": lack_of_fit.effects, "mean": lack_of_fit.mean}
            for j, lack_of_fit in surface.lack_of_fit_effects.items()
        ],
        "averages": [_serialize_row_average(key, sums) for key, sums in surface.averages.items()],
    }


def _serialize_cluster_leverage(leverage: ClusterLeverage) -> Record:
    return {"whitening": leverage.whitening, "directions": leverage.directions, "starts": leverage.starts}


def _serialize_row_average(key: RowAverageKey, sums: np.ndarray) -> Record:
    return {
        "of": key.kind,
        "orders": list(map(list, key.orders)),
        "by": key.by,
        "held": list(key.held),
        "points": np.frombuffer(key.points),
        "on_link": key.on_link,
        "sums": sums,
    }


def _deserialize_surface(record: Record, predictor_count: int) -> Surface:
    basis = deserialize_basis(record["basis"], predictor_count)
    check_consistency(record["coefficients"].shape == (basis.size,))
    lack_of_fit_effects = {}
    for entry in record["offsets"]:
        check_consistency(entry["values"].shape == entry["amounts"].shape)
        lack_of_fit_effects[entry["predictor"]] = LackOfFitEffects(entry["values"], entry["amounts"], entry["mean"])
    return Surface(
        basis=basis,
        coefficients=record["coefficients"],
        link=LinearTailLog(record["linear_above"]) if record["linear_above"] else LINKS[record["link"]],
        intercept=record["constant"],
        # Unlike a lambda, this callable can be pickled.
        uncertainty_factory=partial(replace, _deserialize_covariance(record, basis.size)),
        lack_of_fit_effects=lack_of_fit_effects,
        intervals_on_link=record["intervals_on_link"],
        averages=dict(_deserialize_row_average(entry, basis.size) for entry in record["averages"]),
        groups=tuple(deserialize_group_effects(entry, basis) for entry in record["groups"]),
        bias_factor=record["bias_factor"],
        symmetric_intervals=record["symmetric_intervals"],
    )


def _deserialize_covariance(record: Record, coefficient_count: int) -> CoefficientCovariance:
    cluster_leverage = None
    if entry := record["cluster_leverage"]:
        cluster_leverage = ClusterLeverage(entry["whitening"], entry["directions"], entry["starts"])
        check_consistency(cluster_leverage.whitening.shape == (coefficient_count, len(cluster_leverage.directions)))
    covariance = CoefficientCovariance(
        factor=record["covariance_root"],
        dof=record["dof"],
        sampling_column_count=record["sampling_columns"],
        bias_correction=record["bias_correction"],
        random_effect_blocks=tuple((block["count"], block["dof"]) for block in record["group_columns"]),
        cluster_leverage=cluster_leverage,
        shrinkage_correction=record["shrinkage_correction"],
    )
    check_consistency(covariance.factor.shape[:-1] == (coefficient_count,))
    for correction in covariance.bias_correction, covariance.shrinkage_correction:
        check_consistency(correction is None or correction.shape == (coefficient_count,))
    return covariance


def _deserialize_row_average(record: Record, coefficient_count: int) -> tuple[RowAverageKey, np.ndarray]:
    # Except for "factors", the sums of the gradient are followed by those of the value and of 1.
    expected_width = coefficient_count if record["of"] == "factors" else coefficient_count + 2
    check_consistency(record["sums"].shape[-1] == expected_width)
    key = RowAverageKey(
        kind=record["of"],
        orders=tuple((j, order) for j, order in record["orders"]),
        by=record["by"],
        held=tuple(record["held"]),
        points=record["points"].tobytes(),
        on_link=record["on_link"],
    )
    return key, record["sums"]


def _serialize_test_family(family: HypothesisFamily) -> Record:
    return {
        "wrt": list(map(list, family.hypotheses)),
        "p_values": family.p_values,
        "statistics": family.statistics,
        "weights": family.weights,
        "total_weight": family.total_weight,
        "screened_out": family.screened_out_count,
        "coherent": family.is_coherent,
    }


def _deserialize_test_family(record: Record) -> HypothesisFamily:
    check_consistency(all(record[key].shape == (len(record["wrt"]),) for key in ("p_values", "statistics", "weights")))
    return HypothesisFamily(
        hypotheses=tuple(map(tuple, record["wrt"])),
        p_values=record["p_values"],
        statistics=record["statistics"],
        weights=record["weights"],
        total_weight=record["total_weight"],
        screened_out_count=record["screened_out"],
        is_coherent=record["coherent"],
    )
