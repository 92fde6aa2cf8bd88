"""The audit: every estimator against the truth, over repeated simulated cohorts."""
