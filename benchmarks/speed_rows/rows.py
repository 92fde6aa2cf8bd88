"""The rows of the tables, and the sizes at which each is timed."""

from dataclasses import dataclass
from pathlib import Path

from .earlier_release import THIS_CHECKOUT, UPDATES
from .timing import Side

PEER_ENV = "icu_sepsis:Sepsis/ICU-Sepsis-v2"
GROWTH_PATIENTS = (2000, 20_000)
GROWTH_FEATURES = (30, 300)
REPEATS = 5
LONG_REPEATS = 3

# By the name of a size: our side, and the peer's.
Sizes = dict[str, tuple[Side, Side]]


@dataclass(frozen=True)
class Row:
    """One piece of work, timed against one peer at several sizes."""

    work: str
    peer: str
    sizes: Sizes
    repeats: int = REPEATS


def against_peers(data: Path | None, release: Path | None = None) -> dict[str, Row]:
    """The comparisons by name. `data` holds the PhysioNet 2012 files, and `release` a checkout of version 0.1.0."""
    icu_sepsis = "`icu-sepsis`"
    return {
        "dqn": Row("`dqn`, plain MLP: an update", "d3rlpy's DQN", _mlp("dqn")),
        "cql": Row("`cql`: an update", "d3rlpy's `fit`", _mlp("cql")),
        "ns_dqn": Row("`ns_dqn`: a transition", "literal Algorithm 1", _histories()),
        "seeds": Row("`ns_dqn`: three seeds", "version 0.1.0", _three_seeds(data, release), LONG_REPEATS),
        "run": Row("`make run`, on every core", "version 0.1.0", _main_job(release), LONG_REPEATS),
        "auto": Row("A fit of `auto`", "three seeds of our `cql`", _auto(), LONG_REPEATS),
        "step": Row("Sepsis simulator: a step", icu_sepsis, _steps("stepping.single", "NS-Sepsis-Sim-v0")),
        "vector": Row("Sepsis vector env: a patient's step", f"{icu_sepsis}, sync vector", _vector()),
        "replay": Row("Sepsis replay: a step", icu_sepsis, _replay()),
        "oxygen": Row("Oxygen simulator: a step", icu_sepsis, _steps("stepping.single", "NS-Oxygen-Sim-v0")),
        "two_agents": Row("Two-agent wrapper: a step", icu_sepsis, _steps("stepping.two_agents")),
        "weights": Row("WIS, per-decision and doubly robust", "scope-rl", _weights()),
        "evaluate": Row("A full `evaluate`", "d3rlpy's FQE", _evaluate(), LONG_REPEATS),
        "lmtp": Row(
            "The same without propensities, 2,000 stays", "R's `lmtp_sdr`", _lmtp("ours", "peer"), LONG_REPEATS
        ),
        "further": Row("Each further policy", "our first", _lmtp("further_policy", "ours"), LONG_REPEATS),
        "physionet": Row("PhysioNet 2012 archives to a cohort", "pandas, file by file", _archives(data), LONG_REPEATS),
        "q_learning": Row("Q-learning: an episode", "plain Python loop", _online("q_learning")),
        "sarsa": Row("SARSA: an episode", "plain Python loop", _online("sarsa")),
    }


def _training_stays(n_patients: int) -> str:
    """A task holds out a fifth of its patients."""
    return f"{n_patients * 4 // 5:,} stays"


def _mlp(name: str) -> Sizes:
    return {
        f"2 x {width} units, batch {batch}": (
            ("training.mlp", name, width, batch, updates),
            ("d3rlpy_peer.mlp", name, width, batch, updates),
        )
        for width, batch, updates in ((64, 32, 1000), (256, 256, 300))
    }


def _histories() -> Sizes:
    return {
        f"{task}, {_training_stays(n)}": (("training.whole_stays", task, n), ("training.literal", task, n))
        for task, n in (("sepsis", 5000), ("oxygen", 2000))
    }


def _three_seeds(data: Path | None, release: Path | None) -> Sizes:
    ours, earlier = (("earlier_release.three_seeds", checkout, data) for checkout in (THIS_CHECKOUT, release))
    return {f"the real stays, {UPDATES} updates": (ours, earlier)}


def _main_job(release: Path | None) -> Sizes:
    return {"nine fits": (("earlier_release.main_job", THIS_CHECKOUT), ("earlier_release.main_job", release))}


def _auto() -> Sizes:
    return {_training_stays(n): (("deciding.fit", "auto", n, 1), ("deciding.fit", "cql", n, 3)) for n in (2500, 10_000)}


def _lmtp(ours: str, peer: str) -> Sizes:
    return {f"{n} steps": ((f"lmtp_peer.{ours}", n), (f"lmtp_peer.{peer}", n)) for n in (4, 24)}


def _steps(*ours: str) -> Sizes:
    return {f"{n:,} steps": ((*ours, n), ("stepping.single", PEER_ENV, n)) for n in (1000, 20_000)}


def _vector() -> Sizes:
    return {
        f"{n:,} envs": (("stepping.vector", n, 500), ("stepping.peer_vector", n, peer_steps))
        for n, peer_steps in ((1024, 16), (4096, 4))
    }


def _replay(steps: int = 10_000) -> Sizes:
    return {
        _training_stays(n): (("stepping.replay", n, steps), ("stepping.single", PEER_ENV, steps))
        for n in (1000, 10_000)
    }


def _weights() -> Sizes:
    return {f"{n:,} stays": (("weighting.ours", n), ("weighting.peer", n)) for n in (2000, 20_000)}


def _evaluate() -> Sizes:
    return {f"{n:,} stays": (("d3rlpy_peer.our_evaluate", n), ("d3rlpy_peer.fqe", n)) for n in (500, 2000)}


def _archives(data: Path | None) -> Sizes:
    return {
        f"{n:,} stays": (("loading.physionet", data, n), ("loading.pandas_by_file", data, n)) for n in (3000, 12_000)
    }


def _online(name: str) -> Sizes:
    return {
        f"{runs} runs of {episodes:,}": (("tabular.online", name, episodes, runs), ("tabular.plain", name, episodes))
        for runs, episodes in ((20, 1000), (200, 5000))
    }


def _first_make(env_id: str) -> Side:
    return "starting.script", f"import gymnasium, ns_envs; gymnasium.make({env_id!r}).reset()"


ALONE: dict[str, Side] = {
    "`ns-bench --help`": ("starting.command", "--help"),
    "`ns-bench list`": ("starting.command", "list"),
    "New process to the first `gym.make`, sepsis": _first_make("NS-Sepsis-Sim-v0"),
    "New process to the first `gym.make`, oxygen": _first_make("NS-Oxygen-Sim-v0"),
    "New process to the first `learn_online`, compiling included": (
        "starting.script",
        "import ns_agents, ns_envs; ns_agents.make('sarsa').learn_online(ns_envs.load_simulator('smart'), episodes=1)",
    ),
    "`true_value` of `planner`, 10,000 patients": ("deciding.true_value", "planner"),
    "`true_value` of `ns_dqn`, 10,000 patients": ("deciding.true_value", "ns_dqn"),
    "`ns_dqn` on oxygen: an update of one seed": ("training.seeds", "oxygen", 1, 100),
    "The same, for each of eight seeds trained as one": ("training.seeds", "oxygen", 8, 25),
    "`ns_dqn` on SMART: an update of one seed": ("training.seeds", "smart", 1, 500),
    "The same on SMART, for each of eight": ("training.seeds", "smart", 8, 200),
    "`ns_dqn` with `window=24`: an update on 64 transitions": ("training.windows", 20),
    "`step` for one patient, `planner`": ("deciding.one_patient", "planner"),
    "`step` for one patient, `ns_dqn`": ("deciding.one_patient", "ns_dqn"),
}
