"""Conditional log likelihoods, from which an intercept for each level cancels.

Level k has the rows `level_edges[k]` to `level_edges[k + 1]`.
"""

import numpy as np

from slopewise.compiled import compiled

# The recursion is quadratic in a level's trial count. Larger levels are skipped, which only loses efficiency.
MAX_TRIALS = 200


@compiled
def compute_conditional_logit_log_likelihood(
    log_odds: np.ndarray, successes: np.ndarray, trials: np.ndarray, level_edges: np.ndarray
) -> float:
    """Compute the log probability of `successes`, conditional on their total in each level."""
    log_likelihood = 0.0
    # Element k is the probability of k successes in the level's trials so far.
    count_probabilities = np.empty(MAX_TRIALS + 1)
    for level in range(len(level_edges) - 1):
        success_count = trial_count = 0
        log_odds_sum = 0.0
        for row in range(level_edges[level], level_edges[level + 1]):
            success_count += successes[row]
            trial_count += trials[row]
            log_odds_sum += log_odds[row] * trials[row]
        if not 0 < success_count < trial_count <= MAX_TRIALS:
            continue
        # Centering the log-odds on the level's observed log-odds prevents underflow.
        center = log_odds_sum / trial_count - np.log(success_count / (trial_count - success_count))
        count_probabilities[:] = 0.0
        count_probabilities[0] = 1.0
        for row in range(level_edges[level], level_edges[level + 1]):
            p_success = 1 / (1 + np.exp(center - log_odds[row]))
            p_failure = 1 / (1 + np.exp(log_odds[row] - center))
            log_likelihood += successes[row] * np.log(p_success) + (trials[row] - successes[row]) * np.log(p_failure)
            for _ in range(trials[row]):
                for k in range(success_count, 0, -1):
                    count_probabilities[k] = count_probabilities[k] * p_failure + count_probabilities[k - 1] * p_success
                count_probabilities[0] *= p_failure
        log_likelihood -= np.log(count_probabilities[success_count] + 1e-300)
    return log_likelihood


@compiled
def compute_stratified_cox_log_likelihood(
    eta: np.ndarray, time: np.ndarray, event: np.ndarray, level_edges: np.ndarray
) -> float:
    """Compute Efron's log partial likelihood, stratified by level. A level's rows are in descending `time`."""
    log_likelihood = 0.0
    for level in range(len(level_edges) - 1):
        risk_set_sum = tied_risk_sum = 0.0
        tied_count = 0
        for row in range(level_edges[level], level_edges[level + 1]):
            log_risk = eta[row] - eta[level_edges[level]]
            risk_set_sum += np.exp(log_risk)
            if event[row]:
                log_likelihood += log_risk
                tied_risk_sum += np.exp(log_risk)
                tied_count += 1
            if row + 1 == level_edges[level + 1] or time[row + 1] < time[row]:
                for k in range(tied_count):
                    log_likelihood -= np.log(risk_set_sum - tied_risk_sum * k / tied_count)
                tied_risk_sum = 0.0
                tied_count = 0
    return log_likelihood
