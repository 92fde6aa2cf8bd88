"""The SMART study: projection IRL and the tabular learners, checked against the exact optimum."""
