"""Encode a categorical column incrementally, and determine its levels after the last row."""

from collections import Counter
from typing import Any

import numpy as np

from slopewise.data.columns import Column
from slopewise.data.level_order import merge_level_orders
from slopewise.data.levels import map_labels_to_levels, map_labels_to_training_levels, normalize_label
from slopewise.errors import InputError, format_quoted_list
from slopewise.io.source import Cell, RawCells
from slopewise.io.text import MISSING_TOKENS
from slopewise.io.type_inference import infer_kind_and_unit
from slopewise.io.value_parser import CellParseError

# Enough for the clusters of a large panel. This many labels take about 300 MB.
MAX_LEVEL_COUNT = 1_000_000


class LabelEncoder:
    """An encoder that assigns provisional codes to labels in order of first appearance.

    `template` is given if the column was declared categorical, and has levels if a model was fitted on it.
    Messages for the user are appended to `notes`.
    """

    def __init__(
        self, column_name: str, template: Column | None, missing_tokens: frozenset[str], notes: list[str]
    ) -> None:
        self._column_name = column_name
        self._template = template
        self._missing_tokens = missing_tokens | MISSING_TOKENS
        self._notes = notes
        self._code_by_label: dict[str, int] = {}
        self._label_counts: Counter[str] = Counter()
        self._declared_orders: set[tuple[str, ...]] = set()

    def encode_label(self, cell: Cell, row_count: int) -> float:
        """Record `row_count` occurrences of `cell`, and return its provisional code, or NaN if it is missing."""
        label = normalize_label(cell)
        if label.casefold() in self._missing_tokens:
            return np.nan
        if "\ufffd" in label:
            raise CellParseError("which is not in the encoding of the rest. Name the file's encoding with --encoding.")
        self._label_counts[label] += row_count
        if len(self._label_counts) > MAX_LEVEL_COUNT:
            raise CellParseError(f"one label more than the limit of {MAX_LEVEL_COUNT:,}. Leave the column out.")
        return self._code_by_label.setdefault(label, len(self._code_by_label))

    def add_declared_order(self, ordered_cells: list[Cell]) -> None:
        """Record the level order that the file declares for one chunk."""
        self._declared_orders.add(tuple(filter(None, map(normalize_label, ordered_cells))))

    def decrement_label_count(self, code: int) -> None:
        """Remove one occurrence of the label with this provisional `code`. With none remaining, it gets no level."""
        label = list(self._code_by_label)[code]
        self._label_counts -= Counter([label])

    def build_levels(self, force_numeric: bool) -> tuple[tuple[Any, ...], np.ndarray]:
        """Return the levels, and an array that maps each provisional code to its level's index.

        The array has a final NaN for missing values. Labels that the template's levels lack become additional levels.
        """
        if self._template and self._template.levels:
            levels = self._template.levels
            level_by_label = map_labels_to_training_levels(list(self._label_counts), levels)
        else:
            level_by_label = map_labels_to_levels(self._label_counts, keep_case=self._template is not None)
            declared_order = merge_level_orders(sorted(self._declared_orders))
            ordered_labels = [label for label in declared_order if label in level_by_label] + list(level_by_label)
            levels = tuple(dict.fromkeys(level_by_label[label] for label in ordered_labels))
            self._check_inferred_levels(level_by_label, force_numeric)
        known_levels = set(levels)
        unseen_levels = tuple(dict.fromkeys(level for level in level_by_label.values() if level not in known_levels))
        if unseen_levels:
            self._notes.append(
                f"{self._column_name!r} holds {format_quoted_list(unseen_levels)}, which the model was not fitted on. "
                f"Such rows are taken at the average of its levels, {format_quoted_list(levels)}."
            )
        levels += unseen_levels
        index_by_level = {level: index for index, level in enumerate(levels)}
        recoding = [index_by_level.get(level_by_label.get(label), np.nan) for label in self._code_by_label]
        return levels, np.array([*recoding, np.nan])

    def _check_inferred_levels(self, level_by_label: dict[str, Any], force_numeric: bool) -> None:
        """Add notes on merged and zero-padded labels. Raise `InputError` if the labels are mostly numbers or dates."""
        spelling_counts = Counter(level_by_label.values())
        merged_labels = [label for label, level in level_by_label.items() if spelling_counts[level] > 1]
        if merged_labels:
            self._notes.append(
                f"In {self._column_name!r}, spellings of the same label are merged: "
                f"{format_quoted_list(merged_labels)}. --categorical keeps them apart."
            )
        if self._template:
            return
        cells = RawCells.from_cells(list(self._label_counts))
        # The kind was inferred from the leading rows, which in a large file may contain only text.
        kind, _ = infer_kind_and_unit(cells, numeric=force_numeric)
        if kind in ("number", "date"):
            raise InputError(
                f"{self._column_name!r} holds {kind}s, but begins with {cells.distinct[0]!r}. "
                "Name such text with --missing, or the column with --categorical."
            )
        kind_if_numeric, _ = infer_kind_and_unit(cells, numeric=True)
        if kind_if_numeric == "number":
            self._notes.append(
                f"{self._column_name!r} has leading zeros, so it is read as labels. --numeric changes that."
            )
