"""The pass over the rows that gives a working model's normal equations."""

from slopewise.data.rows import ChunkedRows
from slopewise.fitting.equations import NormalEquations
from slopewise.fitting.fit import Fit
from slopewise.fitting.linear_predictor import LinearizationPoint
from slopewise.fitting.reference_gram import ReferenceGram, compute_working_gram
from slopewise.fitting.working_model import WorkingModel
from slopewise.limits import MIN_REUSED_HESSIAN_COLUMNS
from slopewise.terms.anova import AnovaBasis


def build_normal_equations(
    basis: AnovaBasis,
    working_model: WorkingModel,
    rows: ChunkedRows,
    point: LinearizationPoint | None,
    previous: Fit | None,
    *,
    reference: ReferenceGram | None = None,
    reuses_hessian: bool = False,
) -> NormalEquations:
    """Build the normal equations, linearized at `point`.

    The `previous` fit supplies the variance components. `reference`, by default that fit's, supplies any cross-products
    that are still valid or, if `reuses_hessian`, nearly so.
    """
    if (
        previous
        and previous.rows is rows
        and previous.basis is basis
        and previous.working_model is working_model
        and working_model.family.is_least_squares
    ):
        return previous.equations
    if basis.groupings or working_model.nuisance_set_count:
        sums = working_model.compute_group_sums(basis, rows, point)
        return NormalEquations.from_group_sums(basis, sums, previous.equations if previous else None)
    reference = reference or (previous.equations.reference if previous else None)
    if reference and reference.has_same_weights(working_model, rows, point):
        reference = reference.extend(basis, working_model, point)
    elif reuses_hessian and reference and point and _can_reuse_hessian(reference, basis, working_model, rows, point):
        if reference.basis is not basis:
            reference = reference.extend(basis, reference.working_model, reference.point)
        return NormalEquations(reference.update_weights(working_model, point), reference=reference)
    else:
        matrix = compute_working_gram(basis, working_model, rows, point)
        reference = ReferenceGram(basis, working_model, rows, point, matrix)
    return NormalEquations(reference.matrix, reference=reference)


def _can_reuse_hessian(
    reference: ReferenceGram,
    basis: AnovaBasis,
    working_model: WorkingModel,
    rows: ChunkedRows,
    point: LinearizationPoint,
) -> bool:
    """Return whether an update of `reference` is faster than a new Gram matrix. Classical fits never use one."""
    return (
        not working_model.family.has_constant_weights
        and not basis.is_explicitly_parametric
        and basis.interaction_column_count >= MIN_REUSED_HESSIAN_COLUMNS
        and reference.shares_most_columns(basis)
        and reference.has_similar_weights(working_model, rows, point)
    )
