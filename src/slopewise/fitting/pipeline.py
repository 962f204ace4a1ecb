"""The entry point of fitting: from training data and a specification to a selected model."""

from functools import singledispatch

from slopewise.errors import InputError, format_quoted_list
from slopewise.families.cox import Cox
from slopewise.families.quantile import Quantile
from slopewise.fitting.cox import select_cox_model
from slopewise.fitting.equations import AbsorbedPredictorError
from slopewise.fitting.mean_model import select_mean_model
from slopewise.fitting.quantiles import select_quantile_model
from slopewise.fitting.selected_model import SelectedModel
from slopewise.fitting.training import TrainingData
from slopewise.terms.specification import ModelSpecification

# A family that is not a likelihood for the mean registers a procedure of its own.
_run_selection_procedure = singledispatch(select_mean_model)
_run_selection_procedure.register(Cox, select_cox_model)
_run_selection_procedure.register(Quantile, select_quantile_model)


def select_model(training: TrainingData, specification: ModelSpecification) -> SelectedModel:
    """Select and fit the terms and the error model, by the procedure for the family of `training`."""
    try:
        return _run_selection_procedure(training.family, training, specification)
    except AbsorbedPredictorError as error:
        name = training.names[error.args[0]]
        fixed_effects = format_quoted_list(training.names[index] for index in training.count_group_levels("fixed"))
        raise InputError(
            f"The fixed effects of {fixed_effects} absorb {name!r}: it follows from their levels, so it has no effect "
            f"of its own. Leave {name!r} out, or make those effects 'random'."
        ) from None
