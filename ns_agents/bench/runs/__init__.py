"""Fitting and judging agents as jobs that resume, and the records that they leave."""
