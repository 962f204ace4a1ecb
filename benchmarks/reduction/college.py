"""The paper's analysis of the college data: the dimension, the directions, and its Figures 7 and 8."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import slopewise as sw
from benchmarks.reduction.shared import SOURCE_DIRECTORY, print_frame, save_figure
from slopewise.reduction.aggregate import NeighborhoodAggregator
from slopewise.reduction.local import LOCAL_KIR
from slopewise.reduction.subspaces import standardize_columns

# The two directions printed in the paper, one in each row.
PAPER_DIRECTIONS = pd.DataFrame(
    {
        "F.Undergrad": (0.9834, -0.1625),
        "P.Undergrad": (-0.0757, -0.4000),
        "Outstate": (0.0991, 0.2775),
        "Room.Board": (-0.0391, -0.0683),
        "Books": (0.0280, 0.2017),
        "Personal": (-0.0025, 0.1113),
        "Terminal": (0.0146, 0.2455),
        "S.F.Ratio": (0.0984, 0.7462),
        "perc.alumni": (0.0396, 0.1019),
        "Expend": (-0.0339, -0.0712),
        "Grad.Rate": (0.0489, 0.2154),
    }
)


def load_private_colleges():
    """Return the predictors and the log applications of the private colleges with under 10,000 full-time students."""
    colleges = pd.read_csv(SOURCE_DIRECTORY.parents[1] / "examples" / "college.csv")
    colleges = colleges[(colleges.Private == "Yes") & (colleges["F.Undergrad"] < 10_000)]
    return colleges[PAPER_DIRECTIONS.columns], np.log(colleges.Apps).rename("log(Apps)")


def format_paper_correlations(directions):
    """Format the vector correlation of the first row of `directions`, and of both rows, with the paper's."""
    paper_directions = PAPER_DIRECTIONS.to_numpy()
    first = sw.vector_correlation(directions[:1], paper_directions[:1])
    both = sw.vector_correlation(directions, paper_directions)
    return f"first {first:.3f}, both {both:.3f}"


def report_directions(x, y):
    table = {f"paper {index + 1}": PAPER_DIRECTIONS.iloc[index] for index in range(2)}
    eigenvalues, eigenvectors = np.linalg.eigh(x.corr())
    # From loadings on the standardized predictors to each scale on which the paper may have printed them.
    transforms = {
        "standardised": np.eye(len(eigenvalues)),
        "whitened": eigenvectors * np.sqrt(eigenvalues) @ eigenvectors.T,
    }
    for reducer_class in (sw.AKIRE, sw.CentralSubspace):
        print(f"\n{reducer_class().fit(x, y)}")
        loadings = reducer_class(2).fit(x, y).loadings(standardized=True).estimate
        for index, direction in enumerate(loadings):
            table[f"{reducer_class.__name__} {index + 1}"] = direction / np.linalg.norm(direction)
        for scale, transform in transforms.items():
            print(f"q with the printed directions, read as {scale}: {format_paper_correlations(loadings @ transform)}")

    # The printed directions are orthonormal, as they would be if the predictors had not been whitened.
    order = np.argsort(y.to_numpy(), kind="stable")
    standardized = standardize_columns(x.to_numpy(float))[order]
    responses = y.to_numpy()[None, order]
    for neighbor_count in (22, 33, 44):
        aggregator = NeighborhoodAggregator(LOCAL_KIR, neighbor_count, krylov_order=0, adaptive=True, keep_fraction=1)
        basis = aggregator.estimate_basis(standardized, responses, 2)
        print(f"AKIRE without whitening, {neighbor_count} neighbours: {format_paper_correlations(basis.T)}")
    print_frame("Directions of unit length, for the standardised predictors", pd.DataFrame(table), 3)


def save_summary_plots(x, y):
    """Plot the response against each of AKIRE's two scores, and against both in three dimensions."""
    reducer = sw.AKIRE(2).fit(x, y)
    figure = Figure((13, 4.2), layout="constrained")
    for direction in (1, 2):
        reducer.plot(figure.add_subplot(1, 3, direction), direction)
    ax = reducer.plot(figure.add_subplot(1, 3, 3, projection="3d"))
    ax.set_box_aspect(None, zoom=0.88)
    save_figure(figure, "akire-college.png")


def main():
    x, y = load_private_colleges()
    report_directions(x, y)
    save_summary_plots(x, y)


if __name__ == "__main__":
    main()
