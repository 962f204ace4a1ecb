"""Serialize a basis with everything needed to evaluate its functions. docs/saving.md gives their formulas."""

from typing import Any

import numpy as np

from slopewise.storage.encoding import check_consistency
from slopewise.terms import get_term_class
from slopewise.terms.anova import AnovaBasis
from slopewise.terms.bases.basis import Basis
from slopewise.terms.bases.index import IndexBasis, ProjectedBasis, Projection
from slopewise.terms.bases.kernel import KernelBasis
from slopewise.terms.interaction import Interaction

type Record = dict[str, Any]

# A basis without main effects is saved as one main effect of this kind.
_INTERCEPT_KIND = "constant"


def _serialize_anova_basis(basis: AnovaBasis) -> Record:
    if not basis.main_effects:
        intercept = {"kind": _INTERCEPT_KIND, "predictor": 0, "levels": 1, "degree": basis.size - 1}
        return {"main_effects": [intercept | {"factors": np.empty((basis.size, 0))}], "interactions": []}
    marginal_functions = basis.used_marginal_functions
    return {
        "main_effects": [
            {
                "kind": term.kind,
                "predictor": j,
                **term.to_record(),
                "factors": marginal_functions.get(j, np.empty((term.size, 0))),
            }
            for j, term in basis.main_effects.items()
        ],
        "interactions": [
            {"predictors": list(predictor_indices), "products": term.product_indices}
            for predictor_indices, term in basis.interactions.items()
        ],
    }


def _deserialize_anova_basis(record: Record, predictor_count: int) -> AnovaBasis:
    if [entry["kind"] for entry in record["main_effects"]] == [_INTERCEPT_KIND]:
        return AnovaBasis({}, intercept_only_size=len(record["main_effects"][0]["factors"]))
    main_effects = {
        entry["predictor"]: get_term_class(entry["kind"]).from_record(entry, entry["factors"])
        for entry in record["main_effects"]
    }
    check_consistency(len({term.bandwidth for term in main_effects.values()}) == 1)
    check_consistency(set(main_effects).issubset(range(predictor_count)))
    check_consistency(all(len(term.marginal_functions) == term.size for term in main_effects.values()))
    interactions = {}
    for entry in record["interactions"]:
        margins = tuple(main_effects[j] for j in entry["predictors"])
        product_indices = entry["products"]
        check_consistency(product_indices.shape[1] == len(margins))
        check_consistency(product_indices.dtype.kind == "i" and product_indices.min() >= 0)
        check_consistency((product_indices < [term.marginal_functions.shape[1] for term in margins]).all())
        interactions[tuple(entry["predictors"])] = Interaction(margins, 0, saved_product_indices=product_indices)
    return AnovaBasis(main_effects, interactions)


def _serialize_kernel_basis(basis: KernelBasis) -> Record:
    return {
        "centres": basis.centers,
        "predictors": basis.predictor_indices,
        "low": basis.low,
        "high": basis.high,
        "order": basis.order,
        "interactions": basis.interaction_order,
        "series": basis.series_terms,
    }


def _deserialize_kernel_basis(record: Record, predictor_count: int) -> KernelBasis:
    basis = KernelBasis(
        centers=record["centres"],
        predictor_indices=record["predictors"],
        low=record["low"],
        high=record["high"],
        order=record["order"],
        interaction_order=record["interactions"],
        series_terms=record["series"],
    )
    check_consistency(basis.centers.shape[1:] == (predictor_count,))
    check_consistency(basis.predictor_indices.shape == basis.low.shape == basis.high.shape)
    check_consistency(basis.series_terms.shape[2:] == (2,))
    check_consistency(basis.series_terms[..., 0].max() < len(basis.predictor_indices) <= predictor_count)
    return basis


def _serialize_index_basis(basis: IndexBasis) -> Record:
    projection = basis.projected_basis.projection
    return {
        "predictor": projection.predictor_indices,
        "level": projection.indicator_levels,
        "mean": projection.mean,
        "directions": projection.components,
        "surface": serialize_basis(basis.projected_basis.score_basis),
        "fitted": basis.fitted_coefficients,
    }


def _deserialize_index_basis(record: Record, predictor_count: int) -> IndexBasis:
    projection = Projection(record["predictor"], record["level"], record["mean"], record["directions"])
    score_basis = deserialize_basis(record["surface"], len(projection.components))
    input_shape = projection.components.shape[1:]
    check_consistency(projection.predictor_indices.shape == projection.indicator_levels.shape == input_shape)
    check_consistency(projection.mean.shape == input_shape)
    check_consistency(projection.predictor_indices.max() < predictor_count)
    check_consistency(record["fitted"].shape == (score_basis.size,))
    return IndexBasis(ProjectedBasis(score_basis, projection), record["fitted"])


_SERIALIZERS: dict[str, Any] = {
    "anova": _serialize_anova_basis,
    "kernel": _serialize_kernel_basis,
    "index": _serialize_index_basis,
}
_DESERIALIZERS: dict[str, Any] = {
    "anova": _deserialize_anova_basis,
    "kernel": _deserialize_kernel_basis,
    "index": _deserialize_index_basis,
}


def serialize_basis(basis: Basis) -> Record:
    return {"kind": basis.kind, **_SERIALIZERS[basis.kind](basis)}


def deserialize_basis(record: Record, predictor_count: int) -> Basis:
    return _DESERIALIZERS[record["kind"]](record, predictor_count)
