"""`evaluate`: one policy, one held-out cohort, every estimator."""

import numpy as np

from ns_agents.fitted import FittedPolicy, NamedAgent
from ns_agents.ope import behaviour as behaviour_models
from ns_agents.ope import fqe, weighted
from ns_agents.ope.boosting import boosted
from ns_agents.ope.estimate import Estimate
from ns_agents.ope.estimators import ESTIMATORS, Evidence
from ns_agents.ope.evaluation import Diagnostics, Evaluation, choose_headline
from ns_agents.ope.model_based import ModelEstimator
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError
from ns_envs.models.fitted import FittedModel
from ns_envs.policy import Policy, logged_probs

FOLDS = 5


def clinicians_return(cohort: Cohort) -> Estimate:
    stays = weighted.Stays(cohort.lengths, cohort.rewards, np.ones(cohort.n_steps), patients=cohort.patient_codes)
    return weighted.bootstrap(weighted.wis, stays)


class Evaluator:
    """Fits the models of a cohort once, for any number of policies. It sees no other stays.

    `behaviour` is "recorded", "logistic", "kmeans" or "recurrent". The default is the first that applies.
    """

    def __init__(self, cohort: Cohort, *, behaviour: str | None = None, seed: int = 0) -> None:
        if not isinstance(cohort, Cohort):
            raise InputError(f"Evaluation takes a Cohort, such as task.test, not a {type(cohort).__name__}.")
        n_folds = min(FOLDS, cohort.patient_codes.max() + 1)
        if n_folds < 2:
            raise InputError(f"{cohort.source}: an evaluation needs at least two patients.")
        self.cohort, self.seed, self.model = cohort, seed, FittedModel(cohort)
        self._folds = cohort.folds(n_folds, seed=seed)[cohort.stay_of_row]
        behaviour = behaviour or ("logistic" if cohort.propensity is None else "recorded")
        self.propensities, self.behaviour = behaviour_models.propensities(behaviour, self.model, self._folds)
        self._prognoses = [self.model.forecast(np.flatnonzero(self._folds != fold)) for fold in range(n_folds)]
        if behaviour != "recorded":
            missed = boosted(self.model, self._folds, [cohort.returns_to_go() - linear for linear in self._prognoses])
            self._prognoses = list(np.add(self._prognoses, missed))
        self._others: dict[str, np.ndarray] = {}
        self._in_model = ModelEstimator(self.model, self._folds)
        self.clinicians = clinicians_return(cohort)

    def _stays(self, ratios: np.ndarray, q: np.ndarray | None = None, v: np.ndarray | None = None) -> weighted.Stays:
        return weighted.Stays(self.cohort.lengths, self.cohort.rewards, ratios, q, v, self.cohort.patient_codes)

    def evidence(self, policy: Policy, *, allow_overlap: bool = False) -> Evidence:
        cohort = self.cohort
        if isinstance(policy, NamedAgent) or not hasattr(policy, "step"):
            raise InputError("Evaluation takes a policy, which is what an agent's fit returns.")
        if isinstance(policy, FittedPolicy):
            _check_match(policy, cohort, allow_overlap)
        probs = logged_probs(policy, cohort)
        fitted = fqe.cross_fit(self.model, probs, self._folds, self._prognoses)
        ratios = probs[np.arange(cohort.n_steps), cohort.actions] / self.propensities
        stays = self._stays(ratios, fitted.q, fitted.v)
        return Evidence(
            policy, cohort, probs, stays, fitted, self._in_model(policy, probs, stays, self.seed), self.seed
        )

    def paper_wis(self, evidence: Evidence, behaviour: str) -> Estimate:
        """`wis_paper` under another behaviour model, such as one of the paper's own."""
        if behaviour not in self._others:
            self._others[behaviour] = behaviour_models.propensities(behaviour, self.model, self._folds)[0]
        stays = self._stays(
            evidence.probs[np.arange(self.cohort.n_steps), self.cohort.actions] / self._others[behaviour]
        )
        return weighted.bootstrap(weighted.wis_paper, stays, seed=self.seed)

    def judge(self, evidence: Evidence, comparisons: int = 1) -> Evaluation:
        if comparisons < 1:
            raise InputError(f"comparisons must be at least 1, not {comparisons}.")
        stays = evidence.stays
        estimates = {name: estimator(evidence) for name, estimator in ESTIMATORS.items()}
        diagnostics = Diagnostics(
            ess=stays.ess,
            largest_weight=float(stays.shares.max()),
            mean_weight=stays.mean_weight,
            unsupported=evidence.model.unsupported,
            agreement=float((stays.ratios * self.propensities).mean()),
            switches=evidence.model.switches,
            exact_states=self.model.states.exact,
        )
        recorded = self.behaviour.model == "recorded"
        basis, headline = choose_headline(evidence.model, estimates["wdr"], stays, diagnostics, recorded)
        return Evaluation(
            headline,
            basis,
            estimates,
            self.clinicians,
            diagnostics,
            self.behaviour,
            self.cohort.origin,
            comparisons,
        )

    def __call__(self, policy: Policy, *, comparisons: int = 1, allow_overlap: bool = False) -> Evaluation:
        return self.judge(self.evidence(policy, allow_overlap=allow_overlap), comparisons)


def _check_match(policy: FittedPolicy, cohort: Cohort, allow_overlap: bool) -> None:
    cohort.read_as(policy.schema)  # refuses other dose edges, units or masks; its result is what the policy can read
    for kind in ("features", "actions"):
        expected, found = getattr(policy.schema, kind), getattr(cohort.schema, kind)
        if expected != found:
            odd = sorted(set(expected) ^ set(found))
            cause = f"only one has {', '.join(map(repr, odd[:5]))}" if odd else "they are in another order"
            raise InputError(f"The policy and {cohort.source} differ in their {kind}: {cause}.")
    if not allow_overlap:
        policy.refuse_training_patients(cohort)


def evaluate(
    policy: Policy,
    cohort: Cohort,
    *,
    behaviour: str | None = None,
    comparisons: int = 1,
    allow_overlap: bool = False,
    seed: int = 0,
) -> Evaluation:
    """Estimate a policy's undiscounted return from held-out stays, and say whether it beats the clinicians.

    Set `comparisons` to the number of policies that you are testing together.
    """
    return Evaluator(cohort, behaviour=behaviour, seed=seed)(
        policy, comparisons=comparisons, allow_overlap=allow_overlap
    )
