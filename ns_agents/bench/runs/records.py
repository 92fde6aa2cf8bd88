"""What a run stores."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

from pydantic import Field

from ns_agents.bench.runs.record_files import Model, Record
from ns_agents.bench.runs.search_records import Search
from ns_agents.clinical.findings import Findings
from ns_agents.clinical.table_one import PatientFlow, TableOne
from ns_agents.clinical.variables import counted
from ns_agents.ope.estimate import Estimate
from ns_agents.ope.evaluation import Evaluation
from ns_envs.rollout import TrueValue

MIN_DECIMALS = 2
ROUNDING_ERROR = 1e-9


class Auroc(NamedTuple):
    """The area under a ROC curve, with its 95% interval."""

    area: float
    low: float
    high: float


class Lead(Model):
    """How well the nurse and the baseline foretell a change of treatment that is `lead` steps away."""

    lead: int
    nurse: Auroc
    baseline: Auroc


class EarlyWarning(Model):
    """How a nurse's requests line up with the clinicians' changes of treatment.

    Attributes:
        steps: The steps at which the nurse has a say: all but the first of each stay.
        changes: The clinicians' changes at those steps.
        requests: The expected number of requests.
        caught: The expected number of changes with a request at the same step.
        caught_by_baseline: The same for the baseline, when it makes as many requests.
        leads: The leads with enough steps of both kinds for an AUROC.
    """

    steps: int
    changes: int
    requests: float
    caught: float
    caught_by_baseline: float
    leads: list[Lead]


class Timeline(Model):
    """One stay, step by step, without its id. None marks a gap, and the first step's chance of a request."""

    features: dict[str, list[float | None]]
    actions: list[int]
    requests: list[float | None]


class Summary(Model):
    """What the report shows of a policy beyond its value. All but the timelines are counts and averages.

    Attributes:
        action_shares: The policy's mean probability of each action, over the logged steps.
        weights: Pairs of a number of patients and the share of all weight that so many of the heaviest hold.
        nurse: None unless the policy has a nurse, and some stay has a second step.
        timelines: Stays with the nurse's chance of a request, if any were asked for.
    """

    action_shares: list[float] = Field(default_factory=list)
    weights: list[tuple[float, float]] = Field(default_factory=list)
    nurse: EarlyWarning | None = None
    timelines: list[Timeline] = Field(default_factory=list)


class Epoch(NamedTuple):
    """A point of a learning curve."""

    updates: float
    training_loss: float
    validation_loss: float


class Fit(Model):
    """One policy's results.

    Attributes:
        algo: The agent's name, or the label of its variant.
        seed: The seed that it was trained with.
        settings: All of the agent's settings.
        seconds: The time that training took. Fits that trained as one have equal shares of it.
        history: The learning curve, if the agent keeps one.
        evaluation: The estimates on held-out stays. None for a fit that only trains, such as one fold's.
        truth: The value in the true simulator, where there is one.
        summary: What the report shows beyond the value.
        policy_file: The stored policy, relative to the run's folder.
        clinical: Its rule, subgroups, trial size and what would help. Only an agent's first seed has them.
        choice: What the agent says that it chose, if it chooses among learners or forms.
        folds: With `--folds`, the training of each fold's policy. The evaluation and the truth are of all together.
        stored: The digest of the file, if this is a stored policy that was evaluated and not trained.
    """

    algo: str
    seed: int
    settings: dict[str, Any]
    seconds: float
    history: list[Epoch]
    evaluation: Evaluation | None = None
    truth: TrueValue | None = None
    summary: Summary = Summary()
    policy_file: str | None = None
    clinical: Findings | None = None
    choice: str = ""
    folds: list["Fit"] = Field(default_factory=list)
    stored: str | None = None

    def __repr__(self) -> str:
        if self.evaluation is None:
            return f"<Fit {self.algo}, seed {self.seed}: not evaluated>"
        value = f"{self.result.value:.4g}" if self.supported else "unknown"
        return f"<Fit {self.algo}, seed {self.seed}: value {value}, {self.result.verdict}>"

    __str__ = __repr__

    @property
    def result(self) -> Evaluation:
        """The evaluation, which every fit of a run has."""
        assert self.evaluation is not None
        return self.evaluation

    @property
    def supported(self) -> bool:
        """Whether the records hold enough of what the policy does to give it a value."""
        return self.result.verdict != "unsupported"

    @property
    def policy_files(self) -> list[str]:
        """Its stored policy, or with folds each of theirs."""
        return [fit.policy_file for fit in (self, *self.folds) if fit.policy_file]

    @property
    def choices(self) -> list[str]:
        """What the agent says that it chose, with folds in each of them."""
        in_folds = [f"Fold {fold}: {fit.choice}" for fold, fit in enumerate(self.folds) if fit.choice]
        return [self.choice] if self.choice else in_folds

    def among(self, comparisons: int) -> Self:
        """A copy whose verdicts, and those of its rule, allow for this many policies being tested together."""
        clinical = self.clinical
        if clinical and clinical.explanation:
            of_rule = replace(clinical.explanation.evaluation, comparisons=comparisons)
            clinical = replace(clinical, explanation=replace(clinical.explanation, evaluation=of_rule))
        evaluation = replace(self.result, comparisons=comparisons)
        return self.model_copy(update={"evaluation": evaluation, "clinical": clinical})


class Finished(Record):
    """A finished job: its policy, then any variants of it."""

    fits: list[Fit]


class Failure(Model):
    """A fit that stopped with an error."""

    algo: str
    seed: int
    error: str


class Data(Model):
    """Counts and averages only, never a patient's rows.

    `action_shares`, `switches` (changes of treatment a stay) and `clinicians` describe the test stays as logged.
    `objective` says what is maximised. Runs from version 0.1.0 did not record it, nor who the patients are.
    With `folds`, every stay is a test stay, and `train_stays` is the number that one fold's policy learns from.
    """

    task: str
    origin: str
    source: str
    fingerprint: str
    train_stays: int
    test_stays: int
    features: list[str]
    actions: list[str]
    notes: dict[str, int]
    action_shares: list[float]
    switches: float
    clinicians: Estimate
    clinicians_truth: TrueValue | None
    objective: str = "the sum of rewards"
    folds: int | None = None
    endpoints: list[str] = Field(default_factory=list)
    table_one: TableOne | None = None
    flow: PatientFlow | None = None

    @property
    def remarks(self) -> dict[str, int]:
        """The `notes` that are not among the exclusions of `flow`."""
        rules = [exclusion.rule for exclusion in self.flow.exclusions] if self.flow else []
        return {reason: count for reason, count in self.notes.items() if reason not in rules}

    @property
    def decimals(self) -> int:
        """The decimals to print returns with: enough to show two figures of the clinicians' interval."""
        width = self.clinicians.high - self.clinicians.low
        if width > ROUNDING_ERROR:
            return max(MIN_DECIMALS, 1 - math.floor(math.log10(width)))
        return MIN_DECIMALS


class Run(Record):
    """`run.json`. It holds all that `results.csv` and the report are made from.

    Attributes:
        id: A digest of the data, the settings, the code and the results.
        settings: What the command was asked to do.
        versions: Of the main packages, and a digest of this library's code.
        data: The cohort, and the clinicians' value on it.
        fits: One for each agent and seed that finished, best first.
        failures: One for each that did not.
        searches: The search of each agent's settings, if `--search` asked for one.
    """

    id: str
    settings: dict[str, Any]
    versions: dict[str, str]
    data: Data
    fits: list[Fit]
    failures: list[Failure]
    searches: list[Search] = Field(default_factory=list)

    @property
    def trained_nothing(self) -> bool:
        """Whether all of its results are of stored policies."""
        return bool(self.fits) and all(fit.stored for fit in self.fits)

    def __repr__(self) -> str:
        data = f"{self.data.origin} {self.data.task}"
        return f"<Run {self.id} on {data}: {counted(len(self.fits), 'fit')}, {counted(len(self.failures), 'failure')}>"

    __str__ = __repr__
