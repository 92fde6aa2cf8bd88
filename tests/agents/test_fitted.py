"""Bad names, settings and policy files are refused."""

import json

import numpy as np
import pytest

import ns_agents
from ns_agents.contract import awkward_cohort


def rewritten(path, **changes):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"header": json.dumps(json.loads(str(arrays["header"])) | changes)})
    return path


def test_bad_policy_files_are_refused_by_name(tmp_path):
    path = tmp_path / "policy.npz"
    policy = ns_agents.make("planner").fit(awkward_cohort().replace(patients=[f"MRN{i}" for i in range(60)]))
    policy.save(path)
    whole = path.read_bytes()
    assert "MRN".encode("utf-32-le") not in whole
    (tmp_path / "trap.py").write_text("raise SystemExit('ran')")
    with pytest.raises(ValueError, match=r"policy\.npz needs the agent"):
        ns_agents.load(rewritten(path, algo=f"{tmp_path}/trap.py:Agent"))
    with pytest.raises(ValueError, match=r"policy\.npz .* newer version"):
        ns_agents.load(rewritten(path, version=2))
    for damaged in (whole[: len(whole) // 2], whole[:2000] + b"xx" + whole[2002:], b""):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"policy\.npz is damaged"):
            ns_agents.load(path)
    np.savez(path, header=np.array([{"a": "pickle"}]))
    with pytest.raises(ValueError, match=r"policy\.npz is damaged"):
        ns_agents.load(path)


def test_mistyped_names_and_settings_are_refused_with_near_matches():
    with pytest.raises(ValueError, match="Did you mean 'ns_dqn'"):
        ns_agents.make("nsdqn")
    with pytest.raises(ValueError, match="Did you mean 'batch_size'"):
        ns_agents.make("cql", batchsize=3)
    with pytest.raises(ValueError, match=r"dqn\.gamma cannot be 2"):
        ns_agents.make("dqn", gamma=2)
    with pytest.raises(ValueError, match=r"dqn\.device cannot be 'abacus'"):
        ns_agents.make("dqn", device="abacus")
    with pytest.raises(ValueError, match="is taken"):
        ns_agents.register("cql", "elsewhere:CQL")
