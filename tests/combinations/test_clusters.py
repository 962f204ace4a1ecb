"""Clustered errors where few clusters identify an estimate, or some clusters are uninformative."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import slopewise as sw
from slopewise.covariance.cluster_leverage import MIN_LEVERAGE, compute_cluster_score_covariance


def fit_difference_in_differences(seed, treated_count, effect=0.0):
    rng = np.random.default_rng(seed)
    state, year = np.divmod(np.arange(480), 12)
    frame = pd.DataFrame({"treated": (state < treated_count) * (year >= 6) * 1.0, "state": state, "year": year})
    y = effect * frame.treated + rng.normal(size=(40, 12)).cumsum(axis=1).ravel() / 2 + rng.normal(size=480)
    return sw.SplineANOVA(terms={"state": "fixed", "year": "fixed"}).fit(frame, y, clusters=state)


@pytest.mark.parametrize("treated_count", [1, 3])
def test_size_is_controlled_with_few_treated_clusters(treated_count):
    models = [fit_difference_in_differences(seed, treated_count) for seed in range(60)]
    assert np.mean([model.average_slope("treated").p_value < 0.05 for model in models]) <= 0.1


def test_large_effect_in_one_cluster_is_significant_before_and_after_loading(tmp_path):
    model = fit_difference_in_differences(0, 1, effect=30.0)
    sw.save(model, tmp_path / "model.sw")
    contrast = model.contrast("treated")
    assert 0 < contrast.lower < 30 < contrast.upper
    assert sw.load(tmp_path / "model.sw").contrast("treated").lower == approx(contrast.lower)


def test_singleton_fixed_effects_do_not_change_the_slope():
    rng = np.random.default_rng(1)
    state = np.r_[np.arange(60) // 12, 5 + np.arange(26)]
    frame = pd.DataFrame({"x": rng.normal(size=86), "state": state})
    y = 0.3 * frame.x + rng.normal(size=86)
    model = sw.SplineANOVA(terms={"state": "fixed", "x": "linear"})
    full, subset = (
        model.fit(frame[:row_count], y[:row_count], clusters=state[:row_count]).average_slope("x")
        for row_count in (86, 60)
    )
    assert [full.estimate, full.se, full.p_value] == approx([subset.estimate, subset.se, subset.p_value], rel=1e-5)


@pytest.mark.parametrize("clustered", [False, True])
def test_all_zero_count_groups_do_not_change_the_se_or_dispersion(clustered):
    rng = np.random.default_rng(0)
    group = np.arange(1000) // 10
    frame = pd.DataFrame({"x": rng.normal(size=1000), "group": group})
    y = rng.poisson(np.exp(1 + 0.3 * frame.x)) * (group < 40)
    full, subset = (
        sw.SplineANOVA(family="poisson", terms={"group": "fixed", "x": "linear"}).fit(
            frame[:row_count], y[:row_count], clusters=group[:row_count] if clustered else None
        )
        for row_count in (1000, 400)
    )
    assert full.average_slope("x", scale="link").se == approx(subset.average_slope("x", scale="link").se, rel=0.01)
    assert str(full).splitlines()[-1] == str(subset).splitlines()[-1]  # the dispersion


def test_scores_and_degrees_of_freedom_match_the_dense_cr2_formulas():
    rng = np.random.default_rng(0)
    starts = np.array([0, 8, 18, 30, 45])
    design = rng.normal(size=(60, 1))
    residuals = rng.normal(size=60)
    design /= np.linalg.norm(design)
    annihilator = np.eye(60) - design @ design.T
    clusters = np.split(np.arange(60), starts[1:])
    adjusted_design = np.zeros((60, 5))
    for cluster_index, rows in enumerate(clusters):
        block_eigenvalues, block_eigenvectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        adjusted_design[rows, cluster_index] = (
            block_eigenvectors / np.sqrt(block_eigenvalues) @ block_eigenvectors.T @ design[rows, 0]
        )
    scores = np.add.reduceat(design * residuals[:, None], starts)
    score_covariance = compute_cluster_score_covariance(design, starts, scores, scores, 1.0, MIN_LEVERAGE)
    assert score_covariance.matrix[0, 0] == approx(np.sum((residuals @ adjusted_design) ** 2))
    eigenvalues = np.linalg.eigvalsh(adjusted_design.T @ annihilator @ adjusted_design)
    expected_dof = eigenvalues.sum() ** 2 / np.sum(eigenvalues**2)
    leverage = score_covariance.build_cluster_leverage(np.eye(1))
    assert leverage.compute_bell_mccaffrey_dof(np.eye(1))[0] == approx(expected_dof)
