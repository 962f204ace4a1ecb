"""Each family's gradient and Hessian, against finite differences of its deviance or log likelihood."""

from dataclasses import replace

import numpy as np
import pytest

import slopewise as sw
from slopewise.data.rows import Chunk
from slopewise.families import FAMILIES, configure_family, get_family
from slopewise.families.derivatives import LikelihoodDerivatives

STEP = 1e-6
ROW_COUNT = 12
MEAN_FAMILY_LINKS = [
    (name, link) for name in FAMILIES if get_family(name).models_mean for link in get_family(name).link_names
]


def make_chunk(y, **fields):
    return Chunk(np.zeros((len(y), 1)), y, np.arange(len(y)), **fields)


@pytest.mark.parametrize(("name", "link"), MEAN_FAMILY_LINKS)
def test_gradient_and_information_match_the_deviance(name, link):
    family = replace(configure_family(get_family(name), link, None), response_mean=0.5)
    mean, y = np.random.default_rng(0).uniform(0.3, 0.7, (2, ROW_COUNT))
    eta = family.link(mean)[None]

    def compute_log_likelihood(eta):
        return -family.compute_deviance(family.link.compute_mean(eta), make_chunk(y)) / 2 / family.weight_normalizer

    def compute_gradient_at_mean(eta):
        return family.compute_derivatives(eta, mean, make_chunk(mean)).gradient

    gradient, negative_hessian = family.compute_derivatives(eta, y, make_chunk(y))
    assert gradient.shape == (family.linear_predictor_count, ROW_COUNT)
    expected_gradient = (compute_log_likelihood(eta + STEP) - compute_log_likelihood(eta - STEP)) / (2 * STEP)
    assert gradient == pytest.approx(expected_gradient, abs=1e-7)
    information = (compute_gradient_at_mean(eta - STEP) - compute_gradient_at_mean(eta + STEP)) / (2 * STEP)
    assert negative_hessian == pytest.approx(information[None], rel=1e-6)


def test_cox_gradient_matches_the_partial_likelihood():
    rng = np.random.default_rng(0)
    family, eta = get_family("cox"), rng.normal(size=(1, ROW_COUNT))
    chunk = make_chunk(rng.integers(1, 7, ROW_COUNT) * 1.0, event=(rng.random(ROW_COUNT) < 0.7) * 1.0)

    def compute_log_likelihood(eta):
        return family.compute_log_density(np.exp(eta[0]), chunk, 1.0).sum()

    expected = [compute_log_likelihood(eta + step) - compute_log_likelihood(eta - step) for step in STEP * np.eye(12)]
    gradient = family.compute_derivatives(eta, chunk.y, chunk).gradient
    assert gradient[0] == pytest.approx(np.array(expected) / (2 * STEP), abs=1e-7)


@pytest.mark.parametrize("predictor_count", [1, 3])
def test_newton_step_solves_each_row_for_any_number_of_linear_predictors(predictor_count):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(predictor_count, 5, ROW_COUNT))
    negative_hessian = np.einsum("kan,lan->kln", factors, factors)
    gradient = rng.normal(size=(predictor_count, ROW_COUNT))
    step = LikelihoodDerivatives(gradient, negative_hessian).compute_newton_step()
    assert np.einsum("kln,ln->kn", negative_hessian, step) == pytest.approx(gradient)


def test_cox_event_that_is_true_in_every_row_equals_ones():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    time = rng.exponential(np.exp(-x[:, 0]))
    model = sw.SplineANOVA(family="cox").fit(x, time, event=np.ones(200, bool))
    expected = sw.SplineANOVA(family="cox").fit(x, time, event=np.ones(200))
    assert model.predict(x) == pytest.approx(expected.predict(x))
    assert model.score(x, time, event=np.ones(200, bool)) == expected.score(x, time, event=np.ones(200)) > 0.6
