"""From a table with your own column names to a verdict. The table here is made up."""

import numpy as np
import pandas as pd

import ns_agents
import ns_envs

rng = np.random.default_rng(0)
ward = pd.DataFrame({"mrn": np.arange(3000).repeat(2), "day": [1, 2] * 3000})
ward["fever"] = rng.choice(["yes", "no"], len(ward))
ward["drug"] = rng.choice(["antibiotic", "watch"], len(ward))
ward["comfort"] = ((ward.fever == "yes") == (ward.drug == "antibiotic")) + rng.normal(size=len(ward))

columns = {"patient": "mrn", "step": "day", "action": "drug", "reward": "comfort"}
# A verdict needs `features`: the columns that were known before the action.
task = ns_envs.read_task(ward, **columns, features=["fever"], simulated=True)
print("Maximising", task.train.declared.objective)
print(ns_agents.evaluate(ns_agents.make("planner").fit(task.train, seed=0), task.test))
