"""Run the parts of a benchmark from the command line, and print their results as Markdown tables."""

import argparse

import numpy as np


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def print_table(title, headers, rows):
    """Print a Markdown table, with floats to three significant digits."""
    print(f"\n{title}\n")
    for row in [headers, ["---"] * len(headers), *rows]:
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print("| " + " | ".join(cells) + " |", flush=True)


def run_parts(parts):
    """Run the parts named on the command line, or all of them. `parts` maps each name to its function."""
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--runs", type=int, help="samples for each cell")
    args = parser.parse_args()
    options = {"run_count": args.runs} if args.runs else {}
    for name in args.parts or parts:
        parts[name](**options)
