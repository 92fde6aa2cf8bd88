"""Whole experiments: the two papers' and the audit of the estimators."""
