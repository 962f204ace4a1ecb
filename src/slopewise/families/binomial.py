"""The binomial family: a binary response, a proportion, or successes out of the trials given as the exposure."""

from dataclasses import replace
from functools import partial

import numpy as np
lazy from scipy.special import betaln, rel_entr

from slopewise.data.rows import Chunk, ChunkedRows
from slopewise.families.conditional import compute_conditional_logit_log_likelihood
from slopewise.families.family import Family
from slopewise.families.links import Logit
from slopewise.families.response import Response


class Binomial(Family):
    name = "binomial"
    link_names = ("logit", "probit", "cloglog", "log", "identity")
    mean_bounds = (0.0, 1.0)
    exposure_suffix = "per trial"
    response_resolution = 1.0
    parameter_count = 0

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)

    def compute_averaging_weights(self, chunk: Chunk) -> np.ndarray:
        return chunk.weights if chunk.exposure is None else chunk.weights * chunk.exposure

    def count_trials(self, rows: ChunkedRows) -> float:
        return rows.map_reduce(lambda chunk: 0.0 if chunk.exposure is None else chunk.exposure.sum())

    def compute_trial_pearson_squares(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return y * (1 - mean) / mean + (1 - y) * mean / (1 - mean)

    @property
    def has_incidental_bias(self) -> bool:
        """False for the log and identity links, which have little or none, and for proportions of unknown trials."""
        return self.link.name not in ("log", "identity") and self.integer_response

    def compute_conditional_log_likelihood(self, eta: np.ndarray, chunk: Chunk, level_edges: np.ndarray) -> float:
        successes = chunk.y.astype(np.intp)
        trials = np.ceil(np.broadcast_to(chunk.exposures, len(chunk))).astype(np.intp)
        log_odds = Logit()(self.link.compute_mean(eta))
        return compute_conditional_logit_log_likelihood(log_odds, successes, trials, level_edges)

    def validate_response(self, response: Response) -> Response:
        if response.profile.has_binary_response and response.profile.sample.exposure is None:
            response.check_not_constant()
            return _encode_classes(response)
        response.check_counts()
        response.check_no_invalid_rows(
            lambda chunk: chunk.rate > 1,
            "but a binomial response has two values, or is a proportion, or counts successes out of the number of "
            "trials given as the exposure.",
        )
        return response

    def compute_deviance(self, mean: np.ndarray, chunk: Chunk) -> np.ndarray:
        return 2 * chunk.exposures * (rel_entr(chunk.rate, mean) + rel_entr(1 - chunk.rate, 1 - mean))

    def compute_log_density(self, mean: np.ndarray, chunk: Chunk, dispersion: float) -> np.ndarray:
        y = chunk.y
        failures = chunk.exposures - y
        return y * np.log(mean) + failures * np.log1p(-mean) - betaln(y + 1, failures + 1) - np.log1p(chunk.exposures)


def _encode_classes(response: Response) -> Response:
    """Return a two-valued `response` with its larger value encoded as 1 and its smaller as 0."""
    profile = response.profile
    minimum, maximum = profile.minimum[-1], profile.maximum[-1]
    event_total = (profile.response_total - minimum * profile.total_weight) / (maximum - minimum)
    encode_chunk = partial(_encode_binary_response, maximum)
    classes = response.column.decode(np.array([minimum, maximum])).tolist()
    have_same_type = len(set(map(type, classes))) == 1
    return replace(
        response,
        profile=replace(profile, response_total=event_total, sample=encode_chunk(profile.sample)),
        rows=response.rows.add_transform(encode_chunk).materialize_transforms(),
        event=classes[1],
        classes=tuple(sorted(classes, key=None if have_same_type else str)),
    )


def _encode_binary_response(event_value: float, chunk: Chunk) -> Chunk:
    return replace(chunk, y=(chunk.y == event_value).astype(float))


FAMILY = Binomial(Logit())
