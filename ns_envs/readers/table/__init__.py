"""A user's own table: one row for each step, or for each patient of a trial."""
