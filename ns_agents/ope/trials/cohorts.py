"""A cohort as a `Trial`."""

import math
from collections.abc import Sequence

import numpy as np

from ns_agents.ope.trials.trial import NO_TREATMENT, UNKNOWN_STRATUM, Stage, Trial
from ns_envs.cohort import Cohort
from ns_envs.encoding.labels import fold
from ns_envs.encoding.recipe import MAX_STAGES, TrialDesign
from ns_envs.errors import InputError, unknown
from ns_envs.frames import FEATURE
from ns_envs.privacy import two_digits


def trial_of(cohort: Cohort, tailor: Sequence[str] | str | None) -> Trial:
    """`tailor` names the features that a treatment may depend on; by default those that the reader was given."""
    if cohort.lengths.max() > MAX_STAGES:
        raise InputError(f"{cohort.source} has stays of over {MAX_STAGES} steps, too many to list regimes.")
    if cohort.n_patients < len(cohort):
        raise InputError(f"{cohort.source} has patients with several stays; a trial enrols each once.")
    design = design_of(cohort)
    if tailor is None:
        tailor = [name for name in design.tailor if _features_of(cohort, name)] if design else []
    tailoring = []
    for name in [tailor] if isinstance(tailor, str) else tailor:
        if not _features_of(cohort, name):
            raise unknown("tailoring variable", name, {feature.split("=")[0] for feature in cohort.schema.features})
        tailoring += _features_of(cohort, name)

    counts = np.ones(len(cohort)) if cohort.counts is None else cohort.counts.astype(float)
    outcomes = cohort.sum_by_stay(cohort.recorded_rewards)
    if cohort.declared.minimised:
        outcomes = 0 - outcomes
    outcomes[_dropped_out(cohort)] = np.nan
    if cohort.missing is not None:
        outcomes[cohort.missing] = np.nan
    if np.isnan(outcomes).all():
        raise InputError(f"{cohort.source}: no patient has an outcome.")
    censored = np.zeros(len(cohort), bool) if cohort.censored is None else cohort.censored
    horizon = design.horizon if design else None
    if horizon is not None:
        _refuse_past_follow_up(cohort.source, outcomes, censored, horizon)
    return Trial(
        stages=[_stage(cohort, stage, tailoring) for stage in range(cohort.lengths.max())],
        actions=cohort.schema.actions,
        tailoring_names=[cohort.schema.features[place] for place in tailoring],
        counts=counts,
        outcomes=outcomes,
        censored=censored,
        horizon=horizon,
        bounds=_bounds(cohort, outcomes, horizon),
    )


def design_of(cohort: Cohort) -> TrialDesign | None:
    """None unless the table had one row for each patient."""
    return cohort.schema.recipe.design if cohort.schema.recipe else None


def covariate_columns(cohort: Cohort) -> list[str]:
    """The columns to adjust for. Those that nobody declared may have been measured after the treatment."""
    design = design_of(cohort)
    if design:
        return [name for name in design.known if name not in design.tailor and _features_of(cohort, name)]
    if not cohort.declared.features:
        return []
    if cohort.schema.recipe:
        return [name.removeprefix(FEATURE) for name in cohort.schema.recipe.features]
    return list(cohort.schema.features)


def _features_of(cohort: Cohort, column: str) -> list[int]:
    """The position of a numeric column's feature, or those of a categorical column's levels."""
    wanted = fold(column)
    names = [fold(name).removeprefix(FEATURE) for name in cohort.schema.features]
    return [place for place, name in enumerate(names) if name == wanted or name.startswith(f"{wanted}=")]


def _dropped_out(cohort: Cohort) -> np.ndarray:
    """Mask of the stays that were cut off, other than by a time limit that ends all of the longest."""
    longest = cohort.lengths == cohort.lengths.max()
    if cohort.terminated[longest].any():
        return ~cohort.terminated
    return ~cohort.terminated & ~longest


def _observed_before(cohort: Cohort, stage: int, features: list[int]) -> np.ndarray:
    """`[stays, features]`. A trial's table also tells what was known of those who were not randomised again."""
    going = cohort.lengths > stage
    values = np.full((len(cohort), len(features)), np.nan)
    values[going] = cohort.obs[:, features][cohort.first_rows[going] + stage]
    if design_of(cohort):
        values[~going] = cohort.final_obs[:, features][~going]
    return values


def _stage(cohort: Cohort, stage: int, tailoring: list[int]) -> Stage:
    going = cohort.lengths > stage
    steps = np.minimum(cohort.first_rows + stage, cohort.last_rows)
    design = design_of(cohort)
    tailored_on = _observed_before(cohort, stage, tailoring)
    covariates = [place for name in covariate_columns(cohort) for place in _features_of(cohort, name)]
    # A trial's table repeats at each stage what was known earlier. Another table holds only the latest values.
    history = [stage] if design else range(stage + 1)

    deciding = design.rules[stage] if design else {}
    eligible = np.ones(len(cohort), bool)
    recorded = np.full(len(cohort), True)
    for name in deciding:
        levels = _observed_before(cohort, stage, _features_of(cohort, name))
        randomised_again = (levels[going] == 1).any(axis=0)
        eligible &= (levels[:, randomised_again] != 0).any(axis=1)
        recorded &= ~np.isnan(levels).any(axis=1)
    if not deciding:
        recorded = (np.isnan(tailored_on) <= np.isnan(tailored_on[going]).any(axis=0)).all(axis=1)

    # The last feature sorts first, so that regimes are listed in the order of a column's levels.
    keys = np.column_stack([np.nan_to_num(tailored_on[:, ::-1], nan=np.inf), eligible])
    strata = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return Stage(
        treatments=np.where(going, cohort.actions[steps], NO_TREATMENT),
        strata=np.where(going | recorded | ~eligible, strata, UNKNOWN_STRATUM),
        tailoring=tailored_on,
        covariates=np.hstack([_observed_before(cohort, earlier, covariates) for earlier in history]),
        due=eligible if deciding else _dropped_out(cohort),
        propensities=None if cohort.propensity is None else cohort.propensity[steps],
    )


def _bounds(cohort: Cohort, outcomes: np.ndarray, horizon: float | None) -> tuple[float, float] | None:
    if horizon is not None:
        return 0.0, horizon
    settings = cohort.schema.recipe.settings if cohort.schema.recipe else {}
    values = set(np.unique(outcomes[~np.isnan(outcomes)]).tolist())
    if "payoff" in settings and "reward" not in settings and len(settings["outcome"]) == 1:
        values |= set(settings["payoff"].values())
    elif values <= {0, 1}:
        values = {0, 1}
    elif len(values) > 2:
        return None
    return (min(values), max(values)) if len(values) > 1 else None


def _refuse_past_follow_up(source: str, times: np.ndarray, censored: np.ndarray, horizon: float) -> None:
    longest = np.nanmax(times)
    if longest < horizon and censored[times == longest].any():
        raise InputError(
            f"{source}: the horizon, {horizon:g}, is past the end of follow-up, and survival beyond that is "
            f"unknown. Set horizon to {two_digits(longest, math.floor):g} or less."
        )
