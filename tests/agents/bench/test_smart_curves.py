import numpy as np
import pandas as pd
import pytest

from ns_agents.bench.cli import main
from ns_agents.bench.studies.smart.figures import FIGURES
from ns_agents.bench.studies.smart.learning import settling_points
from ns_agents.bench.studies.smart.truth import REGIME_ACTIONS, Truth, regime_of


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smart")
    assert main(["smart", "--out", str(folder), "--trials", "4", "--seeds", "48", "--episodes", "1500"]) == 0
    return folder


def test_a_run_settles_after_its_last_wrong_regime():
    right = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 0]], bool)
    assert settling_points(right).tolist() == [0, 2, 4]


def test_true_success_of_the_regimes_matches_figures_worked_on_paper():
    assert Truth().success[3] == pytest.approx([0.62, 0.68, 0.4875, 0.4225])  # M-O-L
    assert regime_of(REGIME_ACTIONS).tolist() == [0, 1, 2, 3]


def test_every_figure_comes_with_its_table(results):
    for name in FIGURES:
        assert (results / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (results / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert len(pd.read_csv(results / f"{name}.csv")) >= 6


def test_contrast_at_least_halves_the_regret_of_the_papers_mixture(results):
    regret = pd.read_csv(results / "regret.csv").groupby("method")["regret"].mean()
    assert regret.min() >= -1e-12
    assert regret.filter(like="irl_contrast").max() <= regret["irl, paper's settings: mixture"] / 2


def test_random_rewards_converge_too_but_to_poor_regimes(results):
    by_reward = pd.read_csv(results / "convergence.csv").groupby("reward")
    assert by_reward["converged"].min().min() > 0.75
    success = by_reward["success"].mean()
    assert success["random"] + 0.05 < min(success["IRL"], success["outcome"])


def test_sizes_out_of_range_are_refused(tmp_path, capsys):
    assert main(["smart", "--out", str(tmp_path / "new"), "--seeds", "0"]) == 2
    assert "--seeds must be from 1" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
