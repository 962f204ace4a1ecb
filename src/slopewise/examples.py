"""The example tables."""

from pathlib import Path

lazy import pandas as pd

from slopewise.errors import InputError, format_quoted_list

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel installs the tables inside the package. A clone has them in the repository's root.
_EXAMPLE_DIRECTORY = _PACKAGE_DIRECTORY / "example_data"
if not _EXAMPLE_DIRECTORY.is_dir():
    _EXAMPLE_DIRECTORY = _PACKAGE_DIRECTORY.parent.parent / "examples"


def example(name: str) -> pd.DataFrame:
    """Load an example table.

    Parameters
    ----------
    name : str
        The table's name, such as "airquality". The error for an unknown name lists them all.

    Returns
    -------
    pandas.DataFrame
        The table, with NaN for missing values.
    """
    paths = {path.stem: path for path in sorted(_EXAMPLE_DIRECTORY.glob("*.csv"))}
    if not isinstance(name, str) or name not in paths:
        raise InputError(
            f"There is no example {name!r}. Choose from {format_quoted_list(paths, max_items=len(paths))}."
        )
    # By default pandas would parse a label such as "None" as a missing value.
    return pd.read_csv(paths[name], keep_default_na=False, na_values=["", "NA"])
