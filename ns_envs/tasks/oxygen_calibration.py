"""Fitting the oxygen simulator to real training stays, and checking it against others."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from ns_envs.errors import InputError
from ns_envs.policy import Policy
from ns_envs.readers.physionet.readings import MEASURES
from ns_envs.readers.physionet.records import ChallengeSet, joined
from ns_envs.rollout import TrueValue, unroll
from ns_envs.tasks.oxygen_cohort import eq19_rewards
from ns_envs.tasks.oxygen_failure import FailureRule
from ns_envs.tasks.oxygen_features import FEATURES, HORIZON, HOUR, N_COURSE, decision_inputs, model_units
from ns_envs.tasks.oxygen_parameters import Parameters
from ns_envs.tasks.oxygen_simulator import SCORE, OxygenSimulator

MIN_STAYS = 200  # about ten for each coefficient of the model of death
# The intercepts are moved in rounds, since each move changes whom the simulated clinicians treat.
ROUNDS = 8
PATIENTS_A_ROUND = 10_000
JITTER = 1e-12  # lets the covariance of a constant feature be factorised


@dataclass(frozen=True)
class Summary:
    """How stays went. In a simulator, mortality and value average each patient's risk."""

    mortality: float
    ventilated_share: float
    switches: float
    value: TrueValue

    @classmethod
    def of(cls, ventilated: np.ndarray, died: np.ndarray, returns: np.ndarray) -> "Summary":
        switches = np.diff(ventilated, axis=1).sum(axis=1).mean()
        return cls(float(died.mean()), float(ventilated.mean()), float(switches), TrueValue.of(returns))


def fit(training: list[ChallengeSet]) -> Parameters:
    """Regressions on the training stays; then intercepts are moved until simulated rates equal theirs."""
    stays = joined(training)
    if len(stays.ids) < MIN_STAYS:
        raise InputError(f"Calibration needs at least {MIN_STAYS} training stays, not {len(stays.ids)}.")
    parameters = _regressions(stays)
    for _ in range(ROUNDS):
        parameters = _with_rates_matched(parameters, stays)
    return parameters


def _regressions(stays: ChallengeSet) -> Parameters:
    values = _complete_values(stays.charted)
    at_admission = values[:, 0, :HOUR]
    this_hour = np.column_stack([values[:, :-1].reshape(-1, len(FEATURES)), np.ones(stays.ventilated.size)])
    next_hour = values[:, 1:, :N_COURSE].reshape(-1, N_COURSE)
    course = np.linalg.lstsq(this_hour, next_hour)[0]
    inputs = decision_inputs(values[:, :-1])
    clinicians = [_logistic_fit(inputs[hours], stays.ventilated[hours]) for hours in _situations(stays.ventilated)]
    rewards = eq19_rewards(stays.days, stays.died)
    return Parameters(
        first_mean=at_admission.mean(axis=0),
        first_noise=_noise(at_admission),
        course=course,
        course_noise=_noise(next_hour - this_hour @ course),
        clinicians=np.column_stack(clinicians),
        death=_logistic_fit(values[:, -1], stays.died),
        usual_exposure=np.zeros(2),
        payoffs=np.array([rewards[~stays.died].mean(), rewards[stays.died].mean()]),
    )


def _with_rates_matched(parameters: Parameters, stays: ChallengeSet) -> Parameters:
    """One round: move each intercept by the gap between the real and the simulated log-odds."""
    treated, failing, risk = _simulate(OxygenSimulator(parameters), None, PATIENTS_A_ROUND, seed=0)
    exposure = np.array([(failing & ~treated).mean(), (treated & ~failing).mean()])
    clinicians = parameters.clinicians.copy()
    clinicians[-1] += logit(_rates(stays.ventilated)) - logit(_rates(treated))
    death = parameters.death.copy()
    death[-1] += logit(stays.died.mean()) - logit(risk.mean())
    return replace(parameters, clinicians=clinicians, death=death, usual_exposure=exposure)


def summarise_real(sets: list[ChallengeSet]) -> Summary:
    """How the real stays went."""
    stays = joined(sets)
    return Summary.of(stays.ventilated, stays.died, eq19_rewards(stays.days, stays.died))


def summarise_policies(simulator: OxygenSimulator, n_patients: int = 20_000) -> dict[str, Summary]:
    """The clinicians and three fixed policies, on the same patients, who took no part in `fit`."""
    policies = {
        "clinicians": None,
        "never ventilate": FailureRule(threshold=np.inf),
        "always ventilate": FailureRule(threshold=-np.inf),
        "ventilate in failure": FailureRule(),
    }
    survival, death = simulator.parameters.payoffs
    summaries = {}
    for name, policy in policies.items():
        treated, _, risk = _simulate(simulator, policy, n_patients, seed=1)
        summaries[name] = Summary.of(treated, risk, survival + risk * (death - survival))
    return summaries


def _complete_values(charted: np.ndarray) -> np.ndarray:
    """`[stays, 49, features]` in model units, without gaps.

    A first reading stands for the hours before it too: a jump from the mean is no change in health.
    """
    obs = charted[..., [MEASURES.index(name) for name in FEATURES[:HOUR]]]
    pressure = obs[..., FEATURES.index("MAP")]
    np.copyto(pressure, charted[..., MEASURES.index("NIMAP")], where=np.isnan(pressure))
    for hour in reversed(range(HORIZON)):
        np.copyto(obs[:, hour], obs[:, hour + 1], where=np.isnan(obs[:, hour]))
    for column in np.flatnonzero(np.isnan(obs[:, 0]).all(axis=0)):
        raise InputError(f"Calibration needs {FEATURES[column]}, which no training stay has.")
    hours = np.broadcast_to(np.arange(HORIZON + 1.0)[:, None], (len(obs), HORIZON + 1, 1))
    values = model_units(np.concatenate([obs, hours], axis=2))
    return np.where(np.isnan(values), np.nanmean(values, axis=0), values)


def _noise(rows: np.ndarray) -> np.ndarray:
    """The matrix that gives standard normal rows the covariance of `rows`."""
    return np.linalg.cholesky(np.cov(rows.T) + JITTER * np.eye(rows.shape[1])).T


def _logistic_fit(inputs: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Slopes in the inputs' own units, then the intercept."""
    if outcome.all() or not outcome.any():
        raise InputError("Calibration needs deaths and survivors, and ventilation that starts and stops.")
    mean = inputs.mean(axis=0)
    spread = inputs.std(axis=0)
    spread[spread == 0] = 1
    model = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit((inputs - mean) / spread, outcome)
    slopes = model.coef_[0] / spread
    return np.append(slopes, model.intercept_[0] - slopes @ mean)


def _situations(ventilated: np.ndarray) -> list[np.ndarray]:
    """Masks of the first hours, the hours after one off, and the hours after one on."""
    previous = np.column_stack([np.full(len(ventilated), -1), ventilated[:, :-1]])
    return [previous == action for action in (-1, 0, 1)]


def _rates(ventilated: np.ndarray) -> np.ndarray:
    """The share of ventilated hours in each of the three situations."""
    return np.array([ventilated[rows].mean() for rows in _situations(ventilated)])


def _simulate(
    simulator: OxygenSimulator, policy: Policy | None, n_patients: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ventilated hours, the hours in failure, and each patient's risk of death."""
    rng = np.random.default_rng([seed, 2])  # another stream than those of cohorts and true values
    treated, failing = [], []
    for step in unroll(simulator, policy, simulator.start(rng, n_patients), rng):
        treated.append(step.action == 1)
        failing.append(step.state[:, SCORE] > 0)
    return np.column_stack(treated), np.column_stack(failing), simulator.death_risk(step.next_state)
