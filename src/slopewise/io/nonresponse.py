"""Distinguish the labeled nonresponse codes in a numeric column from the points of its scale."""

import re
from collections.abc import Mapping, Sequence

# Separates the alternatives in a label such as "Don't know / refused" or "-9. Missing: skipped".
_SEPARATOR = re.compile(r"\s*(?:(?<!^n)/|[,;:.()\[\]]| - | or )\s*")
# A label indicates nonresponse if one of its alternatives fully matches this pattern.
_NONRESPONSE_PHRASE = re.compile(
    r"(?:refus(?:ed|al|es)|declin(?:ed?|es)(?= to))(?: to (?:answer|say|state|respond))?"
    r"|no (?:answer|response)(?: given)?|not (?:applicable|asked|ascertained|stated|answered)"
    r"|inapp?(?:licable)?|do(?:n.?t|es ?n.?t| not) know"
    r"|(?:system |item )missing|missing (?:data|value)|n/?a|dk|iap"
)
# These indicate nonresponse except at code 1, where they are the minimum of a scale such as "Unknown" to "Famous".
_NONRESPONSE_WORDS = {"missing", "unknown"}
# These also occur in points of a scale: "Declined a lot", "None missing". They count only at a conventional code.
_NONRESPONSE_HINT = re.compile(
    r"refus|declined|missing|unknown|no (answer|response)|not (appl|ask|ascert|stated)|inapp|do(n.?t| not) know"
    r"|^(n/?a|dk|iap)\b"
)
# Codes such as 8, 9, 77, 98 and 9997.
_CONVENTIONAL_CODE = re.compile(r"[6-9]+|9+\d")


def find_nonresponse_codes(values: Sequence[float], labels: Mapping[float, str]) -> list[float]:
    """Return those of a column's sorted distinct `values` that encode nonresponse, given their `labels`."""
    if any(isinstance(code, str) for code in values):  # an SPSS string variable has no scale
        return [code for code in values if _is_nonresponse_label(code, labels.get(code, "").casefold())]
    texts = {code: labels[code].casefold() for code in values if code in labels}
    definite_codes = {code for code, text in texts.items() if _is_nonresponse_label(code, text)}
    ambiguous_codes = {code for code, text in texts.items() if _NONRESPONSE_HINT.search(text)} - definite_codes
    scale_points = [code for code in values if code not in definite_codes and code not in ambiguous_codes]
    nonresponse_codes = definite_codes.copy()
    # In order of magnitude, so that a code that is a scale point extends the scale for the next one.
    for code in sorted(ambiguous_codes, key=abs):
        if scale_points and _is_conventional_nonresponse_code(code, min(scale_points), max(scale_points), labels):
            nonresponse_codes.add(code)
        else:
            scale_points.append(code)
    return sorted(nonresponse_codes)


def _is_nonresponse_label(code: float, label: str) -> bool:
    return any(
        _NONRESPONSE_PHRASE.fullmatch(alternative) or (alternative in _NONRESPONSE_WORDS and code != 1)
        for alternative in _SEPARATOR.split(re.sub(r"^-?\d+\W+", "", label))
    )


def _is_conventional_nonresponse_code(
    code: float, scale_min: float, scale_max: float, labels: Mapping[float, str]
) -> bool:
    """Return whether `code` is a conventional nonresponse code and is separated from the scale's range."""
    if code < 0:
        # Adjacent to 0, it continues a symmetric scale such as -2 to 2 if that scale's minimum has a label.
        return code < scale_min and (
            code < scale_min - 1 or scale_min > 0 or (scale_min == 0 and -scale_max not in labels)
        )
    return code > scale_max + 1 and bool(_CONVENTIONAL_CODE.fullmatch(f"{code:.0f}"))
