"""Infer one decimal mark and one date order for an entire file, when a cell first depends on them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from slopewise.data.columns import ColumnKind
from slopewise.data.levels import normalize_text
from slopewise.io.dates import get_plausible_date_orders, parse_date_candidates
from slopewise.io.numerals import parse_number_candidates
from slopewise.io.source import Cell, ColumnChunk, FileOptions, RawCells, TableSource
from slopewise.io.text import EXACT_MISSING_TOKENS
from slopewise.io.type_inference import infer_kind_and_unit

# The votes counted in each column chunk: enough to outvote a typo, and few enough to be cheap.
_MAX_VOTES_PER_COLUMN = 50
# A number format that occurs in this many distinct cells is assumed not to be a typo.
_MIN_GROUPING_EXAMPLES = 3


class FormatConventions:
    """A file's decimal mark, date order and missing-value tokens.

    `resolved` maps "number" to the decimal mark and "date" to the date order, or to None while that is unknown.
    They are inferred from the columns at `column_indices`, and `training_conventions` breaks ties.
    """

    def __init__(
        self,
        source: TableSource,
        column_indices: Sequence[int],
        options: FileOptions,
        training_conventions: Mapping[ColumnKind, str],
    ) -> None:
        self.options = options
        self._source = source
        self._column_indices = column_indices
        self._training_conventions = training_conventions
        self._inferred_kinds: set[ColumnKind] = set()
        self.missing_tokens = frozenset(normalize_text(text).casefold() for text in options.missing)
        self.exact_missing_tokens = EXACT_MISSING_TOKENS.union(options.missing)
        self.resolved: dict[ColumnKind, str | None] = {"number": options.decimal, "date": options.dates}
        # In a comma-separated file, 1.234 has a decimal point unless numbers also contain commas.
        if not options.decimal and source.is_comma_separated and not self._has_commas_in_numbers():
            self.resolved["number"] = "."

    def resolve_convention(self, kind: ColumnKind) -> str | None:
        """Return the decimal mark ("number") or the date order ("date"), or None if it is ambiguous.

        Inference runs at most once for each `kind`.
        """
        if self.resolved[kind] is not None or kind in self._inferred_kinds:
            return self.resolved[kind]
        self._inferred_kinds.add(kind)
        convention = self._infer_convention(kind)
        if convention is None and kind in self._training_conventions:
            convention = self._training_conventions[kind]
            self._source.notes.append(f"Ambiguous {kind}s are read as in training ({convention!r}).")
        self.resolved[kind] = convention
        return convention

    def get_explicit_convention(self, kind: ColumnKind) -> str:
        """Return the convention that was set by an option or by `resolve_convention`, or "" if there is none.

        The default decimal point of a comma-separated file does not count.
        """
        option_value = {"number": self.options.decimal, "date": self.options.dates}.get(kind)
        inferred_value = self.resolved[kind] if kind in self._inferred_kinds else None
        return option_value or inferred_value or ""

    def _infer_convention(self, kind: ColumnKind) -> str | None:
        """Count votes until one convention has a plurality. Return None if the entire file leaves a tie."""
        votes: Counter[str] = Counter()
        for chunks in self._iter_voting_chunks():
            for chunk in chunks:
                votes.update(_count_convention_votes(self._get_cells_of_kind(chunk, kind), kind))
            leaders = votes.most_common(2)
            if leaders and (len(leaders) == 1 or leaders[0][1] > leaders[1][1]):
                return leaders[0][0]
        if kind == "number" and not votes:
            return self._infer_decimal_mark_from_grouping()
        return None

    def _infer_decimal_mark_from_grouping(self) -> str | None:
        """Infer the decimal mark of a file whose numbers contain only thousands separators.

        A format that omits the trailing zeros of 721.000 would omit that of 1.660. If a column has both 721 and
        1.660, the point is therefore a thousands separator.
        """
        for j in self._column_indices:
            cells = self._get_cells_of_kind(self._source.head.columns[j], "number")
            texts = [normalize_text(cell) for cell in cells if isinstance(cell, str)]
            grouped_numbers = [text for text in texts if re.fullmatch(r"[1-9]\d{0,2}[.,]\d\d0", text)]
            small_integers = [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2}", normalize_text(cell))]
            if min(len(grouped_numbers), len(small_integers)) >= _MIN_GROUPING_EXAMPLES:
                example = grouped_numbers[0]
                self._source.notes.append(f"Numbers such as {example} are read as thousands; --decimal changes that.")
                return "." if "," in example else ","
        return None

    def _iter_voting_chunks(self) -> Iterator[list[ColumnChunk]]:
        """Yield the requested columns a batch at a time, and then the head of the other columns.

        The other columns come last, so that their malformed cells matter only if the requested ones are inconclusive.
        """
        head_chunks = self._source.head.columns
        yield [head_chunks[j] for j in self._column_indices]
        for batch in self._source.iter_remaining_batches(dict.fromkeys(self._column_indices, True)):
            yield list(batch.columns.values())
        yield [head_chunks[j] for j in head_chunks.keys() - self._column_indices]

    def _get_cells_of_kind(self, chunk: ColumnChunk, kind: ColumnKind) -> list[Cell]:
        """Return the distinct cells of `chunk` if it is unparsed and its inferred kind is `kind`, and otherwise []."""
        if not isinstance(chunk, RawCells):
            return []
        inferred_kind, _ = infer_kind_and_unit(chunk, self.missing_tokens, numeric=True)
        return chunk.distinct if inferred_kind == kind else []

    def _has_commas_in_numbers(self) -> bool:
        for j in self._column_indices:
            chunk = self._source.head.columns[j]
            has_comma = isinstance(chunk, RawCells) and re.search(r",\d", "\n".join(map(str, chunk.distinct)))
            if has_comma and self._get_cells_of_kind(chunk, "number"):
                return True
        return False


def _count_convention_votes(cells: list[Cell], kind: ColumnKind) -> Counter[str]:
    """Count, for each convention, the `cells` that no other convention can parse."""
    votes: Counter[str] = Counter()
    for text in (normalize_text(cell) for cell in cells if isinstance(cell, str)):
        if kind == "number":
            valid_conventions = list(parse_number_candidates(text)[0])
        else:
            valid_conventions = [
                order for order in parse_date_candidates(text) if order in get_plausible_date_orders(text)
            ]
        if len(valid_conventions) == 1:
            votes.update(valid_conventions)
            if votes.total() >= _MAX_VOTES_PER_COLUMN:
                break
    return votes
