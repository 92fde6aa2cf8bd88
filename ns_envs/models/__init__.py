"""What is fitted to a cohort: its states, its transitions and the clinicians' policy."""
