"""Print each dependency in pyproject.toml, pinned at its lower bound."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

LEFT_AS_LOCKED = {"torch"}  # another release would be a download of gigabytes

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
declared = list(project["dependencies"])
for extra, dependencies in project["optional-dependencies"].items():
    if extra != "dev":
        declared += dependencies

for requirement in map(Requirement, declared):
    if requirement.name in LEFT_AS_LOCKED:
        continue
    bounds = [clause.version for clause in requirement.specifier if clause.operator in (">=", "==", "~=")]
    if len(bounds) != 1:
        raise SystemExit(f"{requirement} needs one lower bound in pyproject.toml.")
    requirement.specifier = SpecifierSet(f"=={bounds[0]}")
    print(requirement)
