"""Every public name of both packages has a docstring of its own."""

import inspect

import pytest

import ns_agents
import ns_envs

PUBLIC = [(package, name) for package in (ns_envs, ns_agents) for name in package.__all__]


@pytest.mark.parametrize(("package", "name"), PUBLIC, ids=[f"{package.__name__}.{name}" for package, name in PUBLIC])
def test_a_public_name_has_a_docstring(package, name):
    thing = getattr(package, name)
    docstring = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    assert docstring and docstring.strip()
    assert not docstring.startswith(f"{name}(")  # a dataclass without one gets its signature in its place
