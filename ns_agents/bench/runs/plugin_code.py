"""A digest of all the code behind a plugin, so that a fit is not reused after a helper module was edited."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType

from ns_agents.bench.runs.digests import digest

OUR_PACKAGES = {"ns_envs", "ns_agents"}  # `versions` covers their code
INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def code_digest(module: ModuleType | None) -> str:
    """Covers a module, its package, the user's modules that they import, and the versions of installed ones.

    Imports are read from the source, so those inside functions count too.
    """
    if module is None or not getattr(module, "__file__", None):
        return ""
    own_package = module.__name__.partition(".")[0]
    if own_package in OUR_PACKAGES:
        return ""
    waiting = [Path(str(module.__file__)), *_source_files(_location(own_package))]
    sources: dict[Path, bytes] = {}
    installed: dict[str, list[str]] = {}
    seen = {own_package, *OUR_PACKAGES}
    while waiting:
        file = waiting.pop()
        sources[file] = file.read_bytes()
        for name in sorted(set(_imported_packages(sources[file])) - seen - sys.stdlib_module_names):
            seen.add(name)
            location = _location(name)
            if any(INSTALL_FOLDERS & set(path.parts) for path in location):
                installed[name] = [metadata.version(project) for project in _projects().get(name, [])]
            else:
                waiting += _source_files(location)
    return digest(list(sources.values()), installed)


def _location(name: str) -> list[Path]:
    """The folders of a top-level package, or the file of a module. It is found without being run."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # a script, or a module that was made in memory
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


def _source_files(location: list[Path]) -> list[Path]:
    files = []
    for path in location:
        files += sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return [file for file in files if file.is_file()]


def _imported_packages(source: bytes) -> Iterator[str]:
    """The first part of each name in an import statement, or spelled out in a call of `import_module`."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled module, or a broken one that the plugin may never import
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name.partition(".")[0] for alias in aliases)
            case ast.ImportFrom(module=str(name), level=0):
                yield name.partition(".")[0]
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name))],
            ):
                yield name.partition(".")[0]


@cache
def _projects() -> dict[str, list[str]]:
    """The installed projects that provide each top-level package."""
    return dict(metadata.packages_distributions())
