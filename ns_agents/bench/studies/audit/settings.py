"""The kinds of log that the audit draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from ns_agents.bench.studies.audit.worlds import oberst_sontag
from ns_agents.bench.studies.audit.worlds.random_world import RandomWorld
from ns_envs.cohort import Cohort
from ns_envs.dynamics.base import Simulator
from ns_envs.policy import Policy
from ns_envs.rollout import draw_cohort
from ns_envs.tasks.loading import load_simulator

DEFAULT_STAYS = 2000


@dataclass(frozen=True)
class Setting:
    """A simulator, and how its logs are kept.

    Attributes:
        world: A name that settings of one simulator share, and with it their panel of policies.
        build: Makes the simulator. None draws a new random world for each cohort.
        recorded: Whether the log has the true propensities. Otherwise it is observational.
        stays: The size of its cohorts, unless others are asked for.
        policies: What to evaluate, in place of the default panel.
    """

    world: str
    build: Callable[[], Simulator] | None
    recorded: bool = True
    stays: int = DEFAULT_STAYS
    policies: Mapping[str, Policy] | None = None

    def world_at(self, seed: int) -> str:
        """The name of the world that a cohort of this seed comes from."""
        return self.world if self.build else f"{self.world} {seed}"

    def simulator(self, seed: int) -> Simulator:
        return self.build() if self.build else RandomWorld(seed)

    def is_identified(self, seed: int) -> bool:
        """False if something unrecorded confounds and the propensities are hidden: no estimator can then be right."""
        return self.recorded or self.build is not None or not RandomWorld(seed).design.intuition

    def draw(self, stays: int, seed: int) -> Cohort:
        simulator = self.simulator(seed)
        cohort = draw_cohort(simulator, stays, seed=seed)
        if isinstance(simulator, RandomWorld):
            cohort = simulator.with_drop_out(cohort, seed)
        return cohort if self.recorded else cohort.replace(propensity=None)


_sepsis = partial(load_simulator, "sepsis")
_oxygen = partial(load_simulator, "oxygen")
_smart = partial(load_simulator, "smart")

SETTINGS = {
    "sepsis": Setting("sepsis", _sepsis),
    "sepsis-10k": Setting("sepsis", _sepsis, stays=10_000),
    "sepsis-observational": Setting("sepsis", _sepsis, recorded=False),
    "sepsis-noisy-sticky": Setting("noisy sticky sepsis", partial(_sepsis, obs_noise=0.3, stickiness=0.7)),
    "oxygen": Setting("oxygen", _oxygen),
    "oxygen-observational": Setting("oxygen", _oxygen, recorded=False),
    "smart": Setting("smart", _smart, stays=1200),
    "smart-observational": Setting("smart", _smart, recorded=False, stays=1200),
    "oberst-sontag": Setting("oberst-sontag", oberst_sontag.simulator),
    "oberst-sontag-observational": Setting("oberst-sontag", oberst_sontag.simulator, recorded=False),
    "oberst-sontag-hidden": Setting("hidden oberst-sontag", partial(oberst_sontag.simulator, hidden=True)),
    "random": Setting("random", None),
    "random-observational": Setting("random", None, recorded=False),
}
