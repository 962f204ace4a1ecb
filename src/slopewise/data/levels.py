"""Map the labels in a categorical column to its levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

_BOOLEAN_LABELS = {
    **dict.fromkeys(["true", "t", "yes", "y", "ja", "oui", "sí", "si", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "f", "no", "n", "nein", "non", "falsch", "faux"], False),
}
# ANSI color codes, control characters and zero-width characters.
_INVISIBLE_CHARACTERS = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\u200e\u200f\ufeff]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d)?")


def normalize_text(cell: str | float) -> str:
    """Return `cell` as NFC text, with invisible characters removed and whitespace trimmed and collapsed."""
    if not isinstance(cell, str):
        return repr(cell).removesuffix(".0")
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", _INVISIBLE_CHARACTERS.sub("", cell))
    return " ".join(cell.split())


def normalize_label(cell: str | float) -> str:
    """Normalize the text of `cell`, and convert 2.0 to 2: exporters write integer codes as floats if any is missing."""
    text = normalize_text(cell)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text) if text.endswith("0") else text


def map_labels_to_levels(label_counts: Mapping[str, int], keep_case: bool) -> dict[str, Any]:
    """Return each label's level, sorted by level.

    Boolean synonyms are merged, as are labels that differ only in case, unless `keep_case` is true. A level is named
    after its most frequent label.
    """
    boolean_values = {_BOOLEAN_LABELS.get(label.casefold()) for label in label_counts}
    is_boolean = boolean_values == {False, True} and not (keep_case and len(label_counts) > 2)
    # If case is the only difference among all the labels, as for the genotypes AA, Aa and aa, it is significant.
    keep_case = keep_case or len({label.casefold() for label in label_counts}) == 1

    def get_merge_key(label: str) -> Hashable:
        if is_boolean:
            return _BOOLEAN_LABELS[label.casefold()]
        return label if keep_case else label.casefold()

    level_by_key: dict[Hashable, Any] = {}
    for label, _ in Counter(label_counts).most_common():
        level_by_key.setdefault(get_merge_key(label), label)
    if is_boolean and level_by_key[True].casefold() == "true":
        level_by_key = {False: False, True: True}
    is_numeric = all(map(_NUMBER.fullmatch, label_counts))

    def get_sort_key(label: str) -> Any:
        if is_boolean:
            return get_merge_key(label)
        return float(label) if is_numeric else level_by_key[get_merge_key(label)]

    return {label: level_by_key[get_merge_key(label)] for label in sorted(label_counts, key=get_sort_key)}


def map_labels_to_training_levels(labels: list[str], levels: tuple[Any, ...]) -> dict[str, Any]:
    """Map each of `labels` to one of a fitted model's `levels`, or to itself if none matches.

    An exact match takes precedence over a match after `format_level`, and that over a case-insensitive match or a
    Boolean synonym.
    """
    level_by_text = {format_level(level): level for level in levels}
    level_by_casefolded = {text.casefold(): level for text, level in level_by_text.items()}
    if len(level_by_casefolded) == 2 and {_BOOLEAN_LABELS.get(text) for text in level_by_casefolded} == {False, True}:
        level_by_boolean = {_BOOLEAN_LABELS[text]: level for text, level in level_by_casefolded.items()}
        boolean_synonyms = _BOOLEAN_LABELS | {"0": False, "1": True}
        level_by_casefolded = {text: level_by_boolean[value] for text, value in boolean_synonyms.items()}
    level_by_text |= {level: level for level in levels if isinstance(level, str)}

    def find_level(label: str) -> Any:
        if label in level_by_text:
            return level_by_text[label]
        text = format_level(label)
        if text in level_by_text:
            return level_by_text[text]
        return level_by_casefolded.get(text.casefold(), label)

    return {label: find_level(label) for label in labels}


def format_level(level: Any) -> str:
    """Format a level of any type as text, so that 2009, 2009.0 and "2009" are equal, as are a date and its midnight."""
    text = normalize_label(str(level))
    if timestamp := _TIMESTAMP.fullmatch(text):
        date, hours_minutes, seconds = timestamp.groups(":00")
        return f"{date} {hours_minutes}{seconds}".removesuffix(" 00:00:00")
    return text
