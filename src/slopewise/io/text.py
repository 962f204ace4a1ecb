"""Text normalization, missing-value tokens, and column name matching."""

import re
from collections.abc import Iterable, Sequence

from slopewise.data.columns import find_column_index
from slopewise.data.levels import normalize_text
from slopewise.errors import InputError

# The missing-value tokens of R, pandas, SAS, databases and spreadsheets, in lowercase.
MISSING_TOKENS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "(null)", "\\n", ".", "?"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"}
)
# The additional tokens are missing among numbers and dates, but are valid category labels.
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {"-", "--", "---", "–", "—", "..", "...", "none", "nil", "missing"}
# The common capitalizations of NUMERIC_MISSING_TOKENS, for case-sensitive parsers.
EXACT_MISSING_TOKENS = frozenset(
    {variant for token in NUMERIC_MISSING_TOKENS for variant in (token.lower(), token.upper(), token.title())}
    | {"NaN", "NaT"}
)


def find_matching_name_indices(name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that equal `name`: exactly, else ignoring case, else also separators."""
    for make_key in (str, str.casefold, _casefold_and_remove_separators):
        requested_key = make_key(normalize_text(name))
        indices = [j for j, candidate in enumerate(names) if make_key(candidate) == requested_key]
        if indices:
            return indices
    return []


def _casefold_and_remove_separators(name: str) -> str:
    return re.sub(r"^#|[\s._-]+", "", name.casefold())


def resolve_column_name(name: str, names: Sequence[str], hint: str = "") -> int:
    """Return the index of the one column that matches `name`. If none does, `hint` is appended to the error."""
    indices = find_matching_name_indices(name, names)
    if len(indices) > 1:
        raise InputError(
            f"Columns {indices[0] + 1} and {indices[1] + 1} both match the name {name!r}. "
            "Rename one in the file, or choose other columns with --predictors."
        )
    try:
        return indices[0] if indices else find_column_index(name, names)
    except InputError as error:
        raise InputError(f"{error} {hint}".strip()) from None


def split_column_names(text: str, names: Sequence[str]) -> list[str]:
    """Split `text` such as "A,B,C" at commas, except where adjacent tokens together match one of `names`."""
    tokens = text.split(",")
    max_token_count = 1 + max(name.count(",") for name in names)
    requested_names = []
    while tokens:
        # Prefer the longest match.
        token_count = max_token_count
        while token_count > 1 and not find_matching_name_indices(",".join(tokens[:token_count]), names):
            token_count -= 1
        requested_names.append(normalize_text(",".join(tokens[:token_count])))
        del tokens[:token_count]
    return [name for name in requested_names if name]


def resolve_column_lists(name_lists: Iterable[str], names: Sequence[str], hint: str = "") -> set[int]:
    """Return the indices in `names` of the columns in comma-separated `name_lists` such as "A,B,C"."""
    return {resolve_column_name(name, names, hint) for text in name_lists for name in split_column_names(text, names)}
