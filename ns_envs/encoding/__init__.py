"""What a cohort's features and actions mean. It travels with a policy, so that other data is read the same way."""
