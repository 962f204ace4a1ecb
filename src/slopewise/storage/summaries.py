"""Serialize what a model computes from its residuals: the overview, fit criteria and predictive distribution."""

from contextlib import suppress

from slopewise.errors import InputError
from slopewise.fitting.linear_predictor import LinearPredictor
from slopewise.fitting.scale import NoiseScale
from slopewise.models.criteria import FitCriteria
from slopewise.models.model import Model
from slopewise.models.overview import FitOverview
from slopewise.models.predictive import NORMAL_SCORES, PredictiveDistribution
from slopewise.storage.bases import Record, deserialize_basis, serialize_basis
from slopewise.storage.encoding import check_consistency


def serialize_residual_summaries(model: Model) -> Record:
    record: Record = {"overview": None, "criteria": None, "spread": None}
    if overview := model.overview:
        record["overview"] = {
            "explained": overview.explained,
            "error": overview.error,
            "shares": overview.shares,
            "missing": overview.missing,
        }
    with suppress(InputError):  # a model from an older file has no criteria and no predictive distribution
        record["criteria"] = {"explained_deviance": model.criteria.explained_deviance, "aic": model.criteria.aic}
        if model.description.has_predictive_distribution:
            record["spread"] = _serialize_predictive_distribution(model.predictive_distribution)
    return record


def restore_residual_summaries(record: Record, model: Model) -> None:
    """Set the attributes of `model` that `serialize_residual_summaries` wrote to `record`."""
    predictor_count = len(model.description.columns)
    overview = record["overview"]
    model.overview = overview and FitOverview(
        explained=overview["explained"], error=overview["error"], shares=overview["shares"], missing=overview["missing"]
    )
    check_consistency(not model.overview or len(model.overview.shares) == predictor_count)
    if criteria := record["criteria"]:
        model.criteria = FitCriteria(explained_deviance=criteria["explained_deviance"], aic=criteria["aic"])
    if record["spread"]:
        model.predictive_distribution = _deserialize_predictive_distribution(record["spread"], predictor_count)


def _serialize_predictive_distribution(distribution: PredictiveDistribution) -> Record:
    return {
        "centres": distribution.centers,
        "quantiles": distribution.quantiles,
        "excess": distribution.excess,
        "scale": distribution.scale and _serialize_scale_model(distribution.scale),
        "floor": distribution.min_response,
        "exposure_exponent": distribution.exposure_exponent,
    }


def _deserialize_predictive_distribution(record: Record, predictor_count: int) -> PredictiveDistribution:
    bin_count = len(record["centres"])
    check_consistency(record["quantiles"].shape == (bin_count, len(NORMAL_SCORES)))
    check_consistency(len(record["excess"]) == bin_count)
    return PredictiveDistribution(
        centers=record["centres"],
        quantiles=record["quantiles"],
        excess=record["excess"],
        # The inputs of the scale model are the predictors and the linear predictor.
        scale=record["scale"] and _deserialize_scale_model(record["scale"], predictor_count + 1),
        min_response=record["floor"],
        exposure_exponent=record["exposure_exponent"],
    )


def _serialize_scale_model(scale: NoiseScale) -> Record:
    log_variance = scale.log_variance
    return {
        "unit": scale.unit,
        "basis": log_variance and serialize_basis(log_variance.basis),
        "coefficients": None if log_variance is None else log_variance.coefficients,
        "inner": [{"predictor": j, "range": bounds} for j, bounds in (scale.inner_ranges or {}).items()],
    }


def _deserialize_scale_model(record: Record, input_count: int) -> NoiseScale:
    log_variance = None
    if record["basis"]:
        log_variance = LinearPredictor(deserialize_basis(record["basis"], input_count), record["coefficients"])
        check_consistency(log_variance.coefficients.shape == (log_variance.basis.size,))
    inner_ranges = {entry["predictor"]: entry["range"] for entry in record["inner"]}
    return NoiseScale(record["unit"], log_variance, inner_ranges)
