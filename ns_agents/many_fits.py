"""Several fits in one call, so that those of a neural agent can share their products."""

import inspect
from collections import defaultdict
from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

from ns_agents import registry
from ns_agents.fitted import FittedPolicy, NamedAgent, check_training_stays
from ns_agents.protocol import Agent, Lesson
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError


def family(agent: Any) -> Hashable | None:
    """What agents must have in common to train as one: all but the learning rate. None if this one trains alone.

    A plugin always does. It may have subclassed one of ours and changed only `fit`.
    """
    if not (isinstance(agent, NamedAgent) and agent.name in registry.BUILT_IN and hasattr(agent, "fit_together")):
        return None
    return agent.name, repr(agent.settings | {"learning_rate": None})


def fits_at_once(agent: Any, cohort: Cohort) -> int:
    """How many fits of an agent, to a cohort or to parts of it, can train as one."""
    return agent.stacking.capacity(cohort) if family(agent) else 1


def fit_many(
    agent: Agent | Iterable[Agent],
    cohort: Cohort | Iterable[Cohort],
    *,
    seed: int | Iterable[int] = 0,
    validation: Cohort | Iterable[Cohort | None] | None = None,
) -> list[FittedPolicy]:
    """Learn several policies, each the one that `agent.fit(cohort, seed=seed)` would learn.

    Each argument is either one value for all the fits, or a list with one for each. Seeds, cohorts and learning rates
    of one of our neural agents train as one, which is quicker. Other agents take turns.

    Args:
        agent: What `make` returns.
        cohort: The training stays, such as `task.train`.
        seed: Such as `range(3)`.
        validation: Stays to stop early on, for the agents that take them.

    Returns:
        The policies, in order.

    Raises:
        InputError: Two lists differ in length, or a value is not of its argument's kind.
    """
    arguments = {"agent": agent, "cohort": cohort, "seed": seed, "validation": validation}
    agents, cohorts, seeds, validations = _one_for_each_fit(arguments)
    for one, stays, own_seed in zip(agents, cohorts, seeds, strict=True):
        _check(one, stays, own_seed)
    seeds = [int(own_seed) for own_seed in seeds]  # Python's generator refuses NumPy's integers

    families = defaultdict(list)
    for fit, one in enumerate(agents):
        families[family(one)].append(fit)
    policies = {}
    for fit in families.pop(None, []):
        validates = validations[fit] is not None and _takes_validation(agents[fit])
        options = {"validation": validations[fit]} if validates else {}
        policies[fit] = agents[fit].fit(cohorts[fit], seed=seeds[fit], **options)
    for fits in families.values():
        lessons = [Lesson(cohorts[fit], seeds[fit], validations[fit], agents[fit].learning_rate) for fit in fits]
        for fit, policy in zip(fits, agents[fits[0]].fit_together(lessons), strict=True):
            policies[fit] = agents[fit].with_provenance(policy, cohorts[fit], validations[fit])
    return [policies[fit] for fit in range(len(agents))]


def _check(agent: Any, cohort: Any, seed: Any) -> None:
    if not hasattr(agent, "fit"):
        raise InputError(f"fit_many takes agents, which are what make returns, not a {type(agent).__name__}.")
    check_training_stays(cohort)
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"A seed is a whole number from 0, not {seed!r}.")


def _takes_validation(agent: Any) -> bool:
    unwrapped = agent.agent if isinstance(agent, NamedAgent) else agent
    parameters = inspect.signature(unwrapped.fit).parameters.values()
    return any(parameter.name == "validation" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _one_for_each_fit(arguments: dict[str, Any]) -> list[list[Any]]:
    """Each argument as a list, with a single value repeated to the length of the others."""
    lists = {name: list(value) for name, value in arguments.items() if _is_several(value)}
    lengths = {len(values) for values in lists.values()} or {1}
    if len(lengths) > 1:
        counts = ", ".join(f"{len(values)} for {name}" for name, values in lists.items())
        raise InputError(f"fit_many's lists must have one value for each fit, but there are {counts}.")
    [n_fits] = lengths
    return [lists.get(name, [value] * n_fits) for name, value in arguments.items()]


def _is_several(value: Any) -> bool:
    """A table is one wrong value, and not a list of its columns' names."""
    return isinstance(value, Iterable) and not isinstance(value, str | Cohort) and not hasattr(value, "columns")
