"""Build the tables of average slopes and of ratios, with one or more rows for each predictor."""

from collections.abc import Collection, Hashable, Sequence

from slopewise.results.averages import Average, GroupAverages
from slopewise.results.text import format_column_name, format_percent, format_share, truncate_middle

# A categorical predictor with more levels than this gets one row: its highest level minus its lowest.
_MAX_LISTED_LEVELS = 6


def build_slope_table(
    predictors: Sequence[tuple[Hashable, float | None, Average | GroupAverages]],
    turning_names: Collection[Hashable],
) -> tuple[list[str], list[list[str]], str]:
    """Return the headers, rows and column alignment of the table of average slopes.

    `predictors` holds each predictor's name, share of the explained variation (or None) and average slope. The rows
    of `turning_names` state that their curves turn.
    """
    show_shares = len(predictors) > 1 and all(share is not None for _, share, _ in predictors)
    rows = []
    for name, share, averages in predictors:
        suffix = " (rises and falls)" if name in turning_names else ""
        for k, (unit, average) in enumerate(_list_slopes_with_units(averages)):
            row = [format_column_name(name)]
            if show_shares:
                row.append(format_share(share or 0) if k == 0 else "")
            rows.append([*row, *average.format_cells(), unit + suffix])
    interval_header = f"{format_percent(predictors[0][2].level)} interval" if predictors else ""
    if show_shares:
        return ["predictor", "share", "slope", interval_header, "unit"], rows, "lrrrl"
    return ["predictor", "slope", interval_header, "unit"], rows, "lrrl"


def _list_slopes_with_units(averages: Average | GroupAverages) -> list[tuple[str, Average]]:
    """List a predictor's (unit, average) table rows. For a category, the unit names the two levels compared."""
    if isinstance(averages, Average):
        return [(averages.unit, averages)]
    reference, *other_levels = averages.groups
    pairs = [(level, reference) for level in other_levels]
    suffix = ""
    if len(averages.groups) > _MAX_LISTED_LEVELS:
        ranked = averages.rank_groups()
        pairs = [(ranked[-1].group, ranked[0].group)] if len(ranked) > 1 else pairs[:1]
        suffix = f" ({'extremes' if len(ranked) > 1 else 'two'} of {len(averages.groups):,} levels)"
    return [
        (f"{truncate_middle(a, 30)} less {truncate_middle(b, 30)}{suffix}", averages.differences[a, b])
        for a, b in pairs
    ]


def build_ratio_table(ratios: Sequence[Average | GroupAverages]) -> tuple[str, list[str], list[list[str]], str]:
    """Return the title, headers, rows and column alignment of the table of ratios.

    A categorical predictor with more than `_MAX_LISTED_LEVELS` levels is omitted.
    """
    rows = [
        [format_column_name(average.wrt), *average.format_cells(), unit]
        for ratio in ratios
        if isinstance(ratio, Average) or len(ratio.groups) < _MAX_LISTED_LEVELS
        for unit, average in list_ratios_with_units(ratio)
    ]
    title = interval_header = ""
    if ratios:
        title = ratios[0].title.split(",")[0].replace("ratio", "ratios").replace("Ratio ", "Ratios ")
        interval_header = f"{format_percent(ratios[0].level)} interval"
    return title, ["predictor", "ratio", interval_header, "for"], rows, "lrrl"


def list_ratios_with_units(ratio: Average | GroupAverages) -> list[tuple[str, Average]]:
    """List a predictor's (unit, ratio) pairs, one for each non-reference level, without its name in the unit."""
    if isinstance(ratio, Average):
        name = format_column_name(ratio.wrt)
        return [(ratio.unit.removeprefix(f"{name} ").removesuffix(f" in {name}"), ratio)]
    return [
        (unit.replace("each other level", truncate_middle(level, 30)), average)
        for level, average in ratio.groups.items()
        for unit, _ in list_ratios_with_units(average)
    ]
