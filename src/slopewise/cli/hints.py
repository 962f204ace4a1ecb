"""Notes on numeric columns that may be category codes, which the data alone cannot decide."""

import numpy as np

from slopewise.models.description import DataDescription
from slopewise.reporting.findings import Findings
from slopewise.results.text import format_column_name, join_truncated

# A column of the integers 1 to k, with k up to this, may be a category. With a larger k it may identify subjects.
_MAX_CATEGORY_CODES = 9


def suggest_categorical_columns(findings: Findings) -> list[str]:
    """Suggest --categorical or a random effect for predictors with values 1, ..., k, which may be group codes."""
    description = findings.model.description
    x = findings.model.training.profile.sample.x
    code_counts = _count_consecutive_codes(findings)
    leading_indices = {finding.predictor_index for finding in findings.leading_predictors}
    category_names = [
        format_column_name(description.names[j])
        for j, code_count in code_counts.items()
        if code_count <= _MAX_CATEGORY_CODES and j in leading_indices
    ]
    notes = []
    if category_names:
        notes.append(f"If 1, 2, 3 in {join_truncated(category_names, 'or')} stand for groups, give --categorical.")
    for j, code_count in code_counts.items():
        if _MAX_CATEGORY_CODES < code_count <= len(x) / 2 and _has_group_level_covariate(x, j, description):
            name = format_column_name(description.names[j])
            notes.append(f"If {name} numbers subjects or sites, give --term {name}=random.")
    return notes


def _count_consecutive_codes(findings: Findings) -> dict[int, int]:
    """Return k, by predictor index, for each reported curve with values 1, ..., k and no declared term."""
    description = findings.model.description
    code_counts = {}
    for finding in findings.reported_predictors:
        values = description.discrete_values.get(finding.predictor_index)
        if not finding.curve or values is None or finding.predictor_index in description.term_kinds:
            continue
        if values.tolist() == list(range(1, len(values) + 1)):
            code_counts[finding.predictor_index] = len(values)
    return code_counts


def _has_group_level_covariate(x: np.ndarray, group_index: int, description: DataDescription) -> bool:
    """Return whether another smooth predictor is constant within each value of column `group_index` of `x`."""
    differences = np.diff(x[np.argsort(x[:, group_index], kind="stable")], axis=0)
    is_constant = ~differences[differences[:, group_index] == 0].any(axis=0)
    return any(is_constant[j] and description.is_smooth(j) for j in range(len(is_constant)) if j != group_index)
