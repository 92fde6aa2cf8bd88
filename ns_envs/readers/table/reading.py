"""The user's own table to a cohort, or to a task that is coded from its training patients."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort, Schema
from ns_envs.declared import Declared
from ns_envs.encoding.recipe import stored_recipe
from ns_envs.errors import InputError
from ns_envs.frames import FINAL
from ns_envs.readers.table.actions import encode_actions, fit_actions, flags, read_allowed
from ns_envs.readers.table.features import encode_features, feature_names, fit_features, fit_ranges
from ns_envs.readers.table.formats import open_sheet
from ns_envs.readers.table.layout import Layout, make_layout
from ns_envs.readers.table.leaks import Outcomes
from ns_envs.readers.table.outcomes import read_outcome, read_rewards
from ns_envs.readers.table.sheet import Sheet
from ns_envs.readers.table.stays import find_stays, resolve
from ns_envs.readers.table.wide import fit_design, melt
from ns_envs.task import TEST_SHARE, Task

RECIPE_VERSION = 1


def read_table(
    path_or_dataframe: Any,
    patient: str | None = None,
    step: str | None = None,
    action: str | Sequence[str] | None = None,
    reward: str | None = None,
    n_actions: int | None = None,
    features: Sequence[str] | None = None,
    propensity: str | None = None,
    **settings: Any,
) -> Cohort:
    """Read CSV, TSV, Parquet, Excel or a DataFrame: one row for each step, or with `stages` for each patient.

    The arguments name columns, by default those of `Cohort.to_frame`. docs/data.md lists the `settings`;
    `columns` names a TOML file of them, which the others override.
    Dose bins and categories are fitted on all patients; to hold some out, use `read_task`.
    """
    roles = {"patient": patient, "step": step, "action": action, "reward": reward, "propensity": propensity}
    layout = make_layout(roles | {"n_actions": n_actions, "features": features} | settings)
    return Reading(open_sheet(path_or_dataframe, layout), layout).cohort()


def read_task(path_or_dataframe: Any, *, name: str | None = None, seed: int = 0, **settings: Any) -> Task:
    """Read a table as `read_table` does and hold out a fifth of its patients, on whom nothing is fitted."""
    layout = make_layout(settings)
    name = name or (Path(path_or_dataframe).stem if isinstance(path_or_dataframe, str | Path) else "table")
    return Reading(open_sheet(path_or_dataframe, layout), layout).task(name, seed=seed)


class Reading:
    """A table sorted into stays. `recipe` is what the reader of a special layout adds to the stored one."""

    def __init__(self, sheet: Sheet, layout: Layout, recipe: dict[str, Any] | None = None) -> None:
        self.recipe = dict(recipe or {})
        stated = layout
        if layout.stages:
            self.recipe["design"] = design = fit_design(sheet, layout)
            sheet, layout = melt(sheet, design, layout)
        elif layout.tailor or layout.interim:
            raise InputError("tailor and interim describe a trial with one row a patient. Set stages too.")
        self.sheet = sheet
        self.layout = layout = resolve(sheet, layout, required=("patient", "step", "action", "reward"))
        self.declared = Declared.by((stated if stated.stages else layout).given())
        if sheet.header and not layout.outcome:
            self.declared = sheet.header.declared
        if layout.dose_bins is None:  # before the sorting, so that a wrong action column is refused at once
            self.labelled_actions = fit_actions(sheet, layout, np.arange(0))
        self.stays = find_stays(sheet, layout)
        if layout.next_action:
            single = self.stays.lengths == 1
            if single.all():
                raise InputError(f"{sheet.source}: every stay has one row, so no action follows an observation.")
            sheet.note("stays of one row, in which no action follows an observation", single.sum())
            self.stays = self.stays.select(~single)
        # The rows that each step's observation comes from, and those of its action and reward.
        self.seen = self.stays.without("last") if layout.next_action else self.stays
        self.done = self.stays.without("first") if layout.next_action else self.stays
        self.rewards = read_rewards(sheet, layout, self.stays, self.done.order)

    def task(self, name: str, *, seed: int, strata: np.ndarray | None = None) -> Task:
        n = len(self.stays)
        outline = Cohort(  # one blank step a stay is enough to draw the split
            schema=Schema(("stay",), ("none",)),
            obs=0,
            actions=0,
            rewards=np.arange(n),
            offsets=np.arange(n + 1),
            patients=self.stays.patients,
            source=self.sheet.source,
        )
        training = np.zeros(n, bool)
        training[outline.split(TEST_SHARE, seed=seed, strata=strata)[0].rewards.astype(int)] = True
        cohort = self.cohort(training)
        return Task(name, cohort.select(training), cohort.select(~training))

    def cohort(self, training: np.ndarray | None = None) -> Cohort:
        """Every stay, coded as fitted on those in the mask `training`."""
        sheet, layout, stays, done = self.sheet, self.layout, self.stays, self.done.order
        training = np.ones(len(stays), bool) if training is None else training
        if layout.dose_bins is None:
            coding = self.labelled_actions
        else:
            coding = fit_actions(sheet, layout, self.done.select(training).order)
        actions = encode_actions(sheet, layout, coding, done)
        allowed = read_allowed(sheet, coding["names"], done)
        if not isinstance(allowed, bool):
            forbidden = np.zeros(len(sheet), bool)
            forbidden[done] = ~allowed[np.arange(len(done)), actions[done]]
            sheet.refuse(forbidden, layout.action[0], "the action {} is marked as not allowed.")
        propensity = None
        if layout.propensity:
            propensity = sheet.numbers(layout.propensity)
            problem = "the propensity is {}, but the chance of the logged action is above 0 and at most 1."
            sheet.refuse(~((propensity > 0) & (propensity <= 1 + 1e-6)), layout.propensity, problem, done)
        fitted_on = stays.select(training)
        outcomes = [stays.carried_forward(read_outcome(sheet, name, layout, stays.last)) for name in layout.outcome]
        features = fit_features(sheet, layout, fitted_on, Outcomes(fitted_on, self.rewards, outcomes))
        obs = encode_features(sheet, features, stays, layout.forward_fill)
        schema = self._schema(features, coding, fit_ranges(sheet, features, fitted_on))
        final_obs = obs[stays.last]
        for place, name in enumerate(schema.features):
            if column := sheet.first_of([FINAL + name]):
                final_obs[:, place] = sheet.numbers(column)[stays.last]
        return Cohort(
            schema=schema,
            obs=obs.take(self.seen.order, axis=0),
            actions=actions[done],
            rewards=self.rewards[done],
            offsets=self.done.offsets,
            patients=stays.patients,
            stays=stays.ids,
            terminated=flags(sheet, layout.terminated, stays.last)[stays.last] if layout.terminated else True,
            final_obs=final_obs,
            allowed=allowed,
            propensity=None if propensity is None else propensity[done],
            remaining=sheet.numbers(layout.remaining)[self.seen.order] if layout.remaining else None,
            simulated=layout.simulated or bool(sheet.header and sheet.header.simulated),
            source=sheet.header.source if sheet.header else sheet.source,
            notes=(sheet.header.notes if sheet.header else {}) | sheet.notes,
            declared=self.declared,
        )

    def _schema(self, features: dict[str, Any], actions: dict[str, Any], ranges: dict[str, list[float]]) -> Schema:
        own = {
            "version": RECIPE_VERSION,
            "layout": self.layout.given(),
            "features": features,
            "actions": actions,
            "ranges": ranges,
        }
        try:
            schema = Schema(feature_names(features), actions["names"], stored_recipe({"table": self.recipe | own}))
        except InputError as error:
            raise InputError(f"{self.sheet.source}: {error}") from None
        stored = self.sheet.header.schema if self.sheet.header else None
        return stored if stored is not None and stored == schema else schema
