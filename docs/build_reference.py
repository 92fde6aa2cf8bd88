"""Build the API reference from the docstrings, with pdoc: `python docs/build_reference.py FOLDER`."""

import importlib
import sys
import warnings
from pathlib import Path
from types import ModuleType

import pdoc.doc
import pdoc.render
from pydantic.dataclasses import is_pydantic_dataclass

from ns_agents import registry
from ns_agents.descriptions import overview, settings_of

MODULES = (
    "ns_envs",
    "ns_agents",
    "ns_agents.bench.report",
    "ns_agents.ope.weighted",
    "ns_agents.protocol",
)
# Modules of which users need only some names: mostly the types that the functions above return.
EXCERPTS = {
    "ns_envs.rollout": ["TrueValue"],
    "ns_envs.tasks.oxygen": ["simulator", "read"],
    "ns_envs.tasks.sepsis": ["simulator", "read"],
    "ns_envs.tasks.smart": ["simulator", "default_probabilities"],
    "ns_agents.bench.results": ["read_run"],
    "ns_agents.fitted": ["NamedAgent"],
    "ns_agents.algos.irl.agent": ["IrlResult"],
    "ns_agents.algos.irl.projection": ["Projection"],
    "ns_agents.algos.irl.reward": ["LearnedReward"],
    "ns_agents.algos.tabular": ["QLearning", "OnlineRuns"],
}


def whole_page(name: str) -> pdoc.doc.Module:
    module = importlib.import_module(name)
    for public_name in getattr(module, "__all__", ()):
        # The packages import a name on first use, and pdoc sees only what is there already.
        setattr(module, public_name, getattr(module, public_name))
    page = pdoc.doc.Module(module)
    for member in page.members.values():
        if isinstance(member, pdoc.doc.Class) and is_pydantic_dataclass(member.obj):
            member.members.pop("__init__")  # pydantic's takes only *args and **kwargs; the fields are shown
    return page


def excerpt(module: str, names: list[str]) -> pdoc.doc.Module:
    page = pdoc.doc.Module(importlib.import_module(module))
    page.members = {name: page.members[name] for name in names}
    for member in page.members.values():
        if isinstance(member, pdoc.doc.Class):
            member.members.pop("__init__", None)  # users are handed these objects, and do not construct them
    return page


def agent_section(name: str) -> str:
    """What `help` says of an agent, in Markdown."""
    agent = registry.resolve(registry.find(name))
    lines = [f"## `{name}`", "", overview(agent), ""]
    if settings := settings_of(agent):
        lines += ["| Setting | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{setting.name}` | `{setting.default!r}` | {setting.meaning} |" for setting in settings]
    return "\n".join(lines)


def agents_page() -> ModuleType:
    """Agents are made by name, not imported, so their page is a module that holds only a docstring."""
    introduction = "The built-in agents. Make one with `ns_agents.make`, by its name and any of its settings."
    return ModuleType("agents", "\n\n".join([introduction, *map(agent_section, registry.BUILT_IN)]))


def build(folder: Path) -> None:
    pdoc.render.configure(docformat="google")
    pages = {name: whole_page(name) for name in MODULES}
    pages |= {name: excerpt(name, shown) for name, shown in EXCERPTS.items()}
    pages["agents"] = pdoc.doc.Module(agents_page())
    folder.mkdir(parents=True, exist_ok=True)
    for name, page in pages.items():
        path = folder / f"{name.replace('.', '/')}.html"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(pdoc.render.html_module(page, pages), encoding="utf-8")
    (folder / "index.html").write_text(pdoc.render.html_index(pages), encoding="utf-8")
    (folder / "search.js").write_text(pdoc.render.search_index(pages), encoding="utf-8")


if __name__ == "__main__":
    # pdoc only warns of a name that it cannot import or an annotation that it cannot read.
    warnings.filterwarnings("error", module="pdoc")
    build(Path(sys.argv[1]))
