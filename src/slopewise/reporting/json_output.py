"""Convert `Findings` to the dicts and lists of the JSON output."""

from dataclasses import asdict
from typing import Any

import numpy as np

from slopewise.models.model import Model
from slopewise.reporting.findings import Findings
from slopewise.results.averages import GroupAverages
from slopewise.results.curves import Curve, GroupCurves
from slopewise.results.slope_table import list_ratios_with_units


def serialize_findings(findings: Findings) -> dict[str, Any]:
    """Return the findings as a dict with the keys of the command's JSON output."""
    description = findings.model.description
    overview = findings.model.overview
    predictors = findings.predictors
    return {
        "response": description.response,
        "family": description.family,
        "rows_used": description.rows_used,
        "rows_dropped": description.rows_dropped,
        "predictors": description.names,
        "constant": [description.names[j] for j in description.constant_indices],
        "not_identified": [[description.names[j] for j in group] for group in description.collinear_sets],
        "level": findings.level,
        "fdr": findings.tests.fdr,
        "findings": findings.format_paragraphs(),
        "fit": _serialize_fit_statistics(findings.model),
        "shares": [{"wrt": name, "share": share} for name, share in findings.model.get_variance_shares().items()],
        "missing": dict(overview.missing if overview else ()),
        "average_slopes": [
            {**average.to_record(), "unit": unit, "extrapolated": average.extrapolated}
            for finding in predictors
            for unit, average in finding.list_slopes_with_units()
        ],
        "ratios": [
            {**ratio.to_record(), "unit": unit}
            for finding in predictors
            for result in finding.ratios
            for unit, ratio in list_ratios_with_units(result)
        ],
        "contrasts": [
            {"title": contrast.title, **row}
            for contrast in findings.contrasts
            for row in (contrast.to_records() if isinstance(contrast, GroupAverages) else [contrast.to_record()])
        ],
        "quantiles": [
            _serialize_group_slopes(finding.quantile_slopes, None) for finding in predictors if finding.quantile_slopes
        ],
        "shapes": [
            {
                "wrt": finding.name,
                "shape": description.term_kinds[finding.predictor_index],
                "p_value": finding.shape_test.p_value,
            }
            for finding in predictors
            if finding.shape_test
        ],
        "random_effects": [
            {"group": effects.group, "variances": effects.variances, "residual_variance": effects.residual_variance}
            | {"effects": effects.to_frame().to_dict("records")}
            for effects in findings.random_effects.values()
        ],
        "tests": [asdict(row) for row in findings.tests],
        "pairs_screened_out": findings.tests.screened_out,
        "curves": [
            _serialize_curve(finding.name, finding.curve, finding.second_derivative)
            for finding in predictors
            if finding.curve
        ],
        "elasticities": [finding.elasticity.to_record() for finding in predictors if finding.elasticity],
        "groups": [
            _serialize_group_slopes(finding.group_slopes, finding.group_curves)
            for finding in predictors
            if finding.group_slopes
        ],
    }


def _serialize_fit_statistics(model: Model) -> dict[str, float]:
    statistics = asdict(model.criteria)
    overview = model.overview
    if overview and not np.isnan(overview.error):
        statistics |= {"explained_variance": overview.explained, "rmse": overview.error}
    return statistics


def _serialize_curve(name: Any, curve: Curve, second_derivative: Curve | None = None) -> dict[str, Any]:
    """Return a slope curve as a dict, with the steepest points from its `second_derivative`."""
    fields = {field: getattr(curve, field) for field in ("rising", "falling", "x", "estimate", "lower", "upper")}
    steepest = [
        asdict(point)
        for point in (second_derivative.turning_points if second_derivative else [])
        if point.kind == "steepest"
    ]
    return {"wrt": name, "turning_points": list(map(asdict, curve.turning_points)), "steepest": steepest, **fields}


def _serialize_group_slopes(averages: GroupAverages, curves: GroupCurves | None) -> dict[str, Any]:
    wrt = next(iter(averages.groups.values())).wrt
    curve_records = [
        {"group": group, **_serialize_curve(wrt, curve)}
        for group, curve in (curves.list_labeled_curves() if curves else [])
    ]
    return {
        "wrt": wrt,
        "by": averages.by,
        "p_value": averages.p_value,
        "average_slopes": averages.to_records(),
        "curves": curve_records,
    }
