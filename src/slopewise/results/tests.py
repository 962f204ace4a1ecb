"""The results of hypothesis tests on derivatives."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
lazy import pandas as pd

from slopewise.results.text import (
    ColumnNames,
    Printable,
    format_column_name,
    format_p_clause,
    format_p_value,
    format_percent,
    format_text_table,
    join_words,
)
lazy from slopewise.results.frames import ResultFrame


def classify_hypothesis(wrt: tuple[Hashable, ...]) -> str:
    """Return what a test of a zero derivative in `wrt` detects: an "effect", "nonlinearity" or "interaction"."""
    if len(wrt) == 1:
        return "effect"
    return "nonlinearity" if len(set(wrt)) == 1 else "interaction"


def describe_null_hypothesis(wrt: tuple[Hashable, ...], response: str, scale: str) -> str:
    """State the null hypothesis that the derivative of `response` in `wrt` is zero everywhere.

    `scale` names the link, on whose scale linearity and additivity are defined. It is empty for the identity link.
    """
    names = [format_column_name(name) for name in dict.fromkeys(wrt)]
    on_scale = f" on the {scale} scale" if scale else ""
    if len(wrt) == 1:
        return f"{response} does not depend on {names[0]}, given the other predictors"
    if len(names) == 1:
        shape = "a straight line" if len(wrt) == 2 else f"a polynomial of degree {len(wrt) - 1} at most"
        return f"the effect of {names[0]} is {shape}{on_scale}"
    if len(names) == len(wrt):
        return f"{join_words(names)} {'do not interact' if len(wrt) == 2 else 'have no joint interaction'}{on_scale}"
    return f"the derivative in {join_words(map(format_column_name, wrt))} is zero everywhere{on_scale}"


def describe_shape_violation(test: Test, shape: str) -> str:
    """Return a warning if `test` rejects the constraint `shape` at the 5% level, and otherwise an empty string."""
    if test.p_value < 0.05:
        return f"The data contradict its being {shape} ({format_p_clause(test.p_value)}): try it smooth."
    return ""


@dataclass(frozen=True, repr=False, eq=False)
class Test(Printable):
    """A test of one hypothesis on a derivative.

    Attributes
    ----------
    wrt : tuple
        The predictors that the derivative is taken with respect to.
    null : str
        The null hypothesis, in words.
    p_value : float
        The p-value.
    statistic : float
        The test statistic. For the score test, it is in standard deviations above its mean under the null.
    method : str
        The name of the test.
    kind : str
        "effect", "nonlinearity" or "interaction".
    """

    __test__: ClassVar[bool] = False

    wrt: tuple[Hashable, ...]
    null: str
    p_value: float
    statistic: float
    method: str

    @property
    def kind(self) -> str:
        return classify_hypothesis(self.wrt)

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            One row, with the columns wrt, kind, null, statistic, p_value and method.
        """
        fields = {name: getattr(self, name) for name in ("kind", "null", "statistic", "p_value", "method")}
        return ResultFrame([{"wrt": ColumnNames(self.wrt), **fields}])

    def __str__(self) -> str:
        outcome = f"{self.method.capitalize()} test: statistic {self.statistic:.3g}, {format_p_clause(self.p_value)}"
        return f"Null: {self.null}.\n{outcome}"


@dataclass(frozen=True)
class TestRow:
    """One hypothesis of a `Tests`, which documents the fields."""

    __test__: ClassVar[bool] = False

    wrt: tuple[Hashable, ...]
    kind: str
    p_value: float
    q_value: float
    selected: bool

    @property
    def question(self) -> str:
        """The alternative hypothesis as a question, for the printed table."""
        names = [format_column_name(name) for name in self.wrt]
        questions = {"effect": "Does {0} matter?", "nonlinearity": "Is the effect of {0} curved?"}
        return questions.get(self.kind, "Do {0} and {1} interact?").format(*names)


@dataclass(frozen=True, repr=False)
class Tests(Printable):
    """A table of tests with false discovery rate control. Iterating over it gives its rows.

    Attributes
    ----------
    rows : tuple
        A row for each hypothesis, with the fields wrt, kind, p_value, q_value and selected.
    fdr : float
        The target false discovery rate.
    screened_out : int
        The number of further pairs that the screen excluded from individual testing. The q-values count them.
    wrt : list of tuple
        The predictors of each hypothesis.
    kind : ndarray of str
        "effect", "nonlinearity" or "interaction", for each hypothesis.
    p_value, q_value : ndarray
        The p-values, unadjusted and adjusted for the false discovery rate.
    selected : ndarray of bool
        Whether each null hypothesis is rejected at `fdr`.
    """

    __test__: ClassVar[bool] = False

    rows: tuple[TestRow, ...]
    fdr: float
    screened_out: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[TestRow]:
        return iter(self.rows)

    def __getitem__(self, key: int | str) -> Any:
        return getattr(self, key) if isinstance(key, str) else self.rows[key]

    wrt = property(lambda self: [row.wrt for row in self.rows])
    kind = property(lambda self: np.array([row.kind for row in self.rows]))
    p_value = property(lambda self: np.array([row.p_value for row in self.rows]))
    q_value = property(lambda self: np.array([row.q_value for row in self.rows]))
    selected = property(lambda self: np.array([row.selected for row in self.rows], dtype=bool))

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each hypothesis.
        """
        fields = {name: self[name] for name in ("kind", "p_value", "q_value", "selected")}
        return ResultFrame({"wrt": list(map(ColumnNames, self.wrt)), **fields})

    def format_rows(self, selected_only: bool = False) -> list[list[str]]:
        """Format the question, p-value, q-value and decision of each test as table rows."""
        return [self.format_row(row) for row in self.rows if row.selected or not selected_only]

    def format_row(self, row: TestRow) -> list[str]:
        """Format one row's question, p-value, q-value and decision.

        A q-value below the p-value is inherited from a test of the predictor's curvature or of an interaction. It is
        printed only in that test's row, and a positive decision names that test.
        """
        is_inherited = row.q_value < row.p_value
        answer = "yes" if row.selected else "no evidence"
        if row.selected and is_inherited:
            (name,) = row.wrt
            candidates = (other for other in self.rows if other.kind != "effect" and name in other.wrt)
            source = min(candidates, key=lambda other: other.q_value)
            partners = [format_column_name(other) for other in source.wrt if other != name]
            answer = f"yes, as it interacts with {join_words(partners)}" if partners else "yes, as it is curved"
        return [row.question, format_p_value(row.p_value), "" if is_inherited else format_p_value(row.q_value), answer]

    @property
    def title(self) -> str:
        return f"Tests, with the false discovery rate held to {format_percent(self.fdr)}"

    def format_footnote(self, selected_only: bool) -> str:
        """State how many tests the table omits: the screened-out pairs and, if `selected_only`, the unselected."""
        sentences = []
        omitted_count = int(np.count_nonzero(~self.selected)) if selected_only else 0
        if omitted_count:
            noun = "more tests" if omitted_count < len(self.rows) else "tests"
            sentences.append(f"{omitted_count:,} {noun} found no clear evidence.")
        if self.screened_out:
            sentences.append(f"{self.screened_out:,} more pairs were screened out.")
        return " ".join(sentences)

    def format_table(self, selected_only: bool = False) -> str:
        """Format the title, table and footnote as text."""
        rows = self.format_rows(selected_only)
        table = [format_text_table(["question", "p", "q", "answer"], rows, "lrrl")] if rows else []
        return "\n".join([self.title, *table, self.format_footnote(selected_only)]).rstrip()

    def __str__(self) -> str:
        return self.format_table()
