"""Inverse probability weights for dropout from a longitudinal study.

Within each arm and time point, a logistic regression on the last observed score gives the
probability that a person who was still in the study stays in it. Dropout is permanent: a visit that
a person misses before returning is treated as missing completely at random.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.special import expit

from beyondmeans.arrays import BoolArray, FloatArray, IntArray, SparseMatrix

# SD of the normal penalty on the slope, per SD of the score. It prevents separation when few
# people drop out.
SLOPE_PRIOR_SD = 2.5
MAX_NEWTON_STEPS = 100
NEWTON_STEP_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class VisitRecords:
    """The observations of a longitudinal study. Each attribute has an index per observation.

    Attributes:
        person: Who was observed.
        time_point: When, numbered in chronological order.
        arm: The combination of the group columns other than time.
        score: The score that was observed.
    """

    person: IntArray
    time_point: IntArray
    arm: IntArray
    score: IntArray


@dataclass(frozen=True, eq=False)
class DropoutWeights:
    """Inverse probability weights, with the derivatives that carry their error into a variance.

    Attributes:
        factor: Multiplier of each observation's weight.
        parameter_influence: Influence of each person on the coefficients of all the regressions,
            in the row of that person's first observation, shape (observation, parameter).
        weight_derivatives: Derivative of each observation's final weight by those coefficients,
            shape (parameter, observation).
    """

    factor: FloatArray
    parameter_influence: SparseMatrix
    weight_derivatives: SparseMatrix


@dataclass(frozen=True, eq=False)
class _RiskSet:
    """The trajectories of one arm that had not ended before a time point.

    Attributes:
        time_point: The time point.
        trajectories: Their indices.
        stays: For each, whether it is observed at this time point or later.
        last_scores: For each, the last score before this time point.
    """

    time_point: int
    trajectories: IntArray
    stays: BoolArray
    last_scores: FloatArray


def compute_dropout_weights(visits: VisitRecords, weight: FloatArray) -> DropoutWeights | None:
    """Estimate the inverse of each observation's probability of being made.

    One person's observations within one arm form a trajectory, the unit of the regressions.

    Args:
        visits: The observations.
        weight: Survey weight of each observation.

    Returns:
        The weights, or None if no one drops out.
    """
    trajectory_keys = visits.person * (visits.arm.max() + 1) + visits.arm
    _, first_rows, trajectory = np.unique(trajectory_keys, return_index=True, return_inverse=True)
    row_count = len(trajectory)
    factor = np.ones(row_count)
    influence_blocks = []
    log_derivative_blocks = []
    for risk_set in _iter_risk_sets(visits, trajectory, visits.arm[first_rows]):
        scores = risk_set.last_scores
        standardized_scores = (scores - scores.mean()) / (scores.std() or 1)
        regressors = np.column_stack([np.ones(len(scores)), standardized_scores])
        risk_set_rows = first_rows[risk_set.trajectories]
        relative_weight = weight[risk_set_rows] / weight[risk_set_rows].mean()
        probability, covariance = _fit_logistic_regression(
            regressors, risk_set.stays, relative_weight
        )

        # The probability of staying applies to a trajectory's observations from here on.
        position = np.full(len(first_rows), -1)
        position[risk_set.trajectories] = np.arange(len(risk_set.trajectories))
        is_later = visits.time_point >= risk_set.time_point
        later_rows = np.flatnonzero((position[trajectory] >= 0) & is_later)
        later_positions = position[trajectory[later_rows]]
        factor[later_rows] /= probability[later_positions]

        influence = (regressors.T * relative_weight * (risk_set.stays - probability)).T @ covariance
        influence_blocks.append(_expand_rows(influence, risk_set_rows, row_count))
        log_derivatives = (regressors.T * (probability - 1)).T[later_positions]
        log_derivative_blocks.append(_expand_rows(log_derivatives, later_rows, row_count))
    if not influence_blocks:
        return None
    derivatives = sparse.hstack(log_derivative_blocks).T @ sparse.diags_array(weight * factor)
    return DropoutWeights(
        factor, SparseMatrix(sparse.hstack(influence_blocks)), SparseMatrix(derivatives)
    )


def _iter_risk_sets(
    visits: VisitRecords, trajectory: IntArray, trajectory_arm: IntArray
) -> Iterator[_RiskSet]:
    """Yield the risk set of each arm and time point at which some, but not all, drop out.

    Args:
        visits: The observations.
        trajectory: Trajectory index of each observation.
        trajectory_arm: Arm index of each trajectory.
    """
    time_point_count = visits.time_point.max() + 1
    visit_counts = np.zeros((len(trajectory_arm), time_point_count))
    score_sums = np.zeros_like(visit_counts)
    np.add.at(visit_counts, (trajectory, visits.time_point), 1)
    np.add.at(score_sums, (trajectory, visits.time_point), visits.score)
    # The latest observed time point up to each time point, or -1 before the first.
    observed_time_points = np.where(visit_counts > 0, np.arange(time_point_count), -1)
    latest_visit = np.maximum.accumulate(observed_time_points, axis=1)
    final_visit = latest_visit[:, -1]

    for arm in np.unique(visits.arm):
        is_in_arm = trajectory_arm == arm
        arm_time_points = np.flatnonzero(visit_counts[is_in_arm].any(axis=0)).tolist()
        for previous, time_point in pairwise(arm_time_points):
            has_started = latest_visit[:, previous] >= 0
            at_risk = np.flatnonzero(is_in_arm & has_started & (final_visit >= previous))
            stays = final_visit[at_risk] >= time_point
            if stays.all() or not stays.any():
                continue
            last_visits = (at_risk, latest_visit[at_risk, previous])
            last_scores = score_sums[last_visits] / visit_counts[last_visits]
            yield _RiskSet(time_point, at_risk, stays, last_scores)


def _fit_logistic_regression(
    regressors: FloatArray, outcome: BoolArray, weight: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Fit an intercept and a penalized slope by damped Newton steps.

    Returns:
        Each row's fitted probability, and the inverse of the penalized information matrix.
    """
    penalty = np.diag([0, SLOPE_PRIOR_SD**-2])
    coefficients = np.zeros(2)
    for _ in range(MAX_NEWTON_STEPS):
        probability = expit(regressors @ coefficients)
        information = (regressors.T * weight * probability * (1 - probability)) @ regressors
        covariance = np.linalg.inv(information + penalty)
        gradient = regressors.T @ (weight * (outcome - probability)) - penalty @ coefficients
        step = covariance @ gradient
        if abs(step).max() < NEWTON_STEP_TOLERANCE:
            break
        coefficients += step / max(1, abs(step).max())
    return probability, covariance


def _expand_rows(values: FloatArray, rows: IntArray, row_count: int) -> SparseMatrix:
    """Return a matrix of shape (row_count, 2) that has `values` in `rows` and zeros elsewhere."""
    coordinates = (np.repeat(rows, 2), np.tile([0, 1], len(rows)))
    return SparseMatrix((values.ravel(), coordinates), shape=(row_count, 2))
