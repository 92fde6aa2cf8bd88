"""What `help`, `repr` and `ns-bench list` tell a user."""

import inspect
import pydoc

import pytest

import ns_agents
import ns_envs
from ns_agents import fitted, registry
from ns_agents.bench.cli import main
from ns_agents.descriptions import Setting, overview, settings_of

OWN_RULES = {"random", "zero", "continue", "clone", "planner"}


def shown_by_help(thing):
    return pydoc.render_doc(thing, renderer=pydoc.plaintext)


def test_help_describes_the_agent_that_was_made():
    text = shown_by_help(ns_agents.make("ns_dqn", gamma=0.5))
    assert "Luo, Watkinson and Zhu" in text
    assert "gamma = 0.5" in text and "The discount in training." in text
    assert "Luo" not in shown_by_help(ns_agents.make("cql"))


@pytest.mark.parametrize("name", registry.BUILT_IN)
def test_every_agent_says_what_it_is_and_what_each_setting_means(name):
    agent = type(ns_agents.make(name).agent)
    assert not vars(agent)["__doc__"].startswith(agent.__name__ + "(")  # what a dataclass gets in place of a docstring
    assert name in OWN_RULES or "Source" in overview(agent)
    assert [setting.name for setting in settings_of(agent) if not setting.meaning] == []


def test_a_subclass_inherits_the_meanings_that_it_does_not_restate():
    class Parent:
        """The parent.

        Args:
            dose (float): In mg: once
                a day.
            days: How long.

        Raises:
            ValueError: Never.
        """

    class Child(Parent):
        """The child.

        Args:
            days: At most this long.
        """

        def __init__(self, dose=1.0, days=3, route="oral"):
            pass

    assert overview(Child) == "The child."
    assert settings_of(Child) == [
        Setting("dose", 1.0, "In mg: once a day."),
        Setting("days", 3, "At most this long."),
        Setting("route", "oral", ""),
    ]


def test_an_agent_that_a_function_makes_is_described_by_that_function():
    def halve(share=0.5):
        """Treats some.

        Args:
            share: How many.
        """
        return {"share": share}

    text = shown_by_help(fitted.build("half", halve, {}))
    assert "Treats some." in text and "share = 0.5" in text and "How many." in text


def test_the_command_line_lists_what_help_shows(capsys):
    assert main(["list", "planner"]) == 0
    assert capsys.readouterr().out.strip() == inspect.getdoc(ns_agents.make("planner"))


def test_agents_and_results_have_a_short_repr():
    assert repr(ns_agents.make("dqn", gamma=0.5)) == "make('dqn', gamma=0.5)"
    cohort = ns_envs.load_task("smart", n_patients=200).train
    irl = ns_agents.projection_irl(cohort)
    runs = ns_agents.make("sarsa").learn_online(ns_envs.load_simulator("smart"), episodes=10, runs=3)
    policies = [ns_agents.make(name).fit(cohort).policy for name in ("irl", "sarsa", "planner")]
    for result in (irl, irl.reward, irl.regime, runs, *policies):
        assert repr(result).startswith(type(result).__name__) and len(repr(result)) < 120
