"""What a run says of guided care, fragile gains and endpoints, in every output that shows a verdict."""

import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from rich.console import Console

from ns_agents.bench import effects, findings, report, results
from ns_agents.bench.cli import run_output
from ns_agents.bench.ranking import standings
from ns_agents.bench.runs.execution import execute
from ns_agents.bench.runs.jobs import Job, Problem
from ns_agents.bench.runs.records import Run
from ns_agents.ope.change import Change
from ns_agents.ope.sensitivity import WEAKEST_BENCHMARK, Benchmark, Sensitivity
from ns_envs import InputError, Task
from ns_envs.declared import Declared
from tests.agents.bench.test_report import changed, words
from tests.toys import cohort_of

N_PATIENTS = 2000
WEAK = Sensitivity(scale=100.0, benchmark=Benchmark(0.1, 0.1))


@pytest.fixture(scope="module")
def run():
    """A trial of one step, in which the drug raises deaths from 200 to 500 per 1,000. Half of the patients had it."""
    rng = np.random.default_rng(1000)
    given = rng.integers(2, size=(N_PATIENTS, 1))
    died = 1.0 * (rng.random(given.shape) < 0.2 + 0.3 * given)
    cohort = cohort_of(
        given,
        -died,
        obs=rng.normal(size=(N_PATIENTS, 1)),
        propensity=np.full(N_PATIENTS, 0.5),
        endpoints={"deaths per 1,000": 1000 * died.ravel()},
        declared=Declared("minus died (lower is better)"),
    )
    problem = Problem(Task("ward", *cohort.split(0.9)))
    jobs = [Job.of(problem, algo, {}, 0, explained=True) for algo in ("random", "zero")]
    groups = [execute((job,), {problem.fingerprint: problem}) for job in jobs]
    fits = [finished.fits[0] for [(finished, _)] in groups]
    return Run.model_validate_json(results.assemble(problem, fits, [], {}).model_dump_json())


def with_guided(run, algo, **changes):
    """`changes` are to the last point of the curve."""
    guided = next(fit.result.guided for fit in run.fits if fit.algo == algo)
    curve = [*guided.curve[:-1], replace(guided.curve[-1], **changes)]
    return changed(run, algo, guided=replace(guided, curve=curve))


def terminal_text(run):
    console = Console(file=io.StringIO(), width=500, markup=False)
    run_output.print_run(console, run)
    run_output.print_finding(console, run)
    return console.file.getvalue()


def observational(run, benchmark):
    """As if the chances had not been recorded, and only a very strong confounder could erase the gains of `zero`."""
    sensitivity = Sensitivity(scale=0.01, benchmark=benchmark)
    for fit in run.fits:
        run = changed(run, fit.algo, sensitivity=sensitivity, behaviour=replace(fit.result.behaviour, model="learned"))
        run = with_guided(run, fit.algo, sensitivity=sensitivity)
    return run


def first_screen(run, folder):
    report.write_report([run], folder / "report.html")
    return words((folder / "report.html").read_text().partition("</header>")[0])


def with_endpoints(run, names, known):
    run = run.model_copy(update={"data": run.data.model_copy(update={"endpoints": names})})
    return changed(run, "zero", endpoints=known)


def test_the_finding_is_in_clinical_units_and_allows_for_the_policies_tried(run):
    found = findings.headline(run)
    assert found.finding == "zero beats the clinicians on these records."
    assert found.detail.startswith("If zero chose every treatment, deaths per 1,000 would fall")
    pattern = r".* by (\d+) \(95% interval (\d+) to (\d+)\) from (\d+)\."
    fall, low, high, usual = map(int, re.fullmatch(pattern, found.detail).groups())
    assert low < 150 < high
    assert usual == pytest.approx(350, abs=25)
    alone = run.fits[0].result.endpoints["deaths per 1,000"]
    assert fall == round(-alone.change)
    assert high - low == pytest.approx((alone.high - alone.low) * 2.2414 / 1.96, abs=1)  # z for 2 comparisons
    assert findings.what_would_answer(found, run) == []


def test_without_endpoints_the_finding_is_in_the_outcomes_own_direction(run):
    detail = findings.headline(changed(run, "zero", endpoints={})).detail
    assert re.search(r"died would fall by 0\.1\d+ .* from 0\.3", detail)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"outcome": ["cost (USD)"], "lower_is_better": True}, ("cost (USD)", -1)),
        ({"outcome": ["minus pain"], "higher_is_better": True}, ("minus pain", 1)),
        ({"reward": "pain", "outcome": ["died"], "lower_is_better": True}, ("the score", 1)),
        ({"reward": "pain", "reward_is_cost": True, "outcome": ["died"], "payoff": {1: -9}}, ("the score", 1)),
        ({"outcome": ["died"], "payoff": {0: 1, 1: -1}}, ("the score", 1)),
    ],
)
def test_a_single_column_keeps_its_name_and_direction_however_it_is_spelt(run, settings, expected):
    data = run.data.model_copy(update={"objective": Declared.by(settings).objective})
    assert effects.score_of(data) == expected


def test_a_fragile_gain_is_called_so_everywhere_and_never_beats_the_clinicians(run, tmp_path):
    fragile = with_guided(changed(run, "zero", sensitivity=WEAK), "zero", sensitivity=WEAK)
    results.write_run(fragile, tmp_path)
    report.write_report([fragile], tmp_path / "report.html")
    page = words((tmp_path / "report.html").read_text())
    for text in (page, terminal_text(fragile), report.to_markdown(fragile), report.to_latex(fragile)):
        assert text.count("better (fragile)") >= 2
        assert "robustness" in text.lower()
        assert not re.search(r"beats? the clinicians", text)
    assert "takes a trial" in findings.what_would_answer(findings.headline(fragile), fragile)[0]
    row = pd.read_csv(tmp_path / "results.csv").query("algo == 'zero' and headline").iloc[0]
    assert (row.verdict, row.fragile, row.guided_fragile) == ("better", True, True)
    assert 0 < row.robustness < 1


def test_guided_care_is_never_taken_for_the_policy(run):
    loses = replace(run.fits[0].result.headline, value=-0.9, gain=-0.5, gain_low=-0.6, gain_high=-0.4)
    opposite = changed(run, "zero", headline=loses)
    found = findings.headline(opposite)
    assert found.finding == "A step toward the advice of zero improves on usual care on these records."
    assert found.detail.endswith("following it at every step does worse than usual care.")
    assert [agent.name for agent in standings(opposite)] == ["random", "zero"]
    row = results.to_frame(opposite).query("algo == 'zero' and headline").iloc[0]
    assert (row.verdict, row.guided_verdict) == ("worse", "better")


def test_a_step_that_gains_on_one_seed_only_is_no_finding(run):
    unknown = changed(run, "zero", basis="none")
    unlucky = with_guided(unknown, "zero", interval=Change(0, -1, 1)).fits[0].model_copy(update={"seed": 1})
    both = run.model_copy(update={"fits": [unknown.fits[0], unlucky]})
    assert findings.headline(both).finding.startswith("These records cannot tell")


def test_the_files_hold_the_endpoints_and_the_difference_between_agents(run, tmp_path):
    results.write_run(run, tmp_path)
    odds = run.fits[0].result.guided.odds
    endpoints = pd.read_csv(tmp_path / "endpoints.csv").set_index(["algo", "care"])
    guided = endpoints.loc["zero", "guided"]
    assert guided.low < 300 * (1 / (1 + odds) - 0.5) < guided.high
    pair = pd.read_csv(tmp_path / "comparisons.csv").iloc[0]
    assert (pair["first"], pair["second"], pair.care, pair.verdict) == ("zero", "random", "policy", "better")
    assert pair.gain_low < 0.15 < pair.gain_high


def test_figures_draw_an_evaluation_without_a_run(run):
    zero, random = (fit.result for fit in run.fits)
    curve = report.plot_guided(zero).axes[0].lines[-1]
    assert np.exp(curve.get_xdata()) == pytest.approx([1, *(point.odds for point in zero.guided.curve)])
    assert curve.get_ydata()[-1] == zero.guided.gain
    assert report.plot_balance(zero).axes[0].get_yticklabels()[0].get_text() == "x0"
    assert len(report.plot_negative_controls(zero).axes) == len(zero.guided.negative_controls)
    difference = report.plot_comparisons({"a": zero, "b": random}).axes[0].lines[-1]
    assert difference.get_xdata()[0] == pytest.approx(zero.gain - random.gain)
    overall = report.plot_subgroups(run.fits[0].clinical.subgroups).axes[0].lines[2]
    assert overall.get_xdata()[0] == pytest.approx(zero.gain)
    with pytest.raises(InputError, match="result of evaluate"):
        report.plot_guided(zero.guided)
    with pytest.raises(InputError, match="two policies"):
        report.plot_comparisons({"a": zero})


def test_a_negative_control_that_fails_is_on_the_first_screen(run, tmp_path):
    result = run.fits[0].result
    guided = replace(result.guided, negative_controls={"age on admission": Change(2, 1.5, 2.5)})
    biased = changed(run, "zero", guided=guided, behaviour=replace(result.behaviour, model="learned"))
    for text in (first_screen(biased, tmp_path), terminal_text(biased)):
        assert "A check for bias failed" in text
        assert "age on admission" in text


def test_a_gain_from_an_observational_log_says_what_it_assumes(run, tmp_path):
    robust = observational(run, Benchmark(0.1, 0.1))
    found = findings.headline(robust)
    assert found.is_settled
    assert found.finding.startswith("zero beats the clinicians on these records, unless something unrecorded")
    assert "1 is as strong as all the recorded readings" in first_screen(robust, tmp_path)
    assert not results.to_frame(robust).weak_benchmark.any()

    released = changed(robust, "zero", sensitivity=None, guided=None)
    assert "if nothing unrecorded swayed" in findings.headline(released).finding


def test_outlasting_only_a_weak_confounder_reassures_nobody(run, tmp_path):
    unadjusted = observational(run, Benchmark(WEAKEST_BENCHMARK, 0.1))
    assert unadjusted.fits[0].result.robustness > 1
    found = findings.headline(unadjusted)
    assert found.finding.startswith("No gain is established")
    assert "Add the readings" in findings.what_would_answer(found, unadjusted)[0]
    exports = (report.to_markdown(unadjusted), report.to_latex(unadjusted))
    for text in (first_screen(unadjusted, tmp_path), terminal_text(unadjusted), *exports):
        assert text.count("better (barely adjusted)") >= 2
        assert "only a weak confounder" in text
        assert not re.search(r"beats? the clinicians|as strong as all the recorded", text)
    assert results.to_frame(unadjusted).query("algo == 'zero'").weak_benchmark.all()
    assert results.comparisons_frame(unadjusted).weak_benchmark.all()
    assert "better (barely adjusted)" in texts_of(report.plot_intervals(unadjusted))


def texts_of(figure):
    return [" ".join(text.get_text().split()) for text in figure.findobj(Text)]


@pytest.mark.parametrize("plot", [report.plot_guided, report.plot_comparisons, report.plot_subgroups])
def test_a_figure_on_its_own_marks_a_gain_that_may_be_confounding(run, plot):
    assert "barely adjusted" in texts_of(plot(observational(run, Benchmark(WEAKEST_BENCHMARK, 0.1))))
    assert "barely adjusted" not in texts_of(plot(observational(run, Benchmark(0.1, 0.1))))


def test_an_endpoint_that_is_absent_is_called_unknown(run, tmp_path):
    gaps = with_endpoints(run, ["rare", "never seen"], {})
    text = first_screen(gaps, tmp_path)
    assert "rare: unknown never seen: unknown" in text
    assert "Unknown: Too few patients have this outcome" in text
    assert "never seen" not in findings.headline(gaps).detail
    rows = results.endpoints_frame(gaps).query("algo == 'zero' and care == 'policy'")
    assert list(rows.endpoint) == ["rare", "never seen"]
    assert rows.change.isna().all()


def test_the_finding_opens_with_what_the_verdict_is_about(run):
    known = {"days": Change(1, 0, 3, 8), "scans": Change(1, 0, 3, 2)} | run.fits[0].result.endpoints
    detail = findings.headline(with_endpoints(run, list(known), known)).detail
    assert detail.startswith("If zero chose every treatment, deaths per 1,000 would fall")


def test_the_page_says_why_no_trial_is_planned(run, tmp_path):
    fit = run.fits[0]
    trial = replace(fit.clinical.trial, trials=[], obstacle="Every stay has the same return.")
    unplanned = fit.model_copy(update={"clinical": replace(fit.clinical, trial=trial)})
    report.write_report([run.model_copy(update={"fits": [unplanned]})], tmp_path / "report.html")
    assert "plan a trial. Every stay has the same return." in words((tmp_path / "report.html").read_text())


def test_folds_are_not_advised_where_they_would_be_refused(run):
    unclear = replace(run.fits[0].result.headline, gain=0.0, gain_low=-0.1, gain_high=0.1)
    alone = changed(run.model_copy(update={"fits": run.fits[:1]}), "zero", headline=unclear)
    by_site = alone.model_copy(update={"settings": {"table": {"split_by": "site"}}})
    assert "--folds" in terminal_text(alone)
    assert "--folds" not in terminal_text(by_site)
